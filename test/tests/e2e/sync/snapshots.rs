//! Snapshots of volumes.

use anyhow::Result;
use podsyncer_lab::objects::{Fields, claim};
use podsyncer_lab::{Case, wait};
use serde_json::{Value, json};

use super::{define, host_name, typed, until_refused};
use crate::security::until_warned;
use crate::shaping::restart_with;

const V1: &str = "snapshot.storage.k8s.io/v1";
const CONFIGURATION: &str = "sync: {volumeSnapshots: {enabled: true, classes: [daily]}}";

fn snapshot(name: &str, source: &Value) -> Value {
    typed(V1, "VolumeSnapshot", name, json!({"source": source}))
}

fn restored(name: &str, snapshot: &str) -> Value {
    claim(name, "any").with_spec(
        json!({"dataSource": {"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": snapshot}}),
    )
}

pub fn snapshot_is_taken_restored_and_deleted_only_on_evidence(case: &Case) -> Result<()> {
    define(
        &case.host,
        V1,
        "VolumeSnapshot",
        "volumesnapshots",
        "Namespaced",
    )?;
    restart_with(case, CONFIGURATION)?;
    let data = json!({"persistentVolumeClaimName": "data"});
    until_refused(
        case,
        "volumesnapshots",
        &snapshot("stolen", &json!({"volumeSnapshotContentName": "other"})),
        "volumeSnapshotContentName",
    )?;
    until_refused(
        case,
        "volumesnapshots",
        &snapshot("dear", &data).with_spec(json!({"volumeSnapshotClassName": "gold"})),
        "choose from daily",
    )?;

    for name in ["monday", "tuesday"] {
        case.create("volumesnapshots", &snapshot(name, &data))?;
    }
    until_warned(case, "monday", "ClaimUnavailable", "does not exist")?;
    case.create("persistentvolumeclaims", &claim("data", "any"))?;
    let copy = case.until_on_host("volumesnapshots/monday", |_| true)?;
    assert_eq!(
        copy["spec"],
        json!({"source": {"persistentVolumeClaimName": host_name(case, "data")?}, "volumeSnapshotClassName": "daily"})
    );
    let ready =
        json!({"readyToUse": true, "restoreSize": "1Gi", "creationTime": "2030-01-01T00:00:00Z"});
    let on_host = ready
        .clone()
        .with(json!({"boundVolumeSnapshotContentName": "snapcontent-1"}));
    case.host.patch(
        &format!("{}/status", case.host_path("volumesnapshots/monday")),
        &json!({"status": on_host}),
    )?;
    case.until("volumesnapshots/monday", |it| it["status"] == ready)?;

    case.create("persistentvolumeclaims", &restored("again", "monday"))?;
    assert_eq!(
        case.until_on_host("persistentvolumeclaims/again", |_| true)?["spec"]["dataSource"]["name"],
        host_name(case, "monday")?
    );
    // Neither losing the claim nor an edit costs the snapshot.
    case.delete("persistentvolumeclaims/data")?;
    case.until_gone("persistentvolumeclaims/data")?;
    case.patch(
        "volumesnapshots/monday",
        &json!({"spec": {"volumeSnapshotClassName": "gold"}}),
    )?;

    // While podsyncer is away, one is deleted, and the other vanishes as in a restore.
    case.until_on_host("volumesnapshots/tuesday", |_| true)?;
    case.tenant()?.syncer.stop()?;
    case.delete("volumesnapshots/tuesday")?;
    case.patch(
        "volumesnapshots/monday",
        &json!({"metadata": {"finalizers": null}}),
    )?;
    case.delete("volumesnapshots/monday")?;
    restart_with(case, CONFIGURATION)?;
    case.until_gone("volumesnapshots/tuesday")?;
    let kept = case.until_on_host("volumesnapshots/monday", |it| {
        it["metadata"]["annotations"]["podsyncer.dev/kept"].is_string()
    })?;
    assert_eq!(kept["metadata"]["uid"], copy["metadata"]["uid"]);

    case.create(
        "volumesnapshots",
        &snapshot("monday", &json!({"persistentVolumeClaimName": "again"})),
    )?;
    case.create("persistentvolumeclaims", &restored("mistaken", "monday"))?;
    until_warned(
        case,
        "mistaken",
        "ProvisioningFailed",
        "is not on the host yet",
    )?;
    case.delete("volumesnapshots/monday")?;
    wait::stays("the kept snapshot stays", || {
        Ok(case.on_host("volumesnapshots/monday")?.is_some())
    })
}
