//! Debug containers: adding one to a host pod, ending one, and following them.

mod add;
mod lend;
mod stop;
mod trails;

use std::collections::BTreeMap;
use std::sync::Arc;

use engine::cache::Change;
use engine::{Api, Builder, Recorder, Shared, Virtual, clock};
use parking_lot::Mutex;
use prometheus::{IntCounterVec, IntGauge};
use translate::debug::stop::Attempts;
use translate::fields::PodSpec;
use translate::resources::POD;
use translate::{Config, HostName, debug};

pub use self::add::api_of;
pub use self::lend::{Lenders, Unfit};
use self::trails::Trails;
use super::copies::PodCopies;
use super::requirements::Requirements;
use crate::audit::Audit;

pub struct Debugging {
    config: Arc<Config>,
    copies: Arc<PodCopies>,
    requirements: Arc<Requirements>,
    recorder: Arc<Recorder>,
    originals: Api<Virtual>,
    pub trails: Trails,
    /// The host pods that have a debug container, each with the attempts to end those.
    debugged: Mutex<BTreeMap<HostName, Attempts>>,
    outcomes: IntCounterVec,
    running: IntGauge,
    oldest: IntGauge,
}

impl Debugging {
    pub fn share(
        builder: &mut Builder,
        config: &Arc<Config>,
        copies: &Arc<PodCopies>,
        requirements: &Arc<Requirements>,
        audit: &Arc<Audit>,
    ) -> Shared<Self> {
        let oldest = "How long the oldest running debug container has run; 0 if there is none.";
        let this = builder.share(|builder| Self {
            config: config.clone(),
            copies: copies.clone(),
            requirements: requirements.clone(),
            recorder: builder.recorder.clone(),
            originals: builder.api(POD),
            trails: Trails::new(audit, &builder.recorder),
            debugged: Mutex::default(),
            outcomes: builder.metrics.counters(
                "ephemeral_containers_total",
                "Ephemeral containers that were added to a host pod, delayed, refused for good, or could not be ended.",
                "outcome",
                &["added", "delayed", "refused", "not_stopped"],
            ),
            running: builder.metrics.single("debug_containers", "Running debug containers.", IntGauge::with_opts),
            oldest: builder.metrics.single("oldest_debug_container_age_seconds", oldest, IntGauge::with_opts),
        });
        this.on(&copies.cache, Self::host_pod_changed);
        this
    }

    fn host_pod_changed(&self, change: &Change<HostName>) {
        let is_debugged = change
            .present()
            .is_some_and(|pod| pod.mentions(PodSpec::ephemeralContainers.0));
        let is_new = change
            .old
            .as_ref()
            .is_none_or(|old| old.uid() != change.new.uid());
        let mut debugged = self.debugged.lock();
        if is_new || !is_debugged {
            debugged.remove(&change.name);
        }
        if is_debugged {
            debugged.entry(change.name.clone()).or_default();
        }
    }

    /// What has been tried to end the debug containers of a host pod.
    pub fn attempts(&self, name: &HostName) -> Attempts {
        self.debugged.lock().get(name).cloned().unwrap_or_default()
    }

    /// Counts what became of a container.
    pub fn count(&self, outcome: &str) {
        self.outcomes.with_label_values(&[outcome]).inc();
    }

    pub fn update_metrics(&self) {
        let names: Vec<HostName> = self.debugged.lock().keys().cloned().collect();
        let mut starts = Vec::new();
        for pod in names.iter().filter_map(|name| self.copies.cache.get(name)) {
            starts.extend(debug::running(&pod).map(|(_, started)| started));
        }
        self.running
            .set(starts.len().try_into().unwrap_or(i64::MAX));
        self.oldest.set(
            starts
                .iter()
                .min()
                .map_or(0, |it| it.duration_until(clock::now()).as_secs().max(0)),
        );
    }
}
