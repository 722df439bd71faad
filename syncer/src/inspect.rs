//! What the operator's commands read and do. None of it needs a running syncer.

mod cleanup;
mod doctor;
mod pods;

use std::path::Path;
use std::sync::Arc;

use translate::{Kind, Object, Settings, marks};

pub use self::cleanup::Leftovers;
pub use self::doctor::{Finding, Verdict, doctor};
pub use self::pods::pods;
use crate::cache::{METADATA_LIST, collection};
use crate::cluster::{self, Cluster, JSON};
use crate::metrics::Metrics;
use crate::{Error, daemon};

async fn connect(side: &'static str, kubeconfig: Option<&Path>) -> Result<Cluster, Error> {
    Ok(daemon::connect(side, kubeconfig, &Arc::new(Metrics::new()?)).await?)
}

/// Lists what this cluster's syncer made on the host.
async fn list_ours(host: &Cluster, settings: &Settings, kind: Kind) -> Result<Vec<Object>, cluster::Error> {
    list(host, kind, &settings.host_namespace, &format!("{}={}", marks::CLUSTER, settings.cluster)).await
}

/// Lists a collection page by page. Only pods and Leases come with more than their metadata.
async fn list(cluster: &Cluster, kind: Kind, namespace: &str, labels: &str) -> Result<Vec<Object>, cluster::Error> {
    let accept = if matches!(kind, Kind::Pod | Kind::Lease) { JSON } else { METADATA_LIST };
    cluster.list(&collection(kind, namespace), &[("labelSelector", labels)], accept).await
}
