//! What the watches of one server tell each other, so that one of them can make the frequent calls for all.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::signal::Signal;

/// How often one of the forbidden resources is tried again.
const FORBIDDEN_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Siblings {
    /// The sentinel's watch went silent, so the others may have too.
    pub stalled: Signal,
    /// A resource that was forbidden no longer is. One role usually grants several.
    pub permitted: Signal,
    /// The latest turn that was given to a forbidden resource.
    last_turn: Mutex<Option<Instant>>,
}

impl Siblings {
    /// Waits until a forbidden resource is worth another try.
    pub async fn await_permission(&self) {
        let (now, mut permitted) = (Instant::now(), self.permitted.subscribe());
        let turn = {
            let mut last = self.last_turn.lock();
            let turn = last.map_or(now, |last| last.max(now)) + FORBIDDEN_PAUSE;
            *last.insert(turn)
        };
        tokio::select! {
            biased;
            _ = permitted.recv() => *self.last_turn.lock() = None,
            () = sleep_until(turn) => {}
        }
    }
}
