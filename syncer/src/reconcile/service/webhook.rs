//! The admission webhook for new Services: the reservation that answers a call.

use std::sync::atomic::Ordering;

use serde_json::Value;
use tracing::debug;
use translate::message::Glossary;
use translate::service::{self, Pinned, addresses, webhook};
use translate::{Kind, Object, Refusal, marks};

use super::repair::is_held_by_another;
use crate::context::Context;
use crate::job::Job;
use crate::reconcile::mirror::Mirror;
use crate::reconcile::{Error, Pass};

/// How many of the host's addresses are tried before the reconciler is left to it.
const ATTEMPTS: usize = 3;

/// The JSON Patch for an admission request; none to let it pass as it is. An obstacle is only a warning: it may pass,
/// and the reconciler tries again.
pub async fn admit(cx: &Context, request: &Value) -> Result<Option<Value>, Refusal> {
    let suffix: String =
        (0..5).filter_map(|_| fastrand::choice(b"bcdfghjklmnpqrstvwxz2456789")).map(|b| char::from(*b)).collect();
    let Some(service) = webhook::candidate(request, &suffix).filter(|_| !cx.ranges_differ.load(Ordering::Relaxed))
    else {
        return Ok(None);
    };
    let job = Job::new(Kind::Service, service.metadata.key());
    let pass = Pass::out_of_turn(cx, &job);
    let reserved = if Pinned::of(&job.key).is_some() {
        cx.host.services.get(&cx.settings.host_name(Kind::Service, &job.key)).map(|mut host| {
            host.spec["ports"].take();
            host
        })
    } else {
        let _hold = cx.tracker.holds.take(&job).await;
        reserve(&pass, &service).await.or_else(|error| {
            debug!(%error, "could not reserve an address");
            error.refusal(&Glossary::new(&cx.settings, Kind::Service, &service.metadata, None)).map_or(Ok(None), Err)
        })?
    };
    Ok(reserved
        .filter(|host| !is_held_by_another(cx, &job.key, &host.spec))
        .map(|host| webhook::patch(&service, &host)))
}

/// A reservation that is never adopted is an orphan like any other, and is removed like one.
async fn reserve(pass: &Pass<'_>, service: &Object) -> Result<Option<Object>, Error> {
    let (key, mirror) = (&pass.job.key, Mirror::new(pass, &pass.host.services, &service::RULES));
    // The virtual API server is about to reject these two, in its own words.
    if is_held_by_another(pass, key, &service.spec) || pass.tenant.services.fetch(key).await?.is_some() {
        return Ok(None);
    }
    let wanted = webhook::reservation(&pass.settings, service);
    let is_suitable = |host: &Object| {
        let offered = addresses::held(&host.spec);
        addresses::held(&wanted.spec).iter().all(|asked| offered.contains(asked))
            && !is_held_by_another(pass, key, &host.spec)
    };
    let mut found = mirror.cache.get(&mirror.name);
    for _ in 0..ATTEMPTS {
        // Another create of this name may be in flight, so a reservation that suits is shared.
        let is_reservation = |found: &Object| {
            found.metadata.annotation(marks::UID).is_none() && found.spec["type"] == wanted.spec["type"]
        };
        if found.as_ref().is_some_and(|found| is_reservation(found) && is_suitable(found)) {
            pass.tracker.end_grace(pass.job);
            return Ok(found);
        }
        mirror.converge(None, found, true).await?;
        found = Some(mirror.cache.create(&mirror.name, &wanted).await?);
    }
    Ok(None)
}
