//! The one decision that every kind but Pod shares: how to make a host object what it should be.

use crate::diff::Diff;
use crate::marks::{self, UID};
use crate::{Deletion, Kind, Object, Settings};

/// How long a host object outlives an original whose deletion nobody saw.
pub const ORPHAN_GRACE_SECONDS: i64 = 10;

/// What is particular to a kind.
pub struct Rules {
    /// The kind.
    pub kind: Kind,
    /// The fields that go down after creation, as `field` or `spec/field`.
    pub fields: &'static [&'static str],
    /// Whether the host can't take this diff as a patch, given the copy as it should be and as it is.
    pub needs_replacing: fn(wanted: &Object, found: &Object, diff: &Diff) -> bool,
}

/// What to do with a host object.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// It is as it should be.
    Settled,
    /// It is missing.
    Create,
    /// It differs in ways that a patch can mend.
    Patch(Diff),
    /// It has no original, or can't be patched to match. Confirm by a live read before acting.
    Delete(Deletion),
    /// It is on its way out, and holds the name until then.
    Wait,
    /// The name is taken by an object that is not ours.
    Foreign,
}

impl Rules {
    /// Decides the next step.
    pub fn plan(&self, settings: &Settings, wanted: Option<&Object>, found: Option<&Object>) -> Step {
        let original_uid = wanted.and_then(|wanted| wanted.metadata.annotation(UID));
        let is_ours = |found: &Object| marks::is_ours(settings, &found.metadata, original_uid);
        match (wanted, found) {
            (None, Some(found)) if is_ours(found) && !found.metadata.is_deleting() => {
                Step::Delete(Deletion::of(&found.metadata, "its original is gone, or needs no copy"))
            }
            (None, _) => Step::Settled,
            (Some(_), None) => Step::Create,
            (Some(_), Some(found)) if !is_ours(found) => Step::Foreign,
            (Some(_), Some(found)) if found.metadata.is_deleting() => Step::Wait,
            (Some(wanted), Some(found)) => {
                let diff = self.diff(wanted, found).without_kept(&found.metadata);
                if (self.needs_replacing)(wanted, found, &diff) {
                    Step::Delete(Deletion::of(&found.metadata, "the host can't take its original's change in place"))
                } else if diff.is_empty() {
                    Step::Settled
                } else {
                    Step::Patch(diff)
                }
            }
        }
    }

    /// The merge patch that records what the host declined in its `reply` to a write; see [`crate::diff`].
    pub fn concession(&self, wanted: &Object, sent: Option<&Diff>, reply: &Object) -> Option<serde_json::Value> {
        self.diff(wanted, reply).concede(sent, &reply.metadata)
    }

    fn diff(&self, wanted: &Object, found: &Object) -> Diff {
        let mut diff = Diff::metadata(&wanted.metadata, &found.metadata);
        diff.fields(self.fields, wanted, found);
        diff
    }
}
