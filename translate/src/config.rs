//! What the operator chose. A field that is one key of the configuration file has that key's name.

/// Defines a part of the configuration file. Its doc comments are the reference and the schema's
/// descriptions.
macro_rules! configuration {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Deserialize, Serialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        $item
    )*};
}

pub mod debug;
mod fault;
mod isolation;
mod pods;
pub mod sync;

use std::ops::Deref;

pub use ipnet::IpNet;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use serde::{Deserialize, Deserializer, Serialize};

pub use self::isolation::Level;
pub use self::pods::{Account, AssumedNodes, ImageRewrite, Patch, Selector, Toleration};
use crate::json::Json;
use crate::{ClusterName, Resource, Strings, Tenancy};

configuration! {
    /// What every translation depends on besides the object itself. The fields that serde skips have flags, and the
    /// command line's parser reads those, also from the file.
    #[serde(default, rename_all = "camelCase")]
    pub struct Config {
        /// The virtual cluster's place on the host.
        #[serde(skip)]
        pub tenancy: Tenancy,
        /// The kinds that have a flag of their own, and are switched on.
        #[serde(skip)]
        pub enabled: Vec<Resource>,
        /// Whether a host Node is shown even if the tenant has no pod on it.
        #[serde(skip)]
        pub all_nodes: bool,
        /// The virtual cluster's DNS domain.
        #[serde(skip)]
        pub cluster_domain: String,
        /// The virtual API server's pods, if they are in the host namespace.
        #[serde(skip)]
        pub api_pods: Option<ApiPods>,
        /// The image that holds `/podsyncer-helper`.
        #[serde(skip)]
        pub helper_image: Option<String>,
        /// The host's Secrets with which that image is pulled.
        #[serde(skip)]
        pub helper_pull_secrets: Vec<String>,
        /// The limits on checkpoints.
        #[serde(skip)]
        pub checkpoints: CheckpointLimits,
        /// The pod security level.
        #[serde(skip)]
        pub pod_security: Level,
        /// The virtual namespaces to which the level does not apply.
        #[serde(skip)]
        pub exempt_namespaces: Vec<String>,
        /// The volume sources that are allowed besides those that stay within the pod.
        #[serde(skip)]
        pub allow_volume_types: Vec<String>,
        /// The host's priority classes that a pod may name.
        #[serde(skip)]
        pub allow_priority_classes: Vec<String>,
        /// The priority class of a pod that names none of those.
        #[serde(skip)]
        pub priority_class: Option<String>,
        /// The runtime class of a pod that names none.
        #[serde(skip)]
        pub runtime_class: Option<String>,
        /// The host's storage classes that a claim may name; any if empty.
        #[serde(skip)]
        pub allow_storage_classes: Vec<String>,
        /// Patterns of labels that stay off the host.
        #[serde(skip)]
        pub deny_labels: Vec<String>,
        /// Patterns of labels that reach the host under their own keys, unless they are denied.
        #[serde(skip)]
        pub allow_labels: Vec<String>,
        /// The host's ingress classes that the tenant is shown.
        #[serde(skip)]
        pub allow_ingress_classes: Vec<String>,
        /// The host's runtime classes that a pod may name.
        #[serde(skip)]
        pub allow_runtime_classes: Vec<String>,
        /// The host's resource claims and claim templates that a pod may name.
        #[serde(skip)]
        pub allow_resource_claims: Vec<String>,
        /// The ranges that a hand-written endpoint may not name, unless it is the tenant's own pod.
        #[serde(skip)]
        pub deny_endpoint_ranges: Vec<IpNet>,
        /// The private ranges, or those of the host, that a hand-written endpoint may name.
        #[serde(skip)]
        pub allow_endpoint_ranges: Vec<IpNet>,
        /// Patterns of annotations that stay off the host even though they need no allowance.
        #[serde(skip)]
        pub deny_annotations: Vec<String>,
        /// Patterns of annotations that reach the host, even if they are denied.
        #[serde(skip)]
        pub allow_annotations: Vec<String>,
        /// Whether a Service may choose addresses outside the cluster, by `externalIPs` or `loadBalancerIP`.
        #[serde(skip)]
        pub allow_external_ips: bool,
        /// Patterns of the keys of host taints that a pod may tolerate.
        #[serde(skip)]
        pub allow_taints: Vec<String>,
        /// The host's pull Secrets that every pod gets.
        #[serde(skip)]
        pub lend_pull_secrets: Vec<String>,

        /// Node labels that every pod selects. A pod that asks for another value of one is refused
        #[serde(deserialize_with = "or_empty")]
        pub node_selector: Strings,
        /// Tolerations that every pod gets
        #[serde(deserialize_with = "or_empty")]
        pub tolerations: Vec<Toleration>,
        /// The host priority class for each virtual one
        #[serde(deserialize_with = "or_empty")]
        pub priority_class_map: Strings,
        /// The host storage class for each virtual one
        #[serde(deserialize_with = "or_empty")]
        pub storage_class_map: Strings,
        /// Prefixes of images to replace, in debug containers and image volumes too. The first that matches applies
        #[serde(deserialize_with = "or_empty")]
        pub image_rewrites: Vec<ImageRewrite>,
        /// Host service accounts for pods to run as, for cloud identity. Their tokens are not mounted
        #[serde(deserialize_with = "or_empty")]
        pub service_accounts: Vec<Account>,
        /// Patches for new host pods, applied in order, before pod security is checked
        #[serde(deserialize_with = "or_empty")]
        pub patches: Vec<Patch>,
        /// What a virtual Node shows if podsyncer may not read the host's
        #[serde(deserialize_with = "or_empty")]
        pub assumed_nodes: AssumedNodes,
        /// The policy for debug containers
        #[serde(deserialize_with = "or_empty")]
        pub debug: debug::DebugPolicy,
        /// The kinds that are synced only if they are switched on here; see docs/more-kinds.md
        #[serde(deserialize_with = "or_empty")]
        pub sync: sync::Synced,
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            tenancy: Tenancy::default(),
            enabled: vec![Resource::of::<PodDisruptionBudget>()],
            all_nodes: false,
            cluster_domain: "cluster.local".into(),
            api_pods: None,
            helper_image: None,
            helper_pull_secrets: Vec::new(),
            checkpoints: CheckpointLimits::default(),
            pod_security: Level::default(),
            exempt_namespaces: Vec::new(),
            allow_volume_types: Vec::new(),
            allow_priority_classes: Vec::new(),
            priority_class: None,
            runtime_class: None,
            allow_storage_classes: Vec::new(),
            deny_labels: Vec::new(),
            allow_labels: Vec::new(),
            allow_ingress_classes: Vec::new(),
            allow_runtime_classes: Vec::new(),
            allow_resource_claims: Vec::new(),
            deny_endpoint_ranges: Vec::new(),
            allow_endpoint_ranges: Vec::new(),
            deny_annotations: Vec::new(),
            allow_annotations: Vec::new(),
            allow_external_ips: false,
            allow_taints: Vec::new(),
            lend_pull_secrets: Vec::new(),
            node_selector: Strings::new(),
            tolerations: Vec::new(),
            priority_class_map: Strings::new(),
            storage_class_map: Strings::new(),
            image_rewrites: Vec::new(),
            service_accounts: Vec::new(),
            patches: Vec::new(),
            assumed_nodes: AssumedNodes::default(),
            debug: debug::DebugPolicy::default(),
            sync: sync::Synced::default(),
        }
    }
}

impl Config {
    /// The defaults for one virtual cluster.
    pub fn new(cluster: ClusterName, host_namespace: String) -> Self {
        Self {
            tenancy: Tenancy {
                cluster,
                host_namespace,
            },
            ..Self::default()
        }
    }

    /// The keys of the file that have no flag.
    pub fn keys() -> Vec<String> {
        serde_json::json!(Self::default())
            .entries()
            .map(|(key, _)| key.clone())
            .collect()
    }
}

/// The pods of the virtual API server.
#[derive(Clone, Debug)]
pub struct ApiPods {
    /// Their labels.
    pub selector: Strings,
    /// Their port.
    pub port: u16,
}

/// The operator's limits on checkpoints.
#[derive(Clone, Copy, Debug)]
pub struct CheckpointLimits {
    /// How many there may be. Zero switches them off.
    pub count: usize,
    /// How large one may be.
    pub bytes: usize,
    /// How long a stand-in on another node waits for its replacement.
    pub grace_seconds: u32,
}

impl Default for CheckpointLimits {
    fn default() -> Self {
        Self {
            count: 100,
            bytes: 128 * 1024,
            grace_seconds: 120,
        }
    }
}

// Most of translation needs only these two settings, through functions of `model`.
impl Deref for Config {
    type Target = Tenancy;

    fn deref(&self) -> &Tenancy {
        &self.tenancy
    }
}

/// A key whose entries are all commented out is null.
fn or_empty<'a, D: Deserializer<'a>, T: Deserialize<'a> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}
