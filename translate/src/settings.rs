//! The operator's choices that shape translation.

use crate::pod::checkpoint::Limits;
use crate::policy::Policy;
use crate::shaping::Shaping;
use crate::{ClusterName, HostName, Key, Kind};

/// What every translation depends on besides the object itself.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The virtual cluster's name.
    pub cluster: ClusterName,
    /// The host namespace that holds every copy.
    pub host_namespace: String,
    /// The virtual cluster's DNS domain.
    pub cluster_domain: String,
    /// The image that holds `/podsyncer-helper`.
    pub helper_image: Option<String>,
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
            cluster,
            host_namespace,
            cluster_domain: "cluster.local".into(),
            helper_image: None,
            policy: Policy::default(),
            shaping: Shaping::default(),
            checkpoints: Limits::default(),
        }
    }

    /// The name of a virtual object's copy on the host.
    pub fn host_name(&self, kind: Kind, key: &Key) -> HostName {
        HostName::of(&self.cluster, kind, key)
    }
}
