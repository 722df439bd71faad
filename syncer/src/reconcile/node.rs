//! A virtual Node for each host node in use, with a heartbeat, until it is gone or unused.

use std::time::Duration;

use jiff::Timestamp;
use tracing::info;
use translate::json::Json;
use translate::{HostName, Kind, Meta, Object, node};

use super::{Direction, Error, Pass};
use crate::cache::collection;
use crate::cluster::Write;
use crate::job::Job;
use crate::queue::Priority;

/// How long an unused Node stays, so that one pod's replacement does not restart every DaemonSet's.
const UNUSED_GRACE: Duration = Duration::from_secs(15);

pub async fn reconcile(pass: &Pass<'_>) -> Result<(), Error> {
    let (job, tracker, nodes) = (pass.job, &pass.tracker, &pass.tenant.nodes);
    let (name, is_hosting) = (HostName::reported(job.key.name()), pass.tracker.hosting.has(job));
    let found = nodes.get(&job.key);
    let is_ours = found.as_ref().is_some_and(|found| node::is_ours(&pass.settings, &found.metadata));
    // A preset `nodeName` is the tenant's word only, so it takes a host pod or the host's own node to make one.
    let is_wanted = is_ours || (pass.is_needed() && (is_hosting || pass.host.nodes.version(&name).is_some()));
    if !is_wanted {
        tracker.end_grace(job);
        return Ok(());
    }

    let host = pass.host.nodes.get(&name);
    if let Some(found) = found.as_ref().filter(|_| is_ours) {
        let may_be_gone = host.is_none() && !is_hosting && pass.host.nodes.is_readable();
        if (may_be_gone && pass.host.nodes.fetch(&name).await?.is_none()) || is_unused(pass).await? {
            nodes.delete(&job.key, &found.metadata.uid, None).await?;
            info!(node = %name, "retired virtual node");
            return Ok(());
        }
    }

    let host = match host {
        Some(host) => host,
        None => node::stand_in(name.as_str(), &pass.features.known(&pass.host.cluster).await?.version),
    };
    let wanted = node::virtual_node(&pass.settings, &pass.options.endpoint, &host, Timestamp::now());
    let shown = show(pass, &wanted, found).await?;
    // Once for each incarnation of the Node; from then on the heartbeat keeps its own time.
    let (heartbeat, incarnation) = (Job::new(Kind::Lease, job.key.clone()), (translate::fingerprint(&shown.uid), 0));
    if !tracker.is_settled(&heartbeat, Some(incarnation)) {
        tracker.set_settled(&heartbeat, Some(incarnation));
        tracker.queue.add(heartbeat, Priority::Normal);
    }
    Ok(())
}

/// Deleting a Node has its pods collected, so the server is asked before that.
async fn is_unused(pass: &Pass<'_>) -> Result<bool, Error> {
    if pass.is_needed() {
        pass.tracker.end_grace(pass.job);
        return Ok(false);
    }
    if let Some(left) = pass.tracker.grace_left(pass.job, UNUSED_GRACE) {
        pass.again_in(left);
        return Ok(false);
    }
    let path = format!("{}?fieldSelector=spec.nodeName%3D{}", collection(Kind::Pod, ""), pass.job.key.name());
    let pods = pass.tenant.cluster.read_json(&path).await?;
    let keeps = |pod: &serde_json::Value| {
        serde_json::from_value(pod["metadata"].clone()).is_ok_and(|pod| node::keeps_in_use(&pod))
    };
    Ok(!pods["items"].items().iter().any(keeps))
}

async fn show(pass: &Pass<'_>, wanted: &Object, found: Option<Object>) -> Result<Meta, Error> {
    let (key, nodes) = (&pass.job.key, &pass.tenant.nodes);
    let mut found = if let Some(found) = found {
        found
    } else {
        let created = nodes.create(key, wanted).await?;
        info!(node = %key, "created virtual node");
        pass.wrote(Direction::Up);
        created
    };
    for (subresource, diff) in [("", node::diff as fn(&Object, &Object) -> _), ("status", node::status_diff)] {
        let diff = diff(wanted, &found);
        if !diff.is_empty() {
            found = nodes.write(key, subresource, Write::diff(&diff, &found.metadata)).await?;
            pass.wrote(Direction::Up);
        }
    }
    Ok(found.metadata)
}

/// Renews a Node's Lease.
pub async fn heartbeat(pass: &Pass<'_>) -> Result<(), Error> {
    let Some(node) = pass.tenant.nodes.record(&pass.job.key) else {
        pass.tracker.set_settled(pass.job, None);
        return Ok(());
    };
    let (cluster, leases) = (&pass.tenant.cluster, collection(Kind::Lease, "kube-node-lease"));
    let lease = node::lease(&node.metadata(), Timestamp::now());
    match cluster.write(&format!("{leases}/{}", pass.job.key.name()), Write::merge_patch(&lease)).await {
        Err(error) if error.is_gone() => cluster.write(&leases, Write::create(&lease)).await?,
        renewed => renewed?,
    };
    pass.again_in(Duration::from_secs(node::LEASE_SECONDS / 4));
    Ok(())
}
