//! The metrics about pods.

use engine::{Metrics, clock};
use prometheus::{IntCounter, IntCounterVec, IntGauge};
use translate::Object;
use translate::pod::debug;

pub struct PodMetrics {
    pub ephemeral_containers: IntCounterVec,
    pub waiting_pods: IntCounter,
    pub checkpoints: IntGauge,
    pub stand_ins: IntCounterVec,
    debug_containers: IntGauge,
    oldest_debug_container: IntGauge,
}

impl PodMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        let waiting = "Pods that were made to wait for the virtual API server.";
        let oldest = "How long the oldest running debug container has run; 0 if there is none.";
        Self {
            ephemeral_containers: metrics.counters(
                "ephemeral_containers_total",
                "Ephemeral containers that were added to a host pod, delayed, refused for good, or could not be ended.",
                "outcome",
                &["added", "delayed", "refused", "not_stopped"],
            ),
            waiting_pods: metrics.single("waiting_pods_total", waiting, IntCounter::with_opts),
            checkpoints: metrics.single("checkpoints", "Pods that have a checkpoint.", IntGauge::with_opts),
            stand_ins: metrics.counters(
                "stand_ins_total",
                "What happened to pods started from a checkpoint.",
                "outcome",
                &["started", "failed", "adopted", "handed_over", "retired"],
            ),
            debug_containers: metrics.single("debug_containers", "Running debug containers.", IntGauge::with_opts),
            oldest_debug_container: metrics.single("oldest_debug_container_age_seconds", oldest, IntGauge::with_opts),
        }
    }

    pub fn count_debug_containers(&self, host_pods: impl Iterator<Item = Object>) {
        let mut starts = Vec::new();
        host_pods.for_each(|pod| starts.extend(debug::running(&pod).map(|(_, started)| started)));
        self.debug_containers.set(starts.len().try_into().unwrap_or(i64::MAX));
        self.oldest_debug_container
            .set(starts.iter().min().map_or(0, |it| it.duration_until(clock::now()).as_secs().max(0)));
    }
}
