//! A pod while its tenant sleeps. The virtual pod stays, and its host pod is deleted and later made again.
//!
//! A condition on the virtual pod is written before that deletion, and stays until the next host pod has a node. It is
//! the evidence that the missing host pod was not lost, so it needs no memory and outlasts a crash. A pod that
//! [missed its VolumeSync](super::backup::late) is made again the same way.

use std::borrow::Cow;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::checkpoint::stand_in::{self, History, StandIn};
use super::plan::runs;
use super::{PodStep, PodView, is_finished, is_placed, is_stopping, scheduling, status};
use crate::fields::{Condition, Json, PodSpec};
use crate::{Config, Deletion, Object, digest, marks};

/// How long after its grace period a host pod is waited for.
pub const PATIENCE: SignedDuration = SignedDuration::from_secs(30);

/// Whether a virtual pod was stopped for sleep, and has yet to come back.
pub fn is_asleep(pod: &Object) -> bool {
    pod.status.is_true(marks::ASLEEP) && !is_stopping(pod)
}

/// Whether it is [asleep](is_asleep) because its tenant slept.
pub(super) fn slept(pod: &Object) -> bool {
    is_asleep(pod)
        && pod.status.condition(marks::ASLEEP).is_some_and(|it| it[Condition::reason] != Cause::VolumeSync.reason())
}

/// Whether a pod runs on another node than its spec says, because it woke there.
pub fn has_moved(config: &Config, pod: &Object, host: &Object) -> bool {
    let follows_on = runs(config, host, pod) && History::of(&host.metadata).is_some();
    follows_on && !is_finished(host) && host.spec[PodSpec::nodeName] != pod.spec[PodSpec::nodeName]
}

/// Whether the pod's controller makes another at no cost. A Job would use up a retry.
fn is_replaceable(pod: &Object) -> bool {
    pod.metadata.controller().is_some_and(|owner| owner.kind != "Job") && pod.spec[PodSpec::restartPolicy] == "Always"
}

/// Why a host pod is stopped, to be made again.
#[derive(Clone, Copy)]
pub(super) enum Cause {
    Sleep,
    VolumeSync,
}

impl Cause {
    /// The condition's reason.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Sleep => "Asleep",
            Self::VolumeSync => "VolumeSync",
        }
    }

    /// The condition's message. It names the host pod that is being stopped, which no later one is then taken for.
    pub fn message(self, host_uid: &str) -> String {
        let run = digest::stable(&[host_uid], 4);
        match self {
            Self::Sleep => {
                format!("the cluster was put to sleep, which ended run {run}; the pod starts again when it wakes")
            }
            Self::VolumeSync => {
                format!("a new VolumeSync applies, which ended run {run}; the pod starts again with its data")
            }
        }
    }

    /// The cause for which a pod's mark names this host pod.
    fn of(pod: &Object, host_uid: &str) -> Option<Self> {
        let mark = pod.status.condition(marks::ASLEEP).filter(|_| is_asleep(pod))?;
        [Self::Sleep, Self::VolumeSync].into_iter().find(|cause| mark[Condition::message] == cause.message(host_uid))
    }
}

/// The strategic merge patch for the status of a running pod whose host pod sleep has already deleted.
pub fn mark(pod: &Object, now: Timestamp) -> Option<Value> {
    let is_running = is_placed(pod) && !is_stopping(pod) && !is_asleep(pod);
    is_running.then(|| status::stopped(pod, Cause::Sleep, "", now).body)
}

/// The steps for a pod that has a copy, unless sleep has no bearing on them.
pub(super) fn with_copy(view: &PodView, pod: &Object, host: &Object) -> Option<Vec<PodStep>> {
    const REASON: &str = "the tenant is going to sleep";
    let (meta, has_node) = (&host.metadata, !host.spec[PodSpec::nodeName].is_blank());
    let is_stand_in = StandIn::of(meta).is_some();
    let step = if meta.is_deleting() {
        return is_asleep(pod).then(|| Vec::from_iter(while_stopping(view, pod, host)));
    } else if let Some(cause) = Cause::of(pod, &meta.uid) {
        // Even if the sleep was called off: a delete may be on its way, and debug containers are shown as ended.
        let reason = match cause {
            Cause::Sleep => REASON,
            Cause::VolumeSync => super::backup::late::REMADE,
        };
        PodStep::DeleteHost(Deletion::of(meta, reason))
    } else if !view.asleep {
        return (is_asleep(pod) && !has_node).then(|| Vec::from_iter(while_unscheduled(view, pod, host)));
    } else if is_stand_in && is_stopping(pod) {
        PodStep::DeleteHost(Deletion::of(meta, REASON))
    } else if pod.metadata.is_deleting() || (!is_stand_in && is_finished(host) && !is_finished(pod)) {
        return None;
    } else if is_finished(pod) {
        PodStep::DeleteHost(Deletion::of(meta, REASON))
    } else if is_placed(pod) {
        PodStep::Status(status::stopped(pod, Cause::Sleep, &meta.uid, view.now))
    } else if has_node {
        // Its binding may be on its way, and it would then count as lost.
        return None;
    } else {
        PodStep::DeleteHost(Deletion::if_unchanged(meta, REASON))
    };
    Some(vec![step])
}

/// A host pod whose node is down never goes, and its name is not free for the next.
fn while_stopping(view: &PodView, pod: &Object, host: &Object) -> Option<PodStep> {
    let overdue = host.metadata.deletion_deadline().filter(|_| !view.asleep)?.checked_add(PATIENCE).ok()?;
    if view.now < overdue {
        Some(PodStep::RequeueAt(overdue))
    } else if is_replaceable(pod) {
        Some(PodStep::DeleteVirtual(Deletion::of(&pod.metadata, "its host pod has not stopped since sleep")))
    } else {
        status::waking(view, pod, host, "its last run is still being deleted on the host").map(PodStep::Status)
    }
}

fn while_unscheduled(view: &PodView, pod: &Object, host: &Object) -> Option<PodStep> {
    let unschedulable = host.status.condition("PodScheduled").filter(|it| it[Condition::reason] == "Unschedulable");
    let cause = unschedulable?[Condition::message].text();
    if is_replaceable(pod) {
        Some(PodStep::DeleteVirtual(Deletion::of(&pod.metadata, "its node can't take it back after sleep")))
    } else {
        status::waking(view, pod, host, cause).map(PodStep::Status)
    }
}

/// The pod to translate for a new host pod. One that nothing would replace only prefers its node, which may be gone.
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

/// Has a new host pod follow on from the one that was stopped. No restart is counted, since a Job counts those too.
pub(super) fn follow_on(pod: &Object, host: &mut Object) {
    if is_asleep(pod) {
        stand_in::record_history(pod, &mut host.metadata);
    }
}
