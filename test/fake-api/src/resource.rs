//! The resources that a server has.

/// One resource, as discovery describes it. Its plural must be unique within a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resource {
    /// Such as `v1` or `policy/v1`.
    pub api_version: &'static str,
    /// Such as `Pod`.
    pub kind: &'static str,
    /// Such as `pods`.
    pub plural: &'static str,
    /// Whether its objects live in a namespace.
    pub namespaced: bool,
    /// Such as `status`.
    pub subresources: &'static [&'static str],
}

const STATUS: &[&str] = &["status"];
const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const AUTHORIZATION: &str = "authorization.k8s.io/v1";

/// What every server starts with.
pub(crate) const BUILT_IN: &[Resource] = &[
    Resource::namespaced("v1", "ConfigMap", "configmaps"),
    Resource::namespaced("v1", "Event", "events"),
    Resource::cluster_wide("v1", "Namespace", "namespaces").with(STATUS),
    Resource::cluster_wide("v1", "Node", "nodes").with(STATUS),
    Resource::cluster_wide("v1", "PersistentVolume", "persistentvolumes").with(STATUS),
    Resource::namespaced("v1", "PersistentVolumeClaim", "persistentvolumeclaims").with(STATUS),
    Resource::namespaced("v1", "Pod", "pods").with(&[
        "binding",
        "ephemeralcontainers",
        "resize",
        "status",
    ]),
    Resource::namespaced("v1", "ResourceQuota", "resourcequotas").with(STATUS),
    Resource::namespaced("v1", "Secret", "secrets"),
    Resource::namespaced("v1", "Service", "services").with(STATUS),
    Resource::namespaced("v1", "ServiceAccount", "serviceaccounts").with(&["token"]),
    Resource::cluster_wide(
        ADMISSION,
        "MutatingWebhookConfiguration",
        "mutatingwebhookconfigurations",
    ),
    Resource::cluster_wide(
        ADMISSION,
        "ValidatingWebhookConfiguration",
        "validatingwebhookconfigurations",
    ),
    Resource::cluster_wide(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "customresourcedefinitions",
    ),
    Resource::cluster_wide(
        AUTHORIZATION,
        "SelfSubjectAccessReview",
        "selfsubjectaccessreviews",
    ),
    Resource::namespaced("coordination.k8s.io/v1", "Lease", "leases"),
    Resource::namespaced("discovery.k8s.io/v1", "EndpointSlice", "endpointslices"),
    Resource::namespaced("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets").with(STATUS),
    Resource::cluster_wide("storage.k8s.io/v1", "StorageClass", "storageclasses"),
];

impl Resource {
    /// A resource whose objects live in a namespace.
    pub const fn namespaced(
        api_version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self {
            api_version,
            kind,
            plural,
            namespaced: true,
            subresources: &[],
        }
    }

    /// A resource whose objects live in no namespace.
    pub const fn cluster_wide(
        api_version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self {
            namespaced: false,
            ..Self::namespaced(api_version, kind, plural)
        }
    }

    /// The same, with these subresources.
    #[must_use]
    pub const fn with(self, subresources: &'static [&'static str]) -> Self {
        Self {
            subresources,
            ..self
        }
    }

    /// The API group; empty for the core group.
    pub(crate) fn group(&self) -> &'static str {
        self.api_version
            .split_once('/')
            .map_or("", |(group, _)| group)
    }

    /// A plural or a kind with the group behind it, as a server's messages have it.
    pub(crate) fn qualify(&self, name: &str) -> String {
        if self.group().is_empty() {
            name.to_owned()
        } else {
            format!("{name}.{}", self.group())
        }
    }

    /// Whether a delete is answered with the object. For other resources the answer is a `Status`.
    pub(crate) fn returns_deleted_object(&self) -> bool {
        matches!(
            self.kind,
            "Pod" | "Service" | "PersistentVolume" | "PersistentVolumeClaim" | "ServiceAccount"
        )
    }
}
