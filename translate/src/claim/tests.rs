use super::*;
use crate::testing::{apply, config, merged, object};

/// The virtual claim `shop/data` for 1 GiB of the class `fast`, with `patch` merged in.
fn claim(uid: &str, patch: &Value) -> Object {
    let spec = json!({"storageClassName": "fast", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    merged(
        &object(
            json!({"metadata": {"name": "data", "namespace": "shop", "uid": uid}, "spec": spec}),
        ),
        patch,
    )
}

fn copy(claim: &Object) -> Result<Object, Refusal> {
    host_claim(
        &config(),
        &Inputs {
            cluster_uid: "c1",
            ..Inputs::default()
        },
        claim,
    )
}

/// The bound copy of the claim `u1`, with these annotations.
fn host(annotations: &Value) -> Object {
    let bound = json!({"metadata": {"annotations": annotations}, "status": {"phase": "Bound", "capacity": {"storage": "1Gi"}}});
    merged(&copy(&claim("u1", &json!({}))).unwrap(), &bound)
}

/// The volume of that claim, with `spec` merged in.
fn shown(spec: &Value) -> Object {
    merged(
        &volume::wanted(&config(), &claim("u1", &json!({})), &host(&json!({}))).unwrap(),
        &json!({"spec": spec}),
    )
}

fn kept(reason: Kept) -> Value {
    json!({"podsyncer.dev/kept": reason.as_label()})
}

#[test]
fn tenant_cannot_choose_a_host_volume_or_source() {
    for (field, value) in [
        ("volumeName", json!("disk")),
        ("selector", json!({"matchLabels": {"a": "b"}})),
        ("volumeAttributesClassName", json!("gold")),
        (
            "dataSource",
            json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "s"}),
        ),
        (
            "dataSourceRef",
            json!({"kind": "PersistentVolumeClaim", "name": "s", "namespace": "other"}),
        ),
    ] {
        assert!(
            copy(&claim("u", &json!({"spec": {field: value}})))
                .unwrap_err()
                .message
                .contains(field)
        );
    }
    let own = json!({"volumeName": "pvc-u", "dataSource": {"kind": "PersistentVolumeClaim", "name": "old"}});
    let spec = copy(&claim("u", &json!({"spec": own}))).unwrap().spec;
    let wanted =
        json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": "old-x-shop-x-demo"}});
    assert_eq!(spec.pick(&["dataSource", "volumeName"]), wanted);
}

#[test]
fn storage_class_is_mapped_or_must_be_allowed() {
    let mut config = config();
    config.allow_storage_classes = vec!["small".into(), "large".into()];
    config
        .storage_class_map
        .insert("standard".into(), "ssd".into());
    let given = [None, Some("large"), Some("standard"), Some("ssd"), Some("")]
        .map(|asked| host_class(&config, asked).ok());
    assert_eq!(
        given,
        [
            Some(Some("small")),
            Some(Some("large")),
            Some(Some("ssd")),
            None,
            None
        ]
    );
}

#[test]
fn data_is_deleted_only_on_evidence_and_never_against_its_policy() {
    let none = json!({});
    let delete = Some(shown(&json!({})));
    let retain = Some(shown(&json!({"persistentVolumeReclaimPolicy": "Retain"})));
    let offered = Some(shown(&json!({"claimRef": null})));
    let released = delete
        .as_ref()
        .map(|volume| merged(volume, &json!({"status": {"phase": "Released"}})));
    for (case, annotations, volume, saw, wanted) in [
        ("a restore", &none, &None, false, "deletion_not_seen"),
        (
            "deleted while we were down",
            &none,
            &delete,
            false,
            "deletion_not_seen",
        ),
        (
            "already on record",
            &kept(Kept::DeletionNotSeen),
            &None,
            false,
            "settled",
        ),
        (
            "the watch was late",
            &kept(Kept::DeletionNotSeen),
            &None,
            true,
            "delete",
        ),
        ("seen", &none, &delete, true, "delete"),
        (
            "seen by the last process",
            &json!({marks::DELETED: "true"}),
            &None,
            false,
            "delete",
        ),
        (
            "another cluster's",
            &json!({marks::CLUSTER_UID: "c0"}),
            &None,
            true,
            "deletion_not_seen",
        ),
        ("patched a moment ago", &none, &retain, true, "retained"),
        (
            "patched back a moment ago",
            &json!({marks::RETAIN: "true"}),
            &delete,
            true,
            "delete",
        ),
        (
            "its volume was removed first",
            &json!({marks::RETAIN: "true"}),
            &None,
            true,
            "retained",
        ),
        (
            "a restore took both",
            &json!({marks::RETAIN: "true"}),
            &None,
            false,
            "deletion_not_seen",
        ),
        (
            "its released volume was removed",
            &kept(Kept::Retained),
            &None,
            true,
            "settled",
        ),
        (
            "its released volume is to go",
            &kept(Kept::Retained),
            &released,
            false,
            "delete",
        ),
        (
            "a restore set its volume back",
            &kept(Kept::Retained),
            &delete,
            true,
            "settled",
        ),
        (
            "available with the policy Delete",
            &kept(Kept::Retained),
            &offered,
            true,
            "settled",
        ),
    ] {
        let outcome = match reclaim("c1", &host(annotations).metadata, volume.as_ref(), saw) {
            Reclaim::Settled => "settled",
            Reclaim::Keep(reason, _) => reason.as_label(),
            Reclaim::Delete(_) => "delete",
        };
        assert_eq!(outcome, wanted, "{case}");
    }
}

#[test]
fn kept_data_goes_only_to_a_claim_that_asks_or_to_which_it_is_offered() {
    let unseen = KeptClaim {
        host: host(&kept(Kept::DeletionNotSeen)),
        volume: None,
    };
    let restored = KeptClaim {
        host: merged(
            &unseen.host,
            &json!({"metadata": {"annotations": {marks::CLUSTER_UID: "c0"}}}),
        ),
        volume: None,
    };
    let retained = |spec: Value| KeptClaim {
        host: host(&kept(Kept::Retained)),
        volume: Some(shown(&spec)),
    };
    let released = retained(json!({}));
    let available = retained(json!({"claimRef": null}));
    let reserved = retained(json!({"claimRef": {"name": "other", "uid": null}}));
    let answer = |answer: &str| json!({"metadata": {"annotations": {marks::KEPT_DATA: answer}}});
    let other = |spec: Value| json!({"metadata": {"name": "other"}, "spec": spec});
    let of_pod = json!({"metadata": {"ownerReferences": [{"kind": "Pod", "controller": true}]}});
    for (kept, patch, wanted) in [
        (&unseen, json!({}), "=reuse to get that data"),
        (&unseen, answer("reuse"), "take"),
        (&unseen, answer("ignore"), "new"),
        (&unseen, answer("yes"), "must be \"reuse\" or \"ignore\""),
        (&unseen, of_pod.clone(), "new"),
        (&restored, of_pod, "new"),
        (&unseen, other(json!({})), "new"),
        (
            &unseen,
            other(json!({"volumeName": "pvc-u1"})),
            "bound to another claim",
        ),
        (&restored, json!({}), "take"),
        (&released, json!({}), "new"),
        (
            &released,
            other(json!({"volumeName": "pvc-u1"})),
            "remove its spec.claimRef",
        ),
        (&available, other(json!({"volumeName": "pvc-u1"})), "take"),
        (&available, other(json!({})), "take"),
        (
            &available,
            other(json!({"storageClassName": "slow"})),
            "new",
        ),
        (
            &available,
            other(json!({"resources": {"requests": {"storage": "2G"}}})),
            "new",
        ),
        (
            &available,
            other(json!({"volumeName": "pvc-u1", "volumeMode": "Block"})),
            "spec.volumeMode asks",
        ),
        (&reserved, other(json!({"storageClassName": null})), "take"),
        (&reserved, answer("reuse"), "new"),
        (
            &reserved,
            json!({"spec": {"volumeName": "pvc-u1"}}),
            "bound to another claim",
        ),
    ] {
        let claim = claim("u2", &patch);
        let outcome = match assign(
            &config(),
            "c1",
            &claim,
            std::slice::from_ref(kept),
            claim.spec["volumeName"] == "pvc-u1",
        ) {
            Ok(Assignment::New) => "new".into(),
            Ok(Assignment::Take(_)) => "take".into(),
            Ok(Assignment::Wait(refusal) | Assignment::Lost(refusal)) | Err(refusal) => {
                refusal.message
            }
        };
        assert!(
            outcome == wanted || (wanted.len() > 4 && outcome.contains(wanted)),
            "{patch}: {outcome}"
        );
    }
}

#[test]
fn claim_that_is_taken_over_keeps_its_name_volume_and_size() {
    let found = host(
        &json!({"podsyncer.dev/kept": "retained", marks::DELETED: "true", marks::RETAIN: "true"}),
    );
    let taker = claim(
        "u2",
        &json!({"metadata": {"name": "other"}, "spec": {"resources": {"requests": {"storage": "1Mi"}}}}),
    );
    let name = HostName::reported(&found.metadata.name);
    let inputs = Inputs {
        cluster_uid: "c1",
        name: Some(&name),
        found: Some(&found),
        ..Inputs::default()
    };
    let wanted = host_claim(&config(), &inputs, &taker).unwrap();
    let crate::descriptor::CopyStep::Patch(diff) =
        DESCRIPTOR.plan(&config(), Some(&wanted), Some(&found))
    else {
        panic!()
    };
    let Object { metadata, spec, .. } = apply(&found, &diff);
    assert_eq!(
        marks::original_key(&config(), resources::CLAIM, &metadata),
        Some(taker.metadata.key())
    );
    assert_eq!(
        (volume::name_on_record(&metadata).unwrap().as_str(), &spec),
        ("pvc-u1", &found.spec)
    );
    assert_eq!(
        (Kept::of(&metadata), metadata.annotation(marks::DELETED)),
        (None, None)
    );
    let clone = Meta {
        name: "operators-clone".into(),
        ..metadata
    };
    assert_eq!(
        marks::original_key(&config(), resources::CLAIM, &clone),
        None
    );
}

#[test]
fn claim_on_a_volume_that_it_took_over_is_made_again_but_no_copy_changes_its_volume() {
    let taker = claim(
        "u2",
        &json!({"spec": {"volumeName": "pvc-u0"}, "status": {"phase": "Bound"}}),
    );
    assert_eq!(copy(&taker).unwrap().spec["volumeName"], Value::Null);
    assert!(
        check_volume(
            &taker,
            &host(&json!({marks::VOLUME: "pvc-u0"})).metadata,
            true
        )
        .is_ok()
    );
    assert!(check_volume(&taker, &host(&json!({})).metadata, true).is_err());
}

#[test]
fn each_cluster_keeps_its_own_unused_condition() {
    let with = |conditions: serde_json::Value| {
        crate::testing::object(json!({"status": {"conditions": conditions}}))
    };
    let unused = |status| json!({"type": "Unused", "status": status});
    let resizing = json!({"type": "Resizing"});
    let patch = |own, host| status_patch(&crate::testing::config(), &with(own), &with(host));
    assert_eq!(patch(json!([unused("True")]), json!([])), None);
    assert_eq!(patch(json!([]), json!([unused("True")])), None);
    let changed = patch(json!([unused("True")]), json!([resizing, unused("False")])).unwrap();
    assert_eq!(
        changed["status"]["conditions"],
        json!([unused("True"), resizing])
    );
}

#[test]
fn spare_name_is_the_first_that_is_free() {
    let meta = claim("u1", &json!({})).metadata;
    let first = spare_name(&config(), &meta, |_| false);
    assert_eq!(first.as_str(), "podsyncer-demo.claim-u1");
    assert_eq!(
        spare_name(&config(), &meta, |name| *name == first).as_str(),
        "podsyncer-demo.claim-u1x"
    );
}
