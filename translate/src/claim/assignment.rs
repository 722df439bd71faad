//! Whether a claim that has no copy gets a new one, takes over kept data, or waits.

use super::{
    Kept, capacity, class, clone_source, has_had_volume, is_of_cluster, requested, volume,
};
use crate::fields::{ClaimSpec, ClaimStatus, Json, VolumeSpec, names};
use crate::marks::{KEPT_DATA, START_EMPTY};
use crate::{Config, Object, Refusal, marks, resources, selector};

/// A host claim that is on record as kept.
pub struct KeptClaim {
    /// The host claim.
    pub host: Object,
    /// Its virtual volume, if that still exists.
    pub volume: Option<Object>,
}

/// Where a claim's data will be.
#[derive(Debug, PartialEq)]
pub enum Assignment<'a> {
    /// In a new host claim.
    New,
    /// In this kept one.
    Take(&'a Object),
    /// That is not decided yet, for this reason.
    Wait(Refusal),
    /// It had data, which is nowhere now. Nobody has chosen to go on without it.
    Lost(Refusal),
}

/// Decides that for a claim. `names_our_volume` says that its `volumeName` stands for one of our
/// host claims, kept or not.
pub fn assign<'a>(
    config: &Config,
    cluster_uid: &str,
    claim: &Object,
    kept: &'a [KeptClaim],
    names_our_volume: bool,
) -> Result<Assignment<'a>, Refusal> {
    let answer = claim.metadata.annotation(KEPT_DATA);
    if let Some(other) = answer.filter(|answer| !matches!(*answer, "reuse" | "ignore")) {
        let message =
            format!("the annotation {KEPT_DATA} must be \"reuse\" or \"ignore\", not {other:?}");
        return Err(Refusal::new(Refusal::INVALID, message));
    }
    let is_namesake = |it: &&KeptClaim| {
        let key = claim.metadata.key();
        // A volume that is reserved for another claim has been given away.
        it.volume
            .as_ref()
            .and_then(volume::claim_key)
            .is_none_or(|reserved| reserved == key)
            && marks::original_key(config, resources::CLAIM, &it.host.metadata) == Some(key)
    };
    let named = claim.spec[ClaimSpec::volumeName].text();
    if names_our_volume {
        let mut found = kept
            .iter()
            .filter(|it| volume::name_on_record(&it.host.metadata).as_deref() == Some(named));
        return Ok(
            match found.find(|it| is_namesake(it) || it.is_offered_to(claim)) {
                Some(found) => found.give_to(claim),
                None => wait(format!(
                    "the volume {named:?} is bound to another claim; once it is Released, remove its spec.claimRef"
                )),
            },
        );
    }

    // A generic ephemeral volume is always new.
    if claim
        .metadata
        .controller()
        .is_some_and(|owner| owner.kind == "Pod")
    {
        return Ok(Assignment::New);
    }
    let namesakes = || kept.iter().filter(is_namesake);
    let is_unseen = |it: &&KeptClaim| Kept::of(&it.host.metadata) == Some(Kept::DeletionNotSeen);
    let unclaimed = || namesakes().filter(is_unseen);
    let latest = |it: &&KeptClaim| (is_unseen(it), it.host.metadata.version());
    let chosen = match answer {
        Some("reuse") => namesakes().max_by_key(latest),
        // The operator has asked, by accepting a restored cluster or by removing the host claim's
        // mark.
        None => unclaimed()
            .filter(|it| !is_of_cluster(&it.host.metadata, cluster_uid))
            .max_by_key(latest),
        Some(_) => None,
    };
    if let Some(chosen) = chosen.or_else(|| available(claim, kept)) {
        return Ok(chosen.give_to(claim));
    }
    if answer.is_none() && unclaimed().next().is_some() {
        return Ok(wait(format!(
            "the data of an earlier claim of this name is kept, because podsyncer did not see it deleted; annotate this \
             claim with {KEPT_DATA}=reuse to get that data, or with {KEPT_DATA}=ignore to start empty"
        )));
    }
    if has_had_volume(claim) && claim.metadata.annotation(START_EMPTY) != Some("true") {
        return Ok(Assignment::Lost(Refusal::new(
            Refusal::CLAIM,
            format!(
                "the data of the claim {:?} is gone from the host; restore it from a backup, or annotate the claim with \
                 {START_EMPTY}=true to start with an empty volume",
                claim.metadata.name
            ),
        )));
    }
    Ok(Assignment::New)
}

fn wait(message: String) -> Assignment<'static> {
    Assignment::Wait(Refusal::new(Refusal::CLAIM, message))
}

/// The volume that Kubernetes' own binder would choose: one reserved for the claim, or else the
/// smallest that suits.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/staging/src/k8s.io/component-helpers/storage/volume/pv_helpers.go>
fn available<'a>(claim: &Object, kept: &'a [KeptClaim]) -> Option<&'a KeptClaim> {
    let suits = |volume: &Object| {
        let chosen = &claim.spec[ClaimSpec::selector];
        class(claim) == Some(volume.spec[VolumeSpec::storageClassName].text())
            && (chosen.is_null() || selector::matches(chosen, &volume.metadata.labels))
            && clone_source(claim).is_none()
    };
    let is_reserved = |it: &KeptClaim| it.volume.as_ref().and_then(volume::claim_key).is_some();
    let offered = kept
        .iter()
        .filter(|it| claim.spec[ClaimSpec::volumeName].is_blank() && it.is_offered_to(claim));
    let fitting = offered.filter(|it| {
        it.unmet_field(claim).is_none()
            && (is_reserved(it) || it.volume.as_ref().is_some_and(suits))
    });
    fitting.min_by(|a, b| {
        is_reserved(b)
            .cmp(&is_reserved(a))
            .then(capacity(&a.host).total_cmp(&capacity(&b.host)))
    })
}

impl KeptClaim {
    /// Whether its volume's `claimRef` has been cleared, or names this claim.
    fn is_offered_to(&self, claim: &Object) -> bool {
        self.volume.as_ref().is_some_and(|it| {
            !it.metadata.is_deleting()
                && volume::claim_key(it).is_none_or(|key| key == claim.metadata.key())
                && volume::claim_uid(it).is_none_or(|uid| uid == claim.metadata.uid)
        })
    }

    /// The field of a claim that this volume can't satisfy, if any.
    fn unmet_field(&self, claim: &Object) -> Option<&'static str> {
        let asked = &claim.spec;
        let has = &self.host.spec;
        let modes = has[ClaimSpec::accessModes].items();
        let fits = [
            (
                "accessModes",
                asked[ClaimSpec::accessModes]
                    .elements()
                    .all(|mode| modes.contains(mode)),
            ),
            (
                "volumeMode",
                (asked[ClaimSpec::volumeMode] == "Block")
                    == (has[ClaimSpec::volumeMode] == "Block"),
            ),
            (
                "resources.requests.storage",
                requested(claim) <= capacity(&self.host).max(requested(&self.host)),
            ),
        ];
        fits.into_iter()
            .find(|(_, fits)| !fits)
            .map(|(field, _)| field)
    }

    fn give_to(&self, claim: &Object) -> Assignment<'_> {
        let Some(field) = self.unmet_field(claim) else {
            return Assignment::Take(&self.host);
        };
        let mut has = self
            .host
            .spec
            .pick(&names!(ClaimSpec: accessModes, volumeMode));
        has.set(
            VolumeSpec::capacity,
            self.host.status[ClaimStatus::capacity].clone(),
        );
        wait(format!(
            "spec.{field} asks for what the kept volume lacks; it has {has}"
        ))
    }
}
