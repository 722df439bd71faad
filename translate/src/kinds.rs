//! The one list of synced kinds. Permissions, the chart's RBAC, `doctor`, `cleanup`, `translate`
//! and the manual's table follow from it, and so does the controller of each simple kind.

pub mod budget;
pub mod certificate;
pub mod custom;
pub mod definition;
pub mod devices;
mod draft;
pub mod from_host;
#[cfg(test)]
mod generated;
mod hosts;
mod ingress;
pub mod network_policy;
mod preview;
mod route;
mod snapshot;
#[cfg(test)]
mod tests;

use k8s_openapi::api::authentication::v1::TokenReview;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;

pub use self::draft::{Draft, Drafted, Input, Translator, World, leads_outside};
pub(crate) use self::route::has_own_parent;
use crate::descriptor::{Descriptor, Direction, Rule};
use crate::manifest::{self, Manifest, Outcome};
use crate::{
    Config, Object, Resource, claim, classes, config_data, node, pod, resources, service,
    volume_sync,
};

/// In the order in which `cleanup` deletes: pods before what they mount.
pub const KINDS: &[SyncedKind] = &[
    ingress::KIND,
    route::HTTP,
    route::GRPC,
    route::GRANTS,
    from_host::GATEWAYS,
    budget::KIND,
    SyncedKind::new(&pod::DESCRIPTOR, manifest::pod),
    network_policy::KIND,
    devices::CLAIMS,
    devices::TEMPLATES,
    snapshot::KIND,
    SyncedKind::new(&service::endpoints::DESCRIPTOR, manifest::slice),
    SyncedKind::new(&service::DESCRIPTOR, manifest::service),
    SyncedKind::new(&claim::DESCRIPTOR, manifest::claim),
    SyncedKind::new(&config_data::SECRET, |manifest, secret| {
        preview::config_data(manifest, resources::SECRET, secret)
    }),
    SyncedKind::new(&config_data::CONFIG_MAP, |manifest, map| {
        preview::config_data(manifest, resources::CONFIG_MAP, map)
    }),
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
    .behind("--helper-image", |config| config.helper_image.is_some()),
];

/// What the daemon needs whatever it syncs: for events, the pairing, its webhooks, the metrics API
/// and the kubelet endpoint.
const DAEMON_RULES: &[Rule] = &[
    Rule::on_host(resources::EVENT, "", "list watch"),
    Rule::in_virtual(resources::EVENT, "", "get create patch"),
    Rule::in_virtual(resources::API_SERVICE, "", "get create patch delete"),
    Rule::in_virtual(resources::LEASE, "", "get create patch"),
    Rule::in_virtual(
        resources::MUTATING_WEBHOOK,
        "",
        "get list watch create patch",
    ),
    Rule::in_virtual(
        resources::VALIDATING_WEBHOOK,
        "",
        "get list watch create patch",
    ),
    Rule::in_virtual(Resource::of::<TokenReview>(), "", "create"),
    Rule::in_virtual(Resource::of::<SubjectAccessReview>(), "", "create"),
];

/// What `--leader-elect` needs.
pub const ELECTION_RULE: Rule = Rule::on_host(resources::LEASE, "", "get list watch create patch");

type Preview = fn(&Manifest, &Object) -> Outcome;

/// One line of the list.
#[derive(Clone, Copy)]
pub struct SyncedKind {
    /// What it is.
    pub descriptor: &'static Descriptor,
    /// The flag or key without which it is off.
    pub flag: Option<&'static str>,
    /// Whether it is on unless the operator says otherwise. The Role may then lack it without
    /// stopping anything else, and its copies go when it is switched off.
    pub is_by_default: bool,
    is_on: fn(&Config) -> bool,
    handling: Handling,
}

#[derive(Clone, Copy)]
enum Handling {
    /// The generic controller keeps its copies.
    Translated(&'static Translator),
    /// It has a controller of its own.
    Own(Preview),
}

impl SyncedKind {
    /// A kind with one copy for each object, which its functions make.
    const fn translated(descriptor: &'static Descriptor, translator: &'static Translator) -> Self {
        Self {
            descriptor,
            flag: None,
            is_by_default: false,
            is_on: |_| true,
            handling: Handling::Translated(translator),
        }
    }

    /// Its functions, if it is such a kind.
    pub fn translator(&self) -> Option<&'static Translator> {
        if let Handling::Translated(translator) = self.handling {
            Some(translator)
        } else {
            None
        }
    }

    /// Whether it is switched on by the key `sync`.
    pub fn is_configured(&self) -> bool {
        self.flag.is_some_and(|flag| flag.starts_with("sync."))
    }

    /// A kind that has a controller of its own.
    const fn new(descriptor: &'static Descriptor, preview: Preview) -> Self {
        Self {
            descriptor,
            flag: None,
            is_by_default: false,
            is_on: |_| true,
            handling: Handling::Own(preview),
        }
    }

    const fn behind(self, flag: &'static str, is_on: fn(&Config) -> bool) -> Self {
        Self {
            flag: Some(flag),
            is_on,
            ..self
        }
    }

    const fn by_default(self) -> Self {
        Self {
            is_by_default: true,
            ..self
        }
    }

    /// The flag that would switch it on, if it is off.
    pub fn missing_flag(&self, config: &Config) -> Option<&'static str> {
        self.flag.filter(|_| !(self.is_on)(config))
    }

    /// What becomes of one object of a manifest.
    pub fn preview(&self, manifest: &Manifest, object: &Object) -> Outcome {
        let config = manifest.config;
        match (&self.handling, self.missing_flag(config)) {
            (_, Some(flag)) if self.descriptor.direction == Direction::Down => {
                Outcome::Stays(format!("{flag} is off"))
            }
            (Handling::Own(preview), _) => preview(manifest, object),
            (Handling::Translated(translator), _) => {
                let input = Input {
                    config,
                    world: manifest,
                    resource: self.descriptor.resource,
                    original: object,
                    existing: None,
                };
                match (translator.copy)(&input) {
                    Ok(Draft {
                        copy: Some(copy),
                        warnings,
                        ..
                    }) => Outcome::Copied(Box::new(copy), warnings),
                    Ok(Draft { mut warnings, .. }) => Outcome::Stays(
                        warnings
                            .pop()
                            .map_or_else(|| "it needs no copy".into(), |it| it.message),
                    ),
                    Err(refusal) => Outcome::Refused(refusal),
                }
            }
        }
    }
}

/// The kinds that have copies on the host, whether or not they are switched on now.
pub fn copied() -> impl Iterator<Item = &'static SyncedKind> {
    KINDS
        .iter()
        .filter(|kind| kind.descriptor.direction == Direction::Down)
}

/// The list, and the custom resources in this configuration.
pub fn all(config: &Config) -> impl Iterator<Item = SyncedKind> {
    config
        .sync
        .custom_resources
        .iter()
        .map(|custom| custom::kind(&custom.resource))
        .chain(KINDS.iter().copied())
}

/// Those of them that are switched on.
pub fn enabled(config: &Config) -> impl Iterator<Item = SyncedKind> {
    all(config).filter(|kind| (kind.is_on)(config))
}

/// Every permission that this configuration needs, but for [`ELECTION_RULE`].
pub fn rules(config: &Config) -> impl Iterator<Item = Rule> {
    let shared = from_host::ALL
        .into_iter()
        .filter(|kind| kind.is_used(config))
        .flat_map(from_host::SharedKind::rules);
    let definitions = definition::needed(config).next().map(|_| definition::RULE);
    enabled(config)
        .flat_map(|kind| kind.descriptor.rules())
        .chain(shared)
        .chain(definitions)
        .chain(DAEMON_RULES.iter().copied())
}
