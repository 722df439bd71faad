//! One reconcile of one key: why it runs, and what it asks for next.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use model::{Key, Side};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{debug, warn};

use crate::error::Error;
use crate::metrics::Metrics;
use crate::queue::{Action, Ending};
use crate::{clock, retry};

/// A reconcile that is running. It collects the requests of all its steps, so one step can fail and
/// the next go on.
pub struct Reconcile {
    /// The key, as it is queued.
    pub key: Key,
    /// How many reconciles of this key have failed in a row.
    pub failures: u32,
    /// Whether another controller is waiting for the result.
    pub required: bool,
    pub(crate) kind: &'static str,
    /// When the oldest change that it deals with was seen.
    pub(crate) since: Instant,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) action: Mutex<Action>,
}

impl Reconcile {
    pub(crate) fn new(kind: &'static str, key: Key, metrics: &Arc<Metrics>) -> Self {
        Self {
            key,
            failures: 0,
            required: false,
            kind,
            since: Instant::now(),
            metrics: metrics.clone(),
            action: Mutex::default(),
        }
    }

    /// Asks for another reconcile within `delay`.
    pub fn requeue_after(&self, delay: Duration) {
        let mut action = self.action.lock();
        action.requeue_after = Some(action.requeue_after.map_or(delay, |asked| asked.min(delay)));
    }

    /// Puts the work off for `delay`. Its back-off goes on from where it was.
    pub fn defer(&self, delay: Duration) {
        self.requeue_after(delay);
        let mut action = self.action.lock();
        action.ending = action.ending.max(Ending::Deferred);
    }

    /// Asks for another reconcile by this time.
    pub fn requeue_at(&self, time: Timestamp) {
        self.requeue_after(
            clock::now()
                .duration_until(time)
                .try_into()
                .unwrap_or_default(),
        );
    }

    /// Says that someone at a terminal is waiting for the next reconcile.
    pub fn keep_interactive(&self) {
        self.action.lock().interactive = true;
    }

    /// Notes a write that carried a change over to this side.
    pub fn wrote_to(&self, side: Side) {
        let labels = [self.kind, if side == Side::Host { "down" } else { "up" }];
        self.metrics
            .sync_duration
            .with_label_values(&labels)
            .observe(self.since.elapsed().as_secs_f64());
    }

    /// Notes a failure, and asks for a retry.
    pub fn failed(&self, error: &Error) {
        let kind = self.kind;
        let object = &self.key;
        self.metrics.error(error.as_label());
        // A run of failures is logged when it begins, and ever more rarely after that.
        if error.is_routine() || error.is_repeat() || !(self.failures + 1).is_power_of_two() {
            debug!(kind, %object, %error, "sync failed");
        } else {
            warn!(kind, %object, %error, "sync failed");
        }
        self.action.lock().ending = Ending::Failed;
        self.action.lock().throttled |= error
            .api()
            .is_some_and(crate::cluster::Error::is_throttling);
        let asked = error.api().map(crate::cluster::Error::retry_after);
        let backoff = || retry::delay(self.failures + 1).max(asked.unwrap_or_default());
        self.requeue_after(match error {
            Error::Refused(_) => retry::AFTER_REFUSAL,
            _ => error.retry_in().unwrap_or_else(backoff),
        });
    }
}
