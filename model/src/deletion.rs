//! A decision to delete something. Each states its reason, which goes into the log.

use crate::Meta;

/// A delete that applies to one UID only.
#[derive(Debug, PartialEq)]
pub struct Deletion {
    /// The precondition.
    pub uid: String,
    /// A second precondition, where a change to the object would overturn the decision.
    pub version: Option<String>,
    /// The grace period in seconds, or the object's own.
    pub grace: Option<i64>,
    /// Why.
    pub reason: &'static str,
}

impl Deletion {
    /// The deletion of this object.
    pub fn of(object: &Meta, reason: &'static str) -> Self {
        Self {
            uid: object.uid.clone(),
            version: None,
            grace: None,
            reason,
        }
    }

    /// The deletion of this object, unless it has changed since it was read.
    pub fn if_unchanged(object: &Meta, reason: &'static str) -> Self {
        Self {
            version: Some(object.resource_version.clone()),
            ..Self::of(object, reason)
        }
    }

    /// The same, with a grace period.
    #[must_use]
    pub fn within(self, grace: Option<i64>) -> Self {
        Self { grace, ..self }
    }
}
