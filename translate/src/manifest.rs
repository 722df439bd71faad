//! The host objects for a manifest, with no cluster to ask.

use serde_json::Value;

use crate::debug::ephemeral;
use crate::fields::{Json, PodSpec};
use crate::pod::{self, Inputs};
use crate::service::{self, endpoints};
use crate::{Config, Features, Object, Refusal, Resource, Strings, claim, metadata, resources};

/// Objects that are translated together, since one may decide what becomes of another.
pub struct Manifest<'a> {
    /// The operator's configuration.
    pub config: &'a Config,
    /// The objects.
    pub objects: &'a [(Resource, Object)],
}

impl Manifest<'_> {
    pub(crate) fn all(&self, resource: Resource) -> impl Iterator<Item = &Object> {
        self.objects
            .iter()
            .filter(move |(its, _)| *its == resource)
            .map(|(_, object)| object)
    }
}

/// What becomes of one virtual object.
#[derive(Debug)]
pub enum Outcome {
    /// It reaches the host as this, perhaps with warnings.
    Copied(Box<Object>, Vec<Refusal>),
    /// It has no copy, for this reason.
    Stays(String),
    /// It may not reach the host.
    Refused(Refusal),
}

impl Outcome {
    pub(crate) fn of(
        copy: Result<Object, Refusal>,
        warnings: impl IntoIterator<Item = Refusal>,
    ) -> Self {
        copy.map_or_else(Self::Refused, |copy| {
            Self::Copied(Box::new(copy), Vec::from_iter(warnings))
        })
    }
}

pub(crate) fn not_copied(_: &Manifest, _: &Object) -> Outcome {
    Outcome::Stays("its kind is not copied".into())
}

pub(crate) fn service(Manifest { config, .. }: &Manifest, object: &Object) -> Outcome {
    Outcome::of(
        service::balancer::check(config, object).map(|()| service::host_service(config, object)),
        service::omissions(config, object, None),
    )
}

pub(crate) fn claim(Manifest { config, .. }: &Manifest, object: &Object) -> Outcome {
    let copy = claim::host_claim(config, &claim::Inputs::default(), object);
    Outcome::of(copy, metadata::omission(config, &object.metadata))
}

pub(crate) fn slice(manifest: &Manifest, object: &Object) -> Outcome {
    let (config, Some(service)) = (manifest.config, endpoints::service(&object.metadata)) else {
        return Outcome::Stays("it adds nothing to a Service".into());
    };
    let exposed = manifest
        .all(resources::SERVICE)
        .any(|it| it.metadata.key() == service && endpoints::is_exposed(&it.spec));
    let mut copy = endpoints::host_slice(config, object, &service);
    let removed = endpoints::restrict(config, &mut copy, exposed, |_| false);
    Outcome::of(
        Ok(copy),
        metadata::omission(config, &object.metadata)
            .into_iter()
            .chain(removed),
    )
}

pub(crate) fn pod(manifest: &Manifest, pod: &Object) -> Outcome {
    let config = manifest.config;
    let namespaces = || manifest.all(resources::NAMESPACE);
    let own = namespaces().find(|namespace| namespace.metadata.name == pod.metadata.namespace);
    let select_namespaces = |selector: &Value| {
        let selected =
            namespaces().filter(|it| crate::selector::matches(selector, &it.metadata.labels));
        selected
            .map(|namespace| namespace.metadata.name.clone())
            .collect()
    };
    let definitions: Vec<Object> = manifest.all(resources::VOLUME_SYNC).cloned().collect();
    let features = Features::for_translation(&definitions, None);
    let list = features.list();
    let inputs = Inputs {
        namespace_labels: &own
            .map_or_else(Strings::new, |namespace| namespace.metadata.labels.clone()),
        select_namespaces: &select_namespaces,
        ..Inputs::example(&list)
    };
    let copy = pod::host_pod(config, &inputs, pod).and_then(|mut host| {
        for container in pod.spec[PodSpec::ephemeralContainers].items() {
            let container = ephemeral::host_container(config, pod, &host, container)?;
            host.spec[PodSpec::ephemeralContainers]
                .list()
                .push(container);
        }
        Ok(host)
    });
    Outcome::of(copy, pod::warnings(config, &list, pod))
}
