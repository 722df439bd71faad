//! The time of day, for decisions and for what is written.

use jiff::Timestamp;

/// The time. It moves with tokio's clock, so a test that pauses and advances that one also moves this.
pub fn now() -> Timestamp {
    let (tokio, system) = (tokio::time::Instant::now().into_std(), std::time::Instant::now());
    Timestamp::now() + tokio.saturating_duration_since(system) - system.saturating_duration_since(tokio)
}
