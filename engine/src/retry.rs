//! How long to wait after a failure.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// No retry waits longer, so that recovery is never far behind the cause's end.
pub const LONGEST: Duration = Duration::from_secs(10);

/// When a refusal is looked at again. A watch tells of most causes at once, but not of all: the
/// host may have been upgraded, or have switched a feature on.
pub const AFTER_REFUSAL: Duration = Duration::from_secs(120);

/// The wait after `failures` failures in a row: from 100 ms, doubling up to [`LONGEST`], less some
/// jitter.
pub fn delay(failures: u32) -> Duration {
    let mut delays = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(LONGEST)
        .without_max_times()
        .build();
    delays
        .nth(failures.clamp(1, 10) as usize - 1)
        .unwrap_or(LONGEST)
        .mul_f32(1.0 - fastrand::f32() / 5.0)
}
