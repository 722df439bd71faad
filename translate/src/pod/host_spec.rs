//! The part of a host pod's spec that is read once the pod exists. A cache keeps no more.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

type Raw<'a> = Option<&'a RawValue>;

/// Defines a struct of unparsed fields, each left out when it is absent.
macro_rules! raw_fields {
    ($(#[$doc:meta])* $visibility:vis struct $name:ident { $($field:ident: $kind:ty,)* }) => {
        $(#[$doc])*
        #[derive(Deserialize, Serialize)]
        #[serde(rename_all = "camelCase")]
        $visibility struct $name<'a> {
            $(#[serde(borrow, skip_serializing_if = "Option::is_none")] $field: $kind,)*
        }
    };
}

raw_fields! {
    /// A decision that needs another field of the host pod's spec must add it here.
    pub struct HostSpec {
        init_containers: Option<Vec<Container<'a>>>,
        containers: Option<Vec<Container<'a>>>,
        ephemeral_containers: Option<Vec<EphemeralContainer<'a>>>,
        node_name: Raw<'a>,
        host_network: Raw<'a>,
        restart_policy: Raw<'a>,
        active_deadline_seconds: Raw<'a>,
        tolerations: Raw<'a>,
        scheduling_gates: Raw<'a>,
        node_selector: Raw<'a>,
        affinity: Raw<'a>,
        volumes: Option<Vec<Volume<'a>>>,
    }
}

raw_fields! {
    struct Volume {
        name: Raw<'a>,
        persistent_volume_claim: Raw<'a>,
    }
}

raw_fields! {
    struct Container {
        name: Raw<'a>,
        image: Raw<'a>,
        resources: Raw<'a>,
        resize_policy: Raw<'a>,
    }
}

raw_fields! {
    struct EphemeralContainer {
        name: Raw<'a>,
        env_from: Raw<'a>,
    }
}

impl<'a> HostSpec<'a> {
    /// Picks it out of a whole spec.
    pub fn read(json: &'a str) -> serde_json::Result<Self> {
        let mut spec: Self = serde_json::from_str(json)?;
        if spec.scheduling_gates.is_none() {
            // They can change only while the pod is gated.
            (spec.node_selector, spec.affinity) = (None, None);
        }
        // Only claims matter, and only until the pod is scheduled.
        spec.volumes.iter_mut().for_each(|volumes| volumes.retain(|volume| volume.persistent_volume_claim.is_some()));
        spec.volumes.take_if(|volumes| volumes.is_empty() || spec.node_name.is_some());
        Ok(spec)
    }
}
