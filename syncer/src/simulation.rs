//! Seeded histories of the real daemon between two in-memory API servers, under every fault at once.
//!
//! This does not replace the end-to-end tests, which show how Kubernetes behaves. It explores orderings that real
//! servers produce too rarely to test: stale caches, one side's events overtaking the other's, lost replies, deletes
//! that arrive late, outages, crashes, restores and wrong pairings.
//!
//! `SIMULATION_HISTORIES` sets how many histories are tried. `SIMULATION_SEED` plays one, and prints every step of it.

mod control_plane;
mod convergence;
pub(crate) mod daemon;
mod history;
mod host;
mod invariants;
mod json;
mod tenant;
mod trace;
pub(crate) mod world;

use std::collections::BTreeMap;

use self::history::{Outcome, Preconditions, play};
use self::invariants::Milestone;

const DEFAULT_HISTORIES: u64 = 40;
/// How much of a failed history's trace is shown unasked.
const LAST_LINES: usize = 40;

fn number_from(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|number| number.parse().unwrap())
}

fn expect_success(seed: u64, outcome: &Outcome) {
    if let Some(violation) = &outcome.violation {
        let lines = outcome.trace.lines();
        let end = lines[lines.len().saturating_sub(LAST_LINES)..].join("\n");
        panic!("seed {seed}: {violation}\n\nIt ended as follows. SIMULATION_SEED={seed} shows all of it.\n{end}");
    }
}

#[test]
fn every_history_keeps_the_invariants_and_settles() {
    if let Some(seed) = number_from("SIMULATION_SEED") {
        let outcome = play(seed, Preconditions::Honoured);
        println!("{}", outcome.trace.lines().join("\n"));
        return expect_success(seed, &outcome);
    }
    let histories = number_from("SIMULATION_HISTORIES").unwrap_or(DEFAULT_HISTORIES);
    let mut reached = BTreeMap::new();
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    for first in (0..histories).step_by(threads) {
        let start = |seed| (seed, std::thread::spawn(move || play(seed, Preconditions::Honoured)));
        for (seed, thread) in (first..histories).take(threads).map(start).collect::<Vec<_>>() {
            let outcome = thread.join().unwrap_or_else(|_| panic!("seed {seed}: the simulation itself panicked"));
            expect_success(seed, &outcome);
            outcome.milestones.into_iter().for_each(|milestone| *reached.entry(milestone).or_insert(0) += 1);
        }
    }
    println!("of {histories} histories, so many reached each milestone: {reached:?}");
    for milestone in Milestone::ALL.iter().filter(|_| histories >= DEFAULT_HISTORIES) {
        assert!(reached.contains_key(milestone), "no history reached {milestone:?}, so its invariants went untested");
    }
}

#[test]
fn delete_without_its_uid_precondition_is_caught() {
    let violation = (0..1000).find_map(|seed| play(seed, Preconditions::Ignored).violation);
    assert!(violation.as_ref().is_some_and(|violation| violation.starts_with("deleted")), "{violation:?}");
}
