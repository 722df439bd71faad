//! Applies the chart's objects and the operator's `manifests` to the virtual cluster; see
//! [`translate::setup`].
//!
//! It signs in as an administrator, since the syncer's own rights are among those objects. Every
//! replica does, in the background: a tenant's broken webhook may refuse an object, and must not
//! keep the syncer from starting.

mod apply;
mod objects;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use engine::cache::Cache;
use engine::{Builder, Host, Metrics, retry};
use kube::Client;
use kube::config::Kubeconfig;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tower::BoxError;
use tracing::{info, warn};
use translate::setup::{self, Outcome, Progress};
use translate::{HostName, Meta, marks};

pub use self::apply::{Failure, apply};
pub use self::objects::Source;
use crate::sleep::Sleep;
use crate::{api_server, watches};

/// A round that has failed this often in a row is unlikely to pass soon, and each takes calls to
/// the host.
const MANY_FAILURES: u32 = 16;
const LONG_PAUSE: Duration = Duration::from_secs(120);
const READ_LIMIT: Duration = Duration::from_secs(30);

pub(crate) struct Installer {
    sleep: Arc<Sleep>,
    sets: Arc<Cache<Host>>,
    name: HostName,
    namespace: String,
    /// What the names of the release's objects begin with.
    prefix: String,
    metrics: Arc<Metrics>,
}

impl Installer {
    pub fn new(builder: &mut Builder, prefix: &str, sleep: Arc<Sleep>) -> Self {
        Self {
            sleep,
            sets: builder.watch(watches::CONTROL_PLANES),
            name: HostName::reported(&format!("{prefix}-control-plane")),
            namespace: builder.tenancy.host_namespace.clone(),
            prefix: prefix.into(),
            metrics: builder.metrics.clone(),
        }
    }

    pub async fn run(self) -> Infallible {
        let changed = Arc::new(Notify::new());
        let observer = changed.clone();
        // Each time the outcome is removed, or an upgrade makes it outdated, the work begins anew.
        self.sets.subscribe(move |change| {
            let [old, new] = change
                .records()
                .map(|set| Some(Progress::of(&set?.metadata())));
            let [asked, asks] = change.records().map(|set| request(&set?.metadata()));
            if asked != asks || (old != new && new == Some(Progress::Pending)) {
                observer.notify_one();
            }
        });
        loop {
            let set = self.sets.record(&self.name);
            let serve = async {
                if let Some(request) = set.and_then(|set| request(&set.metadata())) {
                    self.until_applied(&request).await;
                }
                std::future::pending::<Infallible>().await
            };
            // This also ends the work when another replica finishes first.
            tokio::select! {
                biased;
                () = changed.notified() => {}
                never = serve => match never {},
            }
        }
    }

    async fn until_applied(&self, request: &str) {
        let mut left = None;
        for failures in 1..u32::MAX {
            let address = self.sleep.until_api_server().await;
            let round = tokio::select! {
                round = self.round(request, address, &mut left) => round,
                () = self.sleep.until_api_server_leaves(address) => continue,
            };
            let Err(error) = round else { return };
            // A new definition takes a moment to be served.
            if failures >= 4 && failures.is_power_of_two() {
                self.metrics.error("setup");
                warn!(%error, "could not apply the release's objects to the virtual cluster");
            }
            sleep(match failures {
                ..MANY_FAILURES => retry::delay(failures),
                _ => LONG_PAUSE,
            })
            .await;
        }
    }

    /// `left` is what has failed so far. Only that is tried again, so that a tenant's changes to
    /// the rest last.
    async fn round(
        &self,
        request: &str,
        address: IpAddr,
        left: &mut Option<Vec<Value>>,
    ) -> Result<(), BoxError> {
        let client = timeout(READ_LIMIT, self.administrator(address)).await??;
        let host = self.sets.cluster.kube_client();
        let source = Source::new(host, &self.namespace, &self.prefix);
        let objects = match left.clone() {
            Some(left) => left,
            None => timeout(READ_LIMIT, source.all(request)).await??,
        };
        let failures = apply(&client, objects).await;
        let outcome = Outcome {
            request: request.into(),
            problem: Failure::summary(&failures),
        };
        *left = Some(failures.into_iter().map(|it| it.object).collect());
        if outcome.problem.is_none() {
            info!("applied the release's objects to the virtual cluster");
        }

        let known = self.sets.record(&self.name);
        let known = known.map(|set| Progress::of(&set.metadata()));
        if known != outcome.problem.clone().map(Progress::Failing) {
            let patch = setup::record(Some(&outcome));
            self.sets.merge(&self.name, "", &patch).await?;
        }
        outcome.problem.map_or(Ok(()), |it| Err(it.message.into()))
    }

    async fn administrator(&self, address: IpAddr) -> Result<Client, BoxError> {
        let host = self.sets.cluster.kube_client();
        let keys = keys::Store::new(host, &self.namespace, &self.prefix);
        let text = keys.credentials().await?.remove(keys::SETUP_KUBECONFIG);
        // The parser's error would quote the token.
        let file = Kubeconfig::from_yaml(&text.unwrap_or_default())
            .map_err(|_| "the release's credentials are damaged")?;
        api_server::client(file, address).await
    }
}

/// The request that is still open, if there is one.
fn request(set: &Meta) -> Option<String> {
    let request = set.annotation(marks::SETUP)?;
    (Progress::of(set) != Progress::Done).then(|| request.to_owned())
}
