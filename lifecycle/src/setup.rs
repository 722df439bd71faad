//! The commands' side of [`translate::setup`].

use std::time::Duration;

use k8s_openapi::api::apps::v1::StatefulSet;
use tokio::time::Instant;
use translate::marks;
use translate::setup::{self, Outcome, Progress};

use crate::error::{Result, unmet};
use crate::objects::{Metadata, parsed};
use crate::tenant::Tenant;
use crate::wait::Wait;

/// How long an object may be rejected. A new definition, or a new namespace's service account,
/// takes a moment.
const PATIENCE: Duration = Duration::from_secs(15);

/// Waits until the syncer has applied the chart's objects and the `manifests`.
pub async fn until_applied(tenant: &Tenant, wait: &mut Wait<'_>) -> Result<()> {
    if !tenant.has_control_plane() {
        return Ok(());
    } else if tenant.syncer["spec"]["replicas"] == 0 {
        let notice = "The syncer is stopped. It applies RBAC, DNS and the manifests once it runs";
        tenant.place.say(notice);
        return Ok(());
    }
    let sets = tenant.place.objects::<StatefulSet>();
    let name = tenant.control_plane()?.object_name();
    let mut rejected_since = None;
    let probe = async || {
        let problem = match Progress::of(&parsed(&sets.get(name).await?).metadata) {
            Progress::Done => return Ok(Ok(())),
            Progress::Pending => {
                return Err(unmet!(
                    "the syncer has not applied them; check that its image is of this command's version"
                ));
            }
            Progress::Failing(problem) => problem,
        };
        let error = unmet!("could not apply {}", problem.message);
        rejected_since = problem
            .is_rejection
            .then(|| rejected_since.unwrap_or_else(Instant::now));
        match rejected_since {
            Some(since) if since.elapsed() > PATIENCE => Ok(Err(error)),
            _ => Err(error),
        }
    };
    let what = "the virtual cluster's first objects";
    wait.on(&["syncer"]).until(what, probe).await?
}

/// Waits for what an upgrade left for a sleeping tenant, as it was read before it was woken. An
/// object that is refused does not keep the command from its own work.
pub async fn catch_up(tenant: &Tenant, wait: &mut Wait<'_>) {
    let is_pending = |set| Progress::of(&parsed(set).metadata) == Progress::Pending;
    if tenant.control_plane().is_ok_and(is_pending)
        && let Err(error) = until_applied(tenant, wait).await
    {
        tenant.place.say(format!("Warning: {error}"));
    }
}

/// Has the syncer apply nothing to a cluster that a restore is about to replace. A claim among the
/// `manifests` would take the name of a restored one on the host.
pub async fn postpone(tenant: &Tenant) -> Result<()> {
    let outcome = Outcome {
        request: tenant.control_plane()?.annotation(marks::SETUP).into(),
        problem: None,
    };
    record(tenant, Some(&outcome)).await
}

/// Has the syncer apply everything again.
pub async fn repeat(tenant: &Tenant) -> Result<()> {
    record(tenant, None).await
}

async fn record(tenant: &Tenant, outcome: Option<&Outcome>) -> Result<()> {
    let sets = tenant.place.objects::<StatefulSet>();
    let name = tenant.control_plane()?.object_name();
    sets.merge(name, &setup::record(outcome)).await.map(drop)
}
