//! The conditions that podsyncer itself puts in a virtual pod's status.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::Object;
use crate::fields::{Condition, Json, PodStatus};

/// A condition of our own making. It keeps its transition time while its status stays.
pub fn condition(
    pod: &Object,
    kind: &str,
    status: &str,
    reason: &str,
    message: &str,
    now: Timestamp,
) -> Value {
    let old = pod
        .status
        .condition(kind)
        .filter(|old| old[Condition::status] == status);
    let since = old.map_or_else(
        || format!("{now:.0}").into(),
        |old| old[Condition::lastTransitionTime].clone(),
    );
    let mut new = json!({"type": kind, "status": status, "reason": reason, "lastProbeTime": null, "lastTransitionTime": since});
    new.set(Condition::message, message);
    new
}

/// Adds a condition, in place of any of its type.
pub fn put(status: &mut Value, condition: Value) {
    let conditions = status[PodStatus::conditions].list();
    match conditions
        .iter_mut()
        .find(|old| old[Condition::type_] == condition[Condition::type_])
    {
        Some(old) => *old = condition,
        None => conditions.push(condition),
    }
}
