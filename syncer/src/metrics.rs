//! The Prometheus metrics. No label holds the name of a tenant's object.

use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
    exponential_buckets,
};

/// The metrics of one daemon.
pub struct Metrics {
    registry: Registry,
    pub sync_duration: HistogramVec,
    pub queue_depth: IntGaugeVec,
    pub api_requests: IntCounterVec,
    pub errors: IntCounterVec,
    pub ephemeral_containers: IntCounterVec,
    pub open_streams: IntGaugeVec,
    pub leader: IntGauge,
    pub waiting_pods: IntCounter,
    pub checkpoints: IntGauge,
    pub stand_ins: IntCounterVec,
    pub kept_claims: IntGaugeVec,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        fn add<M: Collector + Clone + 'static>(registry: &Registry, metric: M) -> prometheus::Result<M> {
            registry.register(Box::new(metric.clone())).map(|()| metric)
        }
        let registry = Registry::new();
        registry.register(Box::new(ProcessCollector::for_self()))?;
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("podsyncer");
        let counter = |name, help, labels: &[&str]| add(&registry, IntCounterVec::new(opts(name, help), labels)?);
        let gauge = |name, help, labels: &[&str]| add(&registry, IntGaugeVec::new(opts(name, help), labels)?);
        let duration = opts("sync_duration_seconds", "Time from seeing a change to the write that carries it over.");
        let duration = HistogramOpts::from(duration).buckets(exponential_buckets(0.001, 2.5, 13)?);

        let metrics = Self {
            sync_duration: add(&registry, HistogramVec::new(duration, &["kind", "direction"])?)?,
            queue_depth: gauge("queue_depth", "Objects that wait for a worker.", &["priority"])?,
            api_requests: counter("api_requests_total", "Calls to an API server.", &["cluster", "verb", "result"])?,
            errors: counter("errors_total", "Failed steps, refused connections and dropped work.", &["reason"])?,
            ephemeral_containers: counter(
                "ephemeral_containers_total",
                "Ephemeral containers that were added to a host pod, delayed, or refused for good.",
                &["outcome"],
            )?,
            open_streams: gauge("open_streams", "Streams through the kubelet endpoint.", &["type"])?,
            leader: add(
                &registry,
                IntGauge::with_opts(opts("leader", "1 while this replica syncs, 0 while it stands by."))?,
            )?,
            waiting_pods: add(
                &registry,
                IntCounter::with_opts(opts(
                    "waiting_pods_total",
                    "Pods that were made to wait for the virtual API server.",
                ))?,
            )?,
            checkpoints: add(&registry, IntGauge::with_opts(opts("checkpoints", "Pods that have a checkpoint."))?)?,
            stand_ins: counter("stand_ins_total", "What happened to pods started from a checkpoint.", &["outcome"])?,
            kept_claims: gauge("kept_claims", "Host claims whose data has outlived the tenant's claim.", &["reason"])?,
            registry,
        };
        // A series that exists from the start lets `rate` see its first increase.
        for outcome in ["added", "delayed", "refused"] {
            metrics.ephemeral_containers.with_label_values(&[outcome]);
        }
        for outcome in ["started", "failed", "adopted", "handed_over", "retired"] {
            metrics.stand_ins.with_label_values(&[outcome]);
        }
        for stream in ["logs", "exec", "attach", "portforward"] {
            metrics.open_streams.with_label_values(&[stream]);
        }
        for reason in ["conflict", "refused", "unavailable"] {
            metrics.errors.with_label_values(&[reason]);
        }
        Ok(metrics)
    }

    pub fn error(&self, reason: &str) {
        self.errors.with_label_values(&[reason]).inc();
    }

    /// Counts a stream as open until the guard is dropped.
    pub fn stream(&self, kind: &str) -> OpenStream {
        let gauge = self.open_streams.with_label_values(&[kind]);
        gauge.inc();
        OpenStream(gauge)
    }

    pub fn encode(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

/// See [`Metrics::stream`].
pub struct OpenStream(IntGauge);

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.dec();
    }
}
