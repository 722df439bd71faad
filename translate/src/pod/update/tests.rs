use serde_json::json;

use super::*;
use crate::testing::{apply, config, host_pod, merged, pod};

#[test]
fn each_change_goes_down_and_what_the_host_added_stays() {
    let gate = |name: &str| json!({"name": name});
    let taint = |key: &str, seconds: u32| json!({"key": format!("node.kubernetes.io/{key}"), "tolerationSeconds": seconds});
    let app = |image: &str| json!({"name": "app", "image": image});
    let proxy = json!({"name": "proxy", "image": "proxy:1"});
    for (field, before, on_host, after, wanted) in [
        (
            "containers",
            json!([app("1")]),
            json!([proxy, app("1")]),
            json!([app("2")]),
            json!([proxy, app("2")]),
        ),
        (
            "activeDeadlineSeconds",
            json!(null),
            json!(null),
            json!(60),
            json!(60),
        ),
        (
            "activeDeadlineSeconds",
            json!(null),
            json!(30),
            json!(60),
            json!(30),
        ),
        (
            "tolerations",
            json!([taint("not-ready", 1)]),
            json!([taint("not-ready", 1), taint("host", 1)]),
            json!([
                taint("not-ready", 2),
                taint("unreachable", 1),
                taint("unschedulable", 1)
            ]),
            json!([
                taint("not-ready", 2),
                taint("host", 1),
                taint("unreachable", 1)
            ]),
        ),
        (
            "schedulingGates",
            json!([gate("a")]),
            json!([gate("host"), gate("a")]),
            json!(null),
            json!([gate("host")]),
        ),
    ] {
        let original = pod(&json!({"spec": {field: before}}));
        let host = host_pod(&original, &json!({"spec": {field: on_host}}));
        assert!(
            all(&config(), &Strings::new(), &original, &host).is_empty(),
            "{field}"
        );

        let changed = merged(&original, &json!({"spec": {field: after}}));
        let patched = apply(&host, &all(&config(), &Strings::new(), &changed, &host));
        assert_eq!(patched.spec[field], wanted);
        assert!(
            all(&config(), &Strings::new(), &changed, &patched).is_empty(),
            "{field}"
        );
    }
}

#[test]
fn resize_of_the_pods_own_budget_reaches_the_host() {
    let budget = |cpu: &str| json!({"spec": {"resources": {"limits": {"cpu": cpu}}}});
    let mut host = host_pod(&pod(&budget("1")), &json!({}));
    host.spec = json!(crate::pod::HostSpec::read(&host.spec.to_string()).unwrap());
    assert!(resize(&pod(&budget("1")), &host).is_empty());
    assert_eq!(
        apply(&host, &resize(&pod(&budget("2")), &host)).spec["resources"]["limits"]["cpu"],
        "2"
    );
}

#[test]
fn resize_keeps_the_hosts_defaults() {
    let sized = |resources: Value| json!({"spec": {"containers": [{"name": "app", "resources": resources}]}});
    let original = pod(&sized(json!({"requests": {"cpu": "1"}})));
    let host = host_pod(
        &original,
        &sized(json!({"requests": {"cpu": "1"}, "limits": {"memory": "1Gi"}})),
    );
    assert!(resize(&original, &host).is_empty());

    let patched = apply(
        &host,
        &resize(&pod(&sized(json!({"requests": {"cpu": "2"}}))), &host),
    );
    let wanted = json!({"requests": {"cpu": "2"}, "limits": {"memory": "1Gi"}});
    assert_eq!(patched.spec["containers"][0]["resources"], wanted);
}
