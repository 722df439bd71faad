use super::*;
use crate::testing::{apply, config, object};

fn node(host_spec: &Value) -> Object {
    let endpoint = Endpoint {
        address: "syncer.example".into(),
        port: 1,
    };
    let host = object(json!({"metadata": {"name": "n1"}, "spec": host_spec}));
    virtual_node(&config(), &endpoint, &host, true, Timestamp::UNIX_EPOCH)
}

#[test]
fn node_declares_only_the_hosts_features_that_work_through_podsyncer() {
    let resize = "InPlacePodLevelResourcesVerticalScaling";
    let endpoint = Endpoint {
        address: "a".into(),
        port: 1,
    };
    let host =
        object(json!({"status": {"declaredFeatures": ["ExtendWebSocketsToKubelet", resize]}}));
    let shown = virtual_node(&config(), &endpoint, &host, true, Timestamp::UNIX_EPOCH);
    assert_eq!(shown.status["declaredFeatures"], json!([resize]));
    assert!(
        status_diff(&shown, &node(&json!({})))
            .pointers()
            .any(|it| it == "/status/declaredFeatures")
    );
}

#[test]
fn hosts_taints_and_cordon_come_and_go_while_the_tenants_stay() {
    let taint = |key: &str| json!({"key": key, "effect": "NoSchedule"});
    let plain = node(&json!({}));
    let drained = node(&json!({"taints": [taint("hosts")], "unschedulable": true}));
    let mut shown = plain.clone();
    shown.spec["taints"] = json!([taint(NOT_READY), taint("own")]);

    shown = apply(&shown, &diff(&drained, &shown));
    assert_eq!(
        shown.spec,
        json!({"taints": [taint("own"), taint("hosts")], "unschedulable": true})
    );
    shown = apply(&shown, &diff(&plain, &shown));
    assert_eq!(shown.spec, json!({"taints": [taint("own")]}));

    shown.spec["unschedulable"] = true.into();
    assert!(diff(&plain, &shown).is_empty() && status_diff(&plain, &shown).is_empty());

    let own = shown.spec.clone();
    let same = node(&json!({"taints": [taint("own")], "unschedulable": true}));
    for host in [same, plain] {
        shown = apply(&shown, &diff(&host, &shown));
        assert_eq!(shown.spec, own);
    }
}

#[test]
fn hosts_resource_never_passes_for_the_tenants() {
    let with = |capacity| {
        let endpoint = Endpoint {
            address: "syncer.example".into(),
            port: 1,
        };
        let status = json!({"capacity": capacity});
        virtual_node(
            &config(),
            &endpoint,
            &object(json!({"status": status})),
            true,
            Timestamp::UNIX_EPOCH,
        )
    };
    let mut shown = with(json!({"cpu": "1"}));
    shown.status["capacity"]["example.com/own"] = "2".into();
    for wanted in [
        with(json!({"cpu": "1", "example.com/gpu": "1"})),
        with(json!({"cpu": "1000m"})),
    ] {
        for step in [diff, status_diff, diff] {
            shown = apply(&shown, &step(&wanted, &shown));
            assert_eq!(
                rules::own_resources(&shown)
                    .map(|(name, _)| name)
                    .collect::<Vec<_>>(),
                ["example.com/own"]
            );
        }
        assert!(diff(&wanted, &shown).is_empty() && status_diff(&wanted, &shown).is_empty());
    }
    assert_eq!(
        shown.status["capacity"],
        json!({"cpu": "1000m", "example.com/own": "2"})
    );
}
