//! What the kinds that refer to other objects have in common: how a copy is drafted, and how a
//! status comes up.

use serde_json::Value;

use crate::json::Json;
use crate::message::NameMap;
use crate::pod::needs;
use crate::service::{self, Reserved};
use crate::{
    Config, HostName, Key, Meta, Object, Refusal, Resource, digest, marks, metadata, resources,
};

/// The rest of the virtual cluster. The controller notes what is asked, and drafts the copy again
/// when that changes.
pub trait World: Sync {
    /// One object, of a resource in [`Translator::reads`].
    fn get(&self, resource: Resource, key: &Key) -> Option<Object>;
    /// All such objects in a namespace.
    fn list(&self, resource: Resource, namespace: &str) -> Vec<Object>;
    /// Why traffic to a Service could end anywhere but in the tenant's own pods; see
    /// [`leads_outside`].
    fn leak(&self, service: &Key) -> Option<&'static str>;
    /// The host's name for a claim that it has.
    fn host_claim(&self, claim: &Key) -> Option<HostName>;
}

/// A kind's pure functions.
pub struct Translator {
    /// Drafts an object's copy.
    pub copy: fn(&Input) -> Result<Draft, Refusal>,
    /// The status that the original should have; none to leave it alone.
    pub status: fn(&Drafted) -> Option<Value>,
    /// The virtual resources that `copy` reads.
    pub reads: &'static [Resource],
    /// What may stay of a copy that a refusal has left behind; none if it is itself forbidden now.
    /// Here the world shows the backends as the host has them.
    pub permitted: fn(&Input, Object) -> Option<Object>,
}

impl Translator {
    /// For a kind that reads nothing else, shows no status, and whose copies can't become
    /// forbidden.
    pub(super) const fn new(copy: fn(&Input) -> Result<Draft, Refusal>) -> Self {
        Self {
            copy,
            status: |_| None,
            reads: &[],
            permitted: |input, copy| Some(metadata::without_denied(input.config, copy)),
        }
    }
}

/// What a copy is made from.
pub struct Input<'a> {
    /// The operator's configuration.
    pub config: &'a Config,
    /// Other objects.
    pub world: &'a dyn World,
    /// The resource, as its descriptor has it.
    pub resource: Resource,
    /// The tenant's object.
    pub original: &'a Object,
    /// What has the copy's name on the host.
    pub existing: Option<&'a Object>,
}

impl Input<'_> {
    /// Why a Service may not be a backend.
    pub(super) fn leak(&self, service: &Key) -> Option<&'static str> {
        if Reserved::of(service) == Some(Reserved::Api) {
            Some("is the API server's")
        } else {
            self.world.leak(service)
        }
    }
}

/// A copy in the making.
#[derive(Default)]
pub struct Draft {
    /// None if the object is not for the host.
    pub copy: Option<Object>,
    /// What the tenant should know. If there is no copy, the last says why.
    pub warnings: Vec<Refusal>,
    /// The virtual name for each host name that it refers to.
    pub names: Vec<(HostName, String)>,
    needs: Vec<(Resource, String)>,
    backends: Vec<String>,
    makes: Vec<String>,
}

impl Draft {
    /// The host's name for an object beside the original. A Secret or ConfigMap is then kept on the
    /// host.
    pub(super) fn refer(&mut self, input: &Input, resource: Resource, name: &str) -> Value {
        let key = input.original.metadata.key().sibling(name);
        if [resources::SECRET, resources::CONFIG_MAP].contains(&resource)
            && input.world.get(resource, &key).is_some()
        {
            self.needs.push((resource, name.into()));
        }
        let claim = (resource == resources::CLAIM)
            .then(|| input.world.host_claim(&key))
            .flatten();
        self.named(
            claim.unwrap_or_else(|| input.config.host_name(resource, &key)),
            name,
        )
    }

    /// The host's name for a Service to which a controller of the host will send traffic.
    pub(super) fn backend(
        &mut self,
        input: &Input,
        place: &str,
        service: &Key,
    ) -> Result<Value, Refusal> {
        if let Some(cause) = input.leak(service) {
            return Err(Refusal::policy(format!(
                "{place}: the Service {service} {cause}, and a backend may lead only to your own pods"
            )));
        }
        self.backends.push(service.to_string());
        Ok(self.named(
            input.config.host_name(resources::SERVICE, service),
            service.name(),
        ))
    }

    /// The host's name for a Secret that the host will make, and that then comes up under the
    /// tenant's name.
    pub(super) fn made_secret(&mut self, input: &Input, name: &str) -> Value {
        self.makes.push(name.into());
        self.named(
            Self::made_name(input.config, &input.original.metadata.key().sibling(name)),
            name,
        )
    }

    /// It is not the usual name, which the Secret's own copy needs once a pod mounts it. Part of
    /// the stored format.
    pub fn made_name(config: &Config, secret: &Key) -> HostName {
        HostName::reported(
            &(Self::made_prefix(config)
                + &digest::stable(&[secret.namespace(), secret.name()], 16)),
        )
    }

    /// What every such name begins with.
    pub fn made_prefix(config: &Config) -> String {
        HostName::own(&config.cluster, "made-").to_string()
    }

    fn named(&mut self, host: HostName, name: &str) -> Value {
        let reference = host.as_str().into();
        self.names.push((host, name.into()));
        reference
    }

    /// Gives it its copy, which records what it refers to.
    pub(super) fn finish(mut self, input: &Input, spec: Value) -> Self {
        let original = &input.original.metadata;
        let mut metadata = metadata::copy(input.config, input.resource, original);
        needs::record(
            &mut metadata,
            self.needs.iter().map(|(kind, name)| (*kind, name.as_str())),
        );
        for (annotation, names) in [
            (marks::BACKENDS, &mut self.backends),
            (marks::MAKES, &mut self.makes),
        ] {
            // A reference is any text, but no object has a comma in its name.
            names.retain(|name| !name.contains(','));
            names.sort();
            names.dedup();
            if !names.is_empty() {
                metadata.annotate(annotation, names.join(","));
            }
        }
        self.warnings
            .extend(metadata::omission(input.config, original));
        Self {
            copy: Some(Object::new(metadata, spec)),
            ..self
        }
    }

    /// A draft with no copy.
    pub(super) fn stays_home(warning: Option<String>) -> Self {
        Self {
            warnings: Vec::from_iter(warning.map(|it| Refusal::new(Refusal::UNSUPPORTED, it))),
            ..Self::default()
        }
    }

    /// The Services that are on a copy's record.
    pub fn backends_of(copy: &Meta) -> impl Iterator<Item = Key> {
        marks::listed(copy, marks::BACKENDS)
            .filter_map(|it| it.split_once('/'))
            .map(|(namespace, name)| Key::new(namespace, name))
    }

    /// The Secrets that the host makes for a copy.
    pub fn makes_of(copy: &Meta) -> impl Iterator<Item = Key> {
        marks::listed(copy, marks::MAKES)
            .map(|name| Key::new(copy.label(marks::NAMESPACE).unwrap_or_default(), name))
    }
}

/// Why a Service leads outside the tenant, given its versions on both sides and its hand-written
/// slices.
pub fn leads_outside<'a, 'b>(
    mut services: impl Iterator<Item = &'a Object>,
    slices: impl Iterator<Item = &'b Object>,
    is_own_pod: impl Fn(std::net::IpAddr) -> bool,
) -> Option<&'static str> {
    if services.any(|service| service::is_external_name(&service.spec)) {
        return Some("is an ExternalName");
    }
    let mut addresses = slices
        .flat_map(|slice| slice.field("endpoints").elements())
        .flat_map(|it| it["addresses"].elements());
    addresses
        .any(|address| !address.text().parse().is_ok_and(&is_own_pod))
        .then_some("has an endpoint that is none of your pods")
}

/// An original and what became of it.
pub struct Drafted<'a> {
    /// What the copy was made from. `existing` is the original's own copy, if it has one.
    pub input: Input<'a>,
    /// The copy that it should have, or its refusal.
    pub draft: &'a Result<Draft, Refusal>,
    /// Whether the host has that copy, and not an earlier one.
    pub is_current: bool,
    /// Whether it had a copy before this reconcile.
    pub had_copy: bool,
}

impl Drafted<'_> {
    /// The copy's status in the tenant's names and generations.
    pub(super) fn translated_status(&self) -> Option<Value> {
        let original = &self.input.original.metadata;
        let copy = self.input.existing?;
        let mut names = NameMap::new(
            self.input.config,
            self.input.resource,
            original,
            Some(&copy.metadata),
        );
        for (host, name) in self.draft.iter().flat_map(|draft| &draft.names) {
            names.add(host.clone(), name.as_str());
        }
        // The two objects count their generations apart. All that a client asks is whether its
        // latest change was seen.
        let generation = |observed: &Value| {
            let is_seen = self.is_current && observed.as_i64() >= copy.metadata.generation;
            original.generation.unwrap_or(1) - i64::from(!is_seen)
        };
        let mut status = copy.status.clone();
        rewrite(&mut status, &names, &generation);
        Some(status)
    }

    /// That status. An object that has lost its copy loses the status too, and one that never had a
    /// copy keeps its own.
    pub(super) fn followed_status(&self) -> Option<Value> {
        self.translated_status()
            .or_else(|| (self.had_copy || self.draft.is_err()).then_some(Value::Null))
    }
}

fn rewrite(value: &mut Value, names: &NameMap, generation: &impl Fn(&Value) -> i64) {
    match value {
        Value::String(text) => *text = names.translate(text),
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| rewrite(item, names, generation)),
        Value::Object(fields) => {
            for (name, field) in fields {
                if name == "observedGeneration" && field.is_i64() {
                    *field = generation(field).into();
                }
                rewrite(field, names, generation);
            }
        }
        _ => {}
    }
}

/// Refuses a field that is set and is none of the `known` ones. A newer one may name something on
/// the host.
pub(super) fn only_fields(place: &str, object: &Value, known: &[&str]) -> Result<(), Refusal> {
    let unknown = object
        .entries()
        .find(|(field, value)| !value.is_null() && !known.contains(&field.as_str()));
    unknown.map_or(Ok(()), |(field, _)| {
        Err(Refusal::policy(format!(
            "{place}.{field} is not allowed on the host"
        )))
    })
}

/// Refuses a class that the operator has not listed.
pub(super) fn check_class(place: &str, allowed: &[String], class: &str) -> Result<(), Refusal> {
    let refusal = || {
        Refusal::policy(format!(
            "{place}: the operator does not allow {class:?}; choose from {}",
            allowed.join(", ")
        ))
    };
    allowed
        .iter()
        .any(|it| it == class)
        .then_some(())
        .ok_or_else(refusal)
}
