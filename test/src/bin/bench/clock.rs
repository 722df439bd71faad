//! Ways to time work.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::report::percentile;

const LIMIT: Duration = Duration::from_secs(900);

pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let began = Instant::now();
    work().map(|_| began.elapsed())
}

pub fn median(rounds: usize, mut round: impl FnMut(usize) -> Result<Duration>) -> Result<Duration> {
    let times: Result<Vec<_>> = (0..rounds).map(&mut round).collect();
    Ok(percentile(times?, 50))
}

/// Waits for a condition, with pauses that add at most a hundredth to a time of over a second.
pub fn until(what: &str, mut probe: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !probe()? {
        ensure!(began.elapsed() < LIMIT, "gave up waiting for {what}");
        sleep((began.elapsed() / 100).max(Duration::from_millis(5)));
    }
    Ok(())
}

/// A kubelet looks at its containers once a second, which would set rounds in step.
pub fn pause_at_random() {
    sleep(Duration::from_millis(fastrand::u64(..1000)));
}
