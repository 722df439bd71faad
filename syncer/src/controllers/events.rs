//! Passes on the host's events about pods, Services and claims. It has no keys to reconcile, so it is no controller.

use std::sync::Arc;

use engine::cache::{Cache, Retention, Watch};
use engine::{Builder, Host, Shared, Virtual};
use k8s_openapi::api::core::v1::ObjectReference;
use serde::Deserialize;
use serde_json::Value;
use translate::pod::references;
use translate::resources::{CLAIM, EVENT};
use translate::{HostName, Object, Settings, event, marks};

use super::claims::ClaimIndex;
use crate::watches;

/// The originals and copies of a kind whose events are passed on.
type Subject = (Arc<Cache<Virtual>>, Arc<Cache<Host>>);

struct Relay {
    settings: Arc<Settings>,
    subjects: [Subject; 3],
    claims: Shared<ClaimIndex>,
}

pub fn relay(builder: &mut Builder, settings: &Arc<Settings>, claims: &Shared<ClaimIndex>) {
    let subjects = [
        (watches::PODS, watches::HOST_PODS),
        (watches::SERVICES, watches::HOST_SERVICES),
        (Watch::all(CLAIM), Watch::ours(CLAIM)),
    ];
    let subjects = subjects.map(|(originals, copies)| (builder.watch(originals), builder.watch(copies)));
    let relay = Arc::new(Relay { settings: settings.clone(), subjects, claims: claims.clone() });
    let recorder = builder.recorder.clone();
    builder.watch(Watch::<Host> { retention: Retention::None, ..Watch::all(EVENT) }).subscribe(move |change| {
        if !change.gone {
            let (relay, event) = (relay.clone(), change.new.clone());
            recorder.relay(move || relay.translate(&event.open()));
        }
    });
}

impl Relay {
    fn translate(&self, event: &Object) -> Option<Value> {
        let ObjectReference { kind, name, uid, .. } = Deserialize::deserialize(event.field("involvedObject")).ok()?;
        let (originals, copies) = self.subjects.iter().find(|(it, _)| Some(it.resource.kind) == kind.as_deref())?;
        let copy = copies.get(&HostName::reported(&name?)).filter(|copy| Some(&copy.metadata.uid) == uid.as_ref())?;
        let original = originals.get(&marks::original_key(&self.settings, originals.resource, &copy.metadata)?);
        let original =
            original.filter(|original| copy.metadata.annotation(marks::UID) == Some(&original.metadata.uid))?;

        let claims = references::claim_volumes(&original).filter_map(|(_, name)| {
            let claim = self.claims.originals.get(&original.metadata.key().sibling(&name))?;
            self.claims.copy_of(&claim.metadata).map(|copy| (claim, copy))
        });
        let claims: Vec<_> = claims.collect();
        event::from_host(&self.settings, originals.resource, event, &(original, copy), &claims)
    }
}
