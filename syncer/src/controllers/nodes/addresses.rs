//! Whether virtual Nodes can show their machines' addresses, and what those are where the host's Nodes can't be read.
//!
//! By default an API server calls a kubelet at its `Hostname`, which leaves the `InternalIP` free to be the real one. One
//! Node is tried, to see whether this server does.

use std::collections::HashMap;
use std::sync::OnceLock;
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

/// A trial may break one Node's streams while it lasts, so those that show nothing are few and far apart.
const MOST_TRIALS: u32 = 4;
const TRIAL_PAUSE: Duration = Duration::from_secs(20);

/// The trials so far.
#[derive(Default)]
pub struct Trials {
    count: u32,
    last: Option<Instant>,
}

#[derive(Default)]
pub struct Addresses {
    /// Each node's addresses, as a pod on it last reported them.
    reported: Mutex<HashMap<Key, Vec<String>>>,
    trials: tokio::sync::Mutex<Trials>,
    /// Whether the virtual API server still reaches us when a Node shows its machine's addresses.
    verdict: OnceLock<bool>,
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
        let Status { first, all } = Some(pod.status_as::<Status>()).filter(|status| !status.first.is_empty())?;
        let addresses = if all.is_empty() { vec![first] } else { all.into_iter().map(|it| it.ip).collect() };
        let node = node_of(pod)?;
        (self.reported.lock().insert(node.clone(), addresses.clone()) != Some(addresses)).then_some(node)
    }

    /// A node's addresses. If it has no pod now, they are those that its virtual Node shows.
    pub fn of(&self, node: &Key, shown: Option<&Object>) -> Vec<String> {
        self.reported.lock().get(node).cloned().or_else(|| shown.map(node::real_addresses)).unwrap_or_default()
    }

    pub fn forget(&self, node: &Key) {
        self.reported.lock().remove(node);
    }

    /// Until the verdict, a Node stays as it is.
    pub fn may_show(&self, shown: Option<&Object>) -> bool {
        self.verdict.get().copied().unwrap_or_else(|| shown.is_some_and(|node| !node::real_addresses(node).is_empty()))
    }

    pub fn is_untried(&self) -> bool {
        self.verdict.get().is_none()
    }

    /// Lets the caller try its Node, unless there is a verdict or another trial is too near.
    pub fn begin_trial(&self) -> Option<MutexGuard<'_, Trials>> {
        let is_due = |trials: &Trials| trials.last.is_none_or(|last| last.elapsed() >= TRIAL_PAUSE * trials.count);
        self.trials.try_lock().ok().filter(|trials| self.is_untried() && is_due(trials))
    }

    /// Has the API server call a Node that shows its machine's addresses, and returns whether it chose ours.
    pub async fn conclude_trial(
        &self,
        trials: &mut Trials,
        nodes: &Api<Virtual>,
        node: &Object,
        endpoint: &Endpoint,
    ) -> bool {
        let failure = nodes.cluster.get(&nodes.path(&node.metadata.key(), probe::PATH)).await.err();
        let callee = failure
            .as_ref()
            .map_or(Some(Callee::Machine), |error| probe::callee(node, endpoint, error.code(), error.message()));
        *trials = Trials { count: trials.count + 1, last: Some(Instant::now()) };
        if callee == Some(Callee::Podsyncer) {
            return *self.verdict.get_or_init(|| true);
        }
        if callee.is_some() || trials.count == MOST_TRIALS {
            warn!(
                cause = failure.map(|error| error.cause.to_string()),
                "Nodes show podsyncer's address as their InternalIP; to show the real one, put Hostname first in the \
                 virtual API server's --kubelet-preferred-address-types, and restart podsyncer"
            );
            self.verdict.get_or_init(|| false);
        }
        false
    }
}
