//! A virtual Node for each host node in use, with a heartbeat, until it is gone or unused.

use std::time::Duration;

use jiff::Timestamp;
use tracing::info;
use translate::json::Json;
use translate::node::{self, Keeper};
use translate::{Deletion, HostName, Key, Kind, Meta, Object, pod};

use super::{Direction, Error, Pass};
use crate::cache::collection;
use crate::cluster::Write;
use crate::context::Context;
use crate::job::Job;
use crate::queue::Priority;

/// How long an unused Node stays, so that one pod's replacement does not restart every DaemonSet's.
const UNUSED_GRACE: Duration = Duration::from_secs(15);

pub async fn reconcile(pass: &Pass<'_>) -> Result<(), Error> {
    let (job, tracker, nodes) = (pass.job, &pass.tracker, &pass.tenant.nodes);
    let (name, is_hosting) = (HostName::reported(job.key.name()), pass.tracker.hosting.has(job));
    let found = nodes.get(&job.key);
    let keeper = found.as_ref().map(|found| Keeper::of(found, &pass.options.endpoint));
    let is_ours = keeper == Some(Keeper::Podsyncer);
    // A preset `nodeName` is the tenant's word only, so it takes a host pod or the host's own node to make one.
    let is_wanted = is_ours || (pass.is_needed() && (is_hosting || pass.host.nodes.version(&name).is_some()));
    if !is_wanted || keeper == Some(Keeper::Kubelet) || (keeper == Some(Keeper::Nobody) && has_others_pods(pass)) {
        tracker.end_grace(job);
        return Ok(());
    }

    let host = pass.host.nodes.get(&name);
    if let Some(found) = found.as_ref().filter(|_| is_ours) {
        let may_be_gone = host.is_none() && !is_hosting && pass.host.nodes.is_readable();
        let is_gone = may_be_gone && pass.host.nodes.fetch(&name).await?.is_none();
        if is_gone || is_unused(pass).await? {
            let reason = if is_gone { "the host no longer has this Node" } else { "no pod uses it" };
            return Ok(nodes.delete(&job.key, &Deletion::of(&found.metadata, reason)).await?);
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

/// Who runs the Node of this name. One that the cache lacks is asked for only if `live`.
pub async fn keeper(cx: &Context, name: &str, live: bool) -> Result<Keeper, Error> {
    let key = Key::new("", name);
    let found = match cx.tenant.nodes.record(&key) {
        Some(record) if node::is_marked(&record.metadata()) => None,
        Some(record) => Some(record.open()),
        None if live => cx.tenant.nodes.fetch(&key).await?,
        None => None,
    };
    Ok(found.map_or(Keeper::Podsyncer, |found| Keeper::of(&found, &cx.options.endpoint)))
}

/// Whether pods that we don't run have started on this job's Node. If we adopted it, they would pass for lost ones.
fn has_others_pods(pass: &Pass<'_>) -> bool {
    let name = pass.job.key.name();
    let uncopied = |key: &Key| pass.host.pods.version(&pass.settings.host_name(Kind::Pod, key)).is_none();
    let pods = pass.tenant.pods.select(|key, record| record.mentions(name) && uncopied(key));
    pods.iter().map(|(_, record)| record.open()).any(|it| it.spec["nodeName"] == name && pod::is_placed(&it))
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
