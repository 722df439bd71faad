//! The two clusters of one history, and what watches over them.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use fake_api::{Answer, Api, Config, Resource, Server, WebhookClient, Write};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::invariants::Checker;
use super::json::{original_uid, text, uid};
use super::milestone::Milestone;
use super::scenario::{Feature, Scenario};
use super::{daemon, host};

pub const CLUSTER: &str = "demo";
pub const HOST_NAMESPACE: &str = "tenant";
/// The one namespace that the tenant uses.
pub const NAMESPACE: &str = "shop";
pub const NODES: [&str; 2] = ["node-a", "node-b"];
/// The address that each machine reports.
pub const MACHINE_ADDRESS: &str = "192.0.2.9";
/// A virtual Node that has a kubelet of its own.
pub const OWN_NODE: &str = "own-node";
/// The host's record of the pairing, a ConfigMap.
pub const IDENTITY: &str = "podsyncer-demo.identity";
/// The virtual cluster's record of the pairing, a Lease in `kube-system`.
pub const PAIRING: &str = "podsyncer-pairing";
/// The host's Lease that says which replica syncs.
pub const LEADER: &str = "podsyncer-demo.leader";
pub const CLAIM_NAMES: [&str; 2] = ["data", "logs"];
/// The Services to which Ingresses and routes lead. The first is also the one that may have a
/// hand-written slice.
pub const BACKENDS: [&str; 2] = ["db", "web"];
/// The name, on both sides, of each object that the host shares.
pub const SHARED: &str = "shared";
/// The host's Gateway, in its namespace `default`.
pub const GATEWAY: &str = "public";

pub const SLICES: &str = "endpointslices";
pub const CLAIMS: &str = "persistentvolumeclaims";
pub const VOLUMES: &str = "persistentvolumes";

/// Both clusters allocate from these. They are small, so that addresses often clash.
pub const CLUSTER_IPS: RangeInclusive<Ipv4Addr> =
    Ipv4Addr::new(10, 96, 0, 1)..=Ipv4Addr::new(10, 96, 0, 12);
pub const NODE_PORTS: RangeInclusive<u16> = 30000..=30007;

const GATEWAY_API: &str = "gateway.networking.k8s.io/v1";
const STATUS: &[&str] = &["status"];
/// Every API server has these, so the syncer takes their absence for a failure.
const API_SERVICES: Resource =
    Resource::cluster_wide("apiregistration.k8s.io/v1", "APIService", "apiservices");
const NETWORK_POLICIES: Resource =
    Resource::namespaced("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies");
/// What both clusters serve besides the in-memory API's own resources.
const MORE_RESOURCES: [Resource; 10] = [
    Resource::namespaced("apps/v1", "StatefulSet", "statefulsets").with(STATUS),
    Resource::namespaced("example.com/v1", "Database", "databases").with(STATUS),
    Resource::namespaced(GATEWAY_API, "Gateway", "gateways").with(STATUS),
    Resource::namespaced(GATEWAY_API, "GRPCRoute", "grpcroutes").with(STATUS),
    Resource::namespaced(GATEWAY_API, "HTTPRoute", "httproutes").with(STATUS),
    Resource::namespaced(
        "gateway.networking.k8s.io/v1beta1",
        "ReferenceGrant",
        "referencegrants",
    ),
    Resource::namespaced("networking.k8s.io/v1", "Ingress", "ingresses").with(STATUS),
    Resource::cluster_wide("networking.k8s.io/v1", "IngressClass", "ingressclasses"),
    Resource::namespaced("resource.k8s.io/v1", "ResourceClaim", "resourceclaims").with(STATUS),
    Resource::namespaced(
        "snapshot.storage.k8s.io/v1",
        "VolumeSnapshot",
        "volumesnapshots",
    )
    .with(STATUS),
];

/// The usual name of the copy of one of the tenant's objects.
pub fn host_name(name: &str) -> String {
    format!("{name}-x-{NAMESPACE}-x-{CLUSTER}")
}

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
        Self::without_clock_reset(seed, ignores_delete_preconditions)
    }

    /// The same, in a test that has begun already.
    pub fn without_clock_reset(seed: u64, ignores_delete_preconditions: bool) -> Self {
        let [virtual_cluster, host] = [0, 1].map(|side| {
            let seed = seed.wrapping_mul(2) + side;
            let now = daemon::now();
            let cluster_ips = CLUSTER_IPS;
            let node_ports = NODE_PORTS;
            let kubelet_answer = translate::node::probe::ANSWER;
            Server::new(Config {
                seed,
                now,
                cluster_ips,
                node_ports,
                ignores_delete_preconditions,
                kubelet_answer,
            })
        });
        let clusters = Self {
            virtual_cluster: virtual_cluster.as_user("tenant"),
            host: host.as_user("operator"),
        };
        clusters.virtual_cluster.add_resource(API_SERVICES);
        clusters.virtual_cluster.add_resource(NETWORK_POLICIES);
        clusters.host.add_resource(NETWORK_POLICIES);
        clusters.virtual_cluster.add_namespace(NAMESPACE);
        clusters.host.add_namespace(HOST_NAMESPACE);
        let kubelet = json!({
            "addresses": [{"type": "InternalIP", "address": MACHINE_ADDRESS}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
            "nodeInfo": {"kubeletVersion": "v1.34.0", "machineID": "m"},
            "conditions": [{"type": "Ready", "status": "True"}],
        });
        let node = |name| json!({"metadata": {"name": name, "labels": {"foreign": "true"}}, "status": kubelet});
        clusters.in_virtual("nodes").create(node(OWN_NODE)).unwrap();
        for name in NODES {
            clusters
                .on_host("nodes")
                .create(json!({"metadata": {"name": name}, "status": kubelet}))
                .unwrap();
        }
        clusters
    }

    /// Adds the APIs and the objects that a scenario takes for granted.
    pub fn furnish(&self, scenario: &Scenario) {
        for resource in MORE_RESOURCES {
            self.virtual_cluster.add_resource(resource);
            self.host.add_resource(resource);
        }
        if scenario.has(Feature::Routes) {
            host::add_gateway(self);
        }
        if scenario.has(Feature::Endpoints) {
            let service =
                json!({"metadata": {"name": BACKENDS[0]}, "spec": {"ports": [{"port": 80}]}});
            self.in_virtual("services").create(service).unwrap();
        }
    }

    pub fn server(&self, side: Side) -> &Server {
        if side == Side::Host {
            &self.host
        } else {
            &self.virtual_cluster
        }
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
        self.on_host(plural)
            .list()
            .into_iter()
            .find(|copy| original_uid(copy) == uid(original))
    }

    /// The warnings that the tenant has been given about one of its objects, even if a restore has
    /// lost them since.
    pub fn warnings_about(&self, object: &Value) -> Vec<Arc<Value>> {
        let writes = self.virtual_cluster.writes();
        let events = writes
            .iter()
            .filter(|write| write.resource == "events")
            .filter_map(|write| write.after.clone());
        events
            .filter(|event| {
                event["type"] == "Warning" && event["involvedObject"]["uid"] == uid(object)
            })
            .collect()
    }

    /// The virtual object that this one is marked as the copy of.
    pub fn original_of(&self, plural: &str, copy: &Value) -> Option<Arc<Value>> {
        self.virtual_cluster
            .api(plural, "")
            .list()
            .into_iter()
            .find(|original| uid(original) == original_uid(copy))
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
    pub fn new(clusters: Clusters, scenario: &Scenario) -> Self {
        let checker = Arc::new(Mutex::new(Checker::new(clusters.clone(), scenario)));
        let written = Arc::new(Notify::new());
        for side in [Side::Virtual, Side::Host] {
            // The checker holds the servers, so a strong reference would keep both alive for ever.
            let checker = Arc::downgrade(&checker);
            let written = written.clone();
            clusters.server(side).observe(move |write: &Arc<Write>| {
                checker
                    .upgrade()
                    .inspect(|checker| checker.lock().check(side, write));
                written.notify_one();
            });
        }
        Self {
            clusters,
            written,
            checker,
        }
    }

    /// The same webhooks, with their refusals in the trace.
    pub fn noting_refusals(&self, webhooks: WebhookClient) -> WebhookClient {
        let checker = Arc::downgrade(&self.checker);
        Arc::new(move |url, request| {
            let user = text(&request["userInfo"]["username"]).to_owned();
            let answer = webhooks(url, request);
            let checker = checker.clone();
            Box::pin(async move {
                let answer = answer.await;
                if let (Some(Answer::Deny(why)), Some(checker)) = (&answer, checker.upgrade()) {
                    let mut checker = checker.lock();
                    checker.note(format!("the webhook refuses {user}: {why}"));
                    checker.milestones().insert(Milestone::WebhookRefused);
                }
                answer
            })
        })
    }

    pub fn checker(&self) -> MutexGuard<'_, Checker> {
        self.checker.lock()
    }
}
