//! What the syncer does for a control plane that the chart installed: it renews the certificates,
//! and tells Prometheus of them and of the scheduled backups. Every replica does, with or without
//! the virtual API server.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use engine::cache::Cache;
use engine::{Builder, Host, Metrics, clock};
use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keys::{Change, Store};
use kube::Api;
use prometheus::IntGaugeVec;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tower::BoxError;
use tracing::{info, warn};
use translate::HostName;
use translate::resources::SERVICE;
use translate::service::Reserved;

use crate::server::wake::WakeListener;
use crate::watches;

/// The least time between two checks.
const SHORTEST_PAUSE: Duration = Duration::from_secs(10);
/// A check takes five calls, so it is rare unless a renewal is due or a pod of the chart has
/// changed. Whoever changes the keys also touches those pods.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const TIME_LIMIT: Duration = Duration::from_secs(30);

pub struct Caretaker {
    namespace: String,
    /// What the names of the release's objects begin with.
    prefix: String,
    pods: Arc<Cache<Host>>,
    services: Arc<Cache<Host>>,
    /// The API server's certificate covers its address.
    api_service: HostName,
    listener: Arc<WakeListener>,
    metrics: Arc<Metrics>,
    certificates: IntGaugeVec,
    backups: IntGaugeVec,
}

impl Caretaker {
    pub fn new(builder: &mut Builder, prefix: &str, listener: Arc<WakeListener>) -> Self {
        let metrics = builder.metrics.clone();
        let help = "When the first of the control plane's certificates expires, and when it is due for renewal.";
        let certificates = metrics.gauges("certificate_timestamp_seconds", help, "event", &[]);
        let help = "When a backup was last scheduled, and when one last succeeded.";
        let backups = metrics.gauges("backup_timestamp_seconds", help, "event", &[]);
        let namespace = builder.tenancy.host_namespace.clone();
        let pods = builder.watch(watches::CHART_PODS);
        let services = builder.watch(watches::HOST_SERVICES);
        let api_service = builder.tenancy.host_name(SERVICE, &Reserved::Api.key());
        Self {
            namespace,
            prefix: prefix.into(),
            pods,
            services,
            api_service,
            listener,
            metrics,
            certificates,
            backups,
        }
    }

    pub async fn run(self) -> Infallible {
        let changed = Arc::new(Notify::new());
        let observer = changed.clone();
        self.pods.subscribe(move |_| observer.notify_one());
        let observer = changed.clone();
        let name = self.api_service.clone();
        self.services.subscribe(move |change| {
            if change.name == name {
                observer.notify_one();
            }
        });
        loop {
            let pause = timeout(TIME_LIMIT, self.check())
                .await
                .unwrap_or_else(|elapsed| Err(elapsed.into()));
            let pause = pause.unwrap_or_else(|error| {
                self.metrics.error("certificate");
                warn!(%error, "could not check the control plane's certificates and backups");
                Duration::ZERO
            });
            let _ = timeout(pause, changed.notified()).await;
            sleep(SHORTEST_PAUSE).await;
        }
    }

    /// Returns how long it is until the next check.
    async fn check(&self) -> Result<Duration, BoxError> {
        let client = self.pods.cluster.kube_client();
        let now = clock::now();
        let store = Store::new(client.clone(), &self.namespace, &self.prefix);
        let renewal = store.renew(Change::None, now).await;
        // A tenant must be able to wake even while its certificates can't be renewed.
        let (serving, client_cas) = match &renewal {
            Ok(renewal) => (renewal.serving.clone(), renewal.client_cas.clone()),
            Err(_) => (
                keys::serving(&store.credentials().await?),
                store.authority().await?.client_cas()?,
            ),
        };
        self.listener.set_keys(&serving, &client_cas)?;
        let renewal = renewal?;
        self.certificates
            .with_label_values(&["expiry"])
            .set(renewal.expires.as_second());
        self.certificates
            .with_label_values(&["renewal"])
            .set(renewal.due.as_second());
        if renewal.changed {
            info!(expires = %renewal.expires, "renewed the control plane's certificates");
        }

        let name = format!("{}-backup", self.prefix);
        let cron_job = Api::<CronJob>::namespaced(client, &self.namespace)
            .get_opt(&name)
            .await?;
        self.backups.reset();
        if let Some(status) = cron_job.and_then(|it| it.status) {
            let seconds = |time: Option<Time>| time.map_or(0, |time| time.0.as_second());
            self.backups
                .with_label_values(&["scheduled"])
                .set(seconds(status.last_schedule_time));
            self.backups
                .with_label_values(&["succeeded"])
                .set(seconds(status.last_successful_time));
        }
        // If it is overdue even now, the operator's own CA is about to expire, and no check can
        // help.
        Ok(now
            .duration_until(renewal.due)
            .try_into()
            .map_or(LONGEST_PAUSE, |left: Duration| left.min(LONGEST_PAUSE)))
    }
}
