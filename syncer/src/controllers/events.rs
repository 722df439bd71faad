//! Passes on the host's events about pods, Services, claims and the kinds under `sync`. It has no
//! keys to reconcile, so it is no controller.

use std::collections::VecDeque;
use std::sync::Arc;

use engine::cache::{Cache, Record, Retention, Watch};
use engine::{Builder, Host, Recorder, Shared, Virtual};
use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use translate::pod::references;
use translate::resources::{CLAIM, EVENT};
use translate::{Config, HostName, Resource, event, kinds, marks};

use super::claims::ClaimIndex;
use crate::watches;

const MOST_EARLY: usize = 256;

/// The originals and copies of a kind whose events are passed on.
type Subject = (Arc<Cache<Virtual>>, Arc<Cache<Host>>);

struct Relay {
    config: Arc<Config>,
    subjects: Vec<Subject>,
    claims: Shared<ClaimIndex>,
    recorder: Arc<Recorder>,
    /// The latest events whose object no cache had, by its UID. A scheduler's event can overtake
    /// the pod that it is about, and may never be repeated.
    early: Mutex<VecDeque<(String, Arc<Record>)>>,
}

pub fn relay(builder: &mut Builder, config: &Arc<Config>, claims: &Shared<ClaimIndex>) {
    let subjects = [
        (watches::PODS, watches::HOST_PODS),
        (watches::SERVICES, watches::HOST_SERVICES),
        (Watch::all(CLAIM), Watch::ours(CLAIM)),
    ];
    let translated = kinds::enabled(config)
        .filter(|kind| kind.is_configured() && kind.translator().is_some())
        .map(|kind| kind.descriptor.resource);
    let subjects = subjects
        .into_iter()
        .chain(translated.map(|resource| (Watch::all(resource), Watch::ours(resource))));
    let subjects = subjects
        .map(|(originals, copies)| (builder.watch(originals), builder.watch(copies)))
        .collect();
    let config = config.clone();
    let recorder = builder.recorder.clone();
    let relay = Arc::new(Relay {
        config,
        recorder,
        subjects,
        claims: claims.clone(),
        early: Mutex::default(),
    });
    for (_, copies) in &relay.subjects {
        let relay = relay.clone();
        copies.subscribe(move |change| {
            if change
                .old
                .as_ref()
                .is_none_or(|old| old.uid() != change.new.uid())
            {
                relay.subject_appeared(change.new.uid());
            }
        });
    }
    builder
        .watch(Watch::<Host> {
            retention: Retention::None,
            ..Watch::all(EVENT)
        })
        .subscribe(move |change| {
            if !change.gone {
                relay.pass_on(change.new.clone());
            }
        });
}

impl Relay {
    fn pass_on(self: &Arc<Self>, event: Arc<Record>) {
        let this = self.clone();
        self.recorder.relay(move || this.translate(&event));
    }

    fn subject_appeared(self: &Arc<Self>, uid: &str) {
        self.early.lock().retain(|(its, event)| {
            if its == uid {
                self.pass_on(event.clone());
            }
            its != uid
        });
    }

    fn translate(&self, record: &Arc<Record>) -> Option<Value> {
        let event = &record.open();
        let ObjectReference {
            api_version,
            kind,
            name,
            uid,
            ..
        } = Deserialize::deserialize(event.field("involvedObject")).ok()?;
        let group = api_version
            .as_deref()
            .and_then(|it| it.split_once('/'))
            .map(|(group, _)| group);
        let is_about = |it: Resource| {
            Some(it.kind) == kind.as_deref() && group.is_none_or(|group| group == it.group())
        };
        let (originals, copies) = self.subjects.iter().find(|(it, _)| is_about(it.served()))?;
        let uid = uid?;
        let Some(copy) = copies
            .get(&HostName::reported(&name?))
            .filter(|copy| copy.metadata.uid == uid)
        else {
            let mut early = self.early.lock();
            early.truncate(MOST_EARLY - 1);
            early.push_front((uid, record.clone()));
            return None;
        };
        let original = originals.get(&marks::original_key(
            &self.config,
            originals.resource,
            &copy.metadata,
        )?);
        let original = original.filter(|original| {
            marks::is_copy_of(&self.config, &copy.metadata, &original.metadata.uid)
        })?;

        let claims = references::claim_volumes(&original).filter_map(|(_, name)| {
            let claim = self
                .claims
                .originals
                .get(&original.metadata.key().sibling(&name))?;
            self.claims
                .copy_of(&claim.metadata)
                .map(|copy| (claim, copy))
        });
        let claims: Vec<_> = claims.collect();
        event::from_host(
            &self.config,
            originals.served(),
            event,
            &(original, copy),
            &claims,
        )
    }
}
