//! Events about the virtual cluster's objects.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::json::Json;
use crate::{Meta, Refusal, Resource, digest};

/// The event that tells of a refusal. The same refusal always has the same name, so it is stored
/// once.
pub fn warning(resource: Resource, object: &Meta, refusal: &Refusal, now: Timestamp) -> Value {
    let now = format!("{now:.0}");
    let event = json!({
        "type": "Warning", "reason": refusal.reason, "message": refusal.message, "source": {"component": "podsyncer"},
        "count": 1, "firstTimestamp": now, "lastTimestamp": now,
    });
    about(resource, object, &[refusal.reason, &refusal.message], event)
}

/// Attaches an event to a virtual object, and names it after what makes it `distinct`.
pub fn about(resource: Resource, object: &Meta, distinct: &[&str], mut event: Value) -> Value {
    let prefix: String = object.name.chars().take(200).collect();
    let suffix = digest::stable(&[&[object.uid.as_str()], distinct].concat(), 8);
    *event.entry("metadata") = json!({"name": format!("{}.{suffix}", prefix.trim_end_matches(['-', '.'])), "namespace": object.namespace});
    *event.entry("involvedObject") = json!({
        "apiVersion": resource.api_version, "kind": resource.kind,
        "namespace": object.namespace, "name": object.name, "uid": object.uid,
    });
    event
}
