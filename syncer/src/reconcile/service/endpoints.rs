//! Hand-written EndpointSlices, and the one that leads pods to the virtual API server.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use translate::service::{Pinned, endpoints};
use translate::{Kind, Object, Refusal};

use crate::reconcile::mirror::Mirror;
use crate::reconcile::{Error, Pass};

/// How often the virtual API server's name is looked up again.
const LOOKUP_INTERVAL: Duration = Duration::from_secs(15);

/// How often an endpoint that is allowed only as the tenant's own pod is checked again.
const RECHECK_INTERVAL: Duration = Duration::from_secs(5);

pub async fn reconcile(pass: &Pass<'_>) -> Result<(), Error> {
    let wanted = |original: Option<&Object>, _: Option<&Object>| {
        let Some((original, service)) = original.and_then(|slice| Some((slice, endpoints::service(&slice.metadata)?)))
        else {
            return Ok(None);
        };
        // The cache holds only our own Services. A slice for any other would draw its traffic.
        let on_host = pass.host.services.get(&pass.settings.host_name(Kind::Service, &service));
        let Some(on_host) = on_host else { return Ok(None) };
        let exposed = pass
            .tenant
            .services
            .get(&service)
            .map(|service| super::as_written(pass, service))
            .iter()
            .chain([&on_host])
            .any(|it| endpoints::is_exposed(&it.spec));
        let mut copy = endpoints::host_slice(&pass.settings, original, &service);
        if let Some(refusal) =
            endpoints::restrict(&pass.settings, &mut copy, exposed, |address| is_own_pod(pass, address))
        {
            pass.tracker.recorder.warn(Kind::EndpointSlice, &original.metadata, &refusal);
            pass.tenant
                .services
                .get(&service)
                .inspect(|it| pass.tracker.recorder.warn(Kind::Service, &it.metadata, &refusal));
        }
        Ok(Some(copy))
    };
    let mirror = Mirror::new(pass, &pass.host.slices, &endpoints::RULES);
    let outcome = mirror.follow_aloud(&pass.tenant.slices, wanted).await;
    if outcome.as_ref().is_err_and(Error::is_final) {
        // A tenant can make the host refuse every change, and so keep an endpoint that is no longer allowed.
        mirror.converge(None, mirror.cache.get(&mirror.name), true).await?;
    }
    outcome.map(drop)
}

/// By the host's word: a tenant can write any address in a virtual pod's status.
fn is_own_pod(pass: &Pass<'_>, address: IpAddr) -> bool {
    // Pods come and go without telling the slices that name them.
    pass.again_in(RECHECK_INTERVAL);
    let holders = pass.tracker.addresses.find(&address);
    holders.iter().filter_map(|name| pass.host.pods.get(name)).any(|pod| endpoints::is_address_of(&pod, address))
}

/// The endpoints come from the operator's settings, never from the virtual cluster.
pub async fn reconcile_api(pass: &Pass<'_>) -> Result<(), Error> {
    let server = pass.options.api_endpoint.clone().unwrap_or_else(|| pass.tenant.cluster.authority());
    let unusable = |cause: &str| {
        let message = format!("pods can't reach the virtual API server at {server}: {cause}; set --api-endpoint");
        Error::Blocked(Refusal::new(Refusal::UNSUPPORTED, message))
    };
    let found = tokio::net::lookup_host(&server).await.map_err(|error| unusable(&error.to_string()))?;
    let mut servers: Vec<SocketAddr> = found.filter(|server| !server.ip().is_loopback()).collect();
    servers.sort();
    servers.dedup();

    let is_ipv6 = super::pinned_address(pass, Pinned::Api).await?.contains(':');
    let wanted = endpoints::api_slice(&pass.settings, &servers, is_ipv6);
    let wanted = wanted.ok_or_else(|| unusable("it has no address of the host's family but a loopback one"))?;
    let mirror =
        Mirror { pass, cache: &pass.host.slices, rules: &endpoints::RULES, name: endpoints::api_name(&pass.settings) };
    mirror.converge(Some(&wanted), mirror.cache.get(&mirror.name), true).await?;
    pass.again_in(LOOKUP_INTERVAL);
    Ok(())
}
