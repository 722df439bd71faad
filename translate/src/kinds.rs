//! The one list of synced kinds. Permissions, the chart's RBAC, `doctor`, `cleanup`, `translate` and the manual's table
//! follow from it, and so does the controller of each simple kind.

pub mod budget;
#[cfg(test)]
mod generated;

use std::sync::Arc;

use k8s_openapi::api::authentication::v1::TokenReview;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;

use crate::descriptor::{Descriptor, Direction, Mapping, Rule};
use crate::manifest::{self, Manifest, Outcome};
use crate::{
    Object, Refusal, Resource, Settings, claim, classes, config, marks, node, pod, resources, service, volume_sync,
};

/// In the order in which `cleanup` deletes: pods before what they mount.
pub const KINDS: &[SyncedKind] = &[
    budget::KIND,
    SyncedKind::new(&pod::DESCRIPTOR, manifest::pod),
    SyncedKind::new(&service::endpoints::DESCRIPTOR, manifest::slice),
    SyncedKind::new(&service::DESCRIPTOR, manifest::service),
    SyncedKind::new(&claim::DESCRIPTOR, manifest::claim),
    SyncedKind::new(&config::SECRET, |manifest, secret| manifest::config(manifest, resources::SECRET, secret)),
    SyncedKind::new(&config::CONFIG_MAP, |manifest, map| manifest::config(manifest, resources::CONFIG_MAP, map)),
    SyncedKind::new(&node::DESCRIPTOR, manifest::not_copied),
    SyncedKind::new(&claim::volume::DESCRIPTOR, manifest::not_copied),
    SyncedKind::new(&classes::STORAGE.descriptor, manifest::not_copied),
    SyncedKind::new(&classes::INGRESS.descriptor, manifest::not_copied),
    SyncedKind::new(&classes::RUNTIME.descriptor, manifest::not_copied),
    SyncedKind::new(&classes::PRIORITY.descriptor, manifest::not_copied),
    SyncedKind::new(&pod::NAMESPACES, manifest::not_copied),
    SyncedKind::new(&volume_sync::DESCRIPTOR, |_, _| {
        Outcome::Stays("it becomes part of the pods that it selects".into())
    })
    .behind("--helper-image", |settings| settings.helper_image.is_some()),
];

/// What the daemon needs whatever it syncs: for events, the pairing, its webhooks, the metrics API and the kubelet endpoint.
const DAEMON_RULES: &[Rule] = &[
    Rule::on_host(resources::EVENT, "", "list watch"),
    Rule::in_virtual(resources::EVENT, "", "get create patch"),
    Rule::in_virtual(resources::API_SERVICE, "", "get create patch delete"),
    Rule::in_virtual(resources::LEASE, "", "get create patch"),
    Rule::in_virtual(resources::MUTATING_WEBHOOK, "", "get list watch create patch"),
    Rule::in_virtual(resources::VALIDATING_WEBHOOK, "", "get list watch create patch"),
    Rule::in_virtual(Resource::of::<TokenReview>(), "", "create"),
    Rule::in_virtual(Resource::of::<SubjectAccessReview>(), "", "create"),
];

/// What `--leader-elect` needs.
pub const ELECTION_RULE: Rule = Rule::on_host(resources::LEASE, "", "get list watch create patch");

/// See [`Mapping::desired`].
type Desired = fn(&Settings, &Object, Option<&Object>) -> Result<Option<Object>, Refusal>;
type Preview = fn(&Manifest, &Object) -> Outcome;

/// One line of the list.
pub struct SyncedKind {
    /// What it is.
    pub descriptor: &'static Descriptor,
    /// The flag without which it is off.
    pub flag: Option<&'static str>,
    is_on: fn(&Settings) -> bool,
    handling: Handling,
}

enum Handling {
    /// The generic controller keeps its copies.
    Mirrored(Desired),
    /// It has a controller of its own.
    Own(Preview),
}

impl SyncedKind {
    /// A simple kind: one function gives each object's copy.
    const fn mirrored(descriptor: &'static Descriptor, desired: Desired) -> Self {
        Self { descriptor, flag: None, is_on: |_| true, handling: Handling::Mirrored(desired) }
    }

    /// A kind that has a controller of its own.
    const fn new(descriptor: &'static Descriptor, preview: Preview) -> Self {
        Self { descriptor, flag: None, is_on: |_| true, handling: Handling::Own(preview) }
    }

    const fn behind(self, flag: &'static str, is_on: fn(&Settings) -> bool) -> Self {
        Self { flag: Some(flag), is_on, ..self }
    }

    /// The flag that would switch it on, if it is off.
    pub fn missing_flag(&self, settings: &Settings) -> Option<&'static str> {
        self.flag.filter(|_| !(self.is_on)(settings))
    }

    /// What becomes of one object of a manifest.
    pub fn preview(&self, manifest: &Manifest, object: &Object) -> Outcome {
        let settings = manifest.settings;
        match (&self.handling, self.missing_flag(settings)) {
            (Handling::Own(preview), _) => preview(manifest, object),
            (Handling::Mirrored(_), Some(flag)) => Outcome::Stays(format!("{flag} is off")),
            (Handling::Mirrored(desired), None) => match desired(settings, object, None).transpose() {
                Some(copy) => Outcome::of(copy, marks::omission(settings, &object.metadata)),
                None => Outcome::Stays("it needs no copy".into()),
            },
        }
    }
}

/// The kinds that have copies on the host, whether or not they are switched on now.
pub fn copied() -> impl Iterator<Item = &'static SyncedKind> {
    KINDS.iter().filter(|kind| kind.descriptor.direction == Direction::Down)
}

/// Every permission that these settings need, but for [`ELECTION_RULE`].
pub fn rules(settings: &Settings) -> impl Iterator<Item = Rule> {
    let enabled = KINDS.iter().filter(|kind| (kind.is_on)(settings));
    enabled.flat_map(|kind| kind.descriptor.rules()).chain(DAEMON_RULES.iter().copied())
}

/// The simple kinds that are switched on.
pub fn mappings(settings: &Arc<Settings>) -> impl Iterator<Item = impl Mapping + use<>> {
    KINDS.iter().filter(|kind| (kind.is_on)(settings)).filter_map(|kind| match kind.handling {
        Handling::Mirrored(desired) => {
            Some(Mirrored { settings: settings.clone(), descriptor: kind.descriptor, desired })
        }
        Handling::Own(_) => None,
    })
}

struct Mirrored {
    settings: Arc<Settings>,
    descriptor: &'static Descriptor,
    desired: Desired,
}

impl Mapping for Mirrored {
    fn descriptor(&self) -> &'static Descriptor {
        self.descriptor
    }

    fn desired(&self, source: &Object, existing: Option<&Object>) -> Result<Option<Object>, Refusal> {
        (self.desired)(&self.settings, source, existing)
    }
}
