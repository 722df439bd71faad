//! The time of day, for decisions and for what is written.

use std::cell::Cell;

use jiff::Timestamp;
use tokio::time::Instant;

thread_local! {
    static SET_AT: Cell<Option<(Timestamp, Instant)>> = const { Cell::new(None) };
}

/// The time.
pub fn now() -> Timestamp {
    SET_AT
        .get()
        .map_or_else(Timestamp::now, |(time, instant)| time + instant.elapsed())
}

/// Sets this thread's clock, for a test. It then moves only with tokio's, so a run on paused time
/// can be repeated.
pub fn set(time: Timestamp) {
    SET_AT.set(Some((time, Instant::now())));
}
