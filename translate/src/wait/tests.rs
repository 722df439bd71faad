use super::*;
use crate::config::Level;
use crate::pod::{host_pod, needs};
use crate::resources;
use crate::testing::{config, pod, surroundings};

fn waiting(annotations: &Value, spec: &Value) -> Object {
    pod(&json!({"metadata": {"annotations": annotations}, "spec": spec}))
}

fn translated(pod: &Object) -> Result<Object, Refusal> {
    host_pod(
        &Config {
            helper_image: Some("helper:1".into()),
            ..config()
        },
        &surroundings(),
        pod,
    )
}

fn with_command(name: &str) -> Value {
    json!({"name": name, "image": "app:1", "command": ["run", "$(MODE)"], "args": ["a b", "$$"]})
}

fn init_names(host: &Object) -> Vec<&str> {
    crate::testing::names(&host.spec["initContainers"]).collect()
}

#[test]
fn named_containers_are_wrapped_and_their_words_are_kept() {
    let spec = json!({"initContainers": [with_command("first")], "containers": [with_command("app"), with_command("other")]});
    let host = translated(&waiting(
        &json!({marks::WAIT_FOR_API: " app, first,", marks::WAIT_TIMEOUT: "1m30s"}),
        &spec,
    ))
    .unwrap();
    assert_eq!(init_names(&host), ["podsyncer-install", "first"]);
    for wrapped in [&host.spec["initContainers"][1], &host.spec["containers"][0]] {
        let command = wrapped["command"].items();
        assert_eq!(command[0], INSTALLED);
        assert_eq!(
            command[7..],
            ["90", "/dev/termination-log", "run", "$(MODE)"]
        );
        assert_eq!(wrapped["args"], json!(["a b", "$$"]));
    }
    assert!(host.spec["initContainers"][1]["startupProbe"].is_null());
    assert_eq!(
        host.spec["containers"][1]["command"],
        json!(["run", "$(MODE)"])
    );
    assert_eq!(
        needs::listed(&host.metadata).collect::<Vec<_>>(),
        [(resources::CONFIG_MAP, "kube-root-ca.crt")]
    );
}

#[test]
fn container_without_a_command_gets_an_init_container_and_a_warning() {
    let bare = json!({"name": "bare", "image": "app:1"});
    for (names, wanted) in [
        ("app", ["mesh", "bare", "podsyncer-wait"]),
        ("app,bare", ["mesh", "podsyncer-wait", "bare"]),
    ] {
        let pod = waiting(
            &json!({marks::WAIT_FOR_API: names}),
            &json!({"initContainers": [with_command("mesh"), bare]}),
        );
        let host = translated(&pod).unwrap();
        assert_eq!(init_names(&host), wanted);
        assert!(host.spec["containers"][0]["command"].is_null());
        assert!(
            Waiting
                .warnings(&config(), &pod)
                .iter()
                .any(|warning| warning.message.contains("app, which set no command"))
        );
    }
}

#[test]
fn probe_that_the_helper_cannot_run_gets_a_warning() {
    let grpc = json!({"grpc": {"port": 80}});
    let late_grpc = json!({"grpc": {"port": 80}, "initialDelaySeconds": 5});
    for (field, probe, is_told) in [
        ("startupProbe", grpc.clone(), true),
        (
            "startupProbe",
            json!({"httpGet": {"port": 80, "host": "10.0.0.1"}}),
            true,
        ),
        ("startupProbe", json!({"httpGet": {"port": 80}}), false),
        (
            "startupProbe",
            json!({"exec": {"command": ["check"]}}),
            false,
        ),
        ("livenessProbe", late_grpc, true),
        ("livenessProbe", grpc, false),
    ] {
        let mut containers = [with_command("app")];
        containers[0][field] = probe.clone();
        let pod = waiting(
            &json!({marks::WAIT_FOR_API: "app"}),
            &json!({"containers": containers}),
        );
        let told = Waiting
            .warnings(&config(), &pod)
            .iter()
            .any(|warning| warning.message.contains("the first probe of app"));
        assert_eq!(told, is_told, "{field}: {probe}");
    }
}

#[test]
fn startup_probe_outlasts_the_wait() {
    let check = json!({"command": ["check"]});
    let started = json!({"command": [INSTALLED, "started", "u1/app"]});
    let checked = json!({"command": [INSTALLED, "started", "u1/app", "check"]});
    let ports = json!([{"name": "web", "containerPort": 8080}]);
    let fetch = json!({"httpGet": {"port": "web", "path": "/up", "httpHeaders": [{"name": "A", "value": "$(b)"}]}});
    let fetched = json!({"command": [INSTALLED, "started", "u1/app", INSTALLED, "probe", "8080", "http", "up", "A", "$$(b)"]});
    for (probes, handler, failures) in [
        (json!({"ports": ports, "startupProbe": fetch}), &fetched, 33),
        (json!({}), &started, 153),
        (json!({"livenessProbe": {"exec": check}}), &started, 153),
        (
            json!({"livenessProbe": {"exec": check, "initialDelaySeconds": 25}}),
            &checked,
            36,
        ),
        (
            json!({"startupProbe": {"exec": check, "periodSeconds": 7, "failureThreshold": 2}}),
            &checked,
            45,
        ),
        (
            json!({"startupProbe": {"exec": check, "failureThreshold": i32::MAX}}),
            &checked,
            i32::MAX,
        ),
    ] {
        let mut app = with_command("app");
        json_patch::merge(&mut app, &probes);
        let host = translated(&waiting(
            &json!({marks::WAIT_FOR_API: "*"}),
            &json!({"containers": [app]}),
        ))
        .unwrap();
        let app = &host.spec["containers"][0];
        assert_eq!(
            (
                &app["startupProbe"]["exec"],
                &app["startupProbe"]["failureThreshold"]
            ),
            (handler, &json!(failures))
        );
        assert_eq!(app["livenessProbe"], probes["livenessProbe"]);
    }
}

#[test]
fn bad_request_is_refused_with_its_cause() {
    for (annotations, cause) in [
        (
            json!({marks::WAIT_FOR_API: "app,wroker"}),
            "no container \"wroker\"",
        ),
        (
            json!({marks::WAIT_FOR_API: "app", marks::WAIT_TIMEOUT: "5"}),
            "\"5\" is not a duration",
        ),
        (
            json!({marks::WAIT_FOR_API: "app", marks::WAIT_TIMEOUT: "-5m"}),
            "\"-5m\" is not a duration",
        ),
        (
            json!({marks::WAIT_FOR_API: "app", marks::WAIT_TIMEOUT: "0s"}),
            "\"0s\" is not a duration",
        ),
        (
            json!({marks::WAIT_FOR_API: "app", marks::WAIT_FOR_RESOURCES: "../secrets"}),
            "\"../secrets\" is not a resource",
        ),
        (
            json!({marks::WAIT_FOR_API: "app", marks::WAIT_FOR_RESOURCES: "pods"}),
            "mounts no service-account token",
        ),
        (
            json!({marks::WAIT_FOR_RESOURCES: "pods"}),
            "name the containers",
        ),
    ] {
        let refusal = translated(&waiting(&annotations, &json!({}))).unwrap_err();
        assert!(refusal.message.contains(cause), "{refusal}");
    }
    let without_image = host_pod(
        &config(),
        &surroundings(),
        &waiting(&json!({marks::WAIT_FOR_API: "*"}), &json!({})),
    );
    assert!(
        without_image
            .unwrap_err()
            .message
            .contains("--helper-image")
    );
}

#[test]
fn wait_passes_the_restricted_level() {
    let context = json!({
        "runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    let containers = json!([
        {"name": "app", "command": ["run"], "securityContext": context},
        {"name": "bare", "securityContext": context},
    ]);
    let mut config = Config {
        helper_image: Some("helper:1".into()),
        ..config()
    };
    config.pod_security = Level::Restricted;
    let pod = waiting(
        &json!({marks::WAIT_FOR_API: "*"}),
        &json!({"containers": containers}),
    );
    assert_eq!(
        init_names(&host_pod(&config, &surroundings(), &pod).unwrap()),
        ["podsyncer-install", "podsyncer-wait"]
    );
}
