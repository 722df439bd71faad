//! How unreliable the two servers are.

use std::time::Duration;

use fake_api::Faults;
use fastrand::Rng;

use super::LONGEST_CALL;
use crate::simulation::scenario::{Feature, Scenario, pick};
use crate::simulation::world::Clusters;

/// Even a healthy call takes time. If none passed, a loop of calls would hold the clock still for
/// ever.
pub fn calm(clusters: &Clusters) {
    let faults = Faults {
        latency: Duration::from_millis(5),
        ..Faults::default()
    };
    clusters.virtual_cluster.set_faults(faults);
    clusters.host.set_faults(faults);
}

pub fn stormy(clusters: &Clusters, scenario: &Scenario, rng: &mut Rng) {
    for server in [&clusters.virtual_cluster, &clusters.host] {
        let mut faults = Faults {
            latency: Duration::from_millis(pick(rng, &[10, 100, 600])),
            ..Faults::default()
        };
        if scenario.has(Feature::FaultyCalls) {
            let chance = pick(rng, &[0.0, 0.01, 0.04]);
            faults.lost_requests = chance;
            faults.lost_replies = chance;
            faults.refusals = chance;
            faults.late_deletes = pick(rng, &[0.0, 0.2, 0.5]);
            faults.delete_delay = LONGEST_CALL.mul_f64(0.9);
            faults.short_pages = 0.2;
        }
        if scenario.has(Feature::FaultyWatches) {
            faults.watch_lag = Duration::from_millis(pick(rng, &[0, 2000, 12_000]));
            faults.broken_watches = pick(rng, &[0.0, 0.1, 0.4]);
        }
        server.set_faults(faults);
        if scenario.has(Feature::FaultyWatches) {
            // A watch keeps the faults that it began with, and some last longer than a history.
            server.stop();
            server.start();
        }
    }
}
