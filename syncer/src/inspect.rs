//! What the operator's commands read and do. None of it needs a running syncer.

mod cleanup;
mod doctor;
mod pods;

use std::path::Path;
use std::sync::Arc;

use engine::cluster::Cluster;
use model::Side;

pub use self::cleanup::{Leftover, Leftovers};
pub use self::doctor::{Finding, Verdict, doctor};
pub use self::pods::pods;
use crate::error::Error;

async fn connect(side: Side, kubeconfig: Option<&Path>) -> Result<Arc<Cluster>, Error> {
    Ok(Arc::new(crate::connect::connect(side, kubeconfig, &Arc::default()).await?))
}
