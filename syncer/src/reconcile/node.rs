//! A Ready virtual Node for each host node in use.

use jiff::Timestamp;
use tracing::info;
use translate::node;

use super::{Direction, Error, Pass};
use crate::cluster::Write;

pub async fn reconcile(pass: &Pass<'_>) -> Result<(), Error> {
    let (key, nodes) = (&pass.job.key, &pass.tenant.nodes);
    if !pass.tracker.is_needed(pass.job) {
        return Ok(());
    }
    let version = &pass.features.known(&pass.host.cluster).await?.version;
    let wanted = node::virtual_node(&pass.settings, &pass.options.endpoint, key.name(), version, Timestamp::now());
    let mut found = if let Some(found) = nodes.get(key) {
        found
    } else {
        let created = nodes.create(key, &wanted).await?;
        info!(node = %key, "created virtual node");
        pass.wrote(Direction::Up);
        created
    };
    let diff = node::diff(&wanted, &found);
    if !diff.is_empty() {
        found = nodes.write(key, "", Write::diff(&diff, &found.metadata)).await?;
    }
    if let Some(patch) = node::status_patch(&wanted, &found) {
        nodes.write(key, "status", Write::merge_patch(&patch)).await?;
        pass.wrote(Direction::Up);
    }
    Ok(())
}
