//! The work queue: keys, never events, so a burst of changes to one object is one reconcile of its
//! latest state.

mod schedule;

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

pub use self::schedule::{Action, Ending, Namespaced, Priority, Schedule, WorkItem};

/// A [`Schedule`] that can be waited on.
pub(crate) struct WorkQueue<K> {
    schedule: Mutex<Schedule<K>>,
    changed: Notify,
}

impl<K: Namespaced> WorkQueue<K> {
    pub fn new(concurrency: usize) -> Self {
        Self {
            schedule: Mutex::new(Schedule::new(concurrency)),
            changed: Notify::new(),
        }
    }

    pub fn add(&self, key: K, priority: Priority) {
        if self.schedule.lock().add(key, priority, Instant::now()) {
            self.changed.notify_one();
        }
    }

    /// Waits for a key that may run now. There is one caller.
    pub async fn next(&self) -> WorkItem<K> {
        loop {
            let now = Instant::now();
            let due = {
                let mut schedule = self.schedule.lock();
                if let Some(item) = schedule.pop(now) {
                    return item;
                }
                schedule.next_due()
            };
            let _ = tokio::time::timeout_at(
                due.unwrap_or(now + Duration::from_secs(3600)),
                self.changed.notified(),
            )
            .await;
        }
    }

    pub fn extend(&self, item: &mut WorkItem<K>, action: Action) -> bool {
        self.schedule.lock().extend(item, action, Instant::now())
    }

    pub fn done(&self, item: WorkItem<K>, action: Action) {
        self.schedule.lock().done(item, action, Instant::now());
        self.changed.notify_one();
    }

    pub fn depths(&self) -> [(Priority, usize); Priority::ALL.len()] {
        self.schedule.lock().depths()
    }
}

#[cfg(test)]
mod tests;
