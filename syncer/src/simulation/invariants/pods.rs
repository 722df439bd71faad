//! No pod runs twice, no live pod is deleted, a finished pod keeps its result, and sleep loses no
//! pod.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fake_api::Verb;
use serde_json::Value;
use tokio::time::Instant;

use super::{Change, Facts, Verdict, require};
use crate::simulation::control_plane::GARBAGE_COLLECTOR;
use crate::simulation::history::LONGEST_CALL;
use crate::simulation::json::{
    claim_of, is_asleep, is_deleting, is_finished, is_forbidden, is_rerun, items, mark,
    original_uid, phase, uid,
};
use crate::simulation::milestone::Milestone;
use crate::simulation::world::{CLAIMS, Clusters, Side};

/// What has happened to the virtual pods so far, by UID.
#[derive(Default)]
pub(super) struct Record {
    /// The tenant saw them start, and they have not been stopped for sleep since.
    started: BTreeSet<String>,
    /// The syncer has shown them as finished, or has stopped them on the host.
    over: BTreeSet<String>,
    /// The syncer has shown them as finished. A restore takes none out again: the syncer may still
    /// act on a result that it saw stored, and would lose no less if the restore came a moment
    /// later.
    finished: BTreeSet<String>,
    /// A restore took them back to before they had started.
    set_back: BTreeSet<String>,
    /// When each of those last got another host pod.
    remade: BTreeMap<String, Instant>,
    /// They have, or had, a host pod.
    copied: BTreeSet<String>,
    /// They have been marked as stopped for sleep.
    slept: BTreeSet<String>,
    /// Their host pod ended, or was deleted, through no act of the syncer's. A restore may hide why
    /// one is gone.
    disturbed: BTreeSet<String>,
    /// The UIDs of the host pods that were started from a checkpoint.
    stand_ins: BTreeSet<String>,
    /// The claim that was already being deleted when the pod was created.
    doomed_claims: BTreeMap<String, String>,
}

/// A pod that is waking keeps its phase, and shows its containers as waiting, or not at all, until
/// they start again.
fn has_started(pod: &Value) -> bool {
    let has_run = items(&pod["status"]["containerStatuses"])
        .iter()
        .any(|it| it["state"]["waiting"].is_null());
    is_finished(pod) || (phase(pod) == "Running" && !is_asleep(pod) && has_run)
}

impl Record {
    pub fn check(&mut self, facts: &mut Facts, change: &Change) -> Verdict {
        let is_delete = change.write.verb == Verb::Delete;
        match (change.side, change.before, change.after) {
            (Side::Virtual, None, Some(pod)) => self.note_claim(&facts.clusters, pod),
            (Side::Virtual, Some(pod), _) if is_delete && change.is_by_syncer => {
                self.check_delete(
                    &facts.clusters,
                    pod,
                    change.write.body["gracePeriodSeconds"] == 0,
                )?;
            }
            (Side::Virtual, Some(before), Some(after)) => {
                self.check_update(facts, before, after)?;
            }
            (Side::Host, None, Some(copy)) if change.is_by_syncer => {
                self.check_create(facts, copy)?;
            }
            (Side::Host, Some(copy), _) if is_delete && change.is_by_syncer => {
                self.check_host_delete(facts, copy)?;
            }
            (Side::Host, Some(copy), _) if is_delete => {
                self.disturbed
                    .extend((!is_deleting(copy)).then(|| original_uid(copy).into()));
                require(
                    &*change.write.user != GARBAGE_COLLECTOR,
                    "let the garbage collector delete a host pod",
                )?;
            }
            (Side::Host, Some(before), Some(after)) => {
                let starts = phase(before) == "Pending" && phase(after) == "Running";
                if self.stand_ins.contains(uid(after)) {
                    facts
                        .milestones
                        .extend(mark(after, "adopted").map(|_| Milestone::StandInAdopted));
                } else if starts {
                    require(
                        !self.started.contains(original_uid(after)),
                        "ran a pod twice",
                    )?;
                    facts
                        .milestones
                        .extend(is_rerun(after).then_some(Milestone::PodWoke));
                }
                self.disturbed.extend(
                    (is_finished(after) && !is_deleting(after)).then(|| original_uid(after).into()),
                );
                if change.write.subresource == "ephemeralcontainers" {
                    facts.milestones.insert(Milestone::DebugContainerAdded);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn check_update(&mut self, facts: &Facts, before: &Value, after: &Value) -> Verdict {
        let pod = uid(after);
        require(
            !is_finished(before) || phase(before) == phase(after),
            "changed a finished pod's result",
        )?;
        if is_asleep(after) {
            self.slept.insert(pod.into());
            self.started.remove(pod);
        } else if has_started(after) {
            self.started.insert(pod.into());
        }
        self.finished.extend(is_finished(after).then(|| pod.into()));
        if is_finished(after) && self.over.insert(pod.into()) {
            require(
                self.disturbed.contains(pod) || facts.removed.contains(pod),
                "ended a pod for no cause",
            )?;
        }
        Ok(())
    }

    fn note_claim(&mut self, clusters: &Clusters, pod: &Value) {
        let claim = claim_of(pod).and_then(|name| clusters.in_virtual(CLAIMS).get(name));
        if let Some(claim) = claim.filter(|claim| is_deleting(claim)) {
            self.doomed_claims
                .insert(uid(pod).into(), uid(&claim).into());
        }
    }

    fn check_create(&mut self, facts: &mut Facts, copy: &Value) -> Verdict {
        let original = original_uid(copy);
        self.copied.insert(original.into());
        if self.set_back.contains(original) {
            self.remade.insert(original.into(), Instant::now());
        }
        require(!is_forbidden(copy), "copied a forbidden pod")?;
        if mark(copy, "stand-in").is_some() {
            self.stand_ins.insert(uid(copy).into());
            facts.milestones.insert(Milestone::StandInStarted);
            return require(
                !self.over.contains(original),
                "started a stand-in for a pod that was over",
            );
        }
        let claim = claim_of(copy).and_then(|name| facts.clusters.on_host(CLAIMS).get(name));
        let is_doomed = claim
            .zip(self.doomed_claims.get(original))
            .is_some_and(|(it, uid)| original_uid(&it) == uid);
        require(!is_doomed, "gave a new pod a claim that was being deleted")
    }

    fn check_host_delete(&mut self, facts: &Facts, copy: &Value) -> Verdict {
        // A stand-in that is not adopted may be retired, and a pod with no node yet may go back to
        // wait for a claim.
        if mark(copy, "stand-in").is_some()
            || (copy["spec"]["nodeName"].is_null() && claim_of(copy).is_some())
        {
            return Ok(());
        }
        let pod = original_uid(copy);
        let has_ended =
            self.over.contains(pod) || (self.finished.contains(pod) && is_finished(copy));
        let is_idle = copy["spec"]["nodeName"].is_null() || has_ended;
        // A restore may have brought back a pod that the tenant had removed.
        let sleeps = facts
            .clusters
            .original_of("pods", copy)
            .is_some_and(|it| is_asleep(&it) && !is_deleting(&it));
        if sleeps
            || !facts.removed.contains(pod)
                && (self.slept.contains(pod) || (facts.has_slept && is_idle))
        {
            return Ok(());
        }
        self.over.insert(pod.into());
        require(facts.removed.contains(pod), "deleted a live host pod")
    }

    fn check_delete(&self, clusters: &Clusters, pod: &Value, is_forced: bool) -> Verdict {
        require(
            !is_forced || is_finished(pod),
            "deleted a pod without a terminal phase",
        )?;
        if is_deleting(pod) {
            return Ok(());
        }
        require(!is_finished(pod), "deleted a finished pod's result")?;
        // A pod that was lost is still lost, even if a stand-in has been started since.
        let is_lost = clusters
            .copy_of("pods", pod)
            .is_none_or(|copy| is_deleting(&copy) || is_rerun(&copy));
        // Nobody can recall a delete that was sent for the earlier host pod, before the restore was
        // known.
        let may_be_late = self
            .remade
            .get(uid(pod))
            .is_some_and(|at| at.elapsed() < LONGEST_CALL);
        require(
            (is_lost || may_be_late) && self.copied.contains(uid(pod)),
            "deleted a live virtual pod",
        )?;
        require(
            self.disturbed.contains(uid(pod)),
            "lost a pod that nobody had disturbed",
        )
    }

    pub fn restored(&mut self, clusters: &Clusters) {
        let pods = clusters.in_virtual("pods").list();
        let uids = |counts: fn(&Value) -> bool| {
            pods.iter()
                .filter(|it| counts(it))
                .map(|it| uid(it).into())
                .collect()
        };
        let started = uids(has_started);
        self.set_back
            .extend(self.started.difference(&started).cloned());
        self.started = started;
        let is_lost = |copy: Arc<Value>| is_deleting(&copy) || mark(&copy, "stand-in").is_some();
        let lacks_copy = |pod: &&Arc<Value>| clusters.copy_of("pods", pod).is_none_or(is_lost);
        self.disturbed
            .extend(pods.iter().filter(lacks_copy).map(|pod| uid(pod).into()));
        self.over = uids(is_finished);
        self.doomed_claims.clear();
    }
}
