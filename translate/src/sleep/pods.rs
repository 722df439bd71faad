//! A pod while its tenant sleeps. The virtual pod stays, and its host pod is deleted and later made
//! again.
//!
//! A condition on the virtual pod is written before that deletion, and stays until the next host
//! pod has a node. It is the evidence that the missing host pod was not lost, so it needs no memory
//! and outlasts a crash. A pod that [missed its VolumeSync](crate::volume_sync::late) is made again
//! the same way.

use std::borrow::Cow;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::mark::{Cause, stopped, waking};
use crate::fields::{Condition, Json, PodSpec};
use crate::pod::create::scheduling;
use crate::pod::facts::{is_stopping, runs};
use crate::pod::history::History;
use crate::pod::{Feature, PodStep, PodView, facts, is_asleep, is_finished, is_placed};
use crate::{Config, Deletion, Object, marks};

/// How long after its grace period a host pod is waited for.
pub const PATIENCE: SignedDuration = SignedDuration::from_secs(30);

/// Stops a pod's copy for sleep, and has the next one follow on from it.
pub struct Sleeping;

impl Feature for Sleeping {
    /// No restart is counted, since a Job counts those too.
    fn finish(&self, pod: &Object, host: &mut Object) {
        if is_asleep(pod) {
            host.metadata
                .annotate(marks::ADOPTED, History::record(pod, 0));
        }
    }

    fn take_over(&self, view: &PodView) -> Option<Vec<PodStep>> {
        let (pod, host) = view.pod_and_copy()?;
        with_copy(view, pod, host)
    }
}

/// Whether a pod is [asleep](is_asleep) because its tenant slept.
pub(crate) fn slept(pod: &Object) -> bool {
    is_asleep(pod)
        && pod
            .status
            .condition(marks::ASLEEP)
            .is_some_and(|it| it[Condition::reason] != Cause::VolumeSync.reason())
}

/// Whether a pod runs on another node than its spec says, because it woke there.
pub fn has_moved(config: &Config, pod: &Object, host: &Object) -> bool {
    let follows_on = runs(config, host, pod) && History::of(&host.metadata).is_some();
    follows_on && !is_finished(host) && host.spec[PodSpec::nodeName] != pod.spec[PodSpec::nodeName]
}

/// Whether the pod's controller makes another at no cost. A Job would use up a retry.
fn is_replaceable(pod: &Object) -> bool {
    pod.metadata
        .controller()
        .is_some_and(|owner| owner.kind != "Job")
        && pod.spec[PodSpec::restartPolicy] == "Always"
}

/// The strategic merge patch for the status of a running pod whose host pod sleep has already
/// deleted.
pub fn mark(pod: &Object, now: Timestamp) -> Option<Value> {
    let is_running = is_placed(pod) && !is_stopping(pod) && !is_asleep(pod);
    is_running.then(|| stopped(pod, Cause::Sleep, "", now).body)
}

/// The steps for a pod that has a copy, unless sleep has no bearing on them.
fn with_copy(view: &PodView, pod: &Object, host: &Object) -> Option<Vec<PodStep>> {
    let reason = Cause::Sleep.deletion_reason();
    let meta = &host.metadata;
    let has_node = !host.spec[PodSpec::nodeName].is_blank();
    let is_stand_in = facts::is_stand_in(meta);
    let step = if meta.is_deleting() {
        return is_asleep(pod).then(|| Vec::from_iter(while_stopping(view, pod, host)));
    } else if let Some(cause) = Cause::of(pod, &meta.uid) {
        // Even if the sleep was called off: a delete may be on its way, and debug containers are
        // shown as ended.
        PodStep::DeleteHost(Deletion::of(meta, cause.deletion_reason()))
    } else if !view.asleep {
        return (is_asleep(pod) && !has_node)
            .then(|| Vec::from_iter(while_unscheduled(view, pod, host)));
    } else if is_stand_in && is_stopping(pod) {
        PodStep::DeleteHost(Deletion::of(meta, reason))
    } else if pod.metadata.is_deleting() || (!is_stand_in && is_finished(host) && !is_finished(pod))
    {
        return None;
    } else if is_finished(pod) {
        PodStep::DeleteHost(Deletion::of(meta, reason))
    } else if is_placed(pod) {
        PodStep::Status(stopped(pod, Cause::Sleep, &meta.uid, view.now))
    } else if has_node {
        // Its binding may be on its way, and it would then count as lost.
        return None;
    } else {
        PodStep::DeleteHost(Deletion::if_unchanged(meta, reason))
    };
    Some(vec![step])
}

/// A host pod whose node is down never goes, and its name is not free for the next.
fn while_stopping(view: &PodView, pod: &Object, host: &Object) -> Option<PodStep> {
    let overdue = host
        .metadata
        .deletion_deadline()
        .filter(|_| !view.asleep)?
        .checked_add(PATIENCE)
        .ok()?;
    if view.now < overdue {
        Some(PodStep::RequeueAt(overdue))
    } else if is_replaceable(pod) {
        Some(PodStep::DeleteVirtual(Deletion::of(
            &pod.metadata,
            "its host pod has not stopped since sleep",
        )))
    } else {
        waking(
            view,
            pod,
            host,
            "its last run is still being deleted on the host",
        )
        .map(PodStep::Status)
    }
}

/// Whether a `PodScheduled` condition says that no node can take the pod. Some schedulers, such as
/// that of 1.25, report an error of their own if the pod asks for a node that is gone.
/// <https://github.com/kubernetes/kubernetes/blob/v1.25.3/pkg/scheduler/schedule_one.go>
fn finds_no_node(scheduled: &Value) -> bool {
    scheduled[Condition::reason] == "Unschedulable"
        || scheduled[Condition::message]
            .text()
            .contains("nodeinfo not found")
}

fn while_unscheduled(view: &PodView, pod: &Object, host: &Object) -> Option<PodStep> {
    let unschedulable = host
        .status
        .condition("PodScheduled")
        .filter(|it| finds_no_node(it));
    let cause = unschedulable?[Condition::message].text();
    if is_replaceable(pod) {
        Some(PodStep::DeleteVirtual(Deletion::of(
            &pod.metadata,
            "its node can't take it back after sleep",
        )))
    } else {
        waking(view, pod, host, cause).map(PodStep::Status)
    }
}

/// The pod to translate for a new host pod. One that nothing would replace only prefers its node,
/// which may be gone.
pub fn to_create(pod: &Object) -> Cow<'_, Object> {
    let node = pod.spec[PodSpec::nodeName].text();
    if !is_asleep(pod) || is_replaceable(pod) || node.is_empty() {
        return Cow::Borrowed(pod);
    }
    let mut unbound = pod.clone();
    unbound.spec.remove(PodSpec::nodeName);
    scheduling::prefer(&mut unbound.spec, node);
    Cow::Owned(unbound)
}
