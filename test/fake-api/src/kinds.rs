//! What is particular to a kind.
//!
//! | Kind | The server |
//! |---|---|
//! | Pod | Sets the main defaults, keeps the spec immutable, binds, adds ephemeral containers, and deletes gracefully |
//! | Service | Sets the defaults, allocates cluster IPs and node ports, and keeps a cluster IP immutable |
//! | PersistentVolume and its claim | Adds the protection finalizer, and keeps a claim's spec immutable |
//! | Service account | Issues tokens |
//! | ConfigMap, Secret, EndpointSlice, ResourceClaim | Keeps the immutable fields as they are |

pub(crate) mod pod;
mod service;
pub(crate) mod token;

use serde_json::{Value, json};

use crate::call::Call;
use crate::state::State;
use crate::status::Cause;
use crate::{Resource, Status, items, policy};

/// Defaults and validates an object that is about to be stored in place of `old`.
pub(crate) fn admit(
    state: &mut State,
    call: &Call,
    old: Option<&Value>,
    new: &mut Value,
) -> Result<(), Status> {
    let invalid = |cause| Status::invalid(&call.resource, &call.name, cause);
    policy::admit(state, call, new)?;
    match (call.resource.kind, old) {
        ("Pod", _) => pod::admit(call, old, new).map_err(invalid)?,
        ("Service", _) => service::admit(state, call, old, new)?,
        ("PersistentVolume", None) => protect(new, "kubernetes.io/pv-protection"),
        ("PersistentVolumeClaim", None) => protect(new, "kubernetes.io/pvc-protection"),
        ("PersistentVolumeClaim", Some(old)) => check_claim_update(old, new).map_err(invalid)?,
        (kind, Some(old)) => check_immutable(kind, old, new).map_err(invalid)?,
        _ => {}
    }
    Ok(())
}

pub(crate) fn has_generation(resource: &Resource) -> bool {
    resource.kind == "Pod" || !resource.group().is_empty()
}

fn protect(new: &mut Value, finalizer: &str) {
    let others = items(&new["metadata"]["finalizers"])
        .iter()
        .filter(|other| *other != finalizer)
        .cloned();
    new["metadata"]["finalizers"] = others.chain([finalizer.into()]).collect();
    new["status"] = json!({"phase": "Pending"});
    default(&mut new["spec"], "volumeMode", "Filesystem");
}

fn check_claim_update(old: &Value, new: &Value) -> Result<(), Cause> {
    let mut allowed = old["spec"].clone();
    for field in ["resources", "volumeName", "storageClassName"] {
        if let Some(value) = new["spec"]
            .get(field)
            .filter(|_| field == "resources" || allowed[field].is_null())
        {
            allowed[field] = value.clone();
        }
    }
    let why = "spec is immutable after creation except resources.requests for bound claims";
    if allowed == new["spec"] {
        Ok(())
    } else {
        Err(Cause::forbidden("spec", why))
    }
}

fn check_immutable(kind: &str, old: &Value, new: &Value) -> Result<(), Cause> {
    let fields: &[&str] = match kind {
        "ConfigMap" | "Secret" if old["immutable"] == true => &["immutable", "data", "type"],
        "Secret" => &["type"],
        "EndpointSlice" => &["addressType"],
        "ResourceClaim" => &["spec"],
        _ => &[],
    };
    let changed = fields.iter().find(|field| old[field] != new[field]);
    changed.map_or(Ok(()), |field| {
        Err(Cause::invalid(*field, &new[field], "field is immutable"))
    })
}

/// Sets a field that is absent or empty.
fn default(object: &mut Value, field: &str, value: impl Into<Value>) {
    if (object.is_object() || object.is_null()) && (object[field].is_null() || object[field] == "")
    {
        object[field] = value.into();
    }
}

/// The objects in a list field.
fn elements<'a>(
    object: &'a mut Value,
    field: &str,
) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object
        .get_mut(field)
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
        .filter(|element| element.is_object())
}
