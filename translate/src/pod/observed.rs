//! What the syncer remembers about one pod name between reconciles.
//!
//! Losing it is always safe: without it the plan reads live state, waits longer, or repeats a
//! write.

use jiff::{SignedDuration, Timestamp};

use super::facts::{is_finished, runs};
use crate::fields::{Json, PodSpec};
use crate::{Config, Meta, Object, Refusal};

/// A piece of work that can be refused on its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Task {
    /// Creating the host pod.
    Create,
    /// Deleting the host pod.
    Delete,
    /// Issuing tokens.
    Tokens,
    /// Binding the virtual pod.
    Bind,
    /// Sending changes to this part of the metadata or spec.
    Update(&'static str),
    /// Resizing.
    Resize,
    /// Sending the conditions of readiness gates.
    Readiness,
    /// Restoring a volume, which the helper does and only reports on.
    Restore,
    /// Adding the ephemeral container of this name.
    Debug(String),
}

#[derive(Debug, PartialEq)]
pub(crate) struct Problem {
    pub task: Task,
    pub refusal: Refusal,
    pub for_good: bool,
}

/// Observations that the two current objects no longer show.
#[derive(Debug, Default)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "they are independent observations"
)]
pub struct Observed {
    /// The virtual pod that the fields from here to `problems` are about.
    uid: Box<str>,
    /// A host pod may have existed, so a cached "not started" can't be trusted.
    pub(crate) had_host: bool,
    /// The last create was refused and no host pod has appeared since, so the next needs no live
    /// read.
    pub(crate) was_refused: bool,
    /// The binding was accepted, and the cache has until this time to show it. After a restore it
    /// never will.
    pub(crate) bound_until: Option<Timestamp>,
    /// Fingerprints of the last status that was asked for, and of what the server stored.
    pub(crate) status_written: Option<(u64, u64)>,
    pub(crate) problems: Vec<Problem>,

    /// Something else changed the data of the token Secret.
    pub(crate) tokens_edited: bool,
    /// The last step ended a debug container, which may have taken seconds.
    pub(crate) has_just_stopped: bool,
    /// The host pod changed while this process watched.
    pub(crate) host_changed: bool,
    /// Whether the host pod had finished when its deletion began, if that moment or its grace
    /// period was seen.
    finished_first: Option<bool>,
    /// The host pod as it was when it vanished, with its final exit codes.
    pub(crate) last_host: Option<Box<Object>>,
    /// The UID of a virtual pod whose deletion was seen as it happened.
    pub(crate) deleted_uid: Option<Box<str>>,
    /// Since when the host pod has been without an original.
    pub(crate) orphaned_since: Option<Timestamp>,
}

impl Observed {
    /// Notes the state that a plan is about to be made for. A new pod under the name starts afresh.
    pub fn observe(
        &mut self,
        config: &Config,
        pod: Option<&Object>,
        host: Option<&Object>,
        now: Timestamp,
    ) {
        let uid = pod.map_or("", |pod| &pod.metadata.uid);
        if *self.uid != *uid {
            self.uid = uid.into();
            self.had_host = false;
            self.bound_until = None;
            self.status_written = None;
            self.problems.clear();
            self.was_refused = false;
        }
        self.was_refused &= host.is_none();
        self.had_host |= host.is_some() || self.last_host.is_some();
        let is_orphan = host.is_some_and(|host| pod.is_none_or(|pod| !runs(config, host, pod)));
        self.orphaned_since = is_orphan.then(|| self.orphaned_since.unwrap_or(now));
    }

    /// A new host pod appeared under the name.
    pub fn host_appeared(&mut self) {
        self.finished_first = None;
        self.last_host = None;
        self.was_refused = false;
    }

    /// The host pod changed.
    pub fn host_changed(&mut self) {
        self.host_changed = true;
    }

    /// The host pod's deletion began. `before` is its last state without a deletion timestamp.
    pub fn host_deletion_began(&mut self, before: &Object) {
        self.finished_first = Some(is_finished(before));
    }

    /// The host pod is being deleted. A grace period shows that it was still running when that
    /// began, but only until the kubelet's own delete takes that away.
    pub fn host_deleting(&mut self, host: &Meta) {
        if host.deletion_grace_period_seconds > Some(0) {
            self.finished_first.get_or_insert(false);
        }
    }

    /// The host pod vanished.
    pub fn host_vanished(&mut self, last: Object) {
        self.last_host = Some(Box::new(last));
    }

    /// Something else changed the data of the token Secret.
    pub fn tokens_edited(&mut self) {
        self.tokens_edited = true;
    }

    /// A step is about to be taken.
    pub fn taking(&mut self, is_stop: bool) {
        self.has_just_stopped = is_stop;
    }

    /// A watch reported the virtual pod's deletion.
    pub fn pod_deleted(&mut self, uid: &str) {
        self.deleted_uid = Some(uid.into());
    }

    /// A create is about to be sent. It may take effect even if no reply comes.
    pub fn creating(&mut self) {
        self.had_host = true;
        self.was_refused = false;
    }

    /// That create certainly had no effect.
    pub fn create_refused(&mut self) {
        self.was_refused = true;
    }

    /// Another replica may have led since the last reconcile.
    pub fn lead_began(&mut self) {
        self.was_refused = false;
    }

    /// The binding was accepted.
    pub fn bound(&mut self, now: Timestamp) {
        self.bound_until = Some(now + SignedDuration::from_secs(10));
    }

    /// A task was refused. Returns whether the refusal is new.
    pub fn refused(&mut self, task: Task, refusal: Refusal, for_good: bool) -> bool {
        let problem = Problem {
            task,
            refusal,
            for_good,
        };
        let is_news = !self.problems.contains(&problem);
        if is_news {
            self.problems.retain(|old| old.task != problem.task);
            self.problems.push(problem);
        }
        is_news
    }

    /// A task was done.
    pub fn succeeded(&mut self, task: &Task) {
        self.tokens_edited &= *task != Task::Tokens;
        self.problems.retain(|problem| problem.task != *task);
    }

    /// Forgets the refusals of work that is no longer asked for. A debug container's is kept until
    /// it has been shown.
    pub fn keep_problems(&mut self, asked: &[Task]) {
        self.problems.retain(|it| {
            matches!(it.task, Task::Debug(_) | Task::Restore) || asked.contains(&it.task)
        });
    }

    /// Whether a departing host pod ran to its end. An evicted one also turns Succeeded or Failed
    /// on its way out.
    pub(crate) fn finished_first(&self, host: &Object) -> bool {
        self.finished_first.unwrap_or_else(|| {
            // An API server gives no grace period to a pod that has already finished.
            // https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/registry/core/pod/strategy.go
            is_finished(host)
                && host.metadata.deletion_grace_period_seconds == Some(0)
                && host.spec[PodSpec::restartPolicy] != "Always"
                && host.status.condition("DisruptionTarget").is_none()
        })
    }

    pub(crate) fn problem(&self, task: &Task) -> Option<&Problem> {
        self.problems.iter().find(|problem| problem.task == *task)
    }
}
