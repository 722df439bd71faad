use serde_json::json;

use super::*;
use crate::Features;
use crate::pod::Inputs;
use crate::testing::{config, merged, pod};

fn with_option(name: &str, variable: &str, value: &str) -> Value {
    json!({"name": name, "image": "busybox", "env": [{"name": variable, "value": value}]})
}

fn copy_with(debugger: &Value) -> Object {
    let app = |name: &str| json!({"name": name, "image": name, "ports": [{"containerPort": 80}]});
    let sidecar = json!({"name": "proxy", "image": "proxy", "restartPolicy": "Always"});
    let spec = json!({"initContainers": [sidecar, app("migrate"), app("warm")], "containers": [app("web"), app("cron"), debugger]});
    pod(&json!({"spec": spec}))
}

fn host_pod(pod: &Object) -> Result<Object, Refusal> {
    let mut config = config();
    config.helper_image = Some("helper".into());
    crate::pod::host_pod(&config, &Inputs::example(Features::PLAIN), pod)
}

#[test]
fn only_a_bare_pod_with_an_option_or_a_generated_name_is_a_copy() {
    let owned = json!({"metadata": {"ownerReferences": [{"kind": "ReplicaSet"}]}});
    for (container, patch, wanted) in [
        (json!({"name": "debugger-x7k2p"}), json!({}), true),
        (json!({"name": "debugger-x7k2p"}), owned, false),
        (json!({"name": "debugger"}), json!({}), false),
        (json!({"name": "debugger-proxy"}), json!({}), false),
        (with_option("mine", "PODSYNCER_TTL", "1h"), json!({}), true),
        (
            with_option("mine", "PODSYNCER_NAME", "demo"),
            json!({}),
            false,
        ),
    ] {
        let host = host_pod(&merged(&copy_with(&container), &patch)).unwrap();
        assert_eq!(marked(&host).is_some(), wanted, "{container} {patch}");
    }
}

#[test]
fn held_init_container_holds_all_after_it_but_the_debugger() {
    for (asked, wanted) in [
        ("all", "proxy migrate warm web cron"),
        (" web , cron", "web cron"),
        ("proxy", "proxy"),
        ("warm", "warm web cron"),
    ] {
        let host = host_pod(&copy_with(&with_option("look", "PODSYNCER_HOLD", asked))).unwrap();
        let held = containers(&host.spec).filter(|it| it["command"][1] == "pause");
        assert_eq!(held.map(Json::name).collect::<Vec<_>>().join(" "), wanted);
    }
}

#[test]
fn application_that_carries_the_option_itself_is_held_and_warned_of() {
    let own = pod(&json!({"spec": {"containers": [with_option("web", "PODSYNCER_HOLD", "all")]}}));
    assert_eq!(
        host_pod(&own).unwrap().spec["containers"][0]["command"][1],
        "pause"
    );
    assert!(
        warnings(&config(), &own)[0]
            .message
            .contains("--env has replaced")
    );
}

#[test]
fn pod_from_before_copies_had_a_limit_is_never_deleted() {
    let copy = copy_with(&with_option("look", "PODSYNCER_TTL", "1d 1s"));
    let started = json!({"status": {"startTime": "1970-01-01T00:00:00Z"}});
    let mut host = merged(&host_pod(&copy).unwrap(), &started);
    let due = |host: &Object| deadline(&config(), &copy, host).map(Timestamp::as_second);
    assert_eq!(due(&host), Some(86_402));
    host.metadata.annotations.remove(marks::DEBUGGER);
    assert_eq!(due(&host), None);
}

#[test]
fn hold_that_would_leave_the_application_running_is_refused() {
    let copy = copy_with(&with_option("worker", "PODSYNCER_HOLD", "all"));
    let check = |last: &str| {
        check_source(
            &copy,
            [Arc::new(copy_with(&json!({"name": last})))].into_iter(),
        )
    };
    assert!(check("other").is_ok());
    assert!(
        check("worker")
            .unwrap_err()
            .message
            .contains("leave out --container")
    );

    let init = pod(
        &json!({"spec": {"initContainers": [with_option("migrate", "PODSYNCER_HOLD", "all")]}}),
    );
    assert!(
        host_pod(&init)
            .unwrap_err()
            .message
            .contains("in an init container")
    );
}
