//! Seeded histories of the real daemon between two in-memory API servers.
//!
//! This does not replace the end-to-end tests, which show how Kubernetes behaves. It explores
//! orderings that real servers produce too rarely to test: stale caches, one side's events
//! overtaking the other's, lost replies, deletes that arrive late, outages, crashes, restores,
//! refusals, sleep and failover.
//!
//! The invariants are checked at every write. Once the faults are over, the two sides must
//! converge, and a restart must write nothing but events. A short run plays on until each rare
//! event has occurred once.
//!
//! CONTRIBUTING.md lists the variables that choose the seeds.

mod campaign;
mod control_plane;
mod convergence;
pub(crate) mod daemon;
mod history;
mod host;
mod invariants;
mod json;
mod kinds;
mod milestone;
mod scenario;
mod tenant;
mod trace;
pub(crate) mod world;

use self::campaign::Campaign;
use self::history::play;
use self::scenario::{Feature, Scenario};

/// How many histories are played unasked. If they miss a milestone, more follow, up to
/// [`MOST_HISTORIES`].
const DEFAULT_HISTORIES: u64 = 100;
const MOST_HISTORIES: u64 = 1000;

fn number_from(variable: &str) -> Option<u64> {
    std::env::var(variable)
        .ok()
        .map(|number| number.parse().unwrap())
}

#[test]
fn every_history_keeps_the_invariants_and_settles() {
    if let Some(seed) = number_from("SIMULATION_SEED") {
        let outcome = play(seed, &Scenario::of(seed));
        println!("{}", outcome.trace.lines().join("\n"));
        return assert_eq!(outcome.violation, None);
    }
    let first = number_from("SIMULATION_FIRST_SEED").unwrap_or(0);
    let campaign = Campaign::default();
    if let Some(histories) = number_from("SIMULATION_HISTORIES") {
        campaign.play(first..first + histories);
        return campaign.expect_success();
    }
    campaign.play(first..first + DEFAULT_HISTORIES);
    campaign.play(
        (first + DEFAULT_HISTORIES..first + MOST_HISTORIES)
            .take_while(|_| !campaign.missed().is_empty()),
    );
    campaign.expect_success();
    assert_eq!(
        campaign.missed(),
        [],
        "no history reached these, so their invariants went untested"
    );
}

#[test]
fn delete_without_its_uid_precondition_is_caught() {
    let features = [Feature::Pods, Feature::FaultyCalls, Feature::FaultyWatches];
    let scenario = Scenario {
        ignores_delete_preconditions: true,
        ..Scenario::with(features, 150)
    };
    let violation = (0..MOST_HISTORIES).find_map(|seed| play(seed, &scenario).violation);
    assert!(
        violation
            .as_ref()
            .is_some_and(|violation| violation.starts_with("deleted")),
        "{violation:?}"
    );
}
