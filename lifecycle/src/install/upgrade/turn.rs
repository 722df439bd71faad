//! Keeps two upgrades of a tenant apart from start to end. Helm does so only while it runs, and
//! calls a revision `deployed` before anyone knows that it works.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use serde_json::json;
use tokio::time::{Instant, sleep};
use translate::marks::UPGRADING;

use crate::error::Result;
use crate::helm;
use crate::objects::Metadata;
use crate::tenant::Tenant;

/// How long a command that was killed holds up the next.
const TERM: Duration = Duration::from_secs(30);
const RENEWAL: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_secs(1);

/// How often taking the turn starts over because the Deployment has changed.
const ATTEMPTS: usize = 10;

/// Fails if another command has the turn, and waits out that of one that was killed. Returns the
/// version of the Deployment that showed it.
pub async fn require_free(tenant: &Tenant) -> Result<String> {
    let deployments = tenant.place.objects::<Deployment>();
    let name = tenant.syncer.object_name();
    let mut syncer = deployments.get(name).await?;
    let mark = syncer.annotation(UPGRADING).to_owned();
    let end = Instant::now() + time_left(&mark, Timestamp::now());
    while Instant::now() < end {
        sleep(POLL).await;
        syncer = deployments.get(name).await?;
        if syncer.annotation(UPGRADING) != mark {
            return Err(helm::lost(&tenant.place));
        }
    }
    let version = syncer["metadata"]["resourceVersion"].as_str();
    Ok(version.unwrap_or_default().into())
}

/// Takes the turn, and keeps it until `work` ends.
pub async fn during(tenant: &Tenant, work: impl Future<Output = Result<()>>) -> Result<()> {
    let mut attempts = 1..ATTEMPTS;
    loop {
        let version = require_free(tenant).await?;
        match write(tenant, Some(Timestamp::now() + TERM), Some(version)).await {
            Err(error) if error.code() == Some(409) && attempts.next().is_some() => {}
            taken => break taken?,
        }
    }
    // If a write fails, the mark lapses by itself, which is no reason to leave the work half done.
    let renew = async {
        loop {
            sleep(RENEWAL).await;
            let _ = write(tenant, Some(Timestamp::now() + TERM), None).await;
        }
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        never = renew => never,
    };
    let _ = write(tenant, None, None).await;
    outcome
}

async fn write(tenant: &Tenant, until: Option<Timestamp>, version: Option<String>) -> Result<()> {
    let mut patch = json!({"metadata": {"annotations": {UPGRADING: until}}});
    if let Some(version) = version {
        patch["metadata"]["resourceVersion"] = version.into();
    }
    let deployments = tenant.place.objects::<Deployment>();
    let name = tenant.syncer.object_name();
    deployments.merge(name, &patch).await.map(drop)
}

/// Never more than a term, since the writer's clock may be ahead.
fn time_left(mark: &str, now: Timestamp) -> Duration {
    let until = mark.parse().unwrap_or(now);
    let left = Duration::try_from(now.duration_until(until));
    left.unwrap_or_default().min(TERM)
}

#[test]
fn turn_lasts_until_its_deadline_and_at_most_a_term() {
    let now = "2030-01-01T00:00:00Z".parse().unwrap();
    assert_eq!(time_left("2030-01-01T00:00:07Z", now).as_secs(), 7);
    assert_eq!(time_left("2031-01-01T00:00:00Z", now), TERM);
    for lapsed in ["", "soon", "2029-12-31T23:59:59Z"] {
        assert_eq!(time_left(lapsed, now), Duration::ZERO);
    }
}
