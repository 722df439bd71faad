//! What the operator's commands read and do. None of it needs a running syncer.

mod cleanup;
mod doctor;
mod pods;
mod presence;

use std::path::Path;
use std::sync::Arc;

use engine::cluster::Cluster;
use model::Side;

pub use self::cleanup::{Leftover, Leftovers};
pub use self::doctor::{Finding, Ranges, Verdict, doctor};
pub use self::pods::pods;
pub use self::presence::Presence;
use crate::error::Error;
pub use crate::sleep::DOCTOR_AGENT;

/// The way to one of the clusters.
pub enum Access<'a> {
    /// A kubeconfig; if none, the usual search, then the in-cluster account.
    Kubeconfig(Option<&'a Path>),
    /// A client that is already made, and what to call the way that it takes.
    Client(kube::Client, &'a str),
}

async fn connect(side: Side, access: &Access<'_>) -> Result<Arc<Cluster>, Error> {
    Ok(Arc::new(match access {
        Access::Kubeconfig(path) => crate::connect::connect(side, *path, &Arc::default()).await?,
        Access::Client(client, _) => Cluster::with_client(side, client.clone(), Arc::default()),
    }))
}
