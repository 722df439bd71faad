//! Creates, updates and deletes, as far as they are the same for every kind.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::call::Call;
use crate::state::State;
use crate::status::{Cause, details};
use crate::{Status, Verb, items, kinds, remove, text};

/// The metadata that only the server writes.
const SERVER_FIELDS: [&str; 6] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

pub(crate) type Outcome = Result<Arc<Value>, Status>;

/// Carries a write out, and returns the reply.
pub(crate) fn apply(state: &mut State, call: &Call) -> Outcome {
    match (call.verb, call.subresource.as_str()) {
        (Verb::Create, "binding") => kinds::pod::bind(state, call),
        (Verb::Create, "token") => kinds::token::issue(state, call),
        (Verb::Create, _) => create(state, call),
        (Verb::Delete, _) => delete(state, call),
        (Verb::Patch, _) => {
            let old = state.find(call)?;
            let mut sent = (*old).clone();
            call.patch_type
                .ok_or_else(Status::unsupported_media_type)?
                .apply(&mut sent, &call.body)?;
            update(state, call, old, sent)
        }
        _ => update(state, call, state.find(call)?, call.body.clone()),
    }
}

/// Gives a create the name that its object will have.
pub(crate) fn choose_name(state: &mut State, call: &mut Call) {
    if call.verb != Verb::Create || !call.subresource.is_empty() {
        return;
    }
    let metadata = &call.body["metadata"];
    call.name = match (text(&metadata["name"]), text(&metadata["generateName"])) {
        ("", prefix) if !prefix.is_empty() => prefix
            .chars()
            .chain((0..5).map(|_| state.rng.lowercase()))
            .collect(),
        (name, _) => name.into(),
    };
}

fn create(state: &mut State, call: &Call) -> Outcome {
    let resource = &call.resource;
    let name = &call.name;
    let mut new = decode(call, call.body.clone())?;
    if name.is_empty() {
        let cause = Cause::required("metadata.name", "name or generateName is required");
        return Err(Status::invalid(resource, name, cause));
    }
    if !new["metadata"]["resourceVersion"].is_null() {
        return Err(Status::internal(
            "resourceVersion should not be set on objects to be created",
        ));
    }
    if let Some(namespaces) = state
        .resources
        .get("namespaces")
        .filter(|_| resource.namespaced)
        && state
            .store
            .get(namespaces.plural, "", &call.namespace)
            .is_none()
    {
        return Err(Status::not_found(namespaces, &call.namespace));
    }

    let has_spec = !new["spec"].is_null();
    let metadata = &mut new["metadata"];
    for field in SERVER_FIELDS {
        remove(metadata, field);
    }
    metadata["name"] = name.as_str().into();
    metadata["uid"] = uid(state.rng.u128(..)).into();
    metadata["creationTimestamp"] = state.timestamp(0);
    if has_spec && kinds::has_generation(resource) {
        metadata["generation"] = 1.into();
    }
    // A Node is the one kind that is created with its status.
    if resource.subresources.contains(&"status") && resource.kind != "Node" {
        new["status"] = json!({});
    }
    // As on a real server, a taken address is reported ahead of a taken name.
    kinds::admit(state, call, None, &mut new)?;
    if state.find(call).is_ok() {
        return Err(Status::already_exists(resource, name));
    }
    Ok(put(state, call, new))
}

fn update(state: &mut State, call: &Call, old: Arc<Value>, sent: Value) -> Outcome {
    let resource = &call.resource;
    let name = &call.name;
    let sent = decode(call, sent)?;
    let differs = |field| {
        sent["metadata"]
            .get(field)
            .filter(|value| **value != old["metadata"][field])
    };
    if differs("resourceVersion").is_some() {
        let why = "the object has been modified; please apply your changes to the latest version and try again";
        return Err(Status::conflict(resource, name, why));
    }
    for field in ["uid", "name"] {
        if let Some(value) = differs(field) {
            let cause = Cause::invalid(format!("metadata.{field}"), value, "field is immutable");
            return Err(Status::invalid(resource, name, cause));
        }
    }

    let mut new = writable_part(call, &old, sent);
    for field in SERVER_FIELDS {
        copy(&old["metadata"], &mut new["metadata"], field);
    }
    kinds::admit(state, call, Some(&old), &mut new)?;
    if new == *old {
        return Ok(old);
    }
    if let Some(generation) = old["metadata"]["generation"]
        .as_u64()
        .filter(|_| new["spec"] != old["spec"])
    {
        new["metadata"]["generation"] = (generation + 1).into();
    }
    Ok(if is_due_for_removal(&new) {
        purge(state, call, &new)
    } else {
        put(state, call, new)
    })
}

/// The old object, with what this subresource may change taken from the one that was sent.
fn writable_part(call: &Call, old: &Value, mut sent: Value) -> Value {
    let spec_field = match call.subresource.as_str() {
        "ephemeralcontainers" => "ephemeralContainers",
        "resize" => "containers",
        "status" => {
            copy(old, &mut sent, "spec");
            return sent;
        }
        _ => {
            if call.resource.subresources.contains(&"status") {
                copy(old, &mut sent, "status");
            }
            return sent;
        }
    };
    let mut new = old.clone();
    copy(&sent["spec"], &mut new["spec"], spec_field);
    new
}

fn delete(state: &mut State, call: &Call) -> Outcome {
    let old = state.find(call)?;
    if !state.config.ignores_delete_preconditions {
        check_preconditions(call, &call.body["preconditions"], &old)?;
    }
    let mut new = (*old).clone();
    let is_pod = call.resource.kind == "Pod";
    if is_pod || !items(&old["metadata"]["finalizers"]).is_empty() {
        let grace = if is_pod {
            kinds::pod::grace_period(&old, call.body["gracePeriodSeconds"].as_i64())
        } else {
            0
        };
        // A grace period can only be shortened.
        if old["metadata"]["deletionGracePeriodSeconds"]
            .as_i64()
            .is_some_and(|earlier| earlier <= grace)
        {
            return Ok(old);
        }
        new["metadata"]["deletionGracePeriodSeconds"] = grace.into();
        new["metadata"]["deletionTimestamp"] = state.timestamp(grace);
        let marked = put(state, call, new.clone());
        if !is_due_for_removal(&marked) {
            return Ok(marked);
        }
    }
    let last = purge(state, call, &new);
    if call.resource.returns_deleted_object() {
        return Ok(last);
    }
    let mut details = details(&call.resource, call.resource.plural, &call.name);
    details["uid"] = old["metadata"]["uid"].clone();
    Ok(Arc::new(
        json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details}),
    ))
}

/// Checks the `uid` and `resourceVersion` of `asked`, where it has them.
pub(crate) fn check_preconditions(
    call: &Call,
    asked: &Value,
    object: &Value,
) -> Result<(), Status> {
    for (field, label) in [("uid", "UID"), ("resourceVersion", "ResourceVersion")] {
        let asked = text(&asked[field]);
        let found = text(&object["metadata"][field]);
        if !asked.is_empty() && asked != found {
            let why = format!(
                "Precondition failed: {label} in precondition: {asked}, {label} in object meta: {found}"
            );
            return Err(Status::conflict(&call.resource, &call.name, &why));
        }
    }
    Ok(())
}

fn is_due_for_removal(object: &Value) -> bool {
    object["metadata"]["deletionGracePeriodSeconds"] == 0
        && items(&object["metadata"]["finalizers"]).is_empty()
}

pub(crate) fn put(state: &mut State, call: &Call, object: Value) -> Arc<Value> {
    if call.is_dry_run() {
        return Arc::new(object);
    }
    state.store.put(
        call.resource.plural,
        (call.namespace.clone(), call.name.clone()),
        object,
    )
}

/// Removes the object, and returns its `last` state with the version of the removal.
fn purge(state: &mut State, call: &Call, last: &Value) -> Arc<Value> {
    let mut last = last.clone();
    if !call.is_dry_run() {
        state.store.remove(
            call.resource.plural,
            (call.namespace.clone(), call.name.clone()),
        );
        last["metadata"]["resourceVersion"] = state.store.version().to_string().into();
    }
    Arc::new(last)
}

/// Does to a body what decoding it into a Go struct would: it checks the outline, and drops what is
/// empty.
pub(crate) fn decode(call: &Call, mut object: Value) -> Result<Value, Status> {
    let is_map = |value: &Value| value.is_object() || value.is_null();
    if !object.is_object()
        || !["metadata", "spec", "status"]
            .iter()
            .all(|part| is_map(&object[part]))
    {
        return Err(Status::bad_request(format!(
            "the body cannot be handled as a {}",
            call.resource.kind
        )));
    }
    drop_empty(&mut object);
    object["apiVersion"] = call.resource.api_version.into();
    object["kind"] = call.resource.kind.into();
    let metadata = &mut object["metadata"];
    if let Some(fields) = metadata.as_object_mut() {
        fields.retain(|_, value| *value != "" && *value != json!({}));
    }
    if call.resource.namespaced {
        if metadata
            .get("namespace")
            .is_some_and(|namespace| *namespace != call.namespace)
        {
            let message = "the namespace of the provided object does not match the namespace sent on the request";
            return Err(Status::bad_request(message));
        }
        metadata["namespace"] = call.namespace.as_str().into();
    }
    Ok(object)
}

fn drop_empty(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            drop_empty(field);
            !field.is_null() && field.as_array().is_none_or(|list| !list.is_empty())
        }),
        Value::Array(list) => list.iter_mut().for_each(drop_empty),
        _ => {}
    }
}

fn copy(from: &Value, to: &mut Value, field: &str) {
    match from.get(field) {
        Some(value) => to[field] = value.clone(),
        None => remove(to, field),
    }
}

fn uid(bits: u128) -> String {
    let hex = format!("{bits:032x}");
    [
        &hex[..8],
        &hex[8..12],
        &hex[12..16],
        &hex[16..20],
        &hex[20..],
    ]
    .join("-")
}
