//! Decides what one pod name needs next. The rules of syncing that concern safety are all here.

use jiff::SignedDuration;
use serde_json::json;

use super::facts::{is_asleep, is_finished, is_placed, is_stand_in, runs};
use super::feature::PodView;
use super::observed::Task;
use super::step::PodStep;
use super::{status, token, update};
use crate::diff::Diff;
use crate::fields::{Condition, Json, PodSpec};
use crate::node::NodeOwner;
use crate::orphan::{Absence, Fate, Orphans};
use crate::{Deletion, Object, Refusal, marks};

/// The steps that are due, most urgent first; none if the pod is settled.
pub fn plan(view: &PodView) -> Vec<PodStep> {
    let mut steps = due(view);
    // A pod that has started on someone else's Node is theirs to end.
    if view.node != NodeOwner::Podsyncer && view.pod.is_some_and(is_placed) {
        steps.retain(|step| !matches!(step, PodStep::DeleteVirtual(_)));
    }
    steps
}

fn due(view: &PodView) -> Vec<PodStep> {
    if let Some(steps) = view
        .features
        .iter()
        .find_map(|feature| feature.take_over(view))
    {
        return steps;
    }
    if let Some((pod, host)) = view.pod_and_copy() {
        return with_copy(view, pod, host);
    }
    let host = view.own_host();
    let mut steps = host.map_or_else(Vec::new, |host| orphan(view, host));
    if let Some(pod) = view.pod {
        steps.extend(without_copy(view, pod, host));
    }
    if steps.contains(&PodStep::Confirm) {
        vec![PodStep::Confirm]
    } else {
        steps
    }
}

/// Whether a pod that names its node can't have its host port there. A kubelet fails such a pod,
/// and a StatefulSet counts on that.
fn has_port_conflict(pod: &Object, host: &Object) -> bool {
    let message = host
        .status
        .condition("PodScheduled")
        .map_or("", |it| it[Condition::message].text());
    !pod.spec[PodSpec::nodeName].is_blank() && message.contains("didn't have free ports")
}

/// A host pod whose original is gone.
fn orphan(view: &PodView, host: &Object) -> Vec<PodStep> {
    let meta = &host.metadata;
    let observed = view.observed;
    // A virtual pod vanishes before its copy only if it was force-deleted, and then the copy is
    // force-deleted too. A stand-in's original is the exception: it was ended by us.
    let is_deleted = observed.deleted_uid.is_some()
        && observed.deleted_uid.as_deref() == marks::original_uid(meta);
    let forced = is_deleted && !is_stand_in(meta);
    let missing = observed
        .orphaned_since
        .map(|since| view.now.duration_since(since).unsigned_abs());
    let absence = if forced {
        Absence::Deleted
    } else {
        Absence::Missing(missing.unwrap_or_default())
    };
    // A last backup still gets its grace period. Only after that is the copy deleted with none.
    let deadline = meta.deletion_deadline();
    let grace = if deadline.is_some_and(|deadline| deadline <= view.now) {
        0
    } else {
        view.extra_grace(meta)
    };
    let step =
        if meta.is_deleting() && (!forced || meta.deletion_grace_period_seconds <= Some(grace)) {
            return Vec::from_iter(
                deadline
                    .filter(|_| forced && grace > 0)
                    .map(PodStep::RequeueAt),
            );
        } else if let Fate::Wait(left) = Orphans::Delete.fate(absence) {
            PodStep::RequeueAt(view.now + left)
        } else if view.live {
            let reason = if forced {
                "its original was deleted by force"
            } else {
                "its original is gone"
            };
            PodStep::DeleteHost(Deletion::of(meta, reason).within(forced.then_some(grace)))
        } else {
            PodStep::Confirm
        };
    vec![step]
}

/// A virtual pod with no copy on the host.
pub(crate) fn without_copy(
    view: &PodView,
    pod: &Object,
    predecessor: Option<&Object>,
) -> Vec<PodStep> {
    let meta = &pod.metadata;
    if view.node == NodeOwner::Kubelet || (view.node == NodeOwner::Nobody && is_placed(pod)) {
        return Vec::new();
    }
    let only_finalizers_remain = meta.deletion_grace_period_seconds == Some(0);
    if is_finished(pod) && (!meta.is_deleting() || only_finalizers_remain) {
        return Vec::from_iter(status::finished(view, pod).map(PodStep::Status));
    }
    if meta.is_deleting() || (is_placed(pod) && !is_asleep(pod)) {
        return vec![if view.live {
            end(view, pod)
        } else {
            PodStep::Confirm
        }];
    } else if view.asleep {
        return Vec::new();
    }
    let was_in_conflict = |last: &Object| {
        runs(view.config, last, pod) && has_port_conflict(pod, last) && !is_asleep(pod)
    };
    if view
        .observed
        .last_host
        .as_deref()
        .is_some_and(was_in_conflict)
    {
        return vec![PodStep::Status(status::rejected_for_ports(pod))];
    }
    if let Some(predecessor) = predecessor {
        let deadline = predecessor.metadata.deletion_deadline();
        let stuck = Refusal::new(
            Refusal::NAME_TAKEN,
            "an earlier pod of this name is still being deleted on the host",
        );
        return Vec::from_iter(
            match deadline.map(|at| at.checked_add(SignedDuration::from_secs(5)).unwrap_or(at)) {
                Some(overdue) if view.now < overdue => Some(PodStep::RequeueAt(overdue)),
                Some(_) => status::unscheduled(view, pod, &stuck).map(PodStep::Status),
                None => None,
            },
        );
    }
    // A stale cache may hide that the tenant saw this pod start.
    if !view.live && !view.observed.was_refused && (view.observed.had_host || !view.recent) {
        return vec![PodStep::Confirm];
    }
    let taken = Refusal::new(
        Refusal::NAME_TAKEN,
        "another object has this pod's name on the host",
    );
    let refusal = view.host.map(|_| &taken).or(view
        .observed
        .problem(&Task::Create)
        .map(|problem| &problem.refusal));
    let held = refusal
        .and_then(|refusal| status::unscheduled(view, pod, refusal))
        .map(PodStep::Status);
    // No watch reports when a foreign object leaves.
    let next = if view.host.is_some() {
        PodStep::RequeueAt(view.now + SignedDuration::from_secs(10))
    } else {
        PodStep::Create
    };
    held.into_iter().chain([next]).collect()
}

/// Ends a virtual pod whose copy is gone. Deletion begins before the terminal phase is written, so
/// that after a crash between the two, a lost pod is not taken for a finished one.
fn end(view: &PodView, pod: &Object) -> PodStep {
    let meta = &pod.metadata;
    let last = view
        .observed
        .last_host
        .as_deref()
        .filter(|last| runs(view.config, last, pod) && !is_stand_in(&last.metadata));
    if is_finished(pod) {
        PodStep::DeleteVirtual(
            Deletion::of(meta, "it is being deleted, and has stopped").within(Some(0)),
        )
    } else if meta.is_deleting() || last.is_some_and(|last| view.observed.finished_first(last)) {
        PodStep::Status(status::ended(view, pod, last))
    } else {
        let delete = || PodStep::DeleteVirtual(Deletion::of(meta, "its host pod is gone"));
        status::disrupted(view, pod).map_or_else(delete, PodStep::Status)
    }
}

/// A virtual pod and its copy.
fn with_copy(view: &PodView, pod: &Object, host: &Object) -> Vec<PodStep> {
    let meta = &pod.metadata;
    let host_meta = &host.metadata;
    let mut steps = Vec::new();
    if meta.is_deleting() {
        let grace = meta
            .deletion_grace_period_seconds
            .map(|seconds| seconds.saturating_add(view.extra_grace(host_meta)));
        if !host_meta.is_deleting() || grace < host_meta.deletion_grace_period_seconds {
            steps.push(PodStep::DeleteHost(
                Deletion::of(host_meta, "its original is being deleted").within(grace),
            ));
        }
    } else if host_meta.is_deleting() && !is_finished(pod) && !view.observed.finished_first(host) {
        if !is_placed(pod) {
            // The tenant never saw it start, so it is created again once the name is free.
            return steps;
        }
        // With no grace the virtual pod would vanish before it has a terminal phase.
        let grace = host_meta
            .deletion_grace_period_seconds
            .map(|seconds| seconds.max(1));
        steps.push(PodStep::DeleteVirtual(
            Deletion::of(meta, "its host pod was evicted or deleted").within(grace),
        ));
        if is_finished(host) {
            return steps;
        }
    } else if let Some(reason) = view
        .withdrawal
        .or(has_port_conflict(pod, host).then_some("its node's host port is taken"))
        && !host_meta.is_deleting()
        && !is_placed(pod)
    {
        // If the host goes ahead with the pod first, the version changes and this fails.
        return vec![PodStep::DeleteHost(Deletion::if_unchanged(
            host_meta, reason,
        ))];
    } else if let Some(step) = view
        .features
        .iter()
        .find_map(|feature| feature.remake(view, pod, host))
    {
        return vec![step];
    }

    steps.extend(host_updates(view, pod, host));
    let tasks: Vec<Task> = steps.iter().filter_map(PodStep::task).collect();
    let node = host.spec[PodSpec::nodeName].text();
    let mut up = Vec::new();
    if node.is_empty() || !pod.spec[PodSpec::nodeName].is_blank() {
        up.extend(status::current(view, pod, host, &tasks).map(PodStep::Status));
    } else if let Some(until) = view.observed.bound_until.filter(|until| view.now < *until) {
        up.push(PodStep::RequeueAt(until));
    } else if !meta.is_deleting() {
        // The host's status waits for the binding, whose change to the pod triggers the next
        // reconcile.
        let refused = view.observed.problem(&Task::Bind);
        up.extend(
            refused
                .and_then(|problem| status::unscheduled(view, pod, &problem.refusal))
                .map(PodStep::Status),
        );
        let target = json!({"kind": "Node", "name": node});
        up.push(PodStep::Bind(
            json!({"metadata": {"name": meta.name, "uid": meta.uid}, "target": target}),
        ));
    }
    // Each debug container takes a reconcile, so a queue of them would freeze the status for as
    // long as it lasts. Those that are to be ended take turns with the status, so that a tenant
    // can't put that off by changing its status all the time.
    let has_queue = steps
        .iter()
        .filter(|step| matches!(step, PodStep::Debug(_)))
        .count()
        > 1;
    let urgent = steps.iter().take_while(|step| match step {
        PodStep::Debug(_) => !has_queue,
        PodStep::Stop(_) => !view.observed.has_just_stopped,
        _ => {
            matches!(
                step,
                PodStep::IssueTokens | PodStep::DeleteHost(_) | PodStep::DeleteVirtual(_)
            )
        }
    });
    let at = urgent.count();
    steps.splice(at..at, up);
    steps
}

/// The steps that bring the host pod up to date.
fn host_updates(view: &PodView, pod: &Object, host: &Object) -> Vec<PodStep> {
    // Early, so that a pod which never stops changing can't put them off.
    let of_features = view
        .features
        .iter()
        .flat_map(|feature| feature.steps(view, pod, host));
    let (deadlines, mut steps): (Vec<_>, _) =
        of_features.partition(|step| matches!(step, PodStep::RequeueAt(_)));

    let mut renewal = None;
    // A token names its pod's node, so the first waits for the binding. The kubelet takes longer to
    // ask for it.
    let observed = view.observed;
    let is_bound = !pod.spec[PodSpec::nodeName].is_blank() || observed.bound_until.is_some();
    if !is_finished(host)
        && token::is_needed(pod)
        && (is_bound || observed.problem(&Task::Bind).is_some())
    {
        let due = view
            .token
            .and_then(|secret| token::renewal(secret, &host.metadata));
        renewal = due.filter(|due| view.now < *due && !view.observed.tokens_edited);
        if renewal.is_none() && (view.token.is_some() || !pod.metadata.is_deleting()) {
            steps.push(PodStep::IssueTokens);
        }
    }

    let pending =
        |diff: Diff| Some(diff.without_kept(&host.metadata)).filter(|diff| !diff.is_empty());
    for (part, diff) in update::general(view.config, view.namespace_labels, pod, host) {
        steps.extend(pending(diff).map(|diff| PodStep::Update(part, diff)));
    }
    if !is_finished(host) {
        steps.extend(pending(update::resize(pod, host)).map(PodStep::Resize));
        steps.extend(pending(update::readiness(pod, host)).map(PodStep::Readiness));
    }
    steps.extend(deadlines);
    steps.extend(renewal.map(PodStep::RequeueAt));
    steps
}

#[cfg(test)]
mod tests;
