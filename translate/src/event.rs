//! Events for the virtual cluster.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Kind, Meta, Refusal, digest};

/// The event that tells of a refusal. The same refusal always has the same name, so it is stored once.
pub fn warning(kind: Kind, object: &Meta, refusal: &Refusal, now: Timestamp) -> Value {
    let mut event = about(kind, object, &[refusal.reason, &refusal.message]);
    let now = format!("{now:.0}");
    let fields = json!({
        "type": "Warning", "reason": refusal.reason, "message": refusal.message, "source": {"component": "podsyncer"},
        "count": 1, "firstTimestamp": now, "lastTimestamp": now,
    });
    fields.as_object().into_iter().flatten().for_each(|(field, value)| event[field] = value.clone());
    event
}

/// The start of an event about a virtual object, named after what makes it `distinct`.
fn about(kind: Kind, object: &Meta, distinct: &[&str]) -> Value {
    let prefix: String = object.name.chars().take(200).collect();
    let suffix = digest::stable(&[&[object.uid.as_str()], distinct].concat(), 8);
    json!({
        "metadata": {"name": format!("{}.{suffix}", prefix.trim_end_matches(['-', '.'])), "namespace": object.namespace},
        "involvedObject": {
            "apiVersion": kind.api_version(), "kind": kind.to_string(),
            "namespace": object.namespace, "name": object.name, "uid": object.uid,
        },
    })
}
