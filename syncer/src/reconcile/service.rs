//! Services go down; their addresses and load balancers come up.

pub mod endpoints;
pub mod links;
mod repair;
pub mod webhook;

use jiff::Timestamp;
use translate::json::Json;
use translate::message::Glossary;
use translate::service::{self, Pinned, addresses};
use translate::{Kind, Object};

use super::mirror::{Mirror, Pair};
use super::{Direction, Error, Pass};
use crate::cluster::Write;
use crate::job::Job;

pub async fn reconcile(pass: &Pass<'_>) -> Result<(), Error> {
    let (key, services) = (&pass.job.key, &pass.tenant.services);
    let (copy, mut outcome) = match send(pass).await {
        Ok((_, copy)) => (copy, Ok(())),
        Err(error) => (None, Err(error)),
    };
    if let Some((original, copy)) = services.get(key).zip(copy.as_ref()) {
        outcome = repair::align(pass, original, copy).await;
    }
    let Some(original) = services.get(key) else { return outcome };

    let refusal = match &outcome {
        Ok(()) => service::omission(&pass.settings, &original),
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
async fn send(pass: &Pass<'_>) -> Result<Pair, Error> {
    let (mirror, pinned) = (Mirror::new(pass, &pass.host.services, &service::RULES), Pinned::of(&pass.job.key));
    if pass.tenant.services.get(&pass.job.key).is_some_and(|original| service::endpoints::is_exposed(&original.spec)) {
        // What an exposed Service may not lead to is taken away before it is exposed.
        let slices = pass.tracker.slices.lock().get(&pass.job.key).cloned().unwrap_or_default();
        for slice in slices {
            pass.require(&Job::new(Kind::EndpointSlice, slice)).await?;
        }
    }
    let mut objections = String::new();
    loop {
        let wanted = |original: Option<&Object>, found: Option<&Object>| {
            let original = original.cloned().map(addresses::as_written);
            let wanted = match pinned {
                Some(pinned) => Some(pinned.host_service(&pass.settings, original.as_ref())),
                None => original.map(|original| service::host_service(&pass.settings, &original)),
            };
            Ok(wanted.map(|wanted| addresses::relent(wanted, found, &objections)))
        };
        match mirror.follow(&pass.tenant.services, wanted).await {
            Err(Error::Api(error))
                if error.code().is_some() && addresses::objects_anew(error.message(), &objections) =>
            {
                objections = format!("{objections} {}", error.message());
            }
            outcome => return outcome,
        }
    }
}

/// The host's address for the virtual API server or DNS.
pub async fn pinned_address(pass: &Pass<'_>, pinned: Pinned) -> Result<String, Error> {
    let name = pass.settings.host_name(Kind::Service, &pinned.key());
    let cached = || pass.host.services.get(&name).map(|service| service.spec["clusterIP"].text().to_owned());
    if let Some(address) = cached() {
        return Ok(address);
    }
    let outcome = pass.require(&Job::new(Kind::Service, pinned.key())).await;
    cached().ok_or_else(|| outcome.err().unwrap_or(Error::Waiting("a reserved Service is missing on the host")))
}
