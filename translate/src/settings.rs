//! The operator's choices that shape translation.

use std::ops::Deref;

use k8s_openapi::api::policy::v1::PodDisruptionBudget;

use crate::policy::Policy;
use crate::shaping::Shaping;
use crate::{ClusterName, Resource, Strings, Tenancy};

/// What every translation depends on besides the object itself.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The virtual cluster's place on the host.
    pub tenancy: Tenancy,
    /// The kinds that have a flag of their own, and are switched on.
    pub enabled: Vec<Resource>,
    /// Whether a host Node is shown even if the tenant has no pod on it.
    pub all_nodes: bool,
    /// The virtual cluster's DNS domain.
    pub cluster_domain: String,
    /// The virtual API server's pods, if they are in the host namespace.
    pub api_pods: Option<ApiPods>,
    /// The image that holds `/podsyncer-helper`.
    pub helper_image: Option<String>,
    /// The host's Secrets with which that image is pulled.
    pub helper_pull_secrets: Vec<String>,
    /// The limits on the tenant.
    pub policy: Policy,
    /// What the operator changes in the tenant's objects.
    pub shaping: Shaping,
    /// The limits on checkpoints.
    pub checkpoints: Limits,
}

impl Settings {
    /// The defaults for one virtual cluster.
    pub fn new(cluster: ClusterName, host_namespace: String) -> Self {
        Self {
            tenancy: Tenancy { cluster, host_namespace },
            enabled: vec![Resource::of::<PodDisruptionBudget>()],
            all_nodes: false,
            cluster_domain: "cluster.local".into(),
            api_pods: None,
            helper_image: None,
            helper_pull_secrets: Vec::new(),
            policy: Policy::default(),
            shaping: Shaping::default(),
            checkpoints: Limits::default(),
        }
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
pub struct Limits {
    /// How many there may be. Zero switches them off.
    pub count: usize,
    /// How large one may be.
    pub bytes: usize,
    /// How long a stand-in on another node waits for its replacement.
    pub grace_seconds: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { count: 100, bytes: 128 * 1024, grace_seconds: 120 }
    }
}

// Most of translation needs only these two settings, through functions of `model`.
impl Deref for Settings {
    type Target = Tenancy;

    fn deref(&self) -> &Tenancy {
        &self.tenancy
    }
}
