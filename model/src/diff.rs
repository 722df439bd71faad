//! What differs between a host object and what it should be, and the patch that closes the gap.
//!
//! A host may answer a write with something other than what was sent: a webhook rewrites an image,
//! an old server drops a field. Such a difference is the host's to keep. It is recorded on the
//! object, so that neither this process nor the next one sends it again until one side's value
//! changes.

use std::fmt;

use serde_json::{Value, json};

use crate::json::same;
use crate::marks::{self, SENT_ANNOTATIONS, SENT_LABELS};
use crate::{Meta, Object, Strings, digest, fingerprint};

#[derive(Clone, PartialEq)]
struct Change {
    pointer: String,
    wanted: Value,
    found: Value,
}

impl Change {
    fn digest(&self) -> String {
        digest::stable(
            &[
                &self.pointer,
                &self.wanted.to_string(),
                &self.found.to_string(),
            ],
            6,
        )
    }

    fn is_kept(&self, found: &Meta) -> bool {
        marks::listed(found, marks::HOST_KEEPS).any(|kept| kept == self.digest())
    }
}

/// The changes that one version of an object needs.
#[derive(Clone, Default, PartialEq)]
pub struct Diff(Vec<Change>);

impl Diff {
    /// Compares labels and annotations. Those that the host added are left alone.
    pub fn metadata(wanted: &Meta, found: &Meta) -> Self {
        let mut diff = Self::default();
        diff.strings(
            "labels",
            &wanted.labels,
            &found.labels,
            marks::listed(found, SENT_LABELS),
        );
        diff.strings(
            "annotations",
            &wanted.annotations,
            &found.annotations,
            marks::listed(found, SENT_ANNOTATIONS),
        );
        diff
    }

    /// Compares the values at a JSON pointer.
    pub fn compare(&mut self, pointer: impl fmt::Display, wanted: &Value, found: &Value) {
        if !same(wanted, found) {
            self.0.push(Change {
                pointer: pointer.to_string(),
                wanted: wanted.clone(),
                found: found.clone(),
            });
        }
    }

    /// Compares fields that are written `field` or `spec/field`.
    pub fn fields(&mut self, fields: &[&str], wanted: &Object, found: &Object) {
        for field in fields {
            self.compare(format_args!("/{field}"), wanted.at(field), found.at(field));
        }
    }

    /// Leaves out what the host is known to keep.
    #[must_use]
    pub fn without_kept(mut self, found: &Meta) -> Self {
        self.0.retain(|change| !change.is_kept(found));
        self
    }

    /// Leaves out the changes whose pointers fail a test.
    #[must_use]
    pub fn only(mut self, test: impl Fn(&str) -> bool) -> Self {
        self.0.retain(|change| test(&change.pointer));
        self
    }

    /// Adds the changes of another diff.
    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Given all that still differs in the reply to a write, the merge patch that records it as the
    /// host's. `sent` is the patch that was written, or none after a create: only what was asked
    /// for can have been declined.
    pub fn record_overrides(self, sent: Option<&Diff>, reply: &Meta) -> Option<Value> {
        let was_sent = |change: &Change| {
            sent.is_none_or(|sent| sent.0.iter().any(|s| s.pointer == change.pointer))
        };
        let kept = self
            .0
            .iter()
            .filter(|change| was_sent(change) || change.is_kept(reply));
        kept.clone().find(|change| !change.is_kept(reply))?;
        let kept: Vec<String> = kept.map(Change::digest).collect();
        // Not tied to a version: if a race with the scheduler made it fail, the host's change would
        // be undone.
        Some(
            json!({"metadata": {"uid": reply.uid, "annotations": {marks::HOST_KEEPS: kept.join(",")}}}),
        )
    }

    /// Whether nothing differs.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The JSON pointers of the changes.
    pub fn pointers(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|change| change.pointer.as_str())
    }

    /// The JSON pointer of each change, with the value that is there now.
    pub fn found(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0
            .iter()
            .map(|change| (change.pointer.as_str(), &change.found))
    }

    /// Equal for two diffs that ask for the same values.
    pub fn fingerprint(&self) -> u64 {
        fingerprint(
            &self
                .0
                .iter()
                .map(|change| (&change.pointer, &change.wanted))
                .collect::<Vec<_>>(),
        )
    }

    /// A JSON Patch for `found`. It carries that version, so any other gets a 409 and no change.
    pub fn patch(&self, found: &Meta) -> Value {
        let mut steps = vec![
            json!({"op": "add", "path": "/metadata/resourceVersion", "value": found.resource_version}),
        ];
        for (field, strings) in [
            ("labels", &found.labels),
            ("annotations", &found.annotations),
        ] {
            if strings.is_empty() {
                steps.push(json!({"op": "add", "path": format!("/metadata/{field}"), "value": {}}));
            }
        }
        for change in &self.0 {
            // A bare `remove` of a field that has since gone would fail as a 422, before the
            // version is checked.
            steps.push(json!({"op": "add", "path": change.pointer, "value": change.wanted}));
            if change.wanted.is_null() {
                steps.push(json!({"op": "remove", "path": change.pointer}));
            }
        }
        steps.into()
    }

    fn strings<'a>(
        &mut self,
        field: &str,
        wanted: &Strings,
        found: &'a Strings,
        sent: impl Iterator<Item = &'a str>,
    ) {
        for (key, value) in wanted
            .iter()
            .filter(|(key, value)| found.get(*key) != Some(value))
        {
            self.0.push(Change {
                pointer: pointer(field, key),
                wanted: json!(value),
                found: json!(found.get(key)),
            });
        }
        let reserved = found
            .keys()
            .map(String::as_str)
            .filter(|key| marks::is_reserved(key) && *key != marks::HOST_KEEPS);
        for key in sent
            .chain(reserved)
            .filter(|key| found.contains_key(*key) && !wanted.contains_key(*key))
        {
            self.0.push(Change {
                pointer: pointer(field, key),
                wanted: Value::Null,
                found: json!(found[key]),
            });
        }
    }
}

// The values may be a Secret's.
impl fmt::Debug for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.pointers()).finish()
    }
}

pub(crate) fn pointer(field: &str, key: &str) -> String {
    format!(
        "/metadata/{field}/{}",
        key.replace('~', "~0").replace('/', "~1")
    )
}
