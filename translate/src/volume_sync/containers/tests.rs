use super::*;
use crate::pod::{Inputs, Observed, PodStep, PodView, host_pod, needs, plan, skew};
use crate::resources;
use crate::testing::{config, merged, object, pod, surroundings};
use crate::volume_sync::sharing;

fn definition(name: &str, more: &Value) -> Object {
    let spec = json!({"podSelector": {}, "volume": "data", "repository": "s3:s3.test/b/{pod}"});
    merged(
        &object(json!({"metadata": {"name": name, "namespace": "shop"}, "spec": spec})),
        more,
    )
}

fn with_volume(source: &str, more: &Value) -> Object {
    let volumes = json!([{"name": "data", source: {}}, {"name": "logs", "emptyDir": {}}]);
    merged(
        &pod(
            &json!({"spec": {"volumes": volumes, "initContainers": [{"name": "seed"}, {"name": "migrate"}]}}),
        ),
        more,
    )
}

fn at_level(level: Level, definitions: &[Object], pod: &Object) -> Result<Object, Refusal> {
    let mut config = Config {
        helper_image: Some("helper:1".into()),
        ..config()
    };
    config.pod_security = level;
    host_pod(
        &config,
        &Inputs {
            features: &crate::Features::for_translation(definitions, None).list(),
            ..surroundings()
        },
        pod,
    )
}

fn translated(spec: &Value, pod: &Object) -> Result<Object, Refusal> {
    at_level(
        Level::Privileged,
        &[definition("notes", &json!({"spec": spec}))],
        pod,
    )
}

#[test]
fn containers_are_placed_as_asked() {
    let restore = "podsyncer-restore-0";
    let backup = "podsyncer-backup-0";
    let pod = with_volume("emptyDir", &json!({}));
    for (spec, wanted, grace) in [
        (
            json!({}),
            &[restore, backup, "seed", "migrate"][..],
            Some(90),
        ),
        (
            json!({"afterInitContainer": "seed", "lastBackupSeconds": 5}),
            &["seed", restore, backup, "migrate"],
            Some(35),
        ),
        (
            json!({"directions": ["restore"]}),
            &[restore, "seed", "migrate"],
            Some(30),
        ),
        (
            json!({"directions": ["backup"]}),
            &[backup, "seed", "migrate"],
            Some(90),
        ),
        (
            json!({"podSelector": {"matchLabels": {"app": "other"}}}),
            &["seed", "migrate"],
            None,
        ),
        (json!({"volume": "absent"}), &["seed", "migrate"], None),
    ] {
        let host = translated(&spec, &pod).unwrap();
        assert_eq!(
            crate::testing::names(&host.spec["initContainers"]).collect::<Vec<_>>(),
            wanted,
            "{spec}"
        );
        assert_eq!(
            host.spec["terminationGracePeriodSeconds"].as_i64(),
            grace,
            "{spec}"
        );
    }
}

#[test]
fn only_the_tenants_own_secrets_and_namespace_count() {
    let pod = with_volume("emptyDir", &json!({}));
    let host = translated(&json!({"credentialsSecret": "keys"}), &pod).unwrap();
    assert_eq!(
        needs::listed(&host.metadata).collect::<Vec<_>>(),
        [
            (resources::SECRET, "keys"),
            (resources::SECRET, "volumesync-notes")
        ]
    );
    assert_eq!(
        host.spec["volumes"]
            .find("name", "podsyncer-credentials-0")
            .unwrap()["secret"]["secretName"],
        "keys-x-shop-x-demo"
    );
    let elsewhere = [definition(
        "notes",
        &json!({"metadata": {"namespace": "bank"}}),
    )];
    assert!(
        progress::marks(
            &at_level(Level::Baseline, &elsewhere, &pod)
                .unwrap()
                .metadata
        )
        .is_empty()
    );
}

#[test]
fn data_in_a_claim_is_kept_unless_told() {
    let known = json!({"locations": [{"repository": "s3:s3.test/b/web", "lastBackup": {"time": "2026-01-01T00:00:00Z", "outcome": "Done"}}]});
    for (source, more, wanted) in [
        ("emptyDir", json!({}), Restore::Merge),
        ("persistentVolumeClaim", json!({}), Restore::IfEmpty),
        ("ephemeral", json!({}), Restore::IfEmpty),
        (
            "ephemeral",
            json!({"spec": {"afterInitContainer": "seed"}}),
            Restore::Merge,
        ),
        (
            "persistentVolumeClaim",
            json!({"spec": {"overwrite": true}}),
            Restore::Replace,
        ),
        (
            "emptyDir",
            json!({"spec": {"restoreOnFirstRun": false}}),
            Restore::Skip,
        ),
        (
            "emptyDir",
            json!({"spec": {"restoreOnFirstRun": false}, "status": known}),
            Restore::Merge,
        ),
    ] {
        let host = at_level(
            Level::Baseline,
            &[definition("notes", &more)],
            &with_volume(source, &json!({})),
        )
        .unwrap();
        let orders: Orders = serde_json::from_str(
            host.spec["initContainers"]
                .find("name", "podsyncer-restore-0")
                .unwrap()["command"][2]
                .text(),
        )
        .unwrap();
        assert_eq!(orders.restore, wanted, "{source} {more}");
    }
}

#[test]
fn restic_runs_as_the_application() {
    let context = json!({
        "runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    let mut app =
        json!({"name": "app", "securityContext": context, "volumeMounts": [{"name": "data"}]});
    let pod = |app: &Value| {
        let containers = json!([{"name": "proxy", "securityContext": context}, app]);
        with_volume(
            "emptyDir",
            &json!({"spec": {"initContainers": null, "containers": containers, "securityContext": {"runAsGroup": 7}}}),
        )
    };
    let context_at = |level, app: &Value| {
        at_level(level, &[definition("notes", &json!({}))], &pod(app))
            .map(|host| host.spec["initContainers"][1]["securityContext"].clone())
    };
    assert!(
        context_at(Level::Restricted, &app)
            .unwrap_err()
            .message
            .contains("set runAsUser")
    );
    let root = context_at(Level::Baseline, &app).unwrap();
    assert_eq!(
        (&root["runAsUser"], &root["capabilities"]["add"]),
        (
            &json!(0),
            &json!(["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID"])
        )
    );
    app["securityContext"]["runAsUser"] = 1000.into();
    let own = context_at(Level::Restricted, &app).unwrap();
    assert_eq!(
        own.pick(&["runAsUser", "runAsGroup"]),
        json!({"runAsUser": 1000, "runAsGroup": 7})
    );
}

#[test]
fn definition_that_does_not_fit_holds_the_pod() {
    for (source, spec, cause) in [
        ("hostPath", json!({}), "of type hostPath"),
        ("secret", json!({}), "of type secret"),
        ("projected", json!({}), "of type projected"),
        (
            "persistentVolumeClaim",
            json!({"afterInitContainer": "seed"}),
            "needs overwrite",
        ),
        (
            "emptyDir",
            json!({"afterInitContainer": "sed"}),
            "no init container \"sed\"",
        ),
        (
            "emptyDir",
            json!({"schedule": "often"}),
            "the schedule \"often\"",
        ),
    ] {
        let refusal = translated(&spec, &with_volume(source, &json!({}))).unwrap_err();
        assert!(
            refusal.message.starts_with("VolumeSync notes: ") && refusal.message.contains(cause),
            "{refusal}"
        );
    }
    for (second, cause) in [
        (json!({"repository": "s3:other"}), "a also claims"),
        (json!({"volume": "logs"}), "same repository"),
    ] {
        let both = [
            definition("a", &json!({})),
            definition("b", &json!({"spec": second})),
        ];
        assert!(
            at_level(Level::Baseline, &both, &with_volume("emptyDir", &json!({})))
                .unwrap_err()
                .message
                .contains(cause)
        );
    }
}

#[test]
fn host_without_sidecars_is_named_as_the_cause() {
    let host = translated(&json!({}), &with_volume("emptyDir", &json!({}))).unwrap();
    assert!(skew::is_in_doubt(&host.spec, 28));
    assert!(
        skew::check(&host.spec, &json!({}))
            .unwrap_err()
            .message
            .contains("VolumeSync")
    );
}

#[test]
fn every_deletion_leaves_time_for_the_last_backup() {
    let original = with_volume("emptyDir", &json!({}));
    let host = translated(&json!({}), &original).unwrap();
    let deleting = |object: &Object, grace: i64| {
        merged(
            object,
            &json!({"metadata": {"deletionTimestamp": "1970-01-01T00:01:00Z", "deletionGracePeriodSeconds": grace}}),
        )
    };
    let grace = |pod: Option<&Object>, host: &Object, second: i64| {
        let mut observed = Observed::default();
        let now = jiff::Timestamp::from_second(second).unwrap();
        observed.pod_deleted("u1");
        let config = &config();
        let namespace_labels = &crate::Strings::new();
        let host = Some(host);
        let view = PodView {
            config,
            pod,
            host,
            token: None,
            namespace_labels,
            observed: &observed,
            live: true,
            recent: true,
            now,
            node: crate::node::NodeOwner::Podsyncer,
            withdrawal: None,
            features: crate::Features::PLAIN,
            asleep: false,
        };
        plan(&view).iter().find_map(|step| {
            if let PodStep::DeleteHost(deletion) = step {
                deletion.grace
            } else {
                None
            }
        })
    };
    assert_eq!(grace(Some(&deleting(&original, 30)), &host, 0), Some(90));
    assert_eq!(
        grace(Some(&deleting(&original, 30)), &deleting(&host, 90), 0),
        None
    );
    assert_eq!(
        grace(Some(&deleting(&original, 1)), &deleting(&host, 90), 0),
        Some(61)
    );
    // A forced deletion still ends, even on a dead node.
    assert_eq!(
        [0, 59, 60].map(|second| grace(None, &deleting(&host, 60), second)),
        [None, None, Some(0)]
    );
    assert_eq!(grace(None, &host, 0), Some(60));
}

#[test]
fn sidecar_that_was_killed_counts_as_a_failed_last_backup() {
    let host = translated(&json!({}), &with_volume("emptyDir", &json!({}))).unwrap();
    let ended = |code: i32, message: &str| {
        let end = json!({"exitCode": code, "reason": "Error", "message": message, "finishedAt": "2026-01-01T00:00:00Z"});
        let statuses = json!([{"name": "podsyncer-backup-0", "state": {"terminated": end}}]);
        progress::failure_cause(&merged(
            &host,
            &json!({"status": {"phase": "Succeeded", "initContainerStatuses": statuses}}),
        ))
        .map(|it| it.message)
    };
    let said = |outcome: &str| {
        json!({"direction": "backup", "last": true, "time": "2026-01-01T00:00:00Z", "outcome": outcome, "message": "full"}).to_string()
    };
    assert_eq!(ended(0, &said("Done")), None);
    assert_eq!(
        ended(1, &said("Failed")).unwrap(),
        "VolumeSync notes: the last backup failed: full"
    );
    assert!(
        ended(137, "")
            .unwrap()
            .ends_with("the last backup failed: its container was killed (Error, exit code 137)")
    );
}

#[test]
fn sidecar_that_an_eviction_lost_counts_as_a_failed_last_backup() {
    let host = translated(&json!({}), &with_volume("emptyDir", &json!({}))).unwrap();
    for (initialized, is_failure) in [("True", true), ("False", false)] {
        let unknown = json!({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown", "finishedAt": null}});
        let status = json!({
            "phase": "Failed",
            "conditions": [{"type": "Initialized", "status": initialized, "lastTransitionTime": "2026-01-01T00:00:00Z"}],
            "initContainerStatuses": [{"name": "podsyncer-backup-0", "state": unknown}],
        });
        assert_eq!(
            progress::failure_cause(&merged(&host, &json!({"status": status}))).is_some(),
            is_failure
        );
    }
}

#[test]
fn location_has_one_writer_however_it_is_spelt_and_any_number_of_readers() {
    let copy = |spec: Value| translated(&spec, &with_volume("emptyDir", &json!({}))).unwrap();
    let writer = copy(json!({"repository": "s3:s3.test/b"}));
    let alias = copy(json!({"repository": "s3:https://ann:key@S3.test//b/"}));
    let reader = copy(json!({"repository": "s3:s3.test/b", "directions": ["restore"]}));
    let apart = copy(json!({"repository": "s3:s3.test/b/c"}));
    let sidecar = json!([{"name": "podsyncer-backup-0", "state": {"running": {}}}]);
    let saving = merged(
        &writer,
        &json!({"status": {"initContainerStatuses": sidecar}}),
    );
    let finished = merged(&writer, &json!({"status": {"phase": "Succeeded"}}));
    let overdue = merged(
        &saving,
        &json!({"metadata": {"deletionTimestamp": "1969-01-01T00:00:00Z"}}),
    );
    for (index, (new, host, is_leaving, is_held)) in [
        (&writer, &writer, false, true),
        (&alias, &writer, false, true),
        (&apart, &writer, false, false),
        (&reader, &saving, false, false),
        (&writer, &reader, false, false),
        (&reader, &saving, true, true),
        (&writer, &finished, false, false),
        (&writer, &overdue, true, false),
    ]
    .into_iter()
    .enumerate()
    {
        let other = sharing::Other {
            key: &crate::Key::new("shop", "old"),
            host,
            is_leaving,
        };
        let conflict = sharing::conflict(
            &progress::marks(&new.metadata)[0],
            &other,
            jiff::Timestamp::UNIX_EPOCH,
        );
        assert_eq!(conflict.is_some(), is_held, "row {index}");
    }
}

#[test]
fn backup_is_guarded_until_the_location_has_been_used() {
    let restored = json!({"time": "2026-01-01T00:00:00Z", "outcome": "Done"});
    let used = json!({"status": {"locations": [{"repository": "s3:s3.test/b/web", "lastRestore": restored}]}});
    let woken =
        json!({"phase": "Running", "conditions": [{"type": marks::ASLEEP, "status": "True"}]});
    for (more, status, wanted) in [
        (json!({}), json!({}), true),
        (json!({}), woken, true),
        (used, json!({}), false),
        (
            json!({"spec": {"directions": ["restore"]}}),
            json!({}),
            false,
        ),
    ] {
        let pod = with_volume("persistentVolumeClaim", &json!({"status": status}));
        let host = at_level(Level::Baseline, &[definition("notes", &more)], &pod).unwrap();
        let orders: Orders =
            serde_json::from_str(host.spec["initContainers"][0]["command"][2].text()).unwrap();
        assert_eq!(orders.first_backup, wanted, "{more} {status}");
    }
}

#[test]
fn definition_without_any_secret_gets_a_warning() {
    let pod = with_volume("emptyDir", &json!({}));
    for (spec, wanted) in [
        (json!({}), 1),
        (json!({"credentialsSecret": "a"}), 0),
        (json!({"passwordSecret": "a"}), 0),
    ] {
        assert_eq!(
            misses(&[definition("notes", &json!({"spec": spec}))], &pod).count(),
            wanted,
            "{spec}"
        );
    }
}
