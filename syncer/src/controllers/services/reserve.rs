//! Reserves an address on the host for a Service that is being created, so that it has the right
//! one from the start.
//!
//! The reservation is a host Service with no selector. If no virtual Service adopts it, it is
//! removed like any orphan. A load balancer's is replaced and not adopted, so that the host sees a
//! LoadBalancer that was created as one.

use std::sync::atomic::Ordering;

use engine::{Error, Handle, Reconcile};
use serde_json::Value;
use tracing::debug;
use translate::fields::{Json, ServiceSpec};
use translate::message::NameMap;
use translate::service::{Reserved, addresses, webhook};
use translate::{Object, Refusal, resources};

use super::Services;

/// How many of the host's addresses are tried before it is left to the repair.
const ATTEMPTS: usize = 3;

/// The JSON Patch for an admission request; none to let it pass as it is. An error is only a
/// warning: its cause may pass, and the controller tries again.
pub async fn reserve(
    services: &Handle<Services>,
    request: &Value,
) -> Result<Option<Value>, Refusal> {
    let suffix: String = (0..5)
        .filter_map(|_| fastrand::choice(b"bcdfghjklmnpqrstvwxz2456789"))
        .map(|b| char::from(*b))
        .collect();
    let service = webhook::candidate(request, &suffix)
        .filter(|_| !services.ranges_differ.load(Ordering::Relaxed));
    let Some(service) = service else {
        return Ok(None);
    };
    let key = service.metadata.key();
    let reserved = if Reserved::of(&key).is_some() {
        services
            .copies
            .get(&services.copies.name_of(&key))
            .map(|mut host| {
                host.spec.remove(ServiceSpec::ports);
                host
            })
    } else {
        let (run, _guard) = services.lock(&key).await;
        services
            .reservation(&run, &service)
            .await
            .or_else(|error| {
                debug!(%error, "could not reserve an address");
                let name_map = NameMap::new(
                    &services.config,
                    resources::SERVICE,
                    &service.metadata,
                    None,
                );
                error.refusal(&name_map).map_or(Ok(None), Err)
            })?
    };
    Ok(reserved
        .filter(|host| services.other_holders(&key, &host.spec).is_empty())
        .map(|host| webhook::patch(&service, &host)))
}

impl Services {
    /// A reservation that is never adopted is an orphan like any other, and is removed like one.
    async fn reservation(
        &self,
        run: &Reconcile,
        service: &Object,
    ) -> Result<Option<Object>, Error> {
        let key = &run.key;
        let name = self.copies.name_of(&run.key);
        let is_free = |spec: &Value| self.other_holders(key, spec).is_empty();
        // The virtual API server is about to reject these two, in its own words.
        if !is_free(&service.spec) || self.originals.fetch(key).await?.is_some() {
            return Ok(None);
        }
        let wanted = webhook::reservation(&self.config, service);
        // Another create of this name may be in flight, so a reservation that suits is shared.
        let suits = |host: &Object| {
            let is_reservation = webhook::is_reservation(&host.metadata)
                && host.spec[ServiceSpec::type_] == wanted.spec[ServiceSpec::type_];
            let offered = addresses::held(&host.spec);
            is_reservation
                && addresses::held(&wanted.spec)
                    .iter()
                    .all(|asked| offered.contains(asked))
                && is_free(&host.spec)
        };
        let mut found = self.copies.get(&name);
        for _ in 0..ATTEMPTS {
            if found.as_ref().is_some_and(suits) {
                self.copies.forget(key);
                self.follow_ranges(found.as_ref().map_or(&Value::Null, |host| &host.spec))
                    .await?;
                return Ok(found);
            }
            self.copies.remove(run, &name, found).await?;
            found = Some(self.copies.create(&name, &wanted).await?);
        }
        Ok(None)
    }
}
