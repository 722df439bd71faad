//! Reads objects. The simulation spells the stored format out, so that it shares no mistake with
//! the code it checks.

use serde_json::Value;

/// What the user name of each of the daemon's processes begins with, on both servers.
pub const SYNCER: &str = "syncer";

pub fn is_syncer(user: &str) -> bool {
    user.starts_with(SYNCER)
}

/// A string field; empty if it is absent.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A list field; empty if it is absent.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub fn phase(object: &Value) -> &str {
    text(&object["status"]["phase"])
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn is_finished(pod: &Value) -> bool {
    matches!(phase(pod), "Succeeded" | "Failed")
}

/// The annotation `podsyncer.dev/<key>`.
pub fn mark<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    let mut annotations = object["metadata"]["annotations"].as_object()?.iter();
    annotations
        .find(|(name, _)| name.strip_prefix("podsyncer.dev/") == Some(key))?
        .1
        .as_str()
}

/// The UID of a host object's original; empty if it has none.
pub fn original_uid(copy: &Value) -> &str {
    mark(copy, "uid").unwrap_or_default()
}

/// Whether it was made by someone else than the syncer, who must leave it alone.
pub fn is_foreign(object: &Value) -> bool {
    object["metadata"]["labels"]["foreign"] == "true"
}

/// Whether a virtual object shows one of the host's.
pub fn is_shared(object: &Value) -> bool {
    object["metadata"]["labels"]["podsyncer.dev/from-host"].is_string()
}

/// Whether a virtual pod's host pod was stopped for sleep, and has yet to come back.
pub fn is_asleep(pod: &Value) -> bool {
    items(&pod["status"]["conditions"])
        .iter()
        .any(|it| it["type"] == "podsyncer.dev/Asleep" && it["status"] == "True")
}

/// Whether a pod asks for what podsyncer's policy forbids.
pub fn is_forbidden(pod: &Value) -> bool {
    pod["spec"]["hostPID"] == true
}

/// Whether a pod mounts the Secret or ConfigMap of this name.
pub fn mounts(pod: &Value, plural: &str, name: &str) -> bool {
    let [source, field] = if plural == "secrets" {
        ["secret", "secretName"]
    } else {
        ["configMap", "name"]
    };
    items(&pod["spec"]["volumes"])
        .iter()
        .any(|volume| volume[source][field] == name)
}

/// Whether a host pod follows on from an earlier one: it woke, or was started from a checkpoint.
pub fn is_rerun(copy: &Value) -> bool {
    mark(copy, "stand-in").or(mark(copy, "adopted")).is_some()
}

/// The claim that a pod mounts. No pod here has more than one.
pub fn claim_of(pod: &Value) -> Option<&str> {
    items(&pod["spec"]["volumes"])
        .iter()
        .find_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
}

/// The name of the virtual volume that stands for a host claim's data.
pub fn volume_of(copy: &Value) -> String {
    mark(copy, "volume").map_or_else(|| format!("pvc-{}", original_uid(copy)), str::to_owned)
}
