//! The strategic merge patch from one pod status to another, and when not to send it.

use serde_json::{Map, Value, json};

use super::facts::STATUS_LISTS;
use super::observed::Observed;
use crate::fields::{AnyObject, Condition, ContainerStatus, Json, PodStatus, names, same};
use crate::{Object, Refusal, fingerprint};

// What every supported server stores. An older one silently drops the rest.
const POD_FIELDS: [&str; 12] = names! { PodStatus:
    phase, conditions, message, reason, nominatedNodeName, hostIP, podIP, podIPs, startTime,
    initContainerStatuses, containerStatuses, ephemeralContainerStatuses,
};
const CONTAINER_FIELDS: [&str; 9] = names!(ContainerStatus: name, state, lastState, ready, restartCount, image, imageID, containerID, started);

/// A write to a virtual pod's status.
#[derive(Debug, PartialEq)]
pub struct StatusPatch {
    /// The strategic merge patch, conditional on the pod's UID.
    pub body: Value,
    wanted: Value,
}

impl StatusPatch {
    /// The patch, unless the pod has this status or as much of it as its server will store.
    pub(crate) fn new(observed: &Observed, pod: &Object, wanted: Value) -> Option<Self> {
        let changes = changes(&wanted, &pod.status);
        if changes.is_empty() {
            return None;
        }
        let is_futile = match observed.status_written {
            Some(written) => written == (digest(&wanted), fingerprint(&pod.status)),
            // Nothing has happened since start-up, so a newer field that is missing was dropped
            // before.
            None if !observed.host_changed => {
                let mut stored = wanted.clone();
                forget_unstored(&mut stored, &pod.status);
                self::changes(&stored, &pod.status).is_empty()
            }
            None => false,
        };
        (!is_futile).then(|| Self::of(pod, changes, wanted))
    }

    pub(crate) fn always(pod: &Object, wanted: Value) -> Self {
        Self::of(pod, changes(&wanted, &pod.status), wanted)
    }

    fn of(pod: &Object, changes: Map<String, Value>, wanted: Value) -> Self {
        let mut body = json!({"metadata": {"uid": pod.metadata.uid}});
        body[AnyObject::status] = changes.into();
        Self { body, wanted }
    }

    /// Notes the server's reply, so that what it dropped is not sent again. If the patch was made
    /// against a stale status, the reply may also lack what was never sent, and that is still due.
    pub fn written(&self, observed: &mut Observed, reply: &Object) {
        let was_all_sent = changes(&self.wanted, &reply.status)
            .iter()
            .all(|(field, change)| self.has(field, change));
        observed.status_written =
            was_all_sent.then(|| (digest(&self.wanted), fingerprint(&reply.status)));
    }

    fn has(&self, field: &str, change: &Value) -> bool {
        let status = &self.body[AnyObject::status];
        match field {
            "conditions" => change
                .elements()
                .all(|it| status.condition(it[Condition::type_].text()).is_some()),
            _ => status.get(field).is_some(),
        }
    }

    /// The refusals that this patch is the first to show `pod`'s tenant. Each deserves an event.
    pub fn new_refusals(&self, pod: &Object) -> Vec<Refusal> {
        let shown = refusals(&pod.status);
        refusals(&self.body[AnyObject::status])
            .into_iter()
            .filter(|refusal| !shown.contains(refusal))
            .collect()
    }
}

/// Conditions are merged by type, so their order is the server's business.
fn digest(status: &Value) -> u64 {
    let conditions = status[PodStatus::conditions]
        .elements()
        .fold(0, |all, one| all ^ fingerprint(one));
    let rest: Vec<_> = status
        .entries()
        .filter(|(field, _)| *field != "conditions")
        .collect();
    fingerprint(&(conditions, rest))
}

fn refusals(status: &Value) -> Vec<Refusal> {
    let refusal = |holder: &Value, lead: &str| {
        let reason = Refusal::REASONS
            .into_iter()
            .find(|reason| holder[Condition::reason] == *reason)?;
        Some(Refusal::new(
            reason,
            format!("{lead}{}", holder[Condition::message].text()),
        ))
    };
    let of_containers = status[PodStatus::ephemeralContainerStatuses]
        .elements()
        .filter_map(|entry| {
            refusal(
                entry[ContainerStatus::state].entries().next()?.1,
                &format!("ephemeral container {}: ", entry.name()),
            )
        });
    status[PodStatus::conditions]
        .elements()
        .filter_map(|it| refusal(it, ""))
        .chain(of_containers)
        .collect()
}

fn changes(wanted: &Value, found: &Value) -> Map<String, Value> {
    let mut changes = Map::new();
    let gone = found
        .entries()
        .filter(|(field, _)| wanted.get(field).is_none())
        .map(|(field, _)| (field, &Value::Null));
    for (field, value) in wanted
        .entries()
        .chain(gone)
        .filter(|(field, value)| !same(value, &found[field]))
    {
        let change = match field.as_str() {
            "conditions" => merge_by(Condition::type_.0, value, &found[field]),
            // The order of addresses matters, so they are replaced whole.
            "podIPs" | "hostIPs" if !value.is_blank() && !found[field].is_blank() => value
                .elements()
                .cloned()
                .chain([json!({"$patch": "replace"})])
                .collect(),
            _ => value.clone(),
        };
        if field != "conditions" || !change.is_blank() {
            changes.insert(field.clone(), change);
        }
    }
    changes
}

/// The elements that turn one list into another when the server merges them by `key`.
fn merge_by(key: &str, wanted: &Value, found: &Value) -> Value {
    let changed = wanted
        .elements()
        .filter_map(|new| match found.find(key, new[key].text()) {
            Some(old) if old == new => None,
            old => {
                let cleared = old
                    .into_iter()
                    .flat_map(Json::entries)
                    .map(|(field, _)| (field, Value::Null));
                Some(
                    cleared
                        .chain(new.entries().map(|(field, value)| (field, value.clone())))
                        .collect(),
                )
            }
        });
    let removed = found
        .elements()
        .filter(|old| wanted.find(key, old[key].text()).is_none());
    changed
        .chain(removed.map(|old| json!({key: old[key], "$patch": "delete"})))
        .collect()
}

fn forget_unstored(wanted: &mut Value, found: &Value) {
    let forget = |wanted: &mut Value, found: &Value, always_stored: &[&str]| {
        if let Some(fields) = wanted.as_object_mut() {
            fields.retain(|field, _| {
                always_stored.contains(&field.as_str()) || found.get(field).is_some()
            });
        }
    };
    forget(wanted, found, &POD_FIELDS);
    for (list, _) in STATUS_LISTS {
        for (entry, shown) in wanted.items_mut(list).iter_mut().zip(found[list].items()) {
            forget(entry, shown, &CONTAINER_FIELDS);
        }
    }
}
