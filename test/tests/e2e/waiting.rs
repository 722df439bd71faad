//! Containers that wait for the virtual API server.

use anyhow::Result;
use podsyncer_lab::node::HELPER_IMAGE;
use podsyncer_lab::objects::{Fields, IDLE, app, container, named, pod, restricted, server};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

tests! {
    Setup::NODE.own_tenant() => [restart_waits_out_an_outage_with_no_shell_and_no_privilege],
    Setup::NODE.synced() => [
        program_starts_as_pid_one_once_its_resource_is_served,
        container_without_a_command_waits_in_an_init_container,
        wait_ends_on_timeout_and_on_sigterm,
        startup_probe_that_a_sidecar_answers_does_not_end_the_wait,
        server_with_another_authority_is_not_trusted,
    ],
}

const WAIT: &str = "podsyncer.dev/wait-for-api";
const RESOURCES: &str = "podsyncer.dev/wait-for-resources";
const TIMEOUT: &str = "podsyncer.dev/wait-timeout";

fn widgets(case: &Case) -> String {
    format!("widgets.{}.example.com", case.namespace)
}

fn define_widgets(case: &Case) -> Result<()> {
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let spec = json!({
        "group": format!("{}.example.com", case.namespace), "scope": "Namespaced",
        "names": {"plural": "widgets", "kind": "Widget"}, "versions": [version],
    });
    let definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    case.api
        .post(definitions, &named(&widgets(case), json!({"spec": spec})))
        .map(drop)
}

fn program_starts_as_pid_one_once_its_resource_is_served(case: &Case) -> Result<()> {
    let script = format!(r#"printf '[%s]' "$$$$" "$(WORD)" "$@"; echo; touch /tmp/alive; {IDLE}"#);
    let operator = container("app", &script).with(json!({
        "args": ["sh", "two words", "", "--flag", "$(WORD)", "$$(WORD)"],
        "env": [{"name": "WORD", "value": "now"}],
        "livenessProbe": {"exec": {"command": ["test", "-f", "/tmp/alive"]}, "periodSeconds": 1, "timeoutSeconds": 30},
    }));
    let resources = format!("pods, deployments.v1.apps, {}", widgets(case));
    case.create(
        "pods",
        &pod("operator", operator).annotated(json!({WAIT: "app", RESOURCES: resources})),
    )?;
    wait::until_contains(
        &format!("waiting for the resource {}", widgets(case)),
        || case.logs("operator", "app"),
    )?;
    for _ in 0..2 {
        wait::stays("it waits, neither ready nor killed", || {
            let status = case.get("pods/operator")?.container_status("app").clone();
            Ok(status["ready"] == false && status["restartCount"] == 0)
        })?;
    }

    define_widgets(case)?;
    let ready = case.until_ready("operator")?;
    assert_eq!(
        (
            ready.container_status("app")["restartCount"].as_i64(),
            ready["status"]["initContainerStatuses"].names()
        ),
        (Some(0), vec![])
    );
    wait::until_contains("[1][now][two words][][--flag][now][$(WORD)]", || {
        case.logs("operator", "app")
    })?;
    case.shell("operator", "rm /tmp/alive")?;
    case.until("pods/operator", |pod| {
        pod.container_status("app")["restartCount"] == 1
    })
    .map(drop)
}

fn startup_probe_that_a_sidecar_answers_does_not_end_the_wait(case: &Case) -> Result<()> {
    let often = |probe: Value| probe.with(json!({"periodSeconds": 1, "timeoutSeconds": 30}));
    let probed = |name: &str, startup: Value| {
        let alive = often(
            json!({"exec": {"command": ["test", "-f", "/tmp/alive"]}, "failureThreshold": 30}),
        );
        container(name, &format!("touch /tmp/alive; {IDLE}"))
            .with(json!({"startupProbe": often(startup), "livenessProbe": alive}))
    };
    let containers = json!([
        server("proxy")["spec"]["containers"][0],
        probed(
            "http",
            json!({"httpGet": {"port": 8080, "path": "/index.html"}})
        ),
        probed("tcp", json!({"tcpSocket": {"port": 8080}})),
    ]);
    let wanted = json!({WAIT: "http,tcp", RESOURCES: widgets(case)});
    case.create(
        "pods",
        &pod("web", app())
            .with_spec(json!({"containers": containers}))
            .annotated(wanted),
    )?;
    wait::until_contains("waiting for the resource", || case.logs("web", "tcp"))?;
    case.until_answer("web", "localhost:8080", "proxy")?;
    wait::stays("neither counts as started", || {
        let web = case.get("pods/web")?;
        Ok(["http", "tcp"]
            .iter()
            .all(|name| web.container_status(name)["started"] != true))
    })?;
    define_widgets(case)?;
    case.until_ready("web").map(drop)
}

fn container_without_a_command_waits_in_an_init_container(case: &Case) -> Result<()> {
    let bare = app().with(json!({"command": null, "args": ["sh", "-c", IDLE]}));
    let wanted = json!({WAIT: "*", RESOURCES: widgets(case)});
    case.create(
        "pods",
        &pod("late", bare.clone())
            .annotated(wanted.clone())
            .annotated(json!({TIMEOUT: "1s"})),
    )?;
    let first = json!({"initContainers": [container("first", "echo ran")]});
    case.create(
        "pods",
        &pod("bare", bare).annotated(wanted).with_spec(first),
    )?;
    wait::until_contains(
        &format!(
            "waits up to 300s for the API server and {} in place of app",
            widgets(case)
        ),
        || case.events("bare"),
    )?;
    wait::until_contains("waiting for the resource", || case.logs("bare", "first"))?;
    let gave_up = format!(
        "gave up after 1s of waiting for the resource {}",
        widgets(case)
    );
    case.until("pods/late", |pod| {
        pod.condition("podsyncer.dev/Synced")["message"] == gave_up
    })?;

    define_widgets(case)?;
    assert_eq!(
        case.until_ready("bare")?["status"]["initContainerStatuses"].names(),
        ["first"]
    );
    Ok(())
}

fn wait_ends_on_timeout_and_on_sigterm(case: &Case) -> Result<()> {
    let wanted = json!({WAIT: "app", RESOURCES: widgets(case)});
    let once = json!({"restartPolicy": "Never", "terminationGracePeriodSeconds": 3600});
    let waiter = |name| {
        pod(name, app())
            .annotated(wanted.clone())
            .with_spec(once.clone())
    };
    case.create("pods", &waiter("brief").annotated(json!({TIMEOUT: "2s"})))?;
    case.create("pods", &waiter("patient"))?;

    let failed = case.until("pods/brief", |pod| pod["status"]["phase"] == "Failed")?;
    let end = &failed.container_status("app")["state"]["terminated"];
    assert!(
        end["exitCode"] == 1
            && end["message"]
                .text()
                .starts_with("gave up after 2s of waiting for the"),
        "{end}"
    );
    wait::until_contains("waiting for", || case.logs("patient", "app"))?;
    case.delete("pods/patient")?;
    case.until_gone("pods/patient")
}

fn restart_waits_out_an_outage_with_no_shell_and_no_privilege(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let enforced =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    case.host.patch(
        &format!("/api/v1/namespaces/{}", tenant.host_namespace),
        &enforced,
    )?;
    let brief = json!({"name": "app", "image": HELPER_IMAGE, "command": ["restic", "version"]})
        .with(restricted(1000));
    let tokenless = json!({"automountServiceAccountToken": false});
    case.create(
        "pods",
        &pod("brief", brief)
            .annotated(json!({WAIT: "app"}))
            .with_spec(tokenless),
    )?;
    let log = || {
        case.host.text(&format!(
            "{}/log?container=app",
            case.host_path("pods/brief")
        ))
    };
    wait::until_contains("compiled with go", log)?;

    tenant.plane.kill();
    assert!(!wait::until_contains("waiting for the API server", log)?.contains("compiled with go"));
    tenant.plane.restart()?;
    wait::until_contains("compiled with go", log).map(drop)
}

fn server_with_another_authority_is_not_trusted(case: &Case) -> Result<()> {
    let hosts = std::fs::read_to_string(case.tenant()?.host.authority_file())?;
    case.create(
        "configmaps",
        &named("other", json!({"data": {"ca.crt": hosts}})),
    )?;
    let address = "$(KUBERNETES_PORT_443_TCP_ADDR)";
    let command = [
        "/podsyncer-helper",
        "wait",
        "id",
        address,
        "/other/ca.crt",
        "/none",
        "",
        "600",
        "/dev/termination-log",
    ];
    let mounts = json!([{"name": "other", "mountPath": "/other"}]);
    let waiter =
        json!({"name": "app", "image": HELPER_IMAGE, "command": command, "volumeMounts": mounts});
    case.create(
        "pods",
        &pod("wary", waiter)
            .with_spec(json!({"volumes": [{"name": "other", "configMap": {"name": "other"}}]})),
    )?;
    wait::until_contains("invalid peer certificate", || case.logs("wary", "app")).map(drop)
}
