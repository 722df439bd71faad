//! A unit of work: one virtual object, or one thing that the syncer derives.

use translate::service::webhook;
use translate::{Key, Kind, volume_sync};

use crate::queue::Item;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Job {
    pub kind: Kind,
    pub key: Key,
}

impl Job {
    pub fn new(kind: Kind, key: Key) -> Self {
        Self { kind, key }
    }

    pub fn node(name: &str) -> Self {
        Self::new(Kind::Node, Key::new("", name))
    }

    /// The service links of a namespace: all of its Services, so it has no name.
    pub fn links(namespace: &str) -> Self {
        Self::new(Kind::Service, Key::new(namespace, ""))
    }

    /// The EndpointSlice that leads to the virtual API server, which has no original.
    pub fn api_endpoints() -> Self {
        Self::new(Kind::EndpointSlice, Key::new("", ""))
    }

    /// The record of the virtual cluster's identity.
    pub fn identity() -> Self {
        Self::new(Kind::Namespace, Key::new("", ""))
    }

    /// The checkpoints as a whole. It is never queued, only held while one is added.
    pub fn checkpoints() -> Self {
        Self::new(Kind::Pod, Key::new("", ""))
    }

    pub fn volume_sync_resource() -> Self {
        Self::new(Kind::CustomResourceDefinition, Key::new("", volume_sync::RESOURCE))
    }

    pub fn webhooks() -> [Self; 2] {
        [Kind::MutatingWebhookConfiguration, Kind::ValidatingWebhookConfiguration]
            .map(|kind| Self::new(kind, Key::new("", webhook::NAME)))
    }

    pub fn is_derived(&self) -> bool {
        self.key.name().is_empty()
    }
}

impl Item for Job {
    fn namespace(&self) -> &str {
        self.key.namespace()
    }
}
