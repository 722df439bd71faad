//! What the syncer does for a control plane that the chart installed: it renews the certificates, and tells Prometheus
//! of them and of the scheduled backups. Every replica does, with or without the virtual API server.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use engine::cluster::Cluster;
use engine::{Metrics, clock};
use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keys::{Change, Store};
use kube::Api;
use tokio::time::{sleep, timeout};
use tower::BoxError;
use tracing::{info, warn};

/// A tenth of the shortest lifetime that the chart allows.
const INTERVAL: Duration = Duration::from_secs(30);

/// `prefix` is what the names of the release's objects begin with.
pub async fn tend(host: Arc<Cluster>, namespace: String, prefix: String, metrics: Arc<Metrics>) -> Infallible {
    let help = "When the first of the control plane's certificates expires, and when it is due for renewal.";
    let certificates = metrics.gauges("certificate_timestamp_seconds", help, "event", &[]);
    let help = "When a backup was last scheduled, and when one last succeeded.";
    let backups = metrics.gauges("backup_timestamp_seconds", help, "event", &[]);
    let check = async || {
        let renewal = Store::new(host.kube_client(), &namespace, &prefix).renew(Change::None, clock::now()).await?;
        certificates.with_label_values(&["expiry"]).set(renewal.expires.as_second());
        certificates.with_label_values(&["renewal"]).set(renewal.due.as_second());
        if renewal.changed {
            info!(expires = %renewal.expires, "renewed the control plane's certificates");
        }
        let cron_job =
            Api::<CronJob>::namespaced(host.kube_client(), &namespace).get_opt(&format!("{prefix}-backup")).await?;
        backups.reset();
        if let Some(status) = cron_job.and_then(|it| it.status) {
            let seconds = |time: Option<Time>| time.map_or(0, |time| time.0.as_second());
            backups.with_label_values(&["scheduled"]).set(seconds(status.last_schedule_time));
            backups.with_label_values(&["succeeded"]).set(seconds(status.last_successful_time));
        }
        Ok::<_, BoxError>(())
    };
    loop {
        if let Err(error) = timeout(INTERVAL, check()).await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            metrics.error("certificate");
            warn!(%error, "could not check the control plane's certificates and backups");
        }
        sleep(INTERVAL).await;
    }
}
