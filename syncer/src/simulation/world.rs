//! The two clusters of one history, and what watches over them.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use fake_api::{Api, Config, Server, Write};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::daemon;
use super::invariants::Checker;
use super::json::{original_uid, uid};

pub const CLUSTER: &str = "demo";
pub const HOST_NAMESPACE: &str = "tenant";
/// The one namespace that the tenant uses.
pub const NAMESPACE: &str = "shop";
pub const NODES: [&str; 2] = ["node-a", "node-b"];
/// A virtual Node that has a kubelet of its own.
pub const OWN_NODE: &str = "own-node";
/// The host's record of the pairing, a ConfigMap.
pub const IDENTITY: &str = "podsyncer-demo.identity";
/// The virtual cluster's record of the pairing, a Lease in `kube-system`.
pub const PAIRING: &str = "podsyncer-pairing";

pub const CLAIMS: &str = "persistentvolumeclaims";
pub const VOLUMES: &str = "persistentvolumes";

/// Both clusters allocate from these. They are small, so that addresses often clash.
pub const CLUSTER_IPS: RangeInclusive<Ipv4Addr> = Ipv4Addr::new(10, 96, 0, 1)..=Ipv4Addr::new(10, 96, 0, 12);
pub const NODE_PORTS: RangeInclusive<u16> = 30000..=30007;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Virtual,
    Host,
}

/// The two API servers.
#[derive(Clone)]
pub struct Clusters {
    pub virtual_cluster: Server,
    pub host: Server,
}

impl Clusters {
    /// Two clusters in which nothing has happened yet.
    pub fn new(seed: u64, ignores_delete_preconditions: bool) -> Self {
        daemon::reset_clock();
        let [virtual_cluster, host] = [0, 1].map(|side| {
            let (seed, now) = (seed.wrapping_mul(2) + side, daemon::now());
            let (cluster_ips, node_ports, kubelet_answer) = (CLUSTER_IPS, NODE_PORTS, translate::node::probe::ANSWER);
            Server::new(Config { seed, now, cluster_ips, node_ports, ignores_delete_preconditions, kubelet_answer })
        });
        let clusters = Self { virtual_cluster: virtual_cluster.as_user("tenant"), host: host.as_user("operator") };
        clusters.virtual_cluster.add_namespace(NAMESPACE);
        clusters.host.add_namespace(HOST_NAMESPACE);
        let kubelet = json!({
            "addresses": [{"type": "InternalIP", "address": "192.0.2.9"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
            "nodeInfo": {"kubeletVersion": "v1.34.0", "machineID": "m"},
            "conditions": [{"type": "Ready", "status": "True"}],
        });
        let node = |name| json!({"metadata": {"name": name, "labels": {"foreign": "true"}}, "status": kubelet});
        clusters.in_virtual("nodes").create(node(OWN_NODE)).unwrap();
        for name in NODES {
            clusters.on_host("nodes").create(json!({"metadata": {"name": name}, "status": kubelet})).unwrap();
        }
        clusters
    }

    pub fn server(&self, side: Side) -> &Server {
        if side == Side::Host { &self.host } else { &self.virtual_cluster }
    }

    /// A resource in the tenant's namespace.
    pub fn in_virtual<'a>(&'a self, plural: &'a str) -> Api<'a> {
        self.virtual_cluster.api(plural, NAMESPACE)
    }

    /// A resource in the host namespace.
    pub fn on_host<'a>(&'a self, plural: &'a str) -> Api<'a> {
        self.host.api(plural, HOST_NAMESPACE)
    }

    /// The host object that is marked as this one's copy.
    pub fn copy_of(&self, plural: &str, original: &Value) -> Option<Arc<Value>> {
        self.on_host(plural).list().into_iter().find(|copy| original_uid(copy) == uid(original))
    }

    /// The virtual object that this one is marked as the copy of.
    pub fn original_of(&self, plural: &str, copy: &Value) -> Option<Arc<Value>> {
        self.virtual_cluster.api(plural, "").list().into_iter().find(|original| uid(original) == original_uid(copy))
    }
}

/// The clusters, with every write to either checked at the moment that it lands.
pub struct World {
    pub clusters: Clusters,
    /// Signals each write.
    pub written: Arc<Notify>,
    checker: Arc<Mutex<Checker>>,
}

impl World {
    pub fn new(clusters: Clusters) -> Self {
        let (checker, written) = (Arc::new(Mutex::new(Checker::new(clusters.clone()))), Arc::new(Notify::new()));
        for side in [Side::Virtual, Side::Host] {
            // The checker holds the servers, so a strong reference would keep both alive for ever.
            let (checker, written) = (Arc::downgrade(&checker), written.clone());
            clusters.server(side).observe(move |write: &Arc<Write>| {
                checker.upgrade().inspect(|checker| checker.lock().check(side, write));
                written.notify_one();
            });
        }
        Self { clusters, written, checker }
    }

    pub fn checker(&self) -> MutexGuard<'_, Checker> {
        self.checker.lock()
    }
}
