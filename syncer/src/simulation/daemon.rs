//! The real daemon, run in this process. No other part of the simulation knows the syncer's own types.

use std::sync::Arc;

use engine::cluster::Cluster;
use engine::{Builder, Metrics};
use fake_api::Server;
use jiff::Timestamp;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use model::{Resource, Side};
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};
use tower::ServiceExt;
use translate::Settings;
use translate::node::Endpoint;
use translate::pairing::Consent;

use super::world::{CLUSTER, Clusters, HOST_NAMESPACE};
use crate::Options;
use crate::certificate::Certificate;
use crate::controllers::Controllers;
use crate::leader::Replica;

/// The time by the daemon's clock, which follows tokio's.
pub fn now() -> Timestamp {
    engine::clock::now()
}

/// Starts that clock at the same time in every run.
pub fn reset_clock() {
    engine::clock::set("2030-01-01T00:00:00Z".parse().unwrap());
}

/// The flags that say which host objects are this virtual cluster's.
#[derive(Clone, Copy)]
pub struct Pairing {
    pub name: &'static str,
    pub host_namespace: &'static str,
}

impl Default for Pairing {
    fn default() -> Self {
        Self { name: CLUSTER, host_namespace: HOST_NAMESPACE }
    }
}

/// One process, without its listeners. To drop it is to crash it.
pub struct Daemon {
    engine: Arc<engine::Engine>,
    exit: Arc<Mutex<Option<String>>>,
    _alive: DropGuard,
}

impl Daemon {
    pub fn start(clusters: &Clusters, user: &str, pairing: Pairing) -> Self {
        Self::with(clusters, user, &options(pairing))
    }

    pub fn with(clusters: &Clusters, user: &str, options: &Options) -> Self {
        let crashed = CancellationToken::new();
        let mut builder = builder(&options.settings, clusters, user, &crashed);
        let certificate = Certificate::new(&mut builder, options).unwrap();
        let controllers = Controllers::add(&mut builder, options, &certificate);
        let replica = Replica::new(builder, controllers, certificate, options.lease_duration, None);

        let daemon =
            Self { engine: replica.engine.clone(), exit: Arc::default(), _alive: crashed.clone().drop_guard() };
        let exit = daemon.exit.clone();
        tokio::spawn(crashed.run_until_cancelled_owned(async move {
            tokio::select! {
                biased;
                never = replica.engine.watch() => match never {},
                mismatch = replica.sync() => *exit.lock() = Some(mismatch.to_string()),
            }
        }));
        daemon
    }

    /// Why it has exited, if it has.
    pub fn exit(&self) -> Option<String> {
        self.exit.lock().clone()
    }

    pub fn metrics(&self) -> String {
        self.engine.metrics_page().unwrap()
    }

    /// What `/readyz` would complain of.
    pub fn problems(&self) -> Vec<String> {
        self.engine.health.problems()
    }
}

/// A builder with no controllers yet. From the moment of a crash, none of its calls gets any further.
pub fn builder(settings: &Settings, clusters: &Clusters, user: &str, crashed: &CancellationToken) -> Builder {
    let metrics = Arc::<Metrics>::default();
    let connect = |side, server: &Server| {
        let (server, crashed) = (server.as_user(user), crashed.clone());
        let call = move |request: http::Request<kube::client::Body>| {
            let (reply, crashed) = (server.clone().oneshot(request), crashed.clone());
            async move {
                tokio::select! {
                    biased;
                    () = crashed.cancelled() => Err(std::io::ErrorKind::ConnectionAborted.into()),
                    reply = reply => reply,
                }
            }
        };
        Cluster::with_client(side, kube::Client::new(tower::service_fn(call), "default"), metrics.clone())
    };
    let virtual_cluster = connect(Side::Virtual, &clusters.virtual_cluster);
    Builder::new(settings.tenancy.clone(), virtual_cluster, connect(Side::Host, &clusters.host))
}

pub fn options(pairing: Pairing) -> Options {
    let mut settings = Settings::new(pairing.name.parse().unwrap(), pairing.host_namespace.into());
    settings.checkpoints.grace_seconds = 5;
    settings.enabled.push(Resource::of::<PodDisruptionBudget>());
    Options {
        settings,
        virtual_kubeconfig: "unused".into(),
        host_kubeconfig: None,
        endpoint: Endpoint { address: "192.0.2.1".into(), port: 10250 },
        metrics_address: ([127, 0, 0, 1], 0).into(),
        tls: None,
        audit_client_ca: None,
        // An address, so that no name is looked up.
        api_endpoint: Some("192.0.2.2:6443".into()),
        metrics_api: true,
        lease_duration: None,
        host_qps: None,
        host_limits: std::collections::BTreeMap::new(),
        memory_limit: None,
        control_plane: None,
        sleep_after_idle: None,
        consent: Consent::default(),
    }
}
