//! Pods: defaults, what an update may change, the binding, and the grace period.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{default, elements};
use crate::call::Call;
use crate::state::State;
use crate::status::Cause;
use crate::write::{self, Outcome};
use crate::{Status, items, remove, text};

pub(super) fn admit(call: &Call, old: Option<&Value>, new: &mut Value) -> Result<(), Cause> {
    let spec = &mut new["spec"];
    default(spec, "restartPolicy", "Always");
    default(spec, "dnsPolicy", "ClusterFirst");
    default(spec, "enableServiceLinks", true);
    default(spec, "terminationGracePeriodSeconds", 30);
    // Go writes these two even when they are not set.
    for condition in elements(&mut new["status"], "conditions") {
        default(condition, "lastProbeTime", Value::Null);
        default(condition, "lastTransitionTime", Value::Null);
    }
    match (old, call.subresource.as_str()) {
        (None, _) if items(&new["spec"]["containers"]).is_empty() => Err(Cause::required(
            "spec.containers",
            "must have at least one container",
        )),
        (None, _) if !debug_containers(new).is_empty() => Err(Cause::forbidden(
            "spec.ephemeralContainers",
            "cannot be set on create",
        )),
        (None, _) => {
            new["status"] = json!({"phase": "Pending", "qosClass": "BestEffort"});
            Ok(())
        }
        (Some(old), "") if immutable_part(old) != immutable_part(new) => Err(Cause::forbidden(
            "spec",
            "pod updates may not change fields other than `spec.containers[*].image`",
        )),
        (Some(old), _)
            if !debug_containers(old)
                .iter()
                .all(|it| debug_containers(new).contains(it)) =>
        {
            Err(Cause::forbidden(
                "spec.ephemeralContainers",
                "existing ephemeral containers may not be changed",
            ))
        }
        _ => Ok(()),
    }
}

fn debug_containers(pod: &Value) -> &[Value] {
    items(&pod["spec"]["ephemeralContainers"])
}

fn immutable_part(pod: &Value) -> Value {
    let mut spec = pod["spec"].clone();
    for field in [
        "activeDeadlineSeconds",
        "tolerations",
        "schedulingGates",
        "terminationGracePeriodSeconds",
    ] {
        remove(&mut spec, field);
    }
    for list in ["containers", "initContainers"] {
        elements(&mut spec, list).for_each(|container| remove(container, "image"));
    }
    spec
}

/// The `binding` subresource.
pub(crate) fn bind(state: &mut State, call: &Call) -> Outcome {
    let old = state.find(call)?;
    let name = &call.name;
    write::check_preconditions(call, &call.body["metadata"], &old)?;
    let conflict = |why: String| Err(Status::conflict(&call.resource, name, &why));
    if !old["metadata"]["deletionTimestamp"].is_null() {
        return conflict(format!(
            "pod {name} is being deleted, cannot be assigned to a host"
        ));
    }
    if let Some(node) = old["spec"].get("nodeName") {
        return conflict(format!("pod {name} is already assigned to node {node}"));
    }
    let mut new = (*old).clone();
    new["spec"]["nodeName"] = text(&call.body["target"]["name"]).into();
    let now = state.timestamp(0);
    let scheduled = json!({"type": "PodScheduled", "status": "True", "lastProbeTime": null, "lastTransitionTime": now});
    let others = items(&old["status"]["conditions"])
        .iter()
        .filter(|it| it["type"] != "PodScheduled")
        .cloned();
    new["status"]["conditions"] = others.chain([scheduled]).collect();
    write::put(state, call, new);
    Ok(Arc::new(
        json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "code": 201}),
    ))
}

/// The grace period of a delete that `asked` for this one. A pod with nothing to stop gets none.
pub(crate) fn grace_period(pod: &Value, asked: Option<i64>) -> i64 {
    let earlier = pod["metadata"]["deletionGracePeriodSeconds"].as_i64();
    let is_idle = pod["spec"]["nodeName"].is_null()
        || matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed");
    if is_idle && earlier.is_none() {
        return 0;
    }
    asked
        .or(earlier)
        .or(pod["spec"]["terminationGracePeriodSeconds"].as_i64())
        .unwrap_or_default()
}
