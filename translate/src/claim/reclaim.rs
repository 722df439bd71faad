//! What becomes of a host claim whose original is gone. Absence alone never deletes it: a restore
//! looks the same.
//!
//! A virtual claim gets no finalizer, so that a deletion never waits for podsyncer. The evidence is
//! a deletion timestamp, which is then recorded on the host claim, or a watch's `DELETED` event.

use std::time::Duration;

use serde_json::Value;

use super::{DESCRIPTOR, is_of_cluster, volume};
use crate::orphan::{Absence, Fate, Kept};
use crate::{Deletion, Meta, Object, marks};

/// What to do with such a claim. Confirm by live reads before acting.
#[derive(Debug, PartialEq)]
pub enum Reclaim {
    /// Nothing: it is on record as kept, or on its way out.
    Settled,
    /// Record that it is kept, by this merge patch.
    Keep(Kept, Value),
    /// Delete it, and with it the data.
    Delete(Deletion),
}

/// Decides, given the claim's virtual volume and whether this process saw its original being
/// deleted.
pub fn reclaim(
    cluster_uid: &str,
    host: &Meta,
    volume: Option<&Object>,
    saw_deletion: bool,
) -> Reclaim {
    if host.is_deleting() {
        return Reclaim::Settled;
    }
    let was_retained = Kept::of(host) == Some(Kept::Retained);
    let was_deleted = saw_deletion || host.annotation(marks::DELETED).is_some();
    let absence = if was_deleted {
        Absence::Deleted
    } else {
        Absence::Missing(Duration::ZERO)
    };
    // A volume that was made available is not reclaimed, whatever its policy.
    let is_offered =
        volume.is_some_and(|volume| volume::claim_uid(volume) != marks::original_uid(host));
    // The volume may have said `Retain` since the marks were last written.
    let is_policy_lost = volume.is_none() && host.annotation(marks::VOLUME).is_some();
    let retains = volume::retains(volume, host)
        || volume.is_some_and(|volume| volume::is_set_back(volume, host));
    let kept = if retains || is_offered || (was_retained && volume.is_none()) {
        if was_deleted || was_retained || volume.is_some() {
            Kept::Retained
        } else {
            Kept::DeletionNotSeen
        }
    } else if is_policy_lost || !is_of_cluster(host, cluster_uid) {
        Kept::DeletionNotSeen
    } else if was_retained {
        return Reclaim::Delete(Deletion::if_unchanged(
            host,
            "its released volume was given the reclaim policy Delete",
        ));
    } else if DESCRIPTOR.orphans.fate(absence) == Fate::Delete {
        return Reclaim::Delete(Deletion::if_unchanged(
            host,
            "its original was seen to be deleted",
        ));
    } else {
        Kept::DeletionNotSeen
    };
    if Kept::of(host) == Some(kept) {
        return Reclaim::Settled;
    }
    let mut patch = kept.record(host);
    patch["metadata"]["annotations"][marks::RETAIN] = retains.then_some("true").into();
    Reclaim::Keep(kept, patch)
}
