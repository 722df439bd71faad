//! Ephemeral containers, and `kubectl debug`.

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::image::IMAGE;
use podsyncer_lab::objects::{Fields, IDLE, app, container, field_variable, named, pod};
use podsyncer_lab::terminal::Terminal;
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use crate::config::secret;

tests! {
    Setup::NODE.own_tenant() => [kubectl_debug_shows_why_the_host_refused_and_later_containers_start],
    Setup::NODE => [
        kubectl_debug_opens_a_shell_that_sees_its_target,
        kubectl_debug_copies_a_pod,
        debug_containers_are_translated_like_any_other,
    ],
    Setup::PLAYED.own_tenant() => [debug_container_waits_for_a_role_to_be_mended],
    Setup::PLAYED => [debug_containers_arrive_in_order_with_their_targets],
    Setup::PLAYED.synced() => [debug_container_waits_with_the_cause_while_a_refusal_may_pass],
}

/// The names of a pod's ephemeral containers.
pub fn debuggers(pod: &Value) -> Vec<&str> {
    pod["spec"]["ephemeralContainers"].names()
}

/// Has the host enforce a Pod Security level on the tenant's namespace.
pub fn enforce_on_host(case: &Case, level: &str) -> Result<()> {
    let tenant = case.tenant()?;
    let labels = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}});
    case.host.patch(
        &format!("/api/v1/namespaces/{}", tenant.host_namespace),
        &labels,
    )?;

    // Admission reads namespaces from a cache. Only the most lenient level lets this pod in.
    let probe = pod("probe", app()).with_spec(json!({"hostPID": true}));
    let dry_run = format!("{}?dryRun=All", tenant.host_collection("pods"));
    wait::until("the level to be enforced", || {
        Ok(match case.host.post(&dry_run, &probe) {
            Ok(_) => level == "privileged",
            Err(refusal) => format!("{refusal:#}").contains(&format!("{level}:latest")),
        })
    })
}

fn debug_shell(case: &Case, name: &str, profile: &str) -> Result<Terminal> {
    let flags = [
        "--image",
        IMAGE,
        "--target=app",
        "--container",
        name,
        "--profile",
        profile,
    ];
    Terminal::open(
        case.kubectl(&["debug", "web", "-it"])
            .args(flags)
            .args(["--", "sh"]),
    )
}

fn kubectl_debug_opens_a_shell_that_sees_its_target(case: &Case) -> Result<()> {
    case.run(&pod("web", container("app", "exec httpd -f -p 8080")))?;
    let mut terminal = debug_shell(case, "shell", "general")?;
    terminal.ask("ps", "httpd -f -p 8080")?;
    terminal.enter("exit 3")?;
    terminal.wait()?;
    case.until("pods/web", |pod| {
        pod.container_status("shell")["state"]["terminated"]["exitCode"] == 3
    })
    .map(drop)
}

fn kubectl_debug_copies_a_pod(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    let flags = [
        "--copy-to=copy",
        "--profile=general",
        "--container=shell",
        "--image",
        IMAGE,
    ];
    case.kubectl(&["debug", "web"])
        .args(flags)
        .args(["--", "sh", "-c", &format!("hostname; {IDLE}")])
        .read()?;
    case.until_ready("copy")?;
    wait::until_eq("the debug container's log", &"copy\n", || {
        case.logs("copy", "shell")
    })
}

fn debug_containers_are_translated_like_any_other(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    case.create(
        "secrets",
        &secret("only-for-debugging", &json!({"WORD": "sesame"})),
    )?;
    let sources = json!({
        "env": [field_variable("POD", "metadata.name"), field_variable("SPACE", "metadata.namespace")],
        "envFrom": [{"secretRef": {"name": "only-for-debugging"}}],
    });
    case.debug(
        "web",
        &[container("shell", &format!("echo $POD $SPACE $WORD; {IDLE}")).with(sources)],
    )?;
    wait::until_eq(
        "its log",
        &format!("web {} sesame\n", case.namespace),
        || case.logs("web", "shell"),
    )
}

fn debug_containers_arrive_in_order_with_their_targets(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    case.debug(
        "web",
        &[
            container("zulu", IDLE),
            container("alpha", IDLE).with(json!({"targetContainerName": "app"})),
        ],
    )?;
    case.until_on_host("pods/web", |pod| debuggers(pod) == ["zulu", "alpha"])?;
    case.debug("web", &[container("mike", IDLE)])?;
    let on_host = case.until_on_host("pods/web", |pod| {
        debuggers(pod) == ["zulu", "alpha", "mike"]
    })?;
    assert_eq!(
        on_host["spec"]["ephemeralContainers"][1]["targetContainerName"],
        "app"
    );
    Ok(())
}

fn kubectl_debug_shows_why_the_host_refused_and_later_containers_start(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    enforce_on_host(case, "restricted")?;

    let mut refused = debug_shell(case, "refused", "baseline")?;
    refused.shows("allowPrivilegeEscalation")?;
    refused.wait()?;
    let state = case.get("pods/web")?.container_status("refused")["state"].clone();
    assert!(
        state["terminated"]["message"]
            .text()
            .contains("violates PodSecurity"),
        "{state}"
    );
    let events = wait::until_contains("violates PodSecurity", || case.events("web"))?;
    let tenant = case.tenant()?;
    for told in [refused.screen(), state.to_string(), events] {
        assert!(
            !told.contains(&tenant.host_name(&case.namespace, "web")),
            "{told}"
        );
    }

    // This profile asks for SYS_PTRACE, which the baseline level forbids.
    enforce_on_host(case, "baseline")?;
    let allowed = debug_shell(case, "allowed", "general")?;
    allowed.shows("the host forbids SYS_PTRACE")?;
    allowed.ask("echo $((6 * 7))nd", "42nd")?;
    assert_eq!(
        debuggers(&case.host.get(&case.host_path("pods/web"))?),
        ["allowed"]
    );
    assert_eq!(
        case.get("pods/web")?.container_status("refused")["state"],
        state
    );

    let metrics = tenant.syncer.get("/metrics")?.body;
    let outcomes = metrics
        .lines()
        .filter(|line| line.starts_with("podsyncer_ephemeral_containers_total{outcome="));
    assert_eq!(
        outcomes.filter(|line| line.ends_with(" 1")).count(),
        2,
        "one refused and one added:\n{metrics}"
    );
    Ok(())
}

fn debug_container_waits_with_the_cause_while_a_refusal_may_pass(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    // A webhook of the host that is down: nothing listens on its port.
    let webhook = json!({
        "name": "inspector.example.com",
        "clientConfig": {"url": format!("https://127.0.0.1:{}", case.sandbox.port()?)},
        "rules": [{
            "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/ephemeralcontainers"],
            "operations": ["UPDATE"],
        }],
        "objectSelector": {"matchLabels": {"podsyncer.dev/namespace": case.namespace}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    });
    let webhooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    case.host.post(
        webhooks,
        &named(&case.namespace, json!({"webhooks": [webhook]})),
    )?;
    let dry_run = format!(
        "{}/ephemeralcontainers?dryRun=All",
        case.host_path("pods/web")
    );
    wait::until("the host to call the webhook", || {
        Ok(case.host.patch(&dry_run, &json!({})).is_err())
    })?;

    case.debug("web", &[container("shell", IDLE)])?;
    let message = |pod: &Value| {
        pod.container_status("shell")["state"]["waiting"]["message"]
            .text()
            .to_owned()
    };
    case.until("pods/web", |pod| {
        message(pod).contains("inspector.example.com")
    })?;

    case.host
        .delete(&format!("{webhooks}/{}", case.namespace))?;
    case.until_on_host("pods/web", |pod| debuggers(pod) == ["shell"])
        .map(drop)
}

fn debug_container_waits_for_a_role_to_be_mended(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    case.run(&pod("web", app()))?;
    let resources = [
        "pods",
        "configmaps",
        "secrets",
        "services",
        "persistentvolumeclaims",
        "endpointslices",
        "events",
    ];
    tenant.grant(&json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}]))?;
    wait::until("the Role to apply", || {
        Ok(!tenant.may("patch", "pods/ephemeralcontainers")?)
    })?;
    case.debug("web", &[container("shell", IDLE)])?;
    case.until("pods/web", |pod| {
        pod.container_status("shell")["state"]["waiting"]["message"]
            .text()
            .contains("Role")
    })?;

    tenant.grant(&podsyncer_lab::tenant::everything())?;
    case.until_on_host("pods/web", |pod| debuggers(pod) == ["shell"])
        .map(drop)
}
