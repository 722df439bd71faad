//! What a mirror knows of each original that is gone. Losing it only costs a grace period.

use std::collections::HashMap;

use model::Key;
use model::orphan::Absence;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Since when each original has been missing; none if it was seen to be deleted.
#[derive(Default)]
pub(super) struct Absences(Mutex<HashMap<Key, Option<Instant>>>);

impl Absences {
    /// The time counts from the first call since [`Self::reset`].
    pub fn of(&self, key: &Key) -> Absence {
        let since = *self
            .0
            .lock()
            .entry(key.clone())
            .or_insert_with(|| Some(Instant::now()));
        since.map_or(Absence::Deleted, |since| Absence::Missing(since.elapsed()))
    }

    pub fn saw_deletion(&self, key: &Key) {
        self.0.lock().insert(key.clone(), None);
    }

    /// The copy has an original again, or is gone.
    pub fn reset(&self, key: &Key) {
        self.0.lock().remove(key);
    }
}
