//! The part of a host pod's spec that is read once the pod exists. A cache keeps no more.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// Defines structs of unparsed fields, each left out when it is absent. A field in brackets is a
/// list of such structs.
macro_rules! raw_fields {
    ($($(#[$doc:meta])* $visibility:vis $name:ident { $([$list:ident: $item:ident],)* $($(#[$rename:meta])? $field:ident),* })*) => {$(
        $(#[$doc])*
        #[derive(Deserialize, Serialize)]
        #[serde(rename_all = "camelCase")]
        $visibility struct $name<'a> {
            $(#[serde(borrow, skip_serializing_if = "Option::is_none")] $list: Option<Vec<$item<'a>>>,)*
            $($(#[$rename])? #[serde(borrow, skip_serializing_if = "Option::is_none")] $field: Option<&'a RawValue>,)*
        }
    )*};
}

raw_fields! {
    /// A decision that needs another field of the host pod's spec must add it here.
    pub HostSpec {
        [init_containers: Container], [containers: Container], [ephemeral_containers: Ephemeral], [volumes: Volume],
        node_name, host_network, restart_policy, active_deadline_seconds, tolerations, scheduling_gates, node_selector,
        affinity, resources, share_process_namespace, security_context, #[serde(rename = "hostPID")] host_pid
    }
    Container { name, image, resources, resize_policy }
    Ephemeral { name, env_from, security_context, stdin, target_container_name, tty }
    Volume { name, persistent_volume_claim }
}

impl<'a> HostSpec<'a> {
    /// Picks it out of a whole spec.
    pub fn read(json: &'a str) -> serde_json::Result<Self> {
        let mut spec: Self = serde_json::from_str(json)?;
        if spec.scheduling_gates.is_none() {
            // They can change only while the pod is gated.
            spec.node_selector = None;
            spec.affinity = None;
        }
        spec.security_context
            .take_if(|_| spec.ephemeral_containers.is_none());
        // Only claims matter, and only until the pod is scheduled.
        spec.volumes
            .iter_mut()
            .for_each(|volumes| volumes.retain(|volume| volume.persistent_volume_claim.is_some()));
        spec.volumes
            .take_if(|volumes| volumes.is_empty() || spec.node_name.is_some());
        Ok(spec)
    }
}
