//! The Prometheus metrics. No label holds the name of a tenant's object.

use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    exponential_buckets,
};

/// The registry of one process, with the engine's own metrics.
pub struct Metrics {
    pub(crate) registry: Registry,
    pub(crate) sync_duration: HistogramVec,
    pub(crate) queue_depth: IntGaugeVec,
    pub(crate) api_requests: IntCounterVec,
    pub(crate) cache_bytes: IntGauge,
    errors: IntCounterVec,
}

fn opts(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("podsyncer")
}

/// Names and labels are constants, so a failure is a mistake in the program that any start would
/// show.
fn register<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> M {
    metric
        .and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
        .expect("a valid, new metric")
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new();
        // It can only fail as a duplicate.
        #[cfg(target_os = "linux")]
        let _ = registry.register(Box::new(
            prometheus::process_collector::ProcessCollector::for_self(),
        ));
        let counter = |name, help, labels: &[&str]| {
            register(&registry, IntCounterVec::new(opts(name, help), labels))
        };
        let duration = opts(
            "sync_duration_seconds",
            "Time from seeing a change to the write that carries it over.",
        );
        let duration = exponential_buckets(0.001, 2.5, 13)
            .map(|buckets| HistogramOpts::from(duration).buckets(buckets));
        let depth = IntGaugeVec::new(
            opts("queue_depth", "Objects that wait for a worker."),
            &["priority"],
        );
        let metrics = Self {
            sync_duration: register(
                &registry,
                duration.and_then(|opts| HistogramVec::new(opts, &["kind", "direction"])),
            ),
            queue_depth: register(&registry, depth),
            api_requests: counter(
                "api_requests_total",
                "Calls to an API server.",
                &["cluster", "verb", "result"],
            ),
            cache_bytes: register(
                &registry,
                IntGauge::with_opts(opts(
                    "cache_bytes",
                    "The size of the cached objects, as JSON.",
                )),
            ),
            errors: counter(
                "errors_total",
                "Failed steps, refused connections and dropped work.",
                &["reason"],
            ),
            registry,
        };
        for reason in ["conflict", "refused", "unavailable"] {
            metrics.errors.with_label_values(&[reason]);
        }
        metrics
    }
}

impl Metrics {
    /// Counts a failure.
    pub fn error(&self, reason: &str) {
        self.errors.with_label_values(&[reason]).inc();
    }

    /// Adds a counter. A series for each of `values` exists from the start, so that `rate` sees its
    /// first increase.
    pub fn counters(&self, name: &str, help: &str, label: &str, values: &[&str]) -> IntCounterVec {
        let counters = register(
            &self.registry,
            IntCounterVec::new(opts(name, help), &[label]),
        );
        for value in values {
            counters.with_label_values(&[value]);
        }
        counters
    }

    /// Adds a gauge, likewise.
    pub fn gauges(&self, name: &str, help: &str, label: &str, values: &[&str]) -> IntGaugeVec {
        let gauges = register(&self.registry, IntGaugeVec::new(opts(name, help), &[label]));
        for value in values {
            gauges.with_label_values(&[value]);
        }
        gauges
    }

    /// Adds a counter or gauge that has no label, made by its type's `with_opts`.
    pub fn single<M: Collector + Clone + 'static>(
        &self,
        name: &str,
        help: &str,
        new: fn(Opts) -> prometheus::Result<M>,
    ) -> M {
        register(&self.registry, new(opts(name, help)))
    }
}
