//! Reads a kubeconfig.

use std::path::Path;
use std::sync::Arc;

use engine::Metrics;
use engine::cluster::Cluster;
use model::Side;

use crate::error::Fault;

pub async fn connect(
    side: Side,
    path: Option<&Path>,
    metrics: &Arc<Metrics>,
) -> Result<Cluster, Fault> {
    Cluster::connect(side, path, metrics.clone())
        .await
        .map_err(|source| Fault::Kubeconfig {
            side,
            path: path
                .map(|path| format!(" {}", path.display()))
                .unwrap_or_default(),
            source,
        })
}
