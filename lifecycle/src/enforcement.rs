//! Finds out whether the host enforces NetworkPolicies, which it accepts either way.
//!
//! The syncer's pod connects to two ports of the control plane's pod. Both listen, and the chart's
//! policy admits it to only one.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use k8s_openapi::api::networking::v1::NetworkPolicy;
use syncer::inspect::{Finding, Verdict};
use tokio::time::timeout;
use translate::json::Json;

use crate::error::{During, Result, require};
use crate::exec::{in_syncer, ready_pod};
use crate::tenant::Tenant;
use crate::tunnel::API_SERVER;
use crate::volume::pod::HELPER;

/// The kubelet probes the controller manager there.
const CLOSED_PORT: u16 = 10257;
const LIMIT: Duration = Duration::from_secs(10);

/// Never a failure: a tenant works on such a host, and its operator may trust it.
pub async fn check(tenant: &Tenant) -> Finding {
    let warning = |seen: String, fix: &str| (seen, Verdict::Warning(fix.into()));
    let outcome = timeout(LIMIT, attempt(tenant)).await;
    let (seen, verdict) = match outcome.during("connect").and_then(|it| it) {
        Ok(Outcome::Blocked) => (
            "the host blocks a connection that they forbid".into(),
            Verdict::Ok,
        ),
        Ok(Outcome::Passed) => warning(
            "the host let through a connection that they forbid, so the tenant's pods can reach other tenants and the host's network".into(),
            "use a network plugin that enforces NetworkPolicies, and look for a policy in the namespace that allows everything",
        ),
        Ok(Outcome::NoPolicy) => warning(
            "the release has none, so the tenant's pods can reach other tenants and the host's network".into(),
            "set networkPolicy.enabled=true",
        ),
        Err(error) => warning(
            format!("could not find out whether the host enforces them: {error}"),
            "make sure that the host's network plugin does",
        ),
    };
    Finding {
        check: "network policies".into(),
        seen,
        verdict,
    }
}

/// Tells the operator what [`check`] finds, unless all is well.
pub async fn warn(tenant: &Tenant) {
    let Finding {
        check,
        seen,
        verdict,
    } = check(tenant).await;
    if let Verdict::Warning(fix) = verdict {
        tenant.place.say(format!("Warning: {check}: {seen}; {fix}"));
    }
}

enum Outcome {
    Blocked,
    Passed,
    NoPolicy,
}

async fn attempt(tenant: &Tenant) -> Result<Outcome> {
    let place = &tenant.place;
    let policies = place.objects::<NetworkPolicy>();
    if policies.list(&place.selector("syncer")).await?.is_empty() {
        return Ok(Outcome::NoPolicy);
    }
    require!(
        tenant.has_control_plane(),
        "that takes the chart's own control plane"
    );
    let server = ready_pod(place, "control-plane").await?;
    let address: IpAddr =
        (server["status"]["podIP"].text().parse()).during("read the control plane's address")?;
    let [open, closed] =
        [API_SERVER.port, CLOSED_PORT].map(|port| SocketAddr::new(address, port).to_string());

    let reached = in_syncer(place, &[HELPER, "reach", &open, &closed]).await?;
    let reached = String::from_utf8_lossy(&reached);
    let has_reached = |address: &str| reached.lines().any(|line| line == address);
    if has_reached(&closed) {
        return Ok(Outcome::Passed);
    }
    require!(
        has_reached(&open),
        "the syncer does not reach {open} either, which they allow"
    );
    Ok(Outcome::Blocked)
}
