//! What becomes of a host claim whose original is gone. Absence alone never deletes it: a restore looks the same.

use serde_json::{Value, json};

use super::{DELETED, RETAIN, is_of_cluster, volume};
use crate::{Deletion, Meta, Object, marks};

/// Annotation on a host claim that has no original: a [`Kept`]. Part of the stored format.
const KEPT: &str = "podsyncer.dev/kept";

/// Why a host claim has outlived its original.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kept {
    /// The original vanished in a restore, or while podsyncer was not watching.
    DeletionNotSeen,
    /// Its volume's reclaim policy says so.
    Retained,
}

impl Kept {
    /// Both reasons.
    pub const ALL: [Self; 2] = [Self::DeletionNotSeen, Self::Retained];

    /// The reason on record, if the claim is kept.
    pub fn of(host: &Meta) -> Option<Self> {
        let recorded = host.annotation(KEPT).filter(|_| !host.is_deleting())?;
        Self::ALL.into_iter().find(|reason| reason.as_label() == recorded)
    }

    /// The merge patch that puts it on record.
    pub fn record(self, host: &Meta) -> Value {
        json!({"metadata": {"resourceVersion": host.resource_version, "annotations": {KEPT: self.as_label()}}})
    }

    /// The value of the annotation, and of the metric's label.
    pub fn as_label(self) -> &'static str {
        match self {
            Self::DeletionNotSeen => "deletion_not_seen",
            Self::Retained => "retained",
        }
    }
}

model::display!(Kept, |kept| match kept {
    Kept::DeletionNotSeen => "podsyncer did not see it deleted",
    Kept::Retained => "its volume is retained",
});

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

/// Decides, given the claim's virtual volume and whether this process saw its original being deleted.
pub fn reclaim(cluster_uid: &str, host: &Meta, volume: Option<&Object>, saw_deletion: bool) -> Reclaim {
    if host.is_deleting() {
        return Reclaim::Settled;
    }
    let was_retained = Kept::of(host) == Some(Kept::Retained);
    let was_deleted = saw_deletion || host.annotation(DELETED).is_some();
    // A volume that was made available is not reclaimed, whatever its policy.
    let is_offered = volume.is_some_and(|volume| volume::claim_uid(volume) != host.annotation(marks::UID));
    let retains = volume::retains(volume, host);
    let kept = if retains || is_offered || (was_retained && volume.is_none()) {
        if was_deleted || was_retained || volume.is_some() { Kept::Retained } else { Kept::DeletionNotSeen }
    } else if !is_of_cluster(host, cluster_uid) {
        Kept::DeletionNotSeen
    } else if was_retained {
        return Reclaim::Delete(Deletion::if_unchanged(
            host,
            "its released volume was given the reclaim policy Delete",
        ));
    } else if was_deleted {
        return Reclaim::Delete(Deletion::if_unchanged(host, "its original was seen to be deleted"));
    } else {
        Kept::DeletionNotSeen
    };
    if Kept::of(host) == Some(kept) {
        return Reclaim::Settled;
    }
    let mut patch = kept.record(host);
    patch["metadata"]["annotations"][RETAIN] = retains.then_some("true").into();
    Reclaim::Keep(kept, patch)
}
