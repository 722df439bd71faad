use translate::claim::Inputs;
use translate::marks::Relation;

use super::*;
use crate::objects::parsed;
use crate::volume::Survey;

fn config(cluster: &str) -> Config {
    Config::new(cluster.parse().unwrap(), "host".into())
}

fn original(uid: &str) -> Object {
    parsed(&json!({
        "metadata": {"name": "data", "namespace": "shop", "uid": uid, "labels": {"app": "db"}},
        "spec": {"storageClassName": "fast", "resources": {"requests": {"storage": "1Gi"}}},
        "status": {"phase": "Bound"},
    }))
}

/// What a syncer of this name makes.
fn copy(cluster: &str, uid: &str) -> Object {
    let inputs = Inputs {
        cluster_uid: "cluster",
        ..Inputs::default()
    };
    claim::host_claim(&config(cluster), &inputs, &original(uid)).unwrap()
}

fn bound(mut host: Object) -> Object {
    host.spec["volumeName"] = "volume".into();
    host
}

fn saved(uid: &str) -> Volume {
    let mut claim = copy("old", uid);
    claim
        .metadata
        .annotate("pv.kubernetes.io/bind-completed", "yes");
    Volume {
        claim,
        survey: Survey::default(),
    }
}

fn plan(volumes: &[Volume], on_host: &[Object], overwrite: bool) -> Plan {
    Claims {
        config: &config("new"),
        originals: &[original("u1")],
        on_host,
    }
    .plan(volumes, overwrite)
}

fn unfinished() -> Object {
    let mut metadata = plan(&[saved("u1")], &[], false).fills[0].while_filling("new");
    for part in ["labels", "annotations"] {
        metadata[part]
            .as_object_mut()
            .unwrap()
            .retain(|_, value| !value.is_null());
    }
    parsed(&json!({"metadata": metadata, "spec": {}}))
}

#[test]
fn missing_claim_becomes_what_the_new_releases_syncer_would_have_made() {
    let plan = plan(&[saved("u1")], &[bound(copy("old", "u1"))], false);
    assert_eq!(json!(plan.fills[0].claim), json!(copy("new", "u1")));
    assert!(plan.fills[0].found.is_none() && plan.nowhere.is_empty());
}

#[test]
fn volume_is_filled_only_if_it_has_no_data_or_if_asked() {
    let mut deleted = bound(copy("new", "u1"));
    deleted.metadata.deletion_timestamp = Some("2030-01-01T00:00:00Z".into());
    // Whether it is filled and, if so, whether it is made anew.
    for (found, overwrite, wanted) in [
        (bound(copy("new", "u1")), false, None),
        (bound(copy("new", "u1")), true, Some(false)),
        (copy("new", "u1"), false, Some(false)),
        (bound(unfinished()), false, Some(false)),
        (unfinished(), false, Some(true)),
        (deleted, false, Some(true)),
    ] {
        let plan = plan(&[saved("u1")], std::slice::from_ref(&found), overwrite);
        assert_eq!(
            plan.fills.first().map(|fill| fill.obstacle().is_some()),
            wanted,
            "{}",
            json!(found)
        );
        assert!(
            plan.fills
                .iter()
                .all(|fill| fill.claim.metadata.name == found.metadata.name)
        );
        assert!(
            plan.nowhere.is_empty()
                && plan.abandoned.is_empty()
                && plan.spared.len() + plan.fills.len() == 1
        );
    }
}

#[test]
fn unfinished_claim_is_foreign_to_the_syncer_and_counts_as_no_data() {
    assert_eq!(
        marks::relation(&config("new"), &unfinished().metadata, "u1"),
        Relation::Foreign
    );
    let plan = plan(&[], &[bound(unfinished())], false);
    assert_eq!(plan.nowhere, [Key::new("shop", "data")]);
    assert_eq!(plan.abandoned, ["data-x-shop-x-new"]);
}

#[test]
fn later_namesake_keeps_its_data_even_if_asked_to_overwrite() {
    let plan = plan(&[saved("u1")], &[bound(copy("new", "u2"))], true);
    let Fill { claim, found, .. } = &plan.fills[0];
    assert!(found.is_none() && claim.metadata.name == "podsyncer-new.claim-u1");
    let key = marks::original_key(&config("new"), resources::CLAIM, &claim.metadata);
    assert_eq!(key, Some(Key::new("shop", "data")));
}

#[test]
fn volume_without_a_claim_comes_back_only_if_it_was_kept() {
    let mut kept = saved("u0");
    kept.claim
        .metadata
        .annotate("podsyncer.dev/kept", "retained");
    let plan = plan(&[saved("u2"), kept], &[], false);
    let fills: Vec<_> = plan
        .fills
        .iter()
        .map(|fill| (fill.position, Kept::of(&fill.claim.metadata)))
        .collect();
    assert_eq!(fills, [(1, Some(Kept::Retained))]);
    assert_eq!(plan.nowhere, [Key::new("shop", "data")]);
}

#[test]
fn claim_gets_the_mapped_class_and_room_for_its_data() {
    let mut config = config("new");
    config.storage_class_map.insert("fast".into(), "ssd".into());
    let volume = Volume {
        survey: Survey {
            bytes: 8 << 30,
            ..Survey::default()
        },
        ..saved("u1")
    };
    let plan = Claims {
        config: &config,
        originals: &[original("u1")],
        on_host: &[],
    }
    .plan(&[volume], false);
    let wanted =
        json!({"storageClassName": "ssd", "resources": {"requests": {"storage": "9216Mi"}}});
    assert_eq!(plan.fills[0].claim.spec, wanted);
}

#[test]
fn volume_is_made_where_its_pod_can_run() {
    let pod = json!({"spec": {"nodeName": "a", "nodeSelector": {"zone": "z"}, "tolerations": [{"key": "gpu"}, {"key": "control-plane"}]}});
    let allowing = Config {
        allow_taints: vec!["gpu".into()],
        ..config("demo")
    };
    let found = placement(
        &allowing,
        json!({"tolerations": [{"key": "tenants"}]}),
        &pod,
        &["logs".into()],
    );
    assert_eq!(
        found["tolerations"],
        json!([{"key": "tenants"}, {"key": "gpu"}])
    );
    assert_eq!(
        found["volumes"][0]["persistentVolumeClaim"]["claimName"],
        "logs"
    );
    let terms =
        &found["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"];
    assert_eq!(
        terms[0]["preference"]["matchExpressions"][0]["values"],
        json!(["z"])
    );
    assert_eq!(
        terms[1]["preference"]["matchFields"][0]["values"],
        json!(["a"])
    );
}
