//! The kinds of object that podsyncer reads or writes, and where the API serves each.

use std::fmt;

/// A Kubernetes kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the names are Kubernetes' own")]
pub enum Kind {
    ConfigMap,
    CustomResourceDefinition,
    EndpointSlice,
    Event,
    Lease,
    MutatingWebhookConfiguration,
    Namespace,
    Node,
    PersistentVolume,
    PersistentVolumeClaim,
    Pod,
    PodDisruptionBudget,
    Secret,
    Service,
    ServiceAccount,
    StorageClass,
    ValidatingWebhookConfiguration,
    VolumeSync,
}

impl Kind {
    /// The `apiVersion`. Each is served by every release from 1.21 on.
    pub fn api_version(self) -> &'static str {
        match self {
            Self::CustomResourceDefinition => "apiextensions.k8s.io/v1",
            Self::EndpointSlice => "discovery.k8s.io/v1",
            Self::Lease => "coordination.k8s.io/v1",
            Self::MutatingWebhookConfiguration | Self::ValidatingWebhookConfiguration => {
                "admissionregistration.k8s.io/v1"
            }
            Self::PodDisruptionBudget => "policy/v1",
            Self::StorageClass => "storage.k8s.io/v1",
            Self::VolumeSync => "podsyncer.dev/v1alpha1",
            _ => "v1",
        }
    }

    /// The resource, as URLs and RBAC rules name it.
    pub fn plural(self) -> &'static str {
        match self {
            Self::ConfigMap => "configmaps",
            Self::CustomResourceDefinition => "customresourcedefinitions",
            Self::EndpointSlice => "endpointslices",
            Self::Event => "events",
            Self::Lease => "leases",
            Self::MutatingWebhookConfiguration => "mutatingwebhookconfigurations",
            Self::Namespace => "namespaces",
            Self::Node => "nodes",
            Self::PersistentVolume => "persistentvolumes",
            Self::PersistentVolumeClaim => "persistentvolumeclaims",
            Self::Pod => "pods",
            Self::PodDisruptionBudget => "poddisruptionbudgets",
            Self::Secret => "secrets",
            Self::Service => "services",
            Self::ServiceAccount => "serviceaccounts",
            Self::StorageClass => "storageclasses",
            Self::ValidatingWebhookConfiguration => "validatingwebhookconfigurations",
            Self::VolumeSync => "volumesyncs",
        }
    }

    /// Whether objects of this kind live in a namespace.
    pub fn is_namespaced(self) -> bool {
        !matches!(
            self,
            Self::CustomResourceDefinition
                | Self::MutatingWebhookConfiguration
                | Self::Namespace
                | Self::Node
                | Self::PersistentVolume
                | Self::StorageClass
                | Self::ValidatingWebhookConfiguration
        )
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
