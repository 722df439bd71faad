//! Plays many histories on all cores, and sums them up.

use std::collections::BTreeMap;
use std::panic::catch_unwind;

use parking_lot::Mutex;

use super::history::play;
use super::milestone::Milestone;
use super::scenario::Scenario;

/// How much of a failed history's trace is shown unasked.
const LAST_LINES: usize = 40;
/// A long run says how far it is after so many histories.
const PROGRESS_INTERVAL: u64 = 10_000;

#[derive(Default)]
pub struct Campaign(Mutex<Tally>);

#[derive(Default)]
struct Tally {
    played: u64,
    /// How many histories reached each milestone.
    reached: BTreeMap<Milestone, u64>,
    /// By seed, how the trace of each failed history ends.
    failures: BTreeMap<u64, String>,
}

impl Campaign {
    /// A failure stops nothing, so that one run shows them all.
    pub fn play(&self, seeds: impl Iterator<Item = u64> + Send) {
        let seeds = Mutex::new(seeds);
        let next = || seeds.lock().next();
        std::thread::scope(|scope| {
            for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
                scope.spawn(|| std::iter::from_fn(next).for_each(|seed| self.play_one(seed)));
            }
        });
    }

    fn play_one(&self, seed: u64) {
        let outcome = catch_unwind(|| play(seed, &Scenario::of(seed)));
        let mut tally = self.0.lock();
        tally.played += 1;
        if tally.played.is_multiple_of(PROGRESS_INTERVAL) {
            println!(
                "{} histories played, {} failed",
                tally.played,
                tally.failures.len()
            );
        }
        let Ok(outcome) = outcome else {
            println!("seed {seed}: the simulation itself panicked");
            tally.failures.insert(seed, String::new());
            return;
        };
        for milestone in outcome.milestones {
            *tally.reached.entry(milestone).or_default() += 1;
        }
        if let Some(violation) = outcome.violation {
            println!("seed {seed}: {violation}");
            let lines = outcome.trace.lines();
            tally.failures.insert(
                seed,
                lines[lines.len().saturating_sub(LAST_LINES)..].join("\n"),
            );
        }
    }

    /// The milestones that no history has reached.
    pub fn missed(&self) -> Vec<Milestone> {
        let tally = self.0.lock();
        Milestone::ALL
            .iter()
            .copied()
            .filter(|milestone| !tally.reached.contains_key(milestone))
            .collect()
    }

    pub fn expect_success(&self) {
        let Tally {
            played,
            reached,
            failures,
        } = &*self.0.lock();
        println!("of {played} histories, so many reached each milestone: {reached:?}");
        if let Some((seed, end)) = failures.first_key_value() {
            let seeds: Vec<_> = failures.keys().collect();
            panic!(
                "these seeds failed: {seeds:?}\n\nSIMULATION_SEED={seed} shows all of the first. It ended:\n{end}"
            );
        }
    }
}
