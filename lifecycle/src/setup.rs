//! The commands' side of [`translate::setup`].

use std::time::Duration;

use k8s_openapi::api::apps::v1::StatefulSet;
use tokio::time::Instant;
use translate::marks;
use translate::setup::{self, Outcome, Problem, Progress};

use crate::error::{Error, Result, unmet};
use crate::objects::{Metadata, parsed};
use crate::tenant::Tenant;
use crate::wait::Wait;

/// How long an object may be rejected. A new definition, or a new namespace's service account,
/// takes a moment.
const PATIENCE: Duration = Duration::from_secs(15);
/// How long a command that has other work waits for the objects. A tenant's webhook may be down for
/// good.
const CATCHING_UP: Duration = Duration::from_secs(60);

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
        let error = failed(&problem);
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

/// Waits for the objects that an upgrade left to apply while the tenant slept. `tenant` is as it was
/// before it was woken. An object that fails is only a warning, since the syncer keeps trying.
pub async fn catch_up(tenant: &Tenant, limit: Duration) {
    let place = &tenant.place;
    let progress = |set| Progress::of(&parsed(set).metadata);
    let outcome = match tenant.control_plane().map_or(Progress::Done, progress) {
        Progress::Done => Ok(()),
        Progress::Pending => {
            until_applied(tenant, &mut Wait::new(place, limit.min(CATCHING_UP))).await
        }
        Progress::Failing(problem) => Err(failed(&problem)),
    };
    if let Err(error) = outcome {
        place.say(format!("Warning: {error}"));
    }
}

fn failed(problem: &Problem) -> Error {
    unmet!("could not apply {}", problem.message)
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
