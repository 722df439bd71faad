//! The previews that depend on the list of kinds.

use super::{World, leads_outside};
use crate::fields::{SyncSpec, names};
use crate::manifest::{Manifest, Outcome};
use crate::pod::{needs, references};
use crate::service::endpoints;
use crate::{HostName, Key, Object, Resource, config_data, metadata, resources};

impl World for Manifest<'_> {
    fn get(&self, resource: Resource, key: &Key) -> Option<Object> {
        // A manifest gives a namespace even to an object that has none.
        let is_named = |it: &&Object| {
            it.metadata.name == key.name()
                && (!resource.namespaced || it.metadata.namespace == key.namespace())
        };
        self.all(resource).find(is_named).cloned()
    }

    fn list(&self, resource: Resource, namespace: &str) -> Vec<Object> {
        self.all(resource)
            .filter(|it| it.metadata.namespace == namespace)
            .cloned()
            .collect()
    }

    fn leak(&self, service: &Key) -> Option<&'static str> {
        let slices = self
            .all(resources::ENDPOINT_SLICE)
            .filter(|it| endpoints::service(&it.metadata).as_ref() == Some(service));
        leads_outside(self.get(resources::SERVICE, service).iter(), slices, |_| {
            false
        })
    }

    fn host_claim(&self, claim: &Key) -> Option<HostName> {
        Some(self.config.host_name(resources::CLAIM, claim))
    }
}

pub(super) fn config_data(manifest: &Manifest, resource: Resource, object: &Object) -> Outcome {
    let meta = &object.metadata;
    let config = manifest.config;
    let is_near = |other: &&Object| other.metadata.namespace == meta.namespace;
    let mounts = |pod: &Object| references::in_spec(&pod.spec).contains(&(resource, &meta.name));
    let uses = |sync: &Object| {
        names!(SyncSpec: credentialsSecret, passwordSecret)
            .iter()
            .any(|it| sync.spec[it] == meta.name)
    };
    let is_needed = manifest.all(resources::POD).filter(is_near).any(mounts)
        || (resource == resources::SECRET
            && manifest
                .all(resources::VOLUME_SYNC)
                .filter(is_near)
                .any(uses));
    let is_needed = is_needed
        || manifest
            .objects
            .iter()
            .filter(|(_, it)| is_near(&it))
            .any(|(its, other)| is_needed_by(manifest, *its, other, (resource, &meta.name)));
    if !is_needed && manifest.all(resources::POD).next().is_some() {
        return Outcome::Stays("no pod here refers to it".into());
    }
    Outcome::of(
        Ok(config_data::host_copy(config, resource, object)),
        metadata::omission(config, meta),
    )
}

fn is_needed_by(
    manifest: &Manifest,
    resource: Resource,
    user: &Object,
    needed: (Resource, &str),
) -> bool {
    let kind = super::enabled(manifest.config)
        .find(|kind| kind.descriptor.resource == resource && kind.translator().is_some());
    let Some(Outcome::Copied(copy, _)) = kind.map(|kind| kind.preview(manifest, user)) else {
        return false;
    };
    needs::listed(&copy.metadata).any(|it| it == needed)
}
