//! The watches that more than one controller asks for. Those that ask for the same objects share
//! one cache.

use std::collections::BTreeMap;

use engine::cache::{Retention, Watch};
use engine::{Host, Virtual};
use serde_json::value::RawValue;
use translate::pod::HostSpec;
use translate::resources::{
    CONFIG_MAP, ENDPOINT_SLICE, NETWORK_POLICY, NODE, POD, SECRET, SERVICE, STATEFUL_SET,
};
use translate::{Key, Resource};

pub const PODS: Watch<Virtual> = Watch {
    is_sentinel: true,
    ..Watch::all(POD)
};
pub const SERVICES: Watch<Virtual> = Watch::all(SERVICE);
pub const SECRETS: Watch<Virtual> = Watch {
    retention: Retention::Identity,
    ..Watch::all(SECRET)
};
pub const CONFIG_MAPS: Watch<Virtual> = Watch {
    retention: Retention::Identity,
    ..Watch::all(CONFIG_MAP)
};
/// Their controller decides on all of them at once.
pub const NETWORK_POLICIES: Watch<Virtual> = Watch {
    parsed_copies: 3,
    ..Watch::all(NETWORK_POLICY)
};

/// The virtual objects of a resource, in the cache that others use too.
pub fn in_virtual(resource: Resource) -> Watch<Virtual> {
    [SECRETS, CONFIG_MAPS]
        .into_iter()
        .find(|watch| watch.resource == resource)
        .unwrap_or(Watch::all(resource))
}

/// The ConfigMap in which the API server publishes the CAs of its clients and of its front proxy.
pub const AUTHENTICATION: Watch<Virtual> = Watch {
    namespace: "kube-system",
    fields: "metadata.name=extension-apiserver-authentication",
    ..Watch::all(CONFIG_MAP)
};

pub fn authentication_key() -> Key {
    Key::new("kube-system", "extension-apiserver-authentication")
}

/// With only the part of the spec that can change or that a decision reads.
pub const HOST_PODS: Watch<Host> = Watch {
    retention: Retention::Trimmed("spec", |spec| serde_json::to_string(&HostSpec::read(spec)?)),
    is_sentinel: true,
    is_spent: Some(translate::pod::is_finished),
    ..Watch::ours(POD)
};
pub const HOST_SERVICES: Watch<Host> = Watch::ours(SERVICE);
pub const HOST_SLICES: Watch<Host> = Watch::ours(ENDPOINT_SLICE);
pub const HOST_SECRETS: Watch<Host> = Watch {
    retention: Retention::Metadata,
    ..Watch::ours(SECRET)
};
pub const HOST_CONFIG_MAPS: Watch<Host> = Watch {
    retention: Retention::Metadata,
    ..Watch::ours(CONFIG_MAP)
};

/// The chart's own pods, of every release in the host namespace.
pub const CHART_PODS: Watch<Host> = Watch {
    labels: "podsyncer.dev/component in (control-plane,syncer)",
    retention: Retention::Trimmed("spec", |_| Ok("{}".into())),
    ..Watch::all(POD)
};

/// Likewise, its control planes.
pub const CONTROL_PLANES: Watch<Host> = Watch {
    labels: "podsyncer.dev/component=control-plane",
    ..Watch::all(STATEFUL_SET)
};

/// A Role can't grant these, so they only add detail.
pub const HOST_NODES: Watch<Host> = Watch {
    retention: Retention::Trimmed("status", without_images),
    optional: true,
    ..Watch::all(NODE)
};

/// The list of images is most of a Node's size.
fn without_images(status: &str) -> serde_json::Result<String> {
    let mut status: BTreeMap<String, &RawValue> = serde_json::from_str(status)?;
    status.remove("images");
    serde_json::to_string(&status)
}
