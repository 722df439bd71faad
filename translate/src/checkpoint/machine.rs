//! What a pod name's checkpoint and stand-in need next. The pod's own plan leaves an unadopted
//! stand-in alone.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::stand_in::{HandOver, StandIn};
use super::{is_wanted, refusal, saved, stand_in};
use crate::fields::{Json, PodSpec, PodStatus};
use crate::pod::facts::{is_stopping, runs};
use crate::pod::{Observed, is_asleep, is_finished, is_stand_in, token};
use crate::{Config, Deletion, Meta, Object, Refusal, marks};

/// How often something that no watch reports is polled.
const POLL: SignedDuration = SignedDuration::from_secs(2);
/// How long a stand-in may go without a node before it is deleted in favour of a replacement pod.
const SCHEDULING_SECONDS: i64 = 30;
/// The back-off starts again if this much time has passed since the last stand-in.
const BACKOFF_RESET: SignedDuration = SignedDuration::from_mins(10);

/// The virtual pod of this name, as last seen.
#[derive(Clone, Copy)]
pub enum Original<'a> {
    /// The virtual API server has not answered since the syncer started.
    Unknown,
    /// There is none.
    Absent,
    /// This one.
    Present(&'a Object),
}

/// How a live read of the original went in this reconcile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LiveRead {
    /// None was tried.
    Untried,
    /// It succeeded, whether or not it found the pod.
    Answered,
    /// It failed.
    Failed,
}

/// The stand-ins that one checkpoint has had lately.
#[derive(Clone, Copy, Default)]
pub struct Losses {
    count: u32,
    last: Timestamp,
}

impl Losses {
    /// A stand-in was started.
    pub fn note(&mut self, now: Timestamp) {
        let earlier = if now.duration_since(self.last) < BACKOFF_RESET {
            self.count
        } else {
            0
        };
        *self = Self {
            count: earlier + 1,
            last: now,
        };
    }

    /// When the next may be: the first at once, then after 5 s, doubling up to 5 minutes.
    fn due(self) -> Timestamp {
        let seconds = self
            .count
            .checked_sub(1)
            .map_or(0, |repeats| (5 << repeats.min(6)).min(300));
        self.last + SignedDuration::from_secs(seconds)
    }
}

/// What is known about a pod name.
#[derive(Clone, Copy)]
pub struct CheckpointView<'a> {
    /// The operator's configuration.
    pub config: &'a Config,
    /// The virtual pod.
    pub original: Original<'a>,
    /// Whether that is fresh.
    pub contact: LiveRead,
    /// The other pods of the controller that the original has, or had.
    pub siblings: &'a [Object],
    /// Our pod of this name on the host.
    pub host: Option<&'a Object>,
    /// The checkpoint's Secret.
    pub saved: Option<&'a Meta>,
    /// The token Secret of the pod that was saved.
    pub token: Option<&'a Meta>,
    /// Whether the tenant is awake.
    pub awake: bool,
    /// How many checkpoints there are.
    pub count: usize,
    /// This one's stand-ins so far.
    pub losses: Losses,
    /// What earlier reconciles saw.
    pub observed: &'a Observed,
    /// The time.
    pub now: Timestamp,
}

/// The one thing to do next.
#[derive(Debug, PartialEq)]
pub enum CheckpointStep {
    /// Nothing, until something changes.
    Settled,
    /// Decide again at this time.
    RequeueAt(Timestamp),
    /// Read the original live and decide again.
    Confirm,
    /// Tell the tenant why there is no checkpoint, and decide again in a while.
    Refuse(Refusal),
    /// Write the checkpoint.
    Save,
    /// Patch the token Secret's owners, so that it outlives the host pod.
    KeepToken(Value),
    /// Delete the checkpoint.
    Discard,
    /// Create a stand-in from the checkpoint.
    Start,
    /// Patch the stand-in into its original's host pod.
    Adopt(Value),
    /// Patch the stand-in to say that it serves only until its original is replaced.
    HandOver(Value),
    /// Delete the stand-in, or a stopped pod that holds its name.
    DeleteHost(Deletion),
}

/// Decides the next step.
pub fn decide(view: &CheckpointView) -> CheckpointStep {
    if view.is_resting() {
        return view
            .saved
            .and_then(|saved| while_resting(view, saved))
            .unwrap_or(CheckpointStep::Settled);
    }
    let maintenance = view.saved.and_then(|saved| maintenance(view, saved));
    let stand_in = || {
        view.host
            .and_then(|host| Some(decide_stand_in(view, host, StandIn::of(&host.metadata)?)))
    };
    maintenance
        .or_else(stand_in)
        .or_else(|| save(view))
        .unwrap_or(CheckpointStep::Settled)
}

impl<'a> CheckpointView<'a> {
    fn pod(&self) -> Option<&'a Object> {
        if let Original::Present(pod) = self.original {
            Some(pod)
        } else {
            None
        }
    }

    /// Whether sleep has a say in the pod. One that was stopped for sleep is not lost, and gets no
    /// stand-in, but one that it has must still be settled.
    fn is_resting(&self) -> bool {
        let has_stand_in = self.host.is_some_and(|host| is_stand_in(&host.metadata));
        !self.awake || (self.pod().is_some_and(is_asleep) && !has_stand_in)
    }

    /// The pod that a checkpoint was made of.
    fn pod_of(&self, saved: &Meta) -> Option<&'a Object> {
        self.pod()
            .filter(|pod| Some(&*pod.metadata.uid) == marks::original_uid(saved))
    }

    /// A host pod, if it is that pod's.
    fn copy_of(&self, saved: &Meta, host: Option<&'a Object>) -> Option<&'a Object> {
        let uid = marks::original_uid(saved).unwrap_or_default();
        host.filter(|host| marks::is_copy_of(self.config, &host.metadata, uid))
    }

    /// A step that only a fresh answer about the original justifies.
    fn confirmed(&self, step: impl FnOnce() -> CheckpointStep) -> CheckpointStep {
        match self.contact {
            LiveRead::Untried => CheckpointStep::Confirm,
            LiveRead::Failed => CheckpointStep::RequeueAt(self.now + POLL),
            LiveRead::Answered => step(),
        }
    }
}

/// Sleep starts and saves nothing. But pods still end, and a checkpoint that outlived its pod would
/// bring that back.
fn while_resting(view: &CheckpointView, saved: &Meta) -> Option<CheckpointStep> {
    let is_lost = view.pod().is_some_and(|pod| !is_asleep(pod)) && view.host.is_none();
    ending(view, saved).or_else(|| is_lost.then(|| view.confirmed(|| CheckpointStep::Discard)))
}

/// The step that ends a checkpoint, if its pod is over or may no longer have one.
fn ending(view: &CheckpointView, saved: &Meta) -> Option<CheckpointStep> {
    let pod = view.pod_of(saved);
    let host = view.copy_of(saved, view.host);
    // A pod that always restarts has no end to run to. If it has stopped, its kubelet evicted or
    // rejected it.
    let last = host.or(view.copy_of(saved, view.observed.last_host.as_deref()));
    let ran_to_its_end = last
        .filter(|last| last.spec[PodSpec::restartPolicy] != "Always")
        .is_some_and(|last| {
            if host.is_none() || last.metadata.is_deleting() {
                view.observed.finished_first(last)
            } else {
                is_finished(last)
            }
        });
    let is_handing_over = host
        .and_then(|host| StandIn::of(&host.metadata)?.hand_over)
        .is_some();
    let is_unwanted = view.count > view.config.checkpoints.count
        || pod.is_some_and(|pod| is_stopping(pod) || !is_wanted(&pod.metadata));
    if ran_to_its_end || is_handing_over || is_unwanted {
        return Some(CheckpointStep::Discard);
    }
    let is_gone = pod.is_none() && !matches!(view.original, Original::Unknown);
    is_gone.then(|| view.confirmed(|| CheckpointStep::Discard))
}

/// What an existing checkpoint needs, if anything.
fn maintenance(view: &CheckpointView, saved: &Meta) -> Option<CheckpointStep> {
    let host = view.copy_of(saved, view.host);
    if let Some(patch) = view
        .token
        .and_then(|token| token::keep(token, saved, host.map(|host| &host.metadata)))
    {
        return Some(CheckpointStep::KeepToken(patch));
    }
    if let Some(step) = ending(view, saved) {
        return Some(step);
    }
    let stopped = host.filter(|host| is_finished(host) && !host.metadata.is_deleting());
    if view.host.is_some() && stopped.is_none() {
        return None;
    }
    Some(match view.contact {
        LiveRead::Untried => CheckpointStep::Confirm,
        // The pod's controller can replace it, as on any cluster.
        LiveRead::Answered => CheckpointStep::Discard,
        LiveRead::Failed if view.now < view.losses.due() => {
            CheckpointStep::RequeueAt(view.now + POLL)
        }
        LiveRead::Failed => stopped.map_or(CheckpointStep::Start, |host| {
            CheckpointStep::DeleteHost(Deletion::of(
                &host.metadata,
                "it has stopped, and a stand-in needs its name",
            ))
        }),
    })
}

/// Whether a checkpoint is due to be written.
fn save(view: &CheckpointView) -> Option<CheckpointStep> {
    let pod = view
        .pod()
        .filter(|pod| is_wanted(&pod.metadata) && !is_stopping(pod))?;
    (pod.status[PodStatus::phase] == "Running").then_some(())?;
    let host = view
        .host
        .filter(|host| runs(view.config, host, pod) && !is_stopping(host))?;
    let limit = view.config.checkpoints.count;
    Some(match view.saved {
        Some(saved) if saved::is_current(view.config, saved, pod, host) => return None,
        None if limit == 0 => {
            CheckpointStep::Refuse(refusal("the operator has switched checkpoints off"))
        }
        None if view.count >= limit => CheckpointStep::Refuse(refusal(&format!(
            "the operator allows only {limit} checkpoints"
        ))),
        _ => CheckpointStep::Save,
    })
}

/// What becomes of a stand-in.
fn decide_stand_in(view: &CheckpointView, host: &Object, mut mark: StandIn) -> CheckpointStep {
    let now = view.now.as_second();
    let again = CheckpointStep::RequeueAt(view.now + POLL);
    let delete = || {
        CheckpointStep::DeleteHost(Deletion::of(
            &host.metadata,
            "it is a stand-in that will not be adopted",
        ))
    };
    let pod = view.pod().filter(|pod| runs(view.config, host, pod));
    if host.metadata.is_deleting() {
        return CheckpointStep::Settled;
    }
    if let Some(hand_over) = &mark.hand_over {
        let is_in_the_way = view.pod().is_some() && pod.is_none();
        let is_due = now >= hand_over.until || is_in_the_way || hand_over.is_done(view.siblings);
        return if is_due {
            view.confirmed(delete)
        } else {
            again
        };
    }
    view.confirmed(|| {
        // Without its original it is an orphan like any other: the pod's plan counts down, and asks
        // once more.
        let Some(pod) = pod else {
            return CheckpointStep::Settled;
        };
        let controller = pod.metadata.controller();
        let node = &host.spec[PodSpec::nodeName];
        if is_stopping(pod) {
            delete()
        } else if *node == pod.spec[PodSpec::nodeName] || is_finished(host) {
            CheckpointStep::Adopt(stand_in::adoption(pod, &host.metadata))
        } else if node.is_blank() && now < mark.since.saturating_add(SCHEDULING_SECONDS) {
            again
        } else if node.is_blank() || controller.is_some_and(|owner| owner.kind == "StatefulSet") {
            delete()
        } else {
            mark.hand_over = Some(HandOver {
                until: now + i64::from(view.config.checkpoints.grace_seconds),
                controller: controller
                    .map(|owner| owner.uid.clone())
                    .unwrap_or_default(),
                others: stand_in::live(view.siblings).count(),
            });
            CheckpointStep::HandOver(stand_in::mark_patch(&host.metadata, &mark))
        }
    })
}

#[cfg(test)]
mod tests;
