//! The owners of a host pod.
//!
//! The first is its controller if the virtual pod has one, so that `kubectl drain` asks for
//! `--force` where it would on a plain cluster. The host's garbage collector deletes a pod once all
//! its owners are gone, so there is a second of another kind: no one deletion then stops a tenant's
//! pods. A finalizer would do that too, but would hold up the namespace's deletion once podsyncer
//! is gone.

use serde_json::{Value, json};

use crate::pairing::HostRecord;
use crate::service::Reserved;
use crate::{Config, HostName, Meta, Owner, Resource, resources};

/// How many owners a host pod should have.
pub const COUNT: usize = 2;

/// Those that exist of the owners for the copy of `pod`. If that is not known, it counts as having
/// no controller. `uid` looks a host object up.
pub fn wanted(
    config: &Config,
    pod: Option<&Meta>,
    uid: impl Fn(Resource, &HostName) -> Option<String>,
) -> Vec<Owner> {
    let owners: [_; COUNT] = [
        (
            resources::CONFIG_MAP,
            HostRecord::name(config),
            pod.and_then(Meta::controller).map(|_| true),
        ),
        (
            resources::SERVICE,
            config.host_name(resources::SERVICE, &Reserved::Api.key()),
            None,
        ),
    ];
    let reference = |(kind, name, controller): (Resource, HostName, _)| {
        Some(Owner {
            controller,
            ..Owner::controller(&kind.to_string(), name.as_str(), &uid(kind, &name)?)
        })
    };
    owners.into_iter().filter_map(reference).collect()
}

/// The strategic merge patch that gives a host pod these owners, each in place of an earlier
/// namesake.
pub fn patch(host: &Meta, wanted: &[Owner]) -> Option<Value> {
    let found = &host.owner_references;
    let mut changes = Vec::new();
    for owner in wanted {
        let is_namesake = |it: &Owner| it.kind == owner.kind && it.name == owner.name;
        // There may be only one controller, and another may have adopted the pod while it had none.
        let controller = owner
            .controller
            .filter(|_| host.controller().is_none_or(is_namesake));
        match found.iter().find(|it| it.uid == owner.uid) {
            Some(it) if it.controller.unwrap_or(false) == controller.is_some() => {}
            Some(_) => changes.push(json!({"uid": owner.uid, "controller": controller})),
            None => {
                let outdated = found.iter().filter(|it| is_namesake(it));
                changes.extend(outdated.map(|it| json!({"uid": it.uid, "$patch": "delete"})));
                changes.push(json!(Owner {
                    controller,
                    ..owner.clone()
                }));
            }
        }
    }
    (!changes.is_empty())
        .then(|| json!({"metadata": {"uid": host.uid, "ownerReferences": changes}}))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The owners for a pod with or without a controller, whose UIDs end in `suffix`.
    fn owners(has_controller: bool, suffix: &str) -> Vec<Owner> {
        let own =
            Vec::from_iter(has_controller.then(|| Owner::controller("ReplicaSet", "web", "r0")));
        let pod = Meta {
            owner_references: own,
            ..Meta::default()
        };
        wanted(&crate::testing::config(), Some(&pod), |kind, _| {
            Some(format!("{kind}{suffix}"))
        })
    }

    fn changes(found: &[Owner], wanted: &[Owner]) -> Option<Value> {
        let host = Meta {
            owner_references: found.to_vec(),
            ..Meta::default()
        };
        patch(&host, wanted).map(|patch| patch["metadata"]["ownerReferences"].clone())
    }

    #[test]
    fn missing_owner_is_added_and_a_namesake_replaced() {
        let old = owners(true, "1");
        let new = owners(true, "2");
        assert_eq!(changes(&new, &new), None);
        assert_eq!(changes(&new[..1], &new), Some(json!([new[1]])));
        assert_eq!(
            changes(&[old[0].clone(), new[1].clone()], &new),
            Some(json!([{"uid": "ConfigMap1", "$patch": "delete"}, new[0]]))
        );
        let adopted = changes(
            &[
                Owner::controller("ReplicationController", "theirs", "r1"),
                new[1].clone(),
            ],
            &new,
        );
        assert_eq!(
            adopted,
            Some(json!([Owner {
                controller: None,
                ..new[0].clone()
            }]))
        );
    }

    #[test]
    fn host_pod_has_a_controller_while_its_original_has() {
        let bare = owners(false, "1");
        let managed = owners(true, "1");
        assert_eq!(changes(&bare, &bare), None);
        assert_eq!(
            changes(&managed, &bare),
            Some(json!([{"uid": "ConfigMap1", "controller": null}]))
        );
        assert_eq!(
            changes(&bare, &managed),
            Some(json!([{"uid": "ConfigMap1", "controller": true}]))
        );
        let adopted = [
            &bare[..],
            &[Owner::controller("ReplicationController", "theirs", "r1")],
        ]
        .concat();
        assert_eq!(changes(&adopted, &managed), None);
    }
}
