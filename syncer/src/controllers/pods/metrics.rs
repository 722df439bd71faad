//! The metrics about pods.

use engine::Metrics;
use prometheus::{IntCounter, IntCounterVec, IntGauge};

pub struct PodMetrics {
    pub ephemeral_containers: IntCounterVec,
    pub waiting_pods: IntCounter,
    pub checkpoints: IntGauge,
    pub stand_ins: IntCounterVec,
}

impl PodMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        let waiting = "Pods that were made to wait for the virtual API server.";
        Self {
            ephemeral_containers: metrics.counters(
                "ephemeral_containers_total",
                "Ephemeral containers that were added to a host pod, delayed, or refused for good.",
                "outcome",
                &["added", "delayed", "refused"],
            ),
            waiting_pods: metrics.single("waiting_pods_total", waiting, IntCounter::with_opts),
            checkpoints: metrics.single("checkpoints", "Pods that have a checkpoint.", IntGauge::with_opts),
            stand_ins: metrics.counters(
                "stand_ins_total",
                "What happened to pods started from a checkpoint.",
                "outcome",
                &["started", "failed", "adopted", "handed_over", "retired"],
            ),
        }
    }
}
