//! The owners of a host pod.
//!
//! The first is its controller, so that `kubectl drain` needs no `--force`. The host's garbage collector deletes a pod
//! once all its owners are gone, so there is a second of another kind: no one deletion then stops a tenant's pods. A
//! finalizer would do that too, but would hold up the namespace's deletion once podsyncer is gone.

use serde_json::{Value, json};

use crate::pairing::HostRecord;
use crate::service::Reserved;
use crate::{HostName, Meta, Owner, Resource, Settings, resources};

/// How many owners a host pod should have.
pub const COUNT: usize = 2;

/// The owners that exist. `uid` looks a host object up.
pub fn wanted(settings: &Settings, uid: impl Fn(Resource, &HostName) -> Option<String>) -> Vec<Owner> {
    let owners: [_; COUNT] = [
        (resources::CONFIG_MAP, HostRecord::name(settings), Some(true)),
        (resources::SERVICE, settings.host_name(resources::SERVICE, &Reserved::Api.key()), None),
    ];
    let reference = |(kind, name, controller): (Resource, HostName, _)| {
        Some(Owner { controller, ..Owner::controller(&kind.to_string(), name.as_str(), &uid(kind, &name)?) })
    };
    owners.into_iter().filter_map(reference).collect()
}

/// The strategic merge patch that gives a host pod the owners that it lacks, each in place of an earlier namesake.
pub fn patch(host: &Meta, wanted: &[Owner]) -> Option<Value> {
    let found = &host.owner_references;
    let mut changes = Vec::new();
    for owner in wanted.iter().filter(|owner| !found.iter().any(|it| it.uid == owner.uid)) {
        let is_namesake = |it: &Owner| it.kind == owner.kind && it.name == owner.name;
        changes.extend(found.iter().filter(|it| is_namesake(it)).map(|it| json!({"uid": it.uid, "$patch": "delete"})));
        // There may be only one controller, and another may have adopted the pod while it had none.
        let controller = owner.controller.filter(|_| host.controller().is_none_or(is_namesake));
        changes.push(json!(Owner { controller, ..owner.clone() }));
    }
    (!changes.is_empty()).then(|| json!({"metadata": {"uid": host.uid, "ownerReferences": changes}}))
}

#[test]
fn missing_owner_is_added_and_a_namesake_replaced() {
    let owners = |suffix: &str| wanted(&crate::testing::settings(), |kind, _| Some(format!("{kind}{suffix}")));
    let changes = |found: &[Owner]| {
        let host = Meta { owner_references: found.to_vec(), ..Meta::default() };
        patch(&host, &owners("2")).map(|patch| patch["metadata"]["ownerReferences"].clone())
    };
    let (old, new) = (owners("1"), owners("2"));
    assert_eq!(changes(&new), None);
    assert_eq!(changes(&new[..1]), Some(json!([new[1]])));
    assert_eq!(
        changes(&[old[0].clone(), new[1].clone()]),
        Some(json!([{"uid": "ConfigMap1", "$patch": "delete"}, new[0]]))
    );
    let adopted = changes(&[Owner::controller("ReplicationController", "theirs", "r1"), new[1].clone()]);
    assert_eq!(adopted, Some(json!([Owner { controller: None, ..new[0].clone() }])));
}
