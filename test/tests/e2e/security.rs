//! Pod security levels, and the secrecy of Secrets and tokens.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use podsyncer_lab::case::SKIP_ADMISSION;
use podsyncer_lab::command::Run;
use podsyncer_lab::image::IMAGE;
use podsyncer_lab::node::NODE_NAME;
use podsyncer_lab::objects::{Fields, IDLE, app, named, pod};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use crate::config::{mounting, secret};

tests! {
    Setup::NODE.own_tenant() => [kubectl_debugs_a_node_and_as_sysadmin_at_the_privileged_level],
    Setup::PLAYED.own_tenant() => [secret_data_and_tokens_are_in_no_log_event_or_metric],
}

/// Waits until a pod's status and one of its events both give `reason` and contain `text`.
pub fn until_told(case: &Case, name: &str, reason: &str, text: &str) -> Result<()> {
    case.until(&format!("pods/{name}"), |pod| {
        pod["status"]["conditions"]
            .items()
            .iter()
            .any(|it| it["reason"] == reason && it["message"].text().contains(text))
    })?;
    until_warned(case, name, reason, text)
}

/// Waits for a warning about the object `name` that gives `reason` and contains `text`.
pub fn until_warned(case: &Case, name: &str, reason: &str, text: &str) -> Result<()> {
    wait::retry(
        &format!("a {reason} event about {name} with {text:?}"),
        || {
            let events = case.events(name)?;
            let is_it =
                |line: &str| line.starts_with(&format!("Warning {reason} ")) && line.contains(text);
            ensure!(events.lines().any(is_it), "saw {events:?}");
            Ok(())
        },
    )
}

/// Checks that policy refuses a pod for the sake of `field`: at admission, and on the way to the
/// host if that is skipped. It stays skipped.
pub fn refused(case: &Case, pod: &Value, field: &str) -> Result<()> {
    let name = pod["metadata"]["name"].text();
    case.label_namespace(json!({SKIP_ADMISSION: null}))?;
    wait::until_contains(field, || {
        Ok(format!("{:?}", case.create("pods?dryRun=All", pod).err()))
    })?;
    case.skip_admission()?;
    case.create("pods", pod)?;
    until_told(case, name, "PolicyRefused", field)?;
    assert_eq!(case.on_host(&format!("pods/{name}"))?, None);
    Ok(())
}

fn kubectl_debugs_a_node_and_as_sysadmin_at_the_privileged_level(case: &Case) -> Result<()> {
    case.tenant()?
        .syncer
        .start(&["--pod-security=privileged"])?;
    case.run(&pod("web", app()))?;
    let debug = |target: &str, profile: &str, script: &str| {
        let flags = ["--image", IMAGE, "--container=shell", "--profile", profile];
        case.kubectl(&["debug", target])
            .args(flags)
            .args(["--", "sh", "-c", &format!("{script}; {IDLE}")])
            .read()
    };

    debug(
        "web",
        "sysadmin",
        "awk '/CapEff/ {print $2}' /proc/self/status",
    )?;
    let capabilities = wait::retry("its capabilities", || {
        Ok(u64::from_str_radix(case.logs("web", "shell")?.trim(), 16)?)
    })?;
    let sys_admin = 1 << 21;
    assert_ne!(capabilities & sys_admin, 0, "{capabilities:x}");

    debug(
        &format!("node/{NODE_NAME}"),
        "general",
        "ls -d /host/var/lib/kubelet",
    )?;
    let pods = case.api.list(&case.path("pods"))?;
    let mut names = pods.iter().map(|pod| pod["metadata"]["name"].text());
    let debugger = names
        .find(|name| name.starts_with("node-debugger"))
        .context("kubectl made no pod")?;
    wait::until_eq("the node's files", &"/host/var/lib/kubelet\n", || {
        case.logs(debugger, "shell")
    })
}

fn secret_data_and_tokens_are_in_no_log_event_or_metric(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    tenant.syncer.start(&["--log-level=debug"])?;
    let words = [
        "first-open-sesame",
        "second-open-sesame",
        "refused-open-sesame",
        "not-a-valid-token",
    ];
    let user = |name: &str| {
        mounting(
            name,
            app(),
            &json!([{"name": "key", "secret": {"secretName": name}}]),
        )
    };

    case.create("secrets", &secret("taken", &json!({"word": words[0]})))?;
    let web = case.run(&user("taken"))?;
    case.patch(
        "secrets/taken",
        &secret("taken", &json!({"word": words[1]})),
    )?;
    case.until_on_host("secrets/taken", |it| {
        it["data"]["word"] == BASE64_STANDARD.encode(words[1])
    })?;

    let name = format!(
        "podsyncer-{}.token-{}",
        tenant.name,
        web["metadata"]["uid"].text()
    );
    let tokens = case
        .host
        .get(&format!("{}/{name}", tenant.host_collection("secrets")))?;
    let mut private = Vec::from(words.map(String::from));
    for token in tokens["data"]
        .as_object()
        .context("the pod has no token")?
        .values()
    {
        private.push(String::from_utf8(BASE64_STANDARD.decode(token.text())?)?);
    }
    for token in &private[3..] {
        let reply = tenant.kubelet(None)?.send(
            "GET",
            "/pods",
            &[("Authorization", &format!("Bearer {token}"))],
            None,
        )?;
        assert!([401, 403].contains(&reply.status), "{reply:?}");
    }

    refuse_and_quote_secrets(case)?;
    case.create(
        "secrets",
        &secret("refused", &json!({"word": words[2]})).labelled(json!({"refuse": case.namespace})),
    )?;
    case.create("pods", &user("refused"))?;
    until_told(case, "refused", "HostRefused", "")?;

    let events = |api: &podsyncer_lab::Api| api.text("/api/v1/events");
    let places = [
        ("log", tenant.syncer.log()?),
        ("metrics", tenant.syncer.get("/metrics")?.body),
        ("tenant's events", events(&case.api)?),
        ("host's events", events(&case.host)?),
        ("pods", case.api.text(&case.path("pods"))?),
    ];
    assert!(places[0].1.contains("DEBUG"), "the log has no debug lines");
    let forms = private
        .iter()
        .flat_map(|text| [text.clone(), BASE64_STANDARD.encode(text)]);
    let leaks: Vec<_> = forms
        .flat_map(|form| {
            places
                .iter()
                .map(move |(place, text)| text.contains(&form).then(|| format!("{place}: {form}")))
        })
        .flatten()
        .collect();
    ensure!(leaks.is_empty(), "found in the {}", leaks.join(", the "));
    Ok(())
}

/// Has the host refuse this test's Secrets that are labelled `refuse`, with a message that quotes
/// their data.
fn refuse_and_quote_secrets(case: &Case) -> Result<()> {
    let group = "/apis/admissionregistration.k8s.io/v1";
    let labels = json!({"refuse": case.namespace});
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE"]});
    let policy = json!({"spec": {
        "matchConstraints": {"resourceRules": [rule], "objectSelector": {"matchLabels": labels}},
        "validations": [{"expression": "false", "messageExpression": "'too weak: ' + string(dyn(object).data.word)"}],
    }});
    case.host.post(
        &format!("{group}/validatingadmissionpolicies"),
        &named(&case.namespace, policy),
    )?;
    let binding = json!({"spec": {"policyName": case.namespace, "validationActions": ["Deny"]}});
    case.host.post(
        &format!("{group}/validatingadmissionpolicybindings"),
        &named(&case.namespace, binding),
    )?;

    let dry_run = format!("{}?dryRun=All", case.tenant()?.host_collection("secrets"));
    let probe = secret("probe", &json!({"word": "probe"})).labelled(labels);
    wait::until_contains("too weak: ", || {
        Ok(format!("{:?}", case.host.post(&dry_run, &probe)))
    })
    .map(drop)
}
