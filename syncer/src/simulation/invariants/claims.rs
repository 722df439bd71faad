//! Data is deleted only with its claim and under the policy `Delete`, and goes to another claim
//! only when asked. A claim whose data is lost starts empty only when asked.

use std::collections::{BTreeMap, BTreeSet};

use fake_api::Verb;
use serde_json::Value;

use super::{Change, Facts, Verdict, require};
use crate::simulation::json::{is_deleting, mark, name, original_uid, phase, text, uid, volume_of};
use crate::simulation::milestone::Milestone;
use crate::simulation::world::{CLAIMS, Clusters, Side, VOLUMES};

/// What the tenant has allowed so far. A call takes time, so the tenant can't take back what it has
/// once allowed.
#[derive(Default)]
pub(super) struct Record {
    /// The UIDs of the claims that the tenant has deleted.
    deleted: BTreeSet<String>,
    /// Those of them that have been gone at a time when their volume's policy was `Delete`.
    reclaimable: BTreeSet<String>,
    /// The names of the volumes whose policy is `Retain`, or was when they were last seen.
    retained: BTreeSet<String>,
    /// The names of the volumes that the tenant has released for another claim.
    offered: BTreeSet<String>,
    /// By a claim's UID, the volume that it names.
    named: BTreeMap<String, String>,
    /// The UIDs of the claims that have asked for a namesake's data.
    reusing: BTreeSet<String>,
    /// The UIDs of the claims that the tenant has seen bound.
    bound: BTreeSet<String>,
    /// The UIDs of the claims that have asked to start empty.
    emptying: BTreeSet<String>,
}

fn is_retained(volume: &Value) -> bool {
    volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
}

impl Record {
    pub fn check(&mut self, facts: &mut Facts, change: &Change) -> Verdict {
        let is_delete = change.write.verb == Verb::Delete;
        match (
            change.side,
            change.write.resource,
            change.before,
            change.after,
        ) {
            (Side::Virtual, CLAIMS, Some(claim), _) if is_delete => {
                require(!change.is_by_syncer, "deleted a virtual claim")?;
                self.deleted.insert(uid(claim).into());
            }
            (Side::Virtual, CLAIMS, _, Some(claim)) if !change.is_by_syncer => {
                self.note_wishes(claim);
            }
            (Side::Virtual, CLAIMS, _, Some(claim)) => self.note_binding(claim),
            (Side::Host, CLAIMS, None, Some(copy)) if self.bound.contains(original_uid(copy)) => {
                facts.milestones.insert(Milestone::LostClaimStartedEmpty);
                require(
                    self.emptying.contains(original_uid(copy)),
                    "gave a bound claim an empty volume unasked",
                )?;
            }
            (Side::Virtual, VOLUMES, before, Some(volume)) => {
                self.note_volume(volume);
                // As on a plain cluster, this asks for a released volume's deletion, however it
                // lost its claim.
                if !change.is_by_syncer && before.is_some_and(is_retained) && !is_retained(volume) {
                    let claim = text(&volume["spec"]["claimRef"]["uid"]);
                    let exists = facts
                        .clusters
                        .in_virtual(CLAIMS)
                        .list()
                        .iter()
                        .any(|it| uid(it) == claim);
                    self.deleted.extend((!exists).then(|| claim.into()));
                }
            }
            (Side::Host, CLAIMS, Some(copy), _)
                if is_delete && change.is_by_syncer && !is_deleting(copy) =>
            {
                facts.milestones.insert(Milestone::DataDeleted);
                require(
                    self.deleted.contains(original_uid(copy)),
                    "deleted the data of a claim that nobody deleted",
                )?;
                require(
                    facts.clusters.original_of(CLAIMS, copy).is_none(),
                    "deleted the data of a claim that exists",
                )?;
                // The tenant may delete a lost claim just as it gets an empty volume, which is then
                // never used.
                let is_empty =
                    self.emptying.contains(original_uid(copy)) && mark(copy, "volume").is_none();
                let is_reclaimable = is_empty || self.reclaimable.contains(original_uid(copy));
                require(is_reclaimable, "deleted data that was to be retained")?;
            }
            (Side::Host, CLAIMS, Some(before), Some(after)) => {
                self.check_update(facts, before, after)?;
            }
            _ => {}
        }
        if matches!(change.write.resource, CLAIMS | VOLUMES) {
            self.find_reclaimable(&facts.clusters);
        }
        Ok(())
    }

    fn note_binding(&mut self, claim: &Value) {
        self.bound
            .extend((phase(claim) == "Bound").then(|| uid(claim).into()));
    }

    fn note_wishes(&mut self, claim: &Value) {
        self.emptying
            .extend(mark(claim, "start-empty").map(|_| uid(claim).into()));
        self.reusing
            .extend((mark(claim, "kept-data") == Some("reuse")).then(|| uid(claim).into()));
        if let Some(volume) = claim["spec"]["volumeName"].as_str() {
            self.named.insert(uid(claim).into(), volume.into());
        }
    }

    fn note_volume(&mut self, volume: &Value) {
        if is_retained(volume) {
            self.retained.insert(name(volume).into());
        } else {
            self.retained.remove(name(volume));
        }
        self.offered.extend(
            text(&volume["spec"]["claimRef"]["uid"])
                .is_empty()
                .then(|| name(volume).into()),
        );
    }

    fn find_reclaimable(&mut self, clusters: &Clusters) {
        for copy in clusters.on_host(CLAIMS).list() {
            let is_gone = self.deleted.contains(original_uid(&copy))
                && clusters.original_of(CLAIMS, &copy).is_none();
            if is_gone && !self.retained.contains(&volume_of(&copy)) {
                self.reclaimable.insert(original_uid(&copy).into());
            }
        }
    }

    fn check_update(&mut self, facts: &mut Facts, before: &Value, after: &Value) -> Verdict {
        facts.milestones.extend(match mark(after, "kept") {
            Some("retained") => Some(Milestone::DataRetained),
            Some(_) => Some(Milestone::DataKeptWithoutEvidence),
            None => None,
        });
        let taker = original_uid(after);
        let volume = volume_of(before);
        if taker == original_uid(before) {
            return Ok(());
        }
        facts.milestones.insert(Milestone::DataHandedOver);
        let is_namesake = mark(before, "name") == mark(after, "name");
        // A restore can bring back the claim that the volume was made for, not yet bound.
        let is_its_own = volume == format!("pvc-{taker}");
        let is_asked = self.offered.contains(&volume)
            || (is_namesake
                && (self.reusing.contains(taker) || self.named.get(taker) == Some(&volume)));
        require(
            is_its_own || is_asked,
            "gave kept data to a claim that did not ask for it",
        )
    }

    /// A claim that is back was never deleted, and it names the volume that it was bound to.
    pub fn restored(&mut self, clusters: &Clusters) {
        self.bound.clear();
        for claim in clusters.in_virtual(CLAIMS).list() {
            self.note_binding(&claim);
            self.note_wishes(&claim);
            self.reclaimable.remove(uid(&claim));
            if !is_deleting(&claim) {
                self.deleted.remove(uid(&claim));
            }
        }
        for volume in clusters.in_virtual(VOLUMES).list() {
            self.note_volume(&volume);
            // The backup may have come between the two halves of a binding.
            let claim = text(&volume["spec"]["claimRef"]["uid"]);
            self.named
                .entry(claim.into())
                .or_insert_with(|| name(&volume).into());
        }
        self.find_reclaimable(clusters);
    }
}
