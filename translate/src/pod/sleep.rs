//! A pod while its tenant sleeps. The virtual pod stays, and its host pod is deleted and later made again.
//!
//! A condition on the virtual pod is written before that deletion, and stays until the next host pod has a node. It is
//! the evidence that the missing host pod was not lost, so it needs no memory and outlasts a crash.

use std::borrow::Cow;

use super::checkpoint::stand_in::{self, History, StandIn};
use super::plan::runs;
use super::{Step, View, is_finished, is_placed, scheduling, status};
use crate::fields::{Condition, Json, PodSpec};
use crate::{Deletion, Object};

/// The condition.
pub(super) const ASLEEP: &str = "podsyncer.dev/Asleep";

/// Whether a virtual pod was stopped for sleep, and has yet to come back.
pub fn is_asleep(pod: &Object) -> bool {
    pod.status.is_true(ASLEEP) && !is_finished(pod) && !pod.metadata.is_deleting()
}

/// Whether a pod runs on another node than its spec says, because it woke there.
pub fn has_moved(pod: &Object, host: &Object) -> bool {
    let follows_on = runs(host, pod) && History::of(&host.metadata).is_some();
    follows_on && !is_finished(host) && host.spec[PodSpec::nodeName] != pod.spec[PodSpec::nodeName]
}

/// Whether the pod's controller makes another at no cost. A Job would use up a retry.
fn is_replaceable(pod: &Object) -> bool {
    pod.metadata.controller().is_some_and(|owner| owner.kind != "Job") && pod.spec[PodSpec::restartPolicy] == "Always"
}

/// The steps for a pod that has a copy, unless sleep has no bearing on them.
pub(super) fn with_copy(view: &View, pod: &Object, host: &Object) -> Option<Vec<Step>> {
    let stop = Step::DeleteHost(Deletion::of(&host.metadata, "the tenant is going to sleep"));
    let is_stand_in = StandIn::of(&host.metadata).is_some();
    if host.metadata.is_deleting() {
        return is_asleep(pod).then(Vec::new);
    } else if pod.metadata.is_deleting() || (is_finished(host) && !is_finished(pod) && !is_stand_in) {
        return None;
    } else if view.asleep {
        let must_mark = is_placed(pod) && !is_finished(pod) && !is_asleep(pod);
        return Some(vec![if must_mark { Step::Status(status::asleep(view, pod)) } else { stop }]);
    } else if !is_asleep(pod) || !host.spec[PodSpec::nodeName].is_blank() {
        return None;
    }
    let unschedulable = host.status.condition("PodScheduled").filter(|it| it[Condition::reason] == "Unschedulable");
    Some(Vec::from_iter(match unschedulable {
        Some(_) if is_replaceable(pod) => {
            Some(Step::DeleteVirtual(Deletion::of(&pod.metadata, "its node can't take it back after sleep")))
        }
        Some(cause) => status::waking(view, pod, host, cause[Condition::message].text()).map(Step::Status),
        None => None,
    }))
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
