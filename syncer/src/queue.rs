//! The work queue: keys, never events, so a burst of changes to one object is one look at its latest state.

mod schedule;

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

pub use self::schedule::{Item, Next, Priority, Schedule, Turn};

/// A [`Schedule`] that can be waited on.
pub(crate) struct Queue<J> {
    schedule: Mutex<Schedule<J>>,
    changed: Notify,
}

impl<J: Item> Queue<J> {
    pub fn new(concurrency: usize) -> Self {
        Self { schedule: Mutex::new(Schedule::new(concurrency)), changed: Notify::new() }
    }

    pub fn add(&self, job: J, priority: Priority) {
        if self.schedule.lock().add(job, priority, Instant::now()) {
            self.changed.notify_one();
        }
    }

    /// Waits for a job that may run now. There is one caller.
    pub async fn next(&self) -> Turn<J> {
        loop {
            let now = Instant::now();
            let due = {
                let mut schedule = self.schedule.lock();
                if let Some(turn) = schedule.pop(now) {
                    return turn;
                }
                schedule.next_due()
            };
            let _ =
                tokio::time::timeout_at(due.unwrap_or(now + Duration::from_secs(3600)), self.changed.notified()).await;
        }
    }

    pub fn extend(&self, turn: &mut Turn<J>, next: Next) -> bool {
        self.schedule.lock().extend(turn, next, Instant::now())
    }

    pub fn done(&self, turn: Turn<J>, next: Next) {
        self.schedule.lock().done(turn, next, Instant::now());
        self.changed.notify_one();
    }

    pub fn depths(&self) -> [(Priority, usize); 3] {
        self.schedule.lock().depths()
    }
}

#[cfg(test)]
mod tests;
