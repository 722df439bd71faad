//! An API resource, and the two clusters that may serve it.

use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};

/// One of the two clusters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    /// The tenant's cluster, which has no machines.
    Virtual,
    /// The cluster that runs the pods.
    Host,
}

impl Side {
    /// Its name in metrics and messages.
    pub fn as_label(self) -> &'static str {
        match self {
            Self::Virtual => "virtual",
            Self::Host => "host",
        }
    }
}

crate::display!(Side, |side| side.as_label());

/// Which names a resource's objects may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Naming {
    /// A DNS subdomain of at most this length.
    Subdomain(usize),
    /// A DNS label that begins with a letter.
    Label,
}

/// A kind of object, and where the API serves it. It is shown as its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Resource {
    /// Such as `Deployment`.
    pub kind: &'static str,
    /// Such as `deployments`.
    pub plural: &'static str,
    /// Such as `apps/v1`.
    pub api_version: &'static str,
    /// Whether its objects live in a namespace.
    pub namespaced: bool,
    /// Which names its copies get.
    pub naming: Naming,
    /// Whether its objects' `data` must stay out of logs and events.
    pub confidential: bool,
}

/// The scope of a built-in resource.
pub trait Scope {
    /// Whether it is a namespace.
    const NAMESPACED: bool;
}

impl Scope for NamespaceResourceScope {
    const NAMESPACED: bool = true;
}

impl Scope for ClusterResourceScope {
    const NAMESPACED: bool = false;
}

impl Resource {
    /// A built-in resource.
    pub const fn of<K: k8s_openapi::Resource<Scope: Scope>>() -> Self {
        Self {
            namespaced: K::Scope::NAMESPACED,
            ..Self::custom(K::API_VERSION, K::KIND, K::URL_PATH_SEGMENT)
        }
    }

    /// A namespaced custom resource.
    pub const fn custom(
        api_version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self {
            kind,
            plural,
            api_version,
            namespaced: true,
            naming: Naming::Subdomain(253),
            confidential: false,
        }
    }

    /// The name of its definition, such as `certificates.cert-manager.io`.
    pub fn qualified_name(self) -> String {
        format!("{}.{}", self.plural, self.group())
    }

    /// The API group, which is empty for the core one.
    pub fn group(self) -> &'static str {
        self.api_version
            .split_once('/')
            .map_or("", |(group, _)| group)
    }
}

crate::display!(Resource, |resource| resource.kind);
