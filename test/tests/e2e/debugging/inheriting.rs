//! `PODSYNCER_INHERIT`.

use anyhow::Result;
use podsyncer_lab::image::DISTROLESS;
use podsyncer_lab::objects::{Fields, IDLE, app, container, field_variable, named, pod};
use podsyncer_lab::{Case, Flavor, Setup, wait};
use serde_json::{Value, json};

use super::{assert_says, debug, output, refusal, until_state};
use crate::config::secret;

const EPHEMERAL: &[&str] = &["--feature-gates=EphemeralContainers=true"];

tests! {
    Setup::NODE.synced() => [
        debug_container_inherits_the_targets_variables_only_if_asked,
        debug_container_inherits_mounts_and_is_told_where_a_sub_path_is,
        inherited_user_reads_a_distroless_pods_files,
        bad_debug_options_are_refused_in_the_request,
    ],
    Setup::NODE.own_tenant() => [inheriting_is_no_way_round_the_virtual_clusters_admission],
    // Only containerd 2 and later report a container's user.
    Setup::PLAYED.synced() => [user_that_only_the_image_names_is_inherited_from_the_status],
    Setup::PLAYED.tenant(Flavor::new("1.21.2", EPHEMERAL)) => [tenant_of_1_21_inherits_all_but_the_user],
    Setup::private_host(Flavor::new("1.21.2", EPHEMERAL)) => [host_of_1_21_gets_all_that_is_inherited_but_the_user],
}

fn inheriting(name: &str, parts: &str) -> Value {
    container(name, IDLE).with(json!({"env": [{"name": "PODSYNCER_INHERIT", "value": parts}]}))
}

fn debug_container_inherits_the_targets_variables_only_if_asked(case: &Case) -> Result<()> {
    case.create("secrets", &secret("db", &json!({"PASSWORD": "sesame"})))?;
    case.create(
        "configmaps",
        &named(
            "settings",
            json!({"data": {"MODE": "fast", "PATH": "/bin:/opt/app"}}),
        ),
    )?;
    let memory = json!({"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}});
    let settings = json!({
        "resources": {"limits": {"memory": "77Mi"}},
        "envFrom": [{"prefix": "DB_", "secretRef": {"name": "db"}}, {"configMapRef": {"name": "settings"}}],
        "env": [
            field_variable("POD", "metadata.name"), {"name": "MEMORY", "valueFrom": memory}, {"name": "HOST", "value": "primary"},
            {"name": "URL", "value": "$(DB_PASSWORD)@$(HOST)/$(MODE)"}, {"name": "LD_LIBRARY_PATH", "value": "/opt/lib"},
        ],
    });
    case.run(&pod("web", app().with(settings)))?;

    let script = "echo $DB_PASSWORD,$MODE,$POD,$MEMORY,$URL,$HOST,$PATH,$LD_LIBRARY_PATH";
    let (warnings, seen) = output(
        case,
        "web",
        "asked",
        "--env PODSYNCER_INHERIT=env --env HOST=replica",
        script,
    )?;
    assert_eq!(seen, "sesame,fast,web,77,sesame@primary/fast,replica,/bin,");
    assert_says(&warnings, &["not inherited", "LD_LIBRARY_PATH, PATH"]);
    assert!(!case.get("pods/web")?.to_string().contains("sesame"));
    let (offer, seen) = output(case, "web", "plain", "--target=app", script)?;
    assert_eq!(seen, ",,,,,,/bin,");
    assert_eq!(
        offer
            .lines()
            .filter(|line| line.contains("PODSYNCER_INHERIT=all"))
            .count(),
        1
    );
    Ok(())
}

fn debug_container_inherits_mounts_and_is_told_where_a_sub_path_is(case: &Case) -> Result<()> {
    case.create(
        "configmaps",
        &named("settings", json!({"data": {"app.conf": "fast"}})),
    )?;
    let mounts = json!([
        {"name": "scratch", "mountPath": "/data"},
        {"name": "settings", "mountPath": "/etc/app.conf", "subPath": "app.conf"},
    ]);
    let volumes = json!([{"name": "scratch", "emptyDir": {}}, {"name": "settings", "configMap": {"name": "settings"}}]);
    case.run(
        &pod("web", app().with(json!({"volumeMounts": mounts})))
            .with_spec(json!({"volumes": volumes})),
    )?;
    case.shell("web", "echo written > /data/file")?;

    let token = "/var/run/secrets/kubernetes.io/serviceaccount/token";
    let script = format!(
        "cat /data/file /proc/1/root/etc/app.conf; cmp {token} /proc/1/root{token} && echo ' same'"
    );
    let (warnings, seen) = output(
        case,
        "web",
        "look",
        "--target=app --env PODSYNCER_INHERIT=mounts,env",
        &script,
    )?;
    assert_eq!(seen, "written\nfast same");
    assert_says(&warnings, &["subPath", "/proc/1/root/etc/app.conf"]);
    Ok(())
}

fn inherited_user_reads_a_distroless_pods_files(case: &Case) -> Result<()> {
    let user = json!({"runAsUser": 1234, "runAsGroup": 5678});
    case.run(&pod(
        "web",
        json!({"name": "app", "image": DISTROLESS, "securityContext": user}),
    ))?;
    let script = "echo $(id -u):$(id -g); cat /proc/1/root/www/index.html 2>&1";
    assert_says(
        &output(case, "web", "root", "--target=app", script)?.1,
        &["0:0", "Permission denied"],
    );
    let (_, seen) = output(
        case,
        "web",
        "same",
        "--target=app --env PODSYNCER_INHERIT=user",
        script,
    )?;
    assert_eq!(seen, "1234:5678\nfrom the image");
    Ok(())
}

fn bad_debug_options_are_refused_in_the_request(case: &Case) -> Result<()> {
    case.run(
        &pod("web", app()).with_spec(json!({"containers": [app(), container("proxy", IDLE)]})),
    )?;
    for (flags, parts) in [
        (
            "--env PODSYNCER_INHERIT=enviroment",
            ["PODSYNCER_INHERIT", "all, or any of env, mounts and user"],
        ),
        ("--env PODSYNCER_INHERIT=env", ["--target", "app, proxy"]),
        (
            "--env PODSYNCER_TTL=30",
            ["PODSYNCER_TTL", "such as 90m, 8h"],
        ),
        ("--env PODSYNCER_TTL=-5m", ["PODSYNCER_TTL", "from 1s"]),
    ] {
        assert_says(&refusal(case, "web", flags)?, &parts);
    }
    assert_says(
        &debug(case, "web", "typo", "--env PODSYNCER_TLL=5m", "true")?,
        &["PODSYNCER_TLL", "no effect"],
    );
    Ok(())
}

fn inheriting_is_no_way_round_the_virtual_clusters_admission(case: &Case) -> Result<()> {
    case.create("secrets", &secret("db", &json!({"PASSWORD": "sesame"})))?;
    case.run(&pod(
        "web",
        app().with(json!({"envFrom": [{"secretRef": {"name": "db"}}]})),
    ))?;
    let admission = "/apis/admissionregistration.k8s.io/v1";
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods/ephemeralcontainers"]});
    let check = json!({"expression": "object.spec.ephemeralContainers.all(c, !has(c.envFrom))", "message": "no Secrets for debugging"});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]});
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": case.namespace}});
    let binding = json!({"policyName": case.namespace, "validationActions": ["Deny"], "matchResources": {"namespaceSelector": selector}});
    case.api.post(
        &format!("{admission}/validatingadmissionpolicies"),
        &named(&case.namespace, json!({"spec": policy})),
    )?;
    case.api.post(
        &format!("{admission}/validatingadmissionpolicybindings"),
        &named(&case.namespace, json!({"spec": binding})),
    )?;
    let add = json!({"spec": {"ephemeralContainers": [inheriting("probe", "env")]}});
    wait::until_contains("no Secrets", || {
        Ok(format!(
            "{:?}",
            case.patch("pods/web/ephemeralcontainers?dryRun=All", &add)
                .err()
        ))
    })?;
    assert_says(
        &refusal(case, "web", "--env PODSYNCER_INHERIT=env")?,
        &["no Secrets for debugging"],
    );

    // The policy sees nothing wrong with a request that podsyncer misses, so it must not be
    // completed later.
    let syncer = &case.tenant()?.syncer;
    syncer.kill();
    debug(
        case,
        "web",
        "missed",
        "--env PODSYNCER_INHERIT=env",
        "echo $PASSWORD",
    )?;
    syncer.start(&[])?;
    assert_says(
        until_state(case, "web", "missed", "terminated")?["message"].text(),
        &["nothing was inherited"],
    );
    assert_eq!(
        case.host.get(&case.host_path("pods/web"))?["spec"]["ephemeralContainers"],
        Value::Null
    );
    Ok(())
}

fn user_that_only_the_image_names_is_inherited_from_the_status(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    assert_says(
        &refusal(case, "web", "--env PODSYNCER_INHERIT=user")?,
        &["can't see it run", "runAsUser"],
    );
    assert_says(
        &debug(case, "web", "partly", "--env PODSYNCER_INHERIT=all", IDLE)?,
        &["the user is not inherited"],
    );

    let path = case.host_path("pods/web");
    let user = json!([{"op": "add", "path": "/status/containerStatuses/0/user", "value": {"linux": {"uid": 65532, "gid": 7}}}]);
    case.host.patch(&format!("{path}/status"), &user)?;
    case.until("pods/web", |pod| {
        pod.container_status("app")["user"].is_object()
    })?;
    debug(case, "web", "same", "--env PODSYNCER_INHERIT=user", IDLE)?;
    let context = |pod: &Value| {
        pod["spec"]["ephemeralContainers"].item("name", "same")["securityContext"].clone()
    };
    case.until_on_host("pods/web", |pod| {
        context(pod) == json!({"runAsUser": 65532, "runAsGroup": 7})
    })
    .map(drop)
}

fn inherits_all_but_the_user(case: &Case, list: &str) -> Result<()> {
    let settings =
        json!({"env": [{"name": "MODE", "value": "fast"}], "securityContext": {"runAsUser": 1234}});
    case.run(&pod("web", app().with(settings)))?;
    let add = |parts| {
        let patch = json!([{"op": "add", "path": list, "value": [inheriting("look", parts)]}]);
        case.patch("pods/web/ephemeralcontainers", &patch)
    };
    assert_says(
        &format!("{:?}", add("user").err()),
        &["before Kubernetes 1.22"],
    );
    add("all")?;
    let host = case.until_on_host("pods/web", |pod| {
        pod["spec"]["ephemeralContainers"][0].is_object()
    })?;
    let container = &host["spec"]["ephemeralContainers"][0];
    assert_eq!(container["env"].item("name", "MODE")["value"], "fast");
    assert_eq!(
        container["volumeMounts"],
        host["spec"]["containers"][0]["volumeMounts"]
    );
    Ok(())
}

fn tenant_of_1_21_inherits_all_but_the_user(case: &Case) -> Result<()> {
    inherits_all_but_the_user(case, "/ephemeralContainers")
}

fn host_of_1_21_gets_all_that_is_inherited_but_the_user(case: &Case) -> Result<()> {
    inherits_all_but_the_user(case, "/spec/ephemeralContainers")
}
