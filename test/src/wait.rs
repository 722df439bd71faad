//! Waiting for conditions. A failure names the condition, the line that waited and what was last seen.

use std::fmt::Debug;
use std::panic::Location;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// Only a failing test waits this long, so it is generous enough for a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Repeats `probe` until it succeeds.
#[track_caller]
pub fn retry<T>(what: &str, mut probe: impl FnMut() -> Result<T>) -> Result<T> {
    let caller = Location::caller();
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(20);
    loop {
        match probe() {
            Err(_) if Instant::now() < deadline => sleep(pause),
            outcome => return outcome.with_context(|| format!("{caller}: gave up waiting for {what}")),
        }
        pause = (pause * 3 / 2).min(Duration::from_millis(500));
    }
}

/// Waits until `probe` says yes.
#[track_caller]
pub fn until(what: &str, mut probe: impl FnMut() -> Result<bool>) -> Result<()> {
    retry(what, || probe()?.then_some(()).context("it never happened"))
}

/// Waits until `probe` returns `wanted`.
#[track_caller]
pub fn until_eq<T, W>(what: &str, wanted: &W, mut probe: impl FnMut() -> Result<T>) -> Result<()>
where
    T: PartialEq<W> + Debug,
    W: Debug + ?Sized,
{
    retry(what, || {
        let seen = probe()?;
        ensure!(seen == *wanted, "saw {seen:?}, wanted {wanted:?}");
        Ok(())
    })
}

/// Waits until the text from `probe` contains `wanted`, and returns that text.
#[track_caller]
pub fn until_contains(wanted: &str, mut probe: impl FnMut() -> Result<String>) -> Result<String> {
    retry(&format!("the text {wanted:?}"), || {
        let seen = probe()?;
        ensure!(seen.contains(wanted), "saw {seen:?}");
        Ok(seen)
    })
}

/// Checks for a few seconds that `probe` keeps saying yes. This is for things that must not happen, which no event
/// announces. A slow machine can make it miss a fault, but never makes it fail.
#[track_caller]
pub fn stays(what: &str, mut probe: impl FnMut() -> Result<bool>) -> Result<()> {
    let caller = Location::caller();
    let end = Instant::now() + Duration::from_secs(3);
    while Instant::now() < end {
        ensure!(probe()?, "{caller}: no longer true: {what}");
        sleep(Duration::from_millis(200));
    }
    Ok(())
}
