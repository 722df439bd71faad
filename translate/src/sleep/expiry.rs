//! When a tenant that was made for a limited time goes to sleep for good.
//!
//! The time is an annotation of the control plane's StatefulSet, which Helm does not render. So no
//! upgrade or rollback changes it, and neither a backup nor a later tenant of the same name has it.

use jiff::Timestamp;

use crate::{Object, marks};

/// When the tenant expires. A text that is no time means never, since nothing may be deleted on a
/// guess.
pub fn expiry(set: &Object) -> Option<Timestamp> {
    set.metadata.annotation(marks::TENANT_EXPIRES)?.parse().ok()
}

/// That time, if it has come.
pub fn expired(set: &Object, now: Timestamp) -> Option<Timestamp> {
    expiry(set).filter(|time| *time <= now)
}
