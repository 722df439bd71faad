//! Whether virtual Nodes can show their machines' addresses, and what those are where the host's
//! Nodes can't be read.
//!
//! By default an API server calls a kubelet at its `Hostname`, which leaves the `InternalIP` free
//! to be the real one. One Node is tried, to see whether this server does.
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/cmd/kube-apiserver/app/options/options.go>

use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use engine::cache::Change;
use engine::{Api, Virtual};
use k8s_openapi::api::core::v1::HostIP;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::MutexGuard;
use tokio::time::Instant;
use tracing::warn;
use translate::node::probe::{self, Callee};
use translate::node::{self, Endpoint};
use translate::{HostName, Key, Object};

use super::node_of;

/// A trial may break one Node's streams while it lasts, so those that show nothing come ever
/// further apart.
const FIRST_PAUSE: Duration = Duration::from_secs(20);
/// After so many that showed nothing, Nodes show our address, which always works, until one does
/// show something.
const TRIALS_UNTIL_DOUBT: u32 = 4;

/// The trials so far.
#[derive(Default)]
pub struct Trials {
    count: u32,
    last: Option<Instant>,
}

impl Trials {
    /// How long it is until the next may begin.
    fn wait(&self) -> Duration {
        let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(self.count.saturating_sub(1)));
        self.last
            .map_or(Duration::ZERO, |last| pause.saturating_sub(last.elapsed()))
    }
}

#[derive(Default)]
pub struct Addresses {
    /// Each node's addresses, as a pod on it last reported them.
    reported: Mutex<HashMap<Key, Vec<String>>>,
    trials: tokio::sync::Mutex<Trials>,
    /// Whether the virtual API server still reaches us when a Node shows its machine's addresses.
    verdict: OnceLock<bool>,
    /// See [`TRIALS_UNTIL_DOUBT`].
    is_doubtful: AtomicBool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    #[serde(rename = "hostIP")]
    first: String,
    #[serde(rename = "hostIPs")]
    all: Vec<HostIP>,
}

impl Addresses {
    /// Notes what a running host pod says of its node. Returns the node if that is news.
    pub fn learn(&self, change: &Change<HostName>) -> Option<Key> {
        let pod = change.present().filter(|pod| !pod.deleting)?;
        let Status { first, all } =
            Some(pod.status_as::<Status>()).filter(|status| !status.first.is_empty())?;
        let addresses = if all.is_empty() {
            vec![first]
        } else {
            all.into_iter().map(|it| it.ip).collect()
        };
        let node = node_of(pod)?;
        (self.reported.lock().insert(node.clone(), addresses.clone()) != Some(addresses))
            .then_some(node)
    }

    /// A node's addresses. If it has no pod now, they are those that its virtual Node shows.
    pub fn of(&self, node: &Key, shown: Option<&Object>) -> Vec<String> {
        self.reported
            .lock()
            .get(node)
            .cloned()
            .or_else(|| shown.map(node::real_addresses))
            .unwrap_or_default()
    }

    pub fn forget(&self, node: &Key) {
        self.reported.lock().remove(node);
    }

    /// Until the verdict, a Node stays as it is, unless there is doubt.
    pub fn may_show(&self, shown: Option<&Object>) -> bool {
        let does_show = || shown.is_some_and(|node| !node::real_addresses(node).is_empty());
        self.verdict
            .get()
            .copied()
            .unwrap_or_else(|| !self.is_doubtful.load(Ordering::Relaxed) && does_show())
    }

    /// When to ask for a trial again; none once there is a verdict.
    pub fn next_trial(&self) -> Option<Duration> {
        let wait = self
            .trials
            .try_lock()
            .map_or(Duration::ZERO, |trials| trials.wait());
        self.verdict
            .get()
            .is_none()
            .then(|| wait.max(Duration::from_secs(1)))
    }

    /// Lets the caller try its Node, unless there is a verdict or another trial is too near.
    pub fn begin_trial(&self) -> Option<MutexGuard<'_, Trials>> {
        self.trials
            .try_lock()
            .ok()
            .filter(|trials| self.verdict.get().is_none() && trials.wait().is_zero())
    }

    /// Has the API server call a Node that shows its machine's addresses, and returns whether it
    /// chose ours.
    pub async fn conclude_trial(
        &self,
        trials: &mut Trials,
        nodes: &Api<Virtual>,
        node: &Object,
        endpoint: &Endpoint,
    ) -> bool {
        let failure = nodes
            .cluster
            .get(&nodes.path(&node.metadata.key(), probe::PATH))
            .await
            .err();
        let callee = failure.as_ref().map_or(Some(Callee::Machine), |error| {
            probe::callee(node, endpoint, error.code(), error.message())
        });
        *trials = Trials {
            count: trials.count + 1,
            last: Some(Instant::now()),
        };
        if callee == Some(Callee::Podsyncer) {
            return *self.verdict.get_or_init(|| true);
        }
        if callee.is_some() || trials.count == TRIALS_UNTIL_DOUBT {
            warn!(
                cause = failure.map(|error| error.cause.to_string()),
                "Nodes show podsyncer's address as their InternalIP; to show the real one, put Hostname first in the \
                 virtual API server's --kubelet-preferred-address-types, and restart podsyncer"
            );
            self.is_doubtful.store(true, Ordering::Relaxed);
        }
        if callee.is_some() {
            self.verdict.get_or_init(|| false);
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio_util::sync::CancellationToken;
    use translate::resources::NODE;

    use super::*;
    use crate::simulation::daemon::{self, Pairing};
    use crate::simulation::world::Clusters;

    #[tokio::test(start_paused = true)]
    async fn trials_that_show_nothing_grow_rare_and_never_end_in_a_verdict() {
        let clusters = Clusters::new(0, false);
        let options = daemon::options(Pairing::default());
        let nodes = daemon::builder(
            &options.config,
            &clusters,
            "syncer",
            &CancellationToken::new(),
        )
        .api(NODE);
        let status = json!({"addresses": [
            {"type": "InternalIP", "address": "192.0.2.9"},
            {"type": "Hostname", "address": options.endpoint.address},
        ]});
        let node =
            Object::deserialize(json!({"metadata": {"name": "n1"}, "status": status})).unwrap();
        let addresses = Addresses::default();
        let try_node = async || {
            addresses
                .conclude_trial(
                    &mut addresses.begin_trial().unwrap(),
                    &nodes,
                    &node,
                    &options.endpoint,
                )
                .await
        };

        clusters.virtual_cluster.stop();
        for (pause, stays) in [
            (20, true),
            (40, true),
            (80, true),
            (160, false),
            (320, false),
        ] {
            assert!(!try_node().await);
            assert_eq!(addresses.may_show(Some(&node)), stays);
            assert_eq!(addresses.next_trial(), Some(Duration::from_secs(pause)));
            assert!(addresses.begin_trial().is_none());
            tokio::time::sleep(Duration::from_secs(pause)).await;
        }
        clusters.virtual_cluster.start();
        assert!(try_node().await);
        assert!(addresses.may_show(None));
        assert_eq!(addresses.next_trial(), None);
    }
}
