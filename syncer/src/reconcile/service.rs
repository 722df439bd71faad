//! Services go down; their addresses and load balancers come up.

pub mod endpoints;
pub mod links;
mod repair;
pub mod webhook;

use jiff::Timestamp;
use serde::Deserialize;
use translate::message::Glossary;
use translate::service::{self, Pinned, addresses, parking};
use translate::{Kind, Object, marks};

use super::mirror::{Mirror, Pair};
use super::{Direction, Error, Pass};
use crate::cluster::Write;
use crate::context::Context;
use crate::job::Job;

/// How many turns a taken address is asked for. An API server frees one only after it reports the Service's deletion.
const PATIENCE: u32 = 4;

pub async fn reconcile(pass: &Pass<'_>) -> Result<(), Error> {
    let (key, services) = (&pass.job.key, &pass.tenant.services);
    let mirror = Mirror::new(pass, &pass.host.services, &service::RULES);
    let (copy, mut outcome) = match send(&mirror).await {
        Ok((_, copy)) => (copy, Ok(())),
        Err(error) => (None, Err(error)),
    };
    if let Some((original, copy)) = services.get(key).zip(copy.as_ref()) {
        outcome = repair::align(pass, original, copy).await;
    }
    // A refused change does not stop the status.
    let copy = copy.or_else(|| Some(mirror.cached_pair(services)?.1));
    let Some(original) = services.get(key) else { return outcome };

    let refusal = match &outcome {
        Ok(()) => service::omissions(&pass.settings, &original).next(),
        Err(error) => match error.refusal(&Glossary::new(&pass.settings, Kind::Service, &original.metadata, None)) {
            None => return outcome,
            refusal => refusal,
        },
    };
    if let Some(patch) = service::status_patch(&original, copy.as_ref(), refusal.as_ref(), Timestamp::now()) {
        services.write(key, "status", Write::merge_patch(&patch)).await?;
        pass.wrote(Direction::Up);
        refusal.inspect(|refusal| pass.tracker.recorder.warn(Kind::Service, &original.metadata, refusal));
    }
    outcome
}

/// Brings the host's copy up to date. It asks for the virtual address and ports, and gives up each that is refused.
async fn send(mirror: &Mirror<'_>) -> Result<Pair, Error> {
    let (pass, pinned) = (mirror.pass, Pinned::of(&mirror.pass.job.key));
    let original = pass.tenant.services.get(&pass.job.key).map(|service| as_written(pass, service));
    if original.is_some_and(|original| service::endpoints::is_exposed(&original.spec)) {
        // What an exposed Service may not lead to is taken away before it is exposed.
        for slice in pass.tracker.slices.find(&pass.job.key) {
            pass.require(&Job::new(Kind::EndpointSlice, slice)).await?;
        }
    }
    let mut objections = String::new();
    loop {
        let wanted = |original: Option<&Object>, found: Option<&Object>| {
            let written = original.map(|original| parking::as_written(&pass.settings, original.clone(), found));
            let mut wanted = match pinned {
                Some(pinned) => Some(pinned.host_service(&pass.settings, written.as_ref())),
                None => written.map(|it| service::keep_selecting(service::host_service(&pass.settings, &it), found)),
            };
            if let (Some(wanted), Some(original), Some(found)) = (&mut wanted, original, found) {
                parking::keep_record(wanted, original, found);
            }
            Ok(wanted.map(|wanted| addresses::relent(wanted, found, &objections)))
        };
        match mirror.follow(&pass.tenant.services, wanted).await {
            Err(Error::Api(error))
                if error.code().is_some() && addresses::objects_anew(error.message(), &objections) =>
            {
                if pinned.is_none() && is_held_by_orphan(pass) {
                    return Err(Error::Waiting("a deleted Service's copy still holds the address or port"));
                }
                if !pass.required && pass.failures < PATIENCE {
                    return Err(Error::Waiting("the host may be about to free the address or port"));
                }
                objections = format!("{objections} {}", error.message());
            }
            outcome => return outcome,
        }
    }
}

/// A cached Service as the tenant wrote it, even halfway through a repair.
fn as_written(cx: &Context, service: Object) -> Object {
    let copy = || cx.host.services.get(&cx.settings.host_name(Kind::Service, &service.metadata.key()));
    let copy = parking::is_parked(&service).then(copy).flatten();
    parking::as_written(&cx.settings, service, copy.as_ref())
}

/// Whether what this Service asks for is about to be free: held by one of our copies whose original is gone.
fn is_held_by_orphan(pass: &Pass<'_>) -> bool {
    let asked = pass.tenant.services.get(&pass.job.key).map(|it| addresses::held(&it.spec)).unwrap_or_default();
    let holders = pass.host.services.select(|_, record| asked.iter().any(|one| record.mentions(one)));
    holders.iter().map(|(_, record)| record.open()).any(|holder| {
        let key = marks::original_key(&pass.settings, Kind::Service, &holder.metadata);
        key.is_some_and(|key| Pinned::of(&key).is_none() && pass.tenant.services.version(&key).is_none())
            && addresses::held(&holder.spec).iter().any(|one| asked.contains(one))
    })
}

/// The host's address for the virtual API server or DNS.
pub async fn pinned_address(pass: &Pass<'_>, pinned: Pinned) -> Result<String, Error> {
    #[derive(Default, Deserialize)]
    struct Address {
        #[serde(rename = "clusterIP")]
        cluster_ip: String,
    }
    let name = pass.settings.host_name(Kind::Service, &pinned.key());
    let cached = || pass.host.services.record(&name).map(|service| service.spec_as::<Address>().cluster_ip);
    if let Some(address) = cached() {
        return Ok(address);
    }
    let outcome = pass.require(&Job::new(Kind::Service, pinned.key())).await;
    cached().ok_or_else(|| outcome.err().unwrap_or(Error::Waiting("a reserved Service is missing on the host")))
}
