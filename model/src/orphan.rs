//! What happens to a copy whose original is gone. Every kind asks here.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{Meta, marks};

/// How long a copy outlives an original whose deletion nobody saw.
pub const GRACE: Duration = Duration::from_secs(10);

/// What a kind does with a copy whose original is missing, and was not seen to be deleted. A
/// restore looks like that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Orphans {
    /// It can be made again from its original, should that come back.
    Delete,
    /// It holds the tenant's data.
    Keep,
}

/// What is known of a copy's original.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    /// It was seen to be deleted.
    Deleted,
    /// It has been missing for this long.
    Missing(Duration),
}

/// What to do with the copy. Confirm the absence by a live read before acting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Delete it.
    Delete,
    /// Put it on record as [`Kept`].
    Keep,
    /// Ask again after this long.
    Wait(Duration),
}

impl Orphans {
    /// Decides.
    pub fn fate(self, absence: Absence) -> Fate {
        match (absence, self) {
            (Absence::Missing(_), Self::Keep) => Fate::Keep,
            (Absence::Missing(time), Self::Delete) if time < GRACE => {
                Fate::Wait(GRACE.saturating_sub(time))
            }
            _ => Fate::Delete,
        }
    }
}

/// Why a copy has outlived its original.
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

    /// The reason on record, if the copy is kept.
    pub fn of(host: &Meta) -> Option<Self> {
        let recorded = host
            .annotation(marks::KEPT)
            .filter(|_| !host.is_deleting())?;
        Self::ALL
            .into_iter()
            .find(|reason| reason.as_label() == recorded)
    }

    /// The merge patch that puts it on record.
    pub fn record(self, host: &Meta) -> Value {
        json!({"metadata": {"resourceVersion": host.resource_version, "annotations": {marks::KEPT: self.as_label()}}})
    }

    /// The value of the annotation, and of the metric's label.
    pub fn as_label(self) -> &'static str {
        match self {
            Self::DeletionNotSeen => "deletion_not_seen",
            Self::Retained => "retained",
        }
    }
}

crate::display!(Kept, |kept| match kept {
    Kept::DeletionNotSeen => "podsyncer did not see it deleted",
    Kept::Retained => "its volume is retained",
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absence_alone_never_deletes_data_and_anything_else_only_after_the_grace_period() {
        let missing = |seconds| Absence::Missing(Duration::from_secs(seconds));
        let fates = |orphans: Orphans| {
            [Absence::Deleted, missing(3), missing(10)].map(|it| orphans.fate(it))
        };
        assert_eq!(fates(Orphans::Keep), [Fate::Delete, Fate::Keep, Fate::Keep]);
        assert_eq!(
            fates(Orphans::Delete),
            [
                Fate::Delete,
                Fate::Wait(Duration::from_secs(7)),
                Fate::Delete
            ]
        );
    }
}
