//! What a controller remembers about each key between reconciles. Losing it only costs a read or a
//! wait.

use std::collections::HashMap;
use std::time::Duration;

use model::Key;
use parking_lot::Mutex;
use tokio::time::Instant;

/// The state in which each key last needed nothing, such as the versions of an original and its
/// copy.
#[derive(Default)]
pub struct Memo<V>(Mutex<HashMap<Key, V>>);

impl<V: Copy + PartialEq> Memo<V> {
    /// Whether this state is the one on record. An unknown state never is.
    pub fn is(&self, key: &Key, state: Option<V>) -> bool {
        state.is_some() && self.0.lock().get(key).copied() == state
    }

    /// Records a state, or with none forgets the key.
    pub fn set(&self, key: &Key, state: Option<V>) {
        match state {
            Some(state) => self.0.lock().insert(key.clone(), state),
            None => self.0.lock().remove(key),
        };
    }
}

/// Since when each object has been unwanted.
#[derive(Default)]
pub struct Grace(Mutex<HashMap<Key, Instant>>);

impl Grace {
    /// How much of a grace period is left. It begins with the first call since [`Self::reset`].
    pub fn left(&self, key: &Key, period: Duration) -> Option<Duration> {
        let since = *self
            .0
            .lock()
            .entry(key.clone())
            .or_insert_with(Instant::now);
        period
            .checked_sub(since.elapsed())
            .filter(|left| !left.is_zero())
    }

    /// The object is wanted again, or is gone.
    pub fn reset(&self, key: &Key) {
        self.0.lock().remove(key);
    }
}
