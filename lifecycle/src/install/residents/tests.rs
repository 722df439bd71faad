use serde_json::{Value, json};
use translate::marks;

use super::*;

fn of_release(release: &str, suffix: &str) -> Value {
    json!({"metadata": {"namespace": "ns", "name": format!("{release}-{suffix}"), "labels": {marks::RELEASE: release}}})
}

fn of_cluster(cluster: &str, name: &str) -> Value {
    json!({"metadata": {"namespace": "ns", "name": name, "labels": {marks::CLUSTER: cluster}}})
}

fn syncer(release: &str) -> Value {
    let mut syncer = of_release(release, "syncer");
    syncer["spec"]["template"]["metadata"]["annotations"]["podsyncer.dev/config"] =
        format!("name: {release}").into();
    syncer
}

fn etcd_claim(release: &str, cluster: &str) -> Value {
    let mut claim = of_release(release, "etcd");
    claim["metadata"]["annotations"]["podsyncer.dev/cluster-name"] = cluster.into();
    claim
}

fn hook(release: &str, created: &str, phase: &str) -> Value {
    let mut pod = of_release(release, "keys");
    pod["metadata"]["creationTimestamp"] = created.into();
    pod["status"]["phase"] = phase.into();
    pod
}

fn refused(survey: &Survey, release: &str, cluster: &str) -> Option<String> {
    let (own, others): (Vec<_>, Vec<_>) = survey
        .residents()
        .into_iter()
        .partition(|it| it.is(release, cluster));
    refusal(&own, &others)
}

#[test]
fn whatever_a_tenant_left_keeps_a_newcomer_out_and_lets_the_tenant_back_in() {
    let snapshot = Note {
        cluster: "a".into(),
        kept: vec![KeptData::new("VolumeSnapshot", "s")],
        ..Note::default()
    };
    let mut note = snapshot.object("a");
    note["metadata"]["namespace"] = "ns".into();
    let record = of_cluster("a", "podsyncer-a.identity");
    for (survey, named) in [
        (
            Survey {
                syncers: vec![syncer("a")],
                ..Survey::default()
            },
            "already holds the tenant a",
        ),
        (
            Survey {
                etcd_claims: vec![etcd_claim("a", "a")],
                ..Survey::default()
            },
            "PersistentVolumeClaim a-etcd",
        ),
        (
            Survey {
                keys: vec![of_release("a", "authority")],
                ..Survey::default()
            },
            "Secret a-authority",
        ),
        (
            Survey {
                claims: vec![of_cluster("a", "data")],
                ..Survey::default()
            },
            "PersistentVolumeClaim data",
        ),
        (
            Survey {
                config_maps: vec![record],
                ..Survey::default()
            },
            "podsyncer-a.identity",
        ),
        (
            Survey {
                notes: vec![note],
                ..Survey::default()
            },
            "VolumeSnapshot s",
        ),
    ] {
        let refusal = refused(&survey, "b", "b").unwrap_or_default();
        assert!(refusal.contains(named), "{named}: {refusal}");
        assert_eq!(refused(&survey, "a", "a"), None, "{named}");
    }
}

#[test]
fn claims_are_their_releases_whatever_its_virtual_cluster_is_called() {
    let claims = vec![of_cluster("shop", "data")];
    let survey = Survey {
        etcd_claims: vec![etcd_claim("a", "shop")],
        claims,
        ..Survey::default()
    };
    let residents = survey.residents();
    assert_eq!(residents.len(), 1);
    assert_eq!(
        KeptData::summary(&residents[0].kept),
        "2 of kind PersistentVolumeClaim"
    );
    assert!(refused(&survey, "b", "shop").is_some());
    assert!(refused(&survey, "shop", "shop").is_some());
    assert_eq!(refused(&survey, "a", "shop"), None);
}

#[test]
fn tenants_that_already_share_a_namespace_are_not_stranded() {
    let etcd_claims = vec![etcd_claim("a", "a"), etcd_claim("b", "b")];
    let mut survey = Survey {
        etcd_claims,
        syncers: vec![syncer("a"), syncer("b")],
        ..Survey::default()
    };
    let may = |survey: &Survey| ["a", "b", "c"].map(|name| refused(survey, name, name).is_none());
    assert_eq!(may(&survey), [true, true, false]);
    survey.syncers.pop();
    assert_eq!(may(&survey), [true, false, false]);
    survey.syncers.pop();
    assert_eq!(may(&survey), [true, true, false]);
}

#[test]
fn of_two_installs_at_once_the_first_goes_ahead_and_a_refused_one_blocks_nobody() {
    let hooks = vec![
        hook("a", "00:02", "Running"),
        hook("b", "00:01", "Pending"),
        hook("c", "00:00", "Failed"),
    ];
    let survey = Survey {
        hooks,
        ..Survey::default()
    };
    assert_eq!(
        ["a", "b"].map(|name| refused(&survey, name, name).is_none()),
        [false, true]
    );
}

#[test]
fn of_two_commands_at_once_the_first_to_write_its_note_goes_ahead() {
    let note = |release: &str, version: &str| {
        let mut note = Note::default().object(release);
        note["metadata"]["namespace"] = "ns".into();
        note["metadata"]["resourceVersion"] = version.into();
        note
    };
    let survey = Survey {
        notes: vec![note("a", "10"), note("b", "9")],
        ..Survey::default()
    };
    assert_eq!(
        ["a", "b", "c"].map(|name| refused(&survey, name, name).is_none()),
        [false, true, false]
    );
}

#[test]
fn what_is_being_deleted_holds_no_namespace() {
    let mut claim = etcd_claim("a", "a");
    claim["metadata"]["deletionTimestamp"] = "now".into();
    assert!(
        Survey {
            etcd_claims: vec![claim],
            ..Survey::default()
        }
        .residents()
        .is_empty()
    );
}
