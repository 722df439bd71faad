//! The latest usage of the tenant's pods. The host is asked only when someone asks us.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use engine::cache::Cache;
use engine::{Api, Builder, Host, Parts, Virtual, clock, cluster};
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, timeout};
use tracing::debug;
use translate::resources::{POD, POD_METRICS};
use translate::usage::{NodeUsage, PodUsage};
use translate::{Config, HostName, Meta, Object, marks};

use super::Denial;
use crate::pairing::ours;
use crate::watches;

/// How long an answer, or a failure, is reused. A metrics server has new figures every 15 s at
/// best.
const LIFE: Duration = Duration::from_secs(3);
/// Short, so that a host whose metrics hang does not make the tenant's clients hang.
const DEADLINE: Duration = Duration::from_secs(4);
/// How long a Node's CPU time is kept after its last pod.
const NODE_MEMORY: SignedDuration = SignedDuration::from_hours(1);

/// All the samples of one moment.
#[derive(Default)]
pub struct Snapshot {
    /// In order of namespace and name.
    pub pods: Vec<PodUsage>,
    /// Each Node's CPU time, and when that last had a sample.
    cpu_times: HashMap<String, (SignedDuration, Timestamp)>,
    time: Timestamp,
}

impl Snapshot {
    pub fn node(&self, node: Meta) -> NodeUsage<'_> {
        let pods = self
            .pods
            .iter()
            .filter(|pod| pod.node == node.name)
            .collect();
        let time = self.time;
        NodeUsage {
            cpu_time: self
                .cpu_times
                .get(&node.name)
                .map(|it| it.0)
                .unwrap_or_default(),
            node,
            pods,
            time,
        }
    }
}

#[derive(Default)]
struct Latest {
    snapshot: Arc<Snapshot>,
    /// When the host last answered or failed, and how it failed.
    asked: Option<(Instant, Option<&'static str>)>,
}

pub struct Samples {
    config: Arc<Config>,
    pub pods: Arc<Cache<Virtual>>,
    pub nodes: Arc<Cache<Virtual>>,
    host_pods: Arc<Cache<Host>>,
    latest: tokio::sync::Mutex<Latest>,
}

impl Samples {
    pub fn new(builder: &mut Builder, config: Arc<Config>) -> Self {
        let pods = builder.watch(watches::PODS);
        let host_pods = builder.watch(watches::HOST_PODS);
        let nodes = builder.watch(engine::cache::Watch::all(translate::resources::NODE));
        Self {
            config,
            pods,
            nodes,
            host_pods,
            latest: tokio::sync::Mutex::default(),
        }
    }

    pub(super) async fn get(&self) -> Result<Arc<Snapshot>, Denial> {
        let mut latest = self.latest.lock().await;
        if latest.asked.is_none_or(|(time, _)| time.elapsed() > LIFE) {
            let listed = timeout(DEADLINE, self.read_all()).await;
            let failure = match listed {
                Ok(Ok(pods)) => {
                    latest.snapshot = Arc::new(Self::follow(&latest.snapshot, pods));
                    None
                }
                Ok(Err(error)) if error.code() == Some(404) => {
                    Some("the host cluster has no metrics API")
                }
                Ok(Err(error)) if error.code() == Some(403) => {
                    Some("podsyncer may not read the host's metrics API")
                }
                failed => {
                    debug!(error = ?failed.map(Result::err), "could not read the host's metrics");
                    Some("the host's metrics API is unavailable")
                }
            };
            latest.asked = Some((Instant::now(), failure));
        }
        let failure = latest.asked.and_then(|(_, failure)| failure);
        failure.map_or_else(
            || Ok(latest.snapshot.clone()),
            |cause| Err(Denial::new(StatusCode::SERVICE_UNAVAILABLE, cause)),
        )
    }

    /// One at a time, since the metrics of many pods would not fit in memory as JSON.
    async fn read_all(&self) -> Result<Vec<PodUsage>, cluster::Error> {
        let api = Api::<Host>::new(
            &self.host_pods.cluster,
            POD_METRICS,
            &self.config.host_namespace,
        );
        let mut pods = Vec::new();
        let note = |metrics: Object| {
            pods.extend(self.read(&metrics));
            ControlFlow::Continue(())
        };
        api.visit("", ours(&self.config), Parts::All, note).await?;
        Ok(pods)
    }

    fn follow(before: &Snapshot, mut pods: Vec<PodUsage>) -> Snapshot {
        let earlier: HashMap<&str, &PodUsage> = before
            .pods
            .iter()
            .map(|usage| (usage.pod.uid.as_str(), usage))
            .collect();
        let mut cpu_times = before.cpu_times.clone();
        let time = clock::now();
        for pod in &mut pods {
            let increase = pod.follow(earlier.get(pod.pod.uid.as_str()).copied());
            let (total, sampled) = cpu_times.entry(pod.node.clone()).or_default();
            *total = total.saturating_add(increase);
            *sampled = time;
        }
        cpu_times.retain(|_, (_, sampled)| sampled.duration_until(time) < NODE_MEMORY);
        pods.sort_by_cached_key(|usage| usage.pod.key());
        Snapshot {
            pods,
            cpu_times,
            time,
        }
    }

    fn read(&self, metrics: &Object) -> Option<PodUsage> {
        let host = self
            .host_pods
            .get(&HostName::reported(&metrics.metadata.name))?;
        let pod = self
            .pods
            .get(&marks::original_key(&self.config, POD, &host.metadata)?)?;
        PodUsage::read(&pod, &host, metrics)
            .filter(|_| marks::is_copy_of(&self.config, &host.metadata, &pod.metadata.uid))
    }
}
