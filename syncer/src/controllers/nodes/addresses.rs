//! Whether virtual Nodes can show their machines' addresses, and what those are where the host's Nodes can't be read.
//!
//! An API server calls a kubelet at the first address in the order of `--kubelet-preferred-address-types`. By default that
//! is the `Hostname`, which leaves the `InternalIP` free to be the real one. No API shows the flag, so one Node is tried.

use std::collections::HashMap;
use std::sync::OnceLock;

use engine::cache::Change;
use engine::{Api, Error, Virtual};
use k8s_openapi::api::core::v1::HostIP;
use parking_lot::Mutex;
use serde::Deserialize;
use tracing::warn;
use translate::node::{self, Endpoint};
use translate::{HostName, Key, Object};

use super::node_of;

#[derive(Default)]
pub struct Addresses {
    /// Each node's addresses, as a pod on it last reported them.
    reported: Mutex<HashMap<Key, Vec<String>>>,
    trial: tokio::sync::Mutex<()>,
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

    /// Lets the caller try its Node, unless there is a verdict or another is being tried.
    pub fn begin_trial(&self) -> Option<impl Sized> {
        self.trial.try_lock().ok().filter(|_| self.is_untried())
    }

    /// Has the API server call a Node that shows its machine's addresses, and returns whether it chose ours.
    pub async fn conclude_trial(&self, nodes: &Api<Virtual>, node: &Key, endpoint: &Endpoint) -> Result<bool, Error> {
        let Endpoint { address, port } = endpoint;
        let failure = nodes.cluster.get(&nodes.path(node, node::PROBE_PATH)).await.err();
        // It may also have chosen ours and failed, as it does while our Service has no ready endpoint.
        let signs = [
            node::PROBE_ANSWER.into(),
            format!(" {address}:{port}:"),
            format!(" [{address}]:{port}:"),
            format!("lookup {address}"),
        ];
        let chose_ours = failure.as_ref().is_some_and(|error| signs.iter().any(|sign| error.message().contains(sign)));
        if !chose_ours {
            // It says nothing if the API server itself was failing.
            nodes.peek(node).await?;
            if let Some(error) = failure.clone().filter(|error| error.code() == Some(429)) {
                return Err(error.into());
            }
            warn!(
                cause = failure.map(|error| error.cause.to_string()),
                "Nodes show podsyncer's address as their InternalIP; to show the real one, put Hostname first in the \
                 virtual API server's --kubelet-preferred-address-types, and restart podsyncer"
            );
        }
        Ok(*self.verdict.get_or_init(|| chose_ours))
    }
}
