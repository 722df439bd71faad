use serde_json::json;
use translate::config::sync::Bounds;

use super::*;

fn config() -> Config {
    let mut config = Config::new("demo".parse().unwrap(), "host".into());
    config.sync.network_policies.bounds = Some(Bounds::default());
    config
}

fn copy(name: &str, mut object: Value) -> Object {
    let metadata = &mut object["metadata"];
    metadata["name"] = format!("{name}-x-shop-x-demo").into();
    metadata["labels"][marks::CLUSTER] = "demo".into();
    metadata["labels"][marks::NAMESPACE] = "shop".into();
    metadata["annotations"][marks::NAME] = name.into();
    parsed(&object)
}

fn losses(found: &Namespace, config: &Config, hard: &Value) -> String {
    let limits = [("pods".into(), 1)].into();
    let quota = json!({"kind": "ResourceQuota", "spec": {"hard": hard}});
    found.losses(config, &limits, &[quota]).join("\n")
}

#[test]
fn each_loss_names_its_objects_and_an_allowance_ends_it() {
    let pod = json!({
        "metadata": {
            "annotations": {"sidecar.istio.io/inject": "true", marks::SENT_ANNOTATIONS: "sidecar.istio.io/inject"},
        },
        "spec": {"tolerations": [{"key": "gpu", "operator": "Exists"}], "imagePullSecrets": [{"name": "registry"}]},
    });
    let slice = json!({"addressType": "IPv4", "endpoints": [{"addresses": ["10.1.2.3"]}]});
    let mut found = Namespace {
        pods: vec![copy("web", pod)],
        slices: vec![copy("db", slice)],
        pull_secrets: vec!["registry".into()],
        ..Namespace::default()
    };
    let said = losses(&found, &config(), &json!({"pods": 26}));
    for wanted in [
        "no longer reach private addresses",
        "get no traffic (EndpointSlice shop/db)",
        "annotations sidecar.istio.io/inject (Pod shop/web)",
        "tolerate gpu (Pod shop/web)",
        "pull Secrets registry (Pod shop/web)",
    ] {
        assert!(said.contains(wanted), "{wanted}: {said}");
    }

    found.policies.push(copy("tenants-own", json!({})));
    let said = losses(&found, &config(), &json!({"pods": 26}));
    assert!(
        said.contains("no longer reach private") && !said.contains("take effect"),
        "{said}"
    );

    let isolation = json!({"metadata": {"name": "podsyncer-demo.isolate"}});
    found.policies.push(parsed(&isolation));
    let allowing = Config {
        allow_endpoint_ranges: vec!["10.1.2.0/24".parse().unwrap()],
        allow_annotations: vec!["sidecar.istio.io/inject".into()],
        allow_taints: vec!["gpu".into()],
        lend_pull_secrets: vec!["registry".into()],
        ..config()
    };
    assert_eq!(losses(&found, &allowing, &json!({"pods": 26})), "");
}

#[test]
fn charts_own_policy_is_announced_once_if_the_syncer_writes_none() {
    let mut config = config();
    config.sync.network_policies.enabled = Some(false);
    let policy = [json!({"kind": "NetworkPolicy", "metadata": {"name": "demo-tenant"}})];
    let mut found = Namespace::default();
    assert_eq!(found.network(&config, &policy), [CLOSED]);
    found.policies.push(parsed(&policy[0]));
    assert_eq!(found.network(&config, &policy), [""; 0]);
}

#[test]
fn quota_below_the_use_is_named_and_stops_an_upgrade_that_it_would_wedge() {
    let exposed = json!({"spec": {"ports": [{"nodePort": 30001}, {"nodePort": 30002}]}});
    let ended = json!({"status": {"phase": "Succeeded"}});
    let found = Namespace {
        pods: vec![copy("a", json!({})), copy("b", json!({})), copy("c", ended)],
        services: vec![copy("web", exposed)],
        ..Namespace::default()
    };
    let said = losses(
        &found,
        &config(),
        &json!({"pods": 26, "services.nodeports": 1, "services": 1}),
    );
    assert!(said.contains("on pods is 1, and 2 are in use"), "{said}");
    assert!(
        said.contains("on services.nodeports is 1, and 2 are"),
        "{said}"
    );
    assert!(!said.contains("on services is"), "{said}");

    let with_room_for = |pods: u32| {
        let quota = json!({"kind": "ResourceQuota", "spec": {"hard": {"pods": pods}}});
        quota::require_room(&found, &[quota]).map_err(|error| error.to_string())
    };
    assert_eq!(with_room_for(5), Ok(()));
    assert!(
        with_room_for(4)
            .unwrap_err()
            .contains("resourceQuota.hard.pods=2")
    );
}

#[test]
fn what_an_earlier_setting_covered_is_named_too() {
    let pod = json!({"spec": {"imagePullSecrets": [{"name": "mirror"}]}});
    let of_the_chart = json!({"metadata": {"name": "old", "labels": {marks::RELEASE: "demo"}}});
    let found = Namespace {
        pods: vec![copy("coredns", pod)],
        pull_secrets: vec!["mirror".into()],
        policies: vec![parsed(&of_the_chart)],
        certificates: vec![copy("tls", json!({"data": {"tls.crt": "bm9uZQ=="}}))],
        ..Namespace::default()
    };
    let mut config = config();
    config.helper_pull_secrets = vec!["mirror".into()];
    config.sync.network_policies.bounds = serde_json::from_value(json!({"exposed": [{}]})).unwrap();
    let said = losses(&found, &config, &json!({}));
    for wanted in [
        "pull Secrets mirror (Pod shop/coredns)",
        "open to networkPolicy.exposed",
        "hosts alone (Secret shop/tls)",
    ] {
        assert!(said.contains(wanted), "{wanted}: {said}");
    }

    config.sync.network_policies.bounds = None;
    let said = losses(&found, &config, &json!({}));
    assert!(said.contains("the tenant's own take effect"), "{said}");
}
