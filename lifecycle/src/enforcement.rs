//! Finds out whether the host enforces NetworkPolicies, which it accepts either way.
//!
//! The syncer's pod connects to two ports of the control plane's pod. Both listen, and the chart's
//! policy admits it to only one.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::Api;
use kube::api::AttachParams;
use syncer::inspect::{Finding, Verdict};
use tokio::time::timeout;
use translate::json::Json;

use crate::error::{During, Result, require, unmet};
use crate::exec::{succeeds, text};
use crate::host::Place;
use crate::objects::Metadata;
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

    let syncer = ready_pod(place, "syncer").await?;
    let name = syncer.object_name();
    let pods = Api::<Pod>::namespaced(place.host.client.clone(), &place.namespace);
    let parameters = AttachParams::default().container("syncer");
    let mut process = pods
        .exec(name, [HELPER, "reach", &open, &closed], &parameters)
        .await
        .during(format!("run a command in the pod {name}"))?;
    let output = text(process.stdout());
    let reached = tokio::try_join!(succeeds(&mut process), output)?.1;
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

async fn ready_pod(place: &Place, component: &str) -> Result<serde_json::Value> {
    let pods = place.objects::<Pod>();
    let found = pods.list(&place.selector(component)).await?;
    (found.into_iter().find(Metadata::is_ready))
        .ok_or_else(|| unmet!("no {component} pod is ready"))
}
