//! Waiting for conditions. A failure names the condition, the line that waited and what was last
//! seen.

use std::fmt::Debug;
use std::panic::Location;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// Only a failing test waits this long, so it is generous enough for a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Repeats `probe` until it succeeds.
#[track_caller]
pub fn retry<T>(what: &str, mut probe: impl FnMut() -> Result<T>) -> Result<T> {
    let caller = Location::caller();
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(20);
    loop {
        let began = Instant::now();
        match probe() {
            // A probe that starts programs is costly, and must leave the processors to what it
            // waits for.
            Err(_) if Instant::now() < deadline => {
                sleep(pause.max(began.elapsed() * 3).min(LONGEST_PAUSE));
            }
            outcome => {
                return outcome.with_context(|| format!("{caller}: gave up waiting for {what}"));
            }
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

/// Checks that `probe` keeps saying yes, for longer than podsyncer waits before it deletes an
/// orphan. This is for things that must not happen, which no event announces. A slow machine can
/// make it miss a fault, but never makes it fail.
#[track_caller]
pub fn stays(what: &str, probe: impl FnMut() -> Result<bool>) -> Result<()> {
    stays_for(model::orphan::GRACE + Duration::from_secs(2), what, probe)
}

/// Like [`stays`], for something that is meant to end sooner.
#[track_caller]
pub fn stays_for(
    time: Duration,
    what: &str,
    mut probe: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let caller = Location::caller();
    let end = Instant::now() + time;
    let mut pause = Duration::from_millis(100);
    loop {
        let left = end.saturating_duration_since(Instant::now());
        ensure!(probe()?, "{caller}: no longer true: {what}");
        if left.is_zero() {
            return Ok(());
        }
        sleep(pause.min(end.saturating_duration_since(Instant::now())));
        pause = (pause * 3 / 2).min(LONGEST_PAUSE);
    }
}
