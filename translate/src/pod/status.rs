//! The status that the tenant should see.

pub(crate) mod conditions;
pub(crate) mod containers;

use jiff::Timestamp;
use serde_json::{Value, json};

use self::conditions::{condition, put};
use super::facts::{HOST_CONDITIONS, is_finished};
use super::feature::PodView;
use super::helper;
use super::history::History;
use super::names::name_map;
use super::observed::Task;
use super::status_patch::StatusPatch;
use crate::fields::{Condition, Json, PodSpec, PodStatus, names};
use crate::marks::SYNCED;
use crate::{Object, Refusal, marks};

/// Fields that describe a side's own spec, and so are never copied.
const OWN_FIELDS: [&str; 5] = names! { PodStatus:
    qosClass, observedGeneration, resourceClaimStatuses, extendedResourceClaimStatus, nodeAllocatableResourceClaimStatuses,
};

/// The patch that copies the host pod's status to the virtual pod, with the problems of the
/// `pending` tasks.
pub(crate) fn current(
    view: &PodView,
    pod: &Object,
    host: &Object,
    pending: &[Task],
) -> Option<StatusPatch> {
    if is_finished(pod) && !is_finished(host) {
        return None;
    }
    let mut wanted = from_host(view, pod, host);
    let caught_up = !pending
        .iter()
        .any(|task| matches!(task, Task::Update(_) | Task::Resize));
    let observed = &host.status[PodStatus::observedGeneration];
    if caught_up
        && host
            .metadata
            .generation
            .is_some_and(|generation| *observed == generation)
    {
        wanted.set(PodStatus::observedGeneration, pod.metadata.generation);
    }

    let mut tasks = pending
        .iter()
        .filter(|task| !matches!(task, Task::Debug(_)))
        .peekable();
    let any_pending = tasks.peek().is_some();
    let refusal = tasks
        .find_map(|task| view.observed.problem(task))
        .map(|problem| &problem.refusal);
    let failure = view
        .features
        .iter()
        .find_map(|feature| feature.problem(view, pod, host));
    let failure = failure.or_else(|| helper::failure_cause(pod, host));
    let synced = match refusal.or(failure.as_ref()) {
        Some(refusal) => Some(condition(
            pod,
            SYNCED,
            "False",
            refusal.reason,
            &refusal.message,
            view.now,
        )),
        // After a restart, what the tenant was told stands until the task has been tried again.
        None => pod
            .status
            .condition(SYNCED)
            .filter(|_| any_pending)
            .cloned(),
    };
    if let Some(synced) = synced {
        wanted[PodStatus::conditions].list().push(synced);
    }
    StatusPatch::new(view.observed, pod, wanted)
}

/// The patch that says why a pod is not on the host.
pub(crate) fn unscheduled(view: &PodView, pod: &Object, refusal: &Refusal) -> Option<StatusPatch> {
    let mut wanted = pod.status.clone();
    wanted[PodStatus::reason] = refusal.reason.into();
    wanted[PodStatus::message] = refusal.message.as_str().into();
    put(
        &mut wanted,
        condition(
            pod,
            "PodScheduled",
            "False",
            refusal.reason,
            &refusal.message,
            view.now,
        ),
    );
    StatusPatch::new(view.observed, pod, wanted)
}

/// The patch for a finished pod that has no copy, if a feature has something to add.
pub(crate) fn finished(view: &PodView, pod: &Object) -> Option<StatusPatch> {
    let mut wanted = pod.status.clone();
    for feature in view.features {
        feature.show_finished(pod, &mut wanted);
    }
    StatusPatch::new(view.observed, pod, wanted)
}

/// The patch that fails a pod as a kubelet does when its host port is taken.
pub(crate) fn rejected_for_ports(pod: &Object) -> StatusPatch {
    let message = "Pod was rejected: Predicate NodePorts failed: node(s) didn't have free ports for the requested pod ports";
    let qos = &pod.status[PodStatus::qosClass];
    StatusPatch::always(
        pod,
        json!({"phase": "Failed", "reason": "NodePorts", "message": message, "qosClass": qos}),
    )
}

/// The strategic merge patch that tells a Job's failure policy why podsyncer is about to delete a
/// pod.
pub fn disruption_patch(pod: &Object, cause: &Refusal, now: Timestamp) -> Value {
    let disruption = condition(
        pod,
        "DisruptionTarget",
        "True",
        cause.reason,
        &cause.message,
        now,
    );
    json!({"metadata": {"uid": pod.metadata.uid}, "status": {"conditions": [disruption]}})
}

/// The patch that marks a lost pod as disrupted, so that a Job's failure policy need not count it.
pub(crate) fn disrupted(view: &PodView, pod: &Object) -> Option<StatusPatch> {
    if pod.status.condition("DisruptionTarget").is_some() {
        return None;
    }
    let mut wanted = pod.status.clone();
    let message = "the pod was evicted or deleted on the host";
    put(
        &mut wanted,
        condition(
            pod,
            "DisruptionTarget",
            "True",
            "HostPodLost",
            message,
            view.now,
        ),
    );
    StatusPatch::new(view.observed, pod, wanted)
}

/// The patch that gives a pod its terminal phase once the host pod is gone, from that one's `last`
/// state if known.
pub(crate) fn ended(view: &PodView, pod: &Object, last: Option<&Object>) -> StatusPatch {
    let mut wanted = last.map_or_else(|| pod.status.clone(), |last| from_host(view, pod, last));
    if !PodStatus::is_terminal(&wanted) {
        wanted[PodStatus::phase] = "Failed".into();
        containers::end_all(&mut wanted);
        for kind in ["Ready", "ContainersReady"] {
            if wanted.condition(kind).is_some() {
                put(
                    &mut wanted,
                    condition(pod, kind, "False", "PodFailed", "", view.now),
                );
            }
        }
    }
    StatusPatch::always(pod, wanted)
}

/// The host pod's status, less what the host added and in virtual names.
fn from_host(view: &PodView, pod: &Object, host: &Object) -> Value {
    let mut status = host.status.clone();
    for field in OWN_FIELDS {
        status.set(field, pod.status[field].clone());
    }
    if !pod.spec[PodSpec::nodeName].is_blank() {
        status.remove(PodStatus::nominatedNodeName);
    }
    if is_finished(pod) {
        status[PodStatus::phase] = pod.status[PodStatus::phase].clone();
    }
    let mut conditions = status.remove(PodStatus::conditions);
    conditions
        .list()
        .retain(|condition| HOST_CONDITIONS.contains(&condition[Condition::type_].text()));
    for condition in conditions.list() {
        condition.remove(Condition::observedGeneration);
        containers::hide_in_condition(pod, condition);
    }
    status[PodStatus::conditions] = conditions;
    containers::keep_virtual(view.config, pod, host, &mut status);
    if let Some(history) = History::of(&host.metadata) {
        history.carry_forward(pod, &mut status);
    }

    let mut known = None;
    each_message(&mut status, &mut |message| {
        let names = known.get_or_insert_with(|| name_map(view.config, pod, Some(&host.metadata)));
        *message = names.translate(message);
    });

    for feature in view.features {
        feature.show(view, pod, host, &mut status);
    }
    for own in pod.status[PodStatus::conditions]
        .elements()
        .filter(|own| stays(own, &host.status))
    {
        put(&mut status, own.clone());
    }
    status
}

/// Whether a condition of the virtual pod stands, whatever the host says.
fn stays(own: &Value, host_status: &Value) -> bool {
    match own[Condition::type_].text() {
        // The binding set it. Taking the host's timestamp would cost a write.
        "PodScheduled" => own[Condition::status] == "True",
        // An eviction in the virtual cluster sets it too.
        kind @ "DisruptionTarget" => host_status.condition(kind).is_none(),
        kind => kind != SYNCED && kind != marks::ASLEEP && !HOST_CONDITIONS.contains(&kind),
    }
}

fn each_message(value: &mut Value, visit: &mut impl FnMut(&mut String)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| each_message(item, visit)),
        Value::Object(fields) => fields.iter_mut().for_each(|(name, value)| match value {
            Value::String(message) if name == "message" => visit(message),
            _ => each_message(value, visit),
        }),
        _ => {}
    }
}

#[cfg(test)]
mod tests;
