//! A call that changes something.

use std::hash::Hash;

use kube::api::{DeleteParams, Preconditions};
use model::diff::Diff;
use model::{Deletion, Meta, fingerprint};
use serde::Serialize;

/// The verb and body of a write.
pub struct Write {
    pub(crate) verb: &'static str,
    pub(super) content_type: &'static str,
    pub(crate) body: Vec<u8>,
    /// Equal for writes that ask for the same thing.
    pub(super) intent: u64,
    /// Whether an error that quotes the body's data is withheld.
    pub(crate) confidential: bool,
    /// Whether it stores nothing, so that a repeat of its success is no sign that something undoes
    /// it.
    pub(super) is_dry_run: bool,
}

impl Write {
    fn new(verb: &'static str, content_type: &'static str, body: &impl Serialize) -> Self {
        // Only a map with keys that aren't strings can fail to serialize, and JSON has none.
        let body = serde_json::to_vec(body).unwrap_or_default();
        Self {
            verb,
            content_type,
            intent: fingerprint(&body),
            body,
            confidential: false,
            is_dry_run: false,
        }
    }

    /// A POST.
    pub fn create(body: &impl Serialize) -> Self {
        Self::new("create", super::JSON, body)
    }

    /// A POST to a path that asks for a dry run.
    pub(crate) fn dry_run(body: &impl Serialize) -> Self {
        Self {
            is_dry_run: true,
            ..Self::create(body)
        }
    }

    /// A JSON Merge Patch.
    pub fn merge_patch(body: &impl Serialize) -> Self {
        Self::new("patch", "application/merge-patch+json", body)
    }

    /// A strategic merge patch.
    pub fn strategic_patch(body: &impl Serialize) -> Self {
        Self::new("patch", "application/strategic-merge-patch+json", body)
    }

    /// A JSON Patch.
    pub fn json_patch(body: &impl Serialize) -> Self {
        Self::new("patch", "application/json-patch+json", body)
    }

    /// The patch for a diff against `found`. The same diff against a later version counts as a
    /// repeat.
    pub fn diff(diff: &Diff, found: &Meta) -> Self {
        Self::json_patch(&diff.patch(found)).intending(&diff.fingerprint())
    }

    /// Says what makes this write a repeat of another, where its body holds a version.
    #[must_use]
    pub fn intending(self, intent: &impl Hash) -> Self {
        Self {
            intent: fingerprint(intent),
            ..self
        }
    }

    pub(crate) fn delete(
        Deletion {
            uid,
            version,
            grace,
            ..
        }: &Deletion,
    ) -> Self {
        let preconditions = Some(Preconditions {
            uid: Some(uid.clone()),
            resource_version: version.clone(),
        });
        let grace_period_seconds = grace.map(|seconds| seconds.try_into().unwrap_or(u32::MAX));
        let options = DeleteParams {
            preconditions,
            grace_period_seconds,
            ..DeleteParams::default()
        };
        Self::new("delete", super::JSON, &options)
    }
}
