//! Takes the CAs of people who were removed out of `extension-apiserver-authentication`.
//!
//! The kubelet endpoint and extension API servers trust every CA there, and an API server only ever
//! adds to them. `podsyncer revoke` can't do this while the tenant sleeps.
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/controlplane/controller/clusterauthenticationtrust/cluster_authentication_trust_controller.go>

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use engine::cache::Cache;
use engine::{Builder, Host, Virtual};
use keys::Store;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tower::BoxError;
use tracing::debug;
use translate::fields::{ConfigData, Json};

use crate::watches;

/// The least time between two checks. A tenant can cause one at will.
const PAUSE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(30);
const TIME_LIMIT: Duration = Duration::from_secs(10);

pub struct Pruner {
    namespace: String,
    /// What the names of the release's objects begin with.
    prefix: String,
    /// Whoever changes the keys also touches these.
    pods: Arc<Cache<Host>>,
    published: Arc<Cache<Virtual>>,
}

impl Pruner {
    pub fn new(builder: &mut Builder, prefix: &str) -> Self {
        Self {
            namespace: builder.tenancy.host_namespace.clone(),
            prefix: prefix.into(),
            pods: builder.watch(watches::CHART_PODS),
            published: builder.watch(watches::AUTHENTICATION),
        }
    }

    pub async fn run(self) -> Infallible {
        let changed = Arc::new(Notify::new());
        let observer = changed.clone();
        self.pods.subscribe(move |_| observer.notify_one());
        let observer = changed.clone();
        self.published.subscribe(move |_| observer.notify_one());
        loop {
            let outcome = timeout(TIME_LIMIT, self.prune()).await;
            match outcome.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(()) => changed.notified().await,
                // This is usual while the tenant sleeps.
                Err(error) => {
                    debug!(%error, "could not prune the published client CAs");
                    let _ = timeout(RETRY, changed.notified()).await;
                }
            }
            sleep(PAUSE).await;
        }
    }

    async fn prune(&self) -> Result<(), BoxError> {
        let Some(published) = self.published.get(&watches::authentication_key()) else {
            return Ok(());
        };
        let published = published.field(ConfigData::data)["client-ca-file"].text();
        // Most tenants have no person's CA, and then this takes no call.
        if keys::without_former_people(published, "")?.is_none() {
            return Ok(());
        }
        let host = self.pods.cluster.kube_client();
        Store::new(host, &self.namespace, &self.prefix)
            .unpublish_former_people(self.published.cluster.kube_client())
            .await?;
        Ok(())
    }
}
