//! Claims, and how long their data lasts.

use fake_api::Verb;
use serde_json::{Value, json};

use super::fixture::{Case, Fields, claim, host_name, is_deleting, is_same, named};
use crate::simulation::world::{CLAIMS, VOLUMES};

const DATA: &str = "persistentvolumeclaims/data";
const CLASS: &str = "disk";

/// Creates the claim `data`, and binds its copy as the host would.
fn provision(case: &Case) {
    case.tenant.create(CLAIMS, &claim("data", CLASS));
    case.copies.until_exists(DATA);
    case.copies
        .patch(DATA, &json!({"spec": {"volumeName": "host-disk"}}));
    let status =
        json!({"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}});
    case.copies
        .patch(&format!("{DATA}/status"), &json!({"status": status}));
}

/// Waits until the tenant sees that claim bound, and returns its volume.
#[track_caller]
fn until_bound(case: &Case) -> String {
    let bound = case
        .tenant
        .until(DATA, |claim| claim["status"]["phase"] == "Bound");
    format!("{VOLUMES}/{}", bound["spec"]["volumeName"].text())
}

fn create_retaining_class(case: &Case) {
    let class = json!({"provisioner": "example.com/disk", "reclaimPolicy": "Retain"});
    case.tenant.create("storageclasses", &named(CLASS, class));
}

#[test]
fn host_claim_lasts_exactly_as_long_as_the_tenants() {
    let mut case = Case::new();
    provision(&case);
    until_bound(&case);
    let copy = case.copies.get(DATA);
    case.tenant.patch(
        DATA,
        &json!({"metadata": {"finalizers": ["example.com/hold"]}}),
    );
    case.tenant.delete(DATA);
    case.start();
    case.copies.until(DATA, |claim| {
        claim["metadata"]["annotations"]["podsyncer.dev/deleted"] == "true"
    });
    case.clock.stays("the host keeps its claim", || {
        is_same(case.copies.find(DATA), &copy)
    });

    case.crash();
    case.tenant.finalize(DATA);
    case.start();
    case.copies.until(DATA, is_deleting);
    case.copies.finalize(DATA);
    case.until_gone(DATA);
}

#[test]
fn clone_names_the_hosts_copy_of_its_source() {
    let case = Case::new();
    provision(&case);
    until_bound(&case);
    let source = json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": "data"}});
    case.tenant
        .create(CLAIMS, &claim("copy", CLASS).with_spec(source));
    let copy = case.copies.until_exists("persistentvolumeclaims/copy");
    assert_eq!(copy["spec"]["dataSource"]["name"], host_name("data"));
}

#[test]
fn class_decides_the_policy_and_a_released_volume_can_still_be_deleted() {
    let case = Case::new();
    create_retaining_class(&case);
    provision(&case);
    let volume = until_bound(&case);
    let copy = case.copies.get(DATA);
    case.tenant.delete(DATA);
    case.tenant.finalize(DATA);
    case.tenant
        .until(&volume, |volume| volume["status"]["phase"] == "Released");
    case.copies.until(DATA, |claim| {
        claim["metadata"]["annotations"]["podsyncer.dev/kept"] == "retained"
    });
    case.clock.stays("the data is kept", || {
        is_same(case.copies.find(DATA), &copy)
    });

    case.tenant.patch(
        &volume,
        &json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}),
    );
    case.copies.until(DATA, is_deleting);
    case.copies.finalize(DATA);
    case.copies.until_gone(DATA);
    case.tenant.until(&volume, is_deleting);
    case.tenant.finalize(&volume);
    case.tenant.stays_absent(&volume);
}

#[test]
fn claim_binds_only_once_its_class_can_be_read() {
    let case = Case::new();
    create_retaining_class(&case);
    case.tenant
        .server
        .set_allowed(Verb::Get, "storageclasses", false);
    provision(&case);
    case.clock.stays("the claim waits, with no volume", || {
        case.tenant.get(DATA)["status"]["phase"] == "Pending"
            && case.tenant.list(VOLUMES).is_empty()
    });

    case.tenant
        .server
        .set_allowed(Verb::Get, "storageclasses", true);
    let volume = until_bound(&case);
    let is_retained = |volume: &Value| volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain";
    assert!(is_retained(&case.tenant.get(&volume)));
    assert!(
        case.writes(VOLUMES)
            .iter()
            .all(|write| write.after.as_deref().is_some_and(is_retained))
    );
}
