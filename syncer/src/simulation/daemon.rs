//! The real daemon, run in this process. No other part of the simulation knows the syncer's own
//! types.

mod link;

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use engine::Builder;
use engine::lease::Durations;
use fake_api::{Answer, WebhookClient};
use jiff::Timestamp;
use model::{Object, Side};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};
use translate::Config;
use translate::node::Endpoint;
use translate::pairing::Consent;

use self::link::Link;
use super::json::text;
use super::kinds;
use super::scenario::{Feature, Scenario};
use super::world::{CLUSTER, Clusters, HOST_NAMESPACE};
use crate::certificate::Certificate;
use crate::controllers::Controllers;
use crate::leader::Replica;
use crate::server::Server;
use crate::sleep_driver::Driver;
use crate::traffic::Traffic;
use crate::{Options, discovery};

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
        Self {
            name: CLUSTER,
            host_namespace: HOST_NAMESPACE,
        }
    }
}

/// One process, without its listeners. To drop it is to crash it.
pub struct Daemon {
    replica: Arc<Replica>,
    server: Arc<Server>,
    link: Link,
    /// Ends its syncing, as a signal would.
    stopping: CancellationToken,
    exit: Arc<Mutex<Option<String>>>,
    started: Instant,
    _alive: DropGuard,
}

impl Daemon {
    pub fn start(clusters: &Clusters, user: &str, pairing: Pairing) -> Self {
        Self::with(clusters, user, &options(pairing))
    }

    pub fn with(clusters: &Clusters, user: &str, options: &Options) -> Self {
        Self::seated(clusters, user, options, None)
    }

    /// A process need not wait for the Lease of an earlier one that had the same `seat`.
    pub fn seated(
        clusters: &Clusters,
        user: &str,
        options: &Options,
        seat: Option<String>,
    ) -> Self {
        let link = Link::default();
        let config = options.config.clone();
        let mut builder = link.builder(&config, clusters, user);
        let certificate = Certificate::new(&mut builder, options).unwrap();
        let controllers = Controllers::add(&mut builder, options, &certificate);
        let server = Server::new(&mut builder, options, &certificate, &controllers).unwrap();
        let driver = options.control_plane.as_ref().map(|prefix| {
            let traffic = Traffic::new(&mut builder, &config);
            Driver::share(
                &mut builder,
                prefix,
                options.sleep_after_idle,
                &controllers.pods,
                traffic,
            )
        });
        let [virtual_cluster, host] =
            [Side::Virtual, Side::Host].map(|side| builder.cluster(side).clone());
        let replica = Arc::new(Replica::new(
            builder,
            controllers,
            certificate,
            options.lease_duration,
            seat,
        ));

        let stopping = link.crashed.child_token();
        let alive = link.crashed.clone().drop_guard();
        let daemon = Self {
            replica,
            server,
            link,
            stopping,
            exit: Arc::default(),
            started: Instant::now(),
            _alive: alive,
        };
        let engine = daemon.replica.engine.clone();
        if let Some(driver) = driver {
            let streams = daemon.server.streams().clone();
            let finder = crate::api_server::Finder::new(options.virtual_kubeconfig.clone());
            let run = Driver::run(driver, engine.clone(), streams, finder);
            tokio::spawn(daemon.link.crashed.clone().run_until_cancelled_owned(run));
        }
        tokio::spawn(daemon.link.crashed.clone().run_until_cancelled_owned(async move {
            let has_all = discovery::resolve(&config, &virtual_cluster, &host).await;
            tokio::join!(biased; engine.watch(), discovery::keep_resolved(&config, &virtual_cluster, &host, has_all))
        }));
        let replica = daemon.replica.clone();
        let exit = daemon.exit.clone();
        tokio::spawn(
            daemon
                .stopping
                .clone()
                .run_until_cancelled_owned(async move {
                    let mismatch = Box::pin(replica.sync()).await;
                    *exit.lock() = Some(mismatch.to_string());
                }),
        );
        daemon
    }

    /// Stops syncing, and hands the Lease over.
    pub async fn resign(&self) {
        self.stopping.cancel();
        tokio::time::sleep(Duration::from_millis(500)).await;
        let _ = tokio::time::timeout(Duration::from_secs(1), self.replica.resign()).await;
    }

    pub fn cut_off_host(&self, length: Duration) {
        self.link.cut_off_host(length);
    }

    /// Calls its admission webhooks, for as long as it runs.
    pub fn webhooks(&self) -> WebhookClient {
        // The virtual API server keeps this client, and the daemon keeps that server.
        let server = Arc::downgrade(&self.server);
        let crashed = self.link.crashed.clone();
        Arc::new(move |url, request| {
            let server = server.upgrade();
            let review = async move {
                let admission = &server?.admission;
                let webhook = admission.webhook_at(url.parse::<http::Uri>().ok()?.path())?;
                Some(answer(&admission.review(webhook, request).await))
            };
            let review = crashed.clone().run_until_cancelled_owned(Box::pin(review));
            Box::pin(async { review.await.flatten() })
        })
    }

    /// Why it has exited, if it has.
    pub fn exit(&self) -> Option<String> {
        self.exit.lock().clone()
    }

    pub fn metrics(&self) -> String {
        self.replica.engine.metrics_page().unwrap()
    }

    /// One that has had no time to run has reported no problem yet.
    pub fn is_ready(&self) -> bool {
        self.started < Instant::now() && self.problems().is_empty()
    }

    /// What `/readyz` would complain of.
    pub fn problems(&self) -> Vec<String> {
        self.replica.engine.health.problems()
    }
}

fn answer(response: &Value) -> Answer {
    if response["allowed"] != true {
        return Answer::Deny(text(&response["status"]["message"]).into());
    }
    let patch = response["patch"]
        .as_str()
        .map(|patch| STANDARD.decode(patch).unwrap());
    Answer::Allow(patch.map(|patch| serde_json::from_slice(&patch).unwrap()))
}

/// A builder with no controllers yet. From the moment of a crash, none of its calls gets any
/// further.
pub fn builder(
    config: &Config,
    clusters: &Clusters,
    user: &str,
    crashed: &CancellationToken,
) -> Builder {
    let mut link = Link::default();
    link.crashed = crashed.clone();
    link.builder(config, clusters, user)
}

/// What `podsyncer sleep` writes to the control plane's StatefulSet.
pub fn sleep_patch(set: &Value) -> Option<Value> {
    translate::sleep::ask_to_sleep(&Object::deserialize(set).unwrap(), now())
}

/// Likewise for `podsyncer wake`.
pub fn wake_patch(set: &Value) -> Option<Value> {
    translate::sleep::ask_to_wake(&Object::deserialize(set).unwrap(), now())
}

pub fn options_for(scenario: &Scenario) -> Options {
    let mut options = options(Pairing::default());
    options.config.sync = serde_json::from_value(kinds::configuration(scenario)).unwrap();
    let lease = Durations {
        shared: Duration::from_secs(15),
        alone: Duration::from_secs(60),
    };
    options.lease_duration = scenario.has(Feature::Election).then_some(lease);
    options.control_plane = scenario.has(Feature::Sleep).then(|| CLUSTER.into());
    options
}

pub fn options(pairing: Pairing) -> Options {
    let mut config = Config::new(pairing.name.parse().unwrap(), pairing.host_namespace.into());
    config.checkpoints.grace_seconds = 5;
    Options {
        config,
        virtual_kubeconfig: "unused".into(),
        host_kubeconfig: None,
        endpoint: Endpoint {
            address: "192.0.2.1".into(),
            port: 10250,
        },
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
