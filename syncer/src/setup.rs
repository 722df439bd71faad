//! Applies the chart's objects and the operator's `manifests` to the virtual cluster; see
//! [`translate::setup`].
//!
//! It signs in as an administrator, since the syncer's own rights are among those objects. Every
//! replica does, in the background: a tenant's broken webhook may refuse an object, and must not
//! keep the syncer from starting.

mod apply;
mod objects;

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use engine::cache::Cache;
use engine::{Builder, Host, Metrics, retry};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::timeout;
use tower::BoxError;
use tracing::{info, warn};
use translate::setup::{self, Outcome, Progress};
use translate::{HostName, marks};

pub use self::apply::{Failure, apply};
pub use self::objects::Source;
use crate::server::wake;
use crate::sleep::Sleep;
use crate::watches;

/// A round that has failed this often in a row is unlikely to pass soon, and each takes calls to
/// the host.
const MANY_FAILURES: u32 = 16;
const LONG_PAUSE: Duration = Duration::from_secs(120);
const TIME_LIMIT: Duration = Duration::from_secs(600);

pub(crate) struct Installer {
    sleep: Arc<Sleep>,
    sets: Arc<Cache<Host>>,
    name: HostName,
    namespace: String,
    /// What the names of the release's objects begin with.
    prefix: String,
    metrics: Arc<Metrics>,
    /// A request, and those of its objects that have failed. Only they are tried again, so that a
    /// tenant's changes to the others last.
    left: Option<(String, Vec<Value>)>,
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
            left: None,
        }
    }

    pub async fn run(mut self) -> Infallible {
        let changed = Arc::new(Notify::new());
        let observer = changed.clone();
        self.sets.subscribe(move |_| observer.notify_one());
        let mut failures = 0_u32;
        loop {
            let address = self.sleep.until_api_server().await;
            let round = timeout(TIME_LIMIT, self.round(address)).await;
            let Err(error) = round.unwrap_or_else(|elapsed| Err(elapsed.into())) else {
                failures = 0;
                changed.notified().await;
                continue;
            };
            failures = failures.saturating_add(1);
            // A new definition takes a moment to be served.
            if failures >= 4 && failures.is_power_of_two() {
                self.metrics.error("setup");
                warn!(%error, "could not apply the release's objects to the virtual cluster");
            }
            let pause = match failures {
                ..MANY_FAILURES => retry::delay(failures),
                _ => LONG_PAUSE,
            };
            let request = self.request();
            let is_new = async {
                while self.request() == request {
                    changed.notified().await;
                }
            };
            if timeout(pause, is_new).await.is_ok() {
                failures = 0;
            }
        }
    }

    /// The request that is still open, if there is one.
    fn request(&self) -> Option<String> {
        let set = self.sets.record(&self.name)?.metadata();
        let request = set.annotation(marks::SETUP)?;
        (Progress::of(&set) != Progress::Done).then(|| request.to_owned())
    }

    async fn round(&mut self, address: IpAddr) -> Result<(), BoxError> {
        let Some(request) = self.request() else {
            self.left = None;
            return Ok(());
        };
        let client = self.administrator(address).await?;
        let objects = match self.left.take() {
            Some((of, left)) if of == request => left,
            _ => {
                let host = self.sets.cluster.kube_client();
                let source = Source::new(host, &self.namespace, &self.prefix);
                source.all(&request).await?
            }
        };
        let failures = apply(&client, objects).await;
        let problem = Failure::summary(&failures);
        let left = failures.into_iter().map(|it| it.object).collect();
        self.left = Some((request.clone(), left));

        let outcome = Outcome { request, problem };
        let known = self.sets.record(&self.name);
        let known = known.map(|set| Progress::of(&set.metadata()));
        if known != outcome.problem.clone().map(Progress::Failing) {
            let patch = setup::record(Some(&outcome));
            self.sets.merge(&self.name, "", &patch).await?;
        }
        if let Some(problem) = outcome.problem {
            return Err(problem.message.into());
        }
        self.left = None;
        info!("applied the release's objects to the virtual cluster");
        Ok(())
    }

    /// It goes to the pod, which answers some seconds before the Service leads there.
    async fn administrator(&self, address: IpAddr) -> Result<Client, BoxError> {
        let host = self.sets.cluster.kube_client();
        let keys = keys::Store::new(host, &self.namespace, &self.prefix);
        let text = keys.credentials().await?.remove(keys::SETUP_KUBECONFIG);
        // The parser's error would quote the token.
        let file = Kubeconfig::from_yaml(&text.unwrap_or_default())
            .map_err(|_| "the release's credentials are damaged")?;
        let mut config =
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        config.tls_server_name = config.cluster_url.host().map(str::to_owned);
        config.cluster_url = format!("https://{}", SocketAddr::new(address, wake::PORT)).parse()?;
        config.proxy_url = None;
        Ok(config.try_into()?)
    }
}
