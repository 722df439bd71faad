//! EndpointSlices that no selector made: the tenant's own, and the one that leads to the virtual API server.

use std::net::SocketAddr;

use serde_json::{Map, Value, json};

use super::Pinned;
use crate::json::Json;
use crate::mirror::Rules;
use crate::{HostName, Key, Kind, Meta, Object, Settings, marks};

const SERVICE_NAME: &str = "kubernetes.io/service-name";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";

/// How a slice is kept current.
pub const RULES: Rules = Rules {
    kind: Kind::EndpointSlice,
    fields: &["addressType", "endpoints", "ports"],
    needs_replacing: |_, _, diff| diff.pointers().any(|pointer| pointer == "/addressType"),
};

/// The Service to which a virtual slice adds endpoints that the host does not already know.
pub fn service(slice: &Meta) -> Option<Key> {
    let key = Key::new(&slice.namespace, slice.label(SERVICE_NAME)?);
    let from_selector = slice.label(MANAGED_BY) == Some("endpointslice-controller.k8s.io");
    (!from_selector && Pinned::of(&key) != Some(Pinned::Api)).then_some(key)
}

/// The host's copy of a slice for `service`.
pub fn host_slice(settings: &Settings, original: &Object, service: &Key) -> Object {
    let mut copy =
        Object { metadata: marks::copy(settings, Kind::EndpointSlice, &original.metadata), ..Object::default() };
    attach(settings, &mut copy.metadata, service);
    copy.copy_fields(original, &["addressType", "ports"]);
    // The rest names objects of the virtual cluster.
    let portable = |endpoint: &Value| endpoint.pick(&["addresses", "conditions", "hostname", "nodeName", "zone"]);
    copy.rest.insert("endpoints".into(), original.field("endpoints").items().iter().map(portable).collect());
    copy
}

/// The name of the slice that leads to the virtual API server.
pub fn api_name(settings: &Settings) -> HostName {
    HostName::own(&settings.cluster, "api")
}

/// That slice, for the servers of one address family that share a port.
pub fn api_slice(settings: &Settings, servers: &[SocketAddr], is_ipv6: bool) -> Option<Object> {
    let servers: Vec<_> = servers.iter().filter(|server| server.is_ipv6() == is_ipv6).collect();
    let mut metadata = marks::own(settings, &api_name(settings));
    attach(settings, &mut metadata, &Pinned::Api.key());
    let endpoint =
        |server: &&SocketAddr| json!({"addresses": [server.ip().to_string()], "conditions": {"ready": true}});
    let rest = Map::from_iter([
        ("addressType".into(), if is_ipv6 { "IPv6" } else { "IPv4" }.into()),
        ("endpoints".into(), servers.iter().map(endpoint).collect()),
        ("ports".into(), json!([{"name": "https", "port": servers.first()?.port(), "protocol": "TCP"}])),
    ]);
    Some(Object { metadata, rest, ..Object::default() })
}

fn attach(settings: &Settings, slice: &mut Meta, service: &Key) {
    slice.labels.insert(SERVICE_NAME.into(), settings.host_name(Kind::Service, service).to_string());
    slice.labels.insert(MANAGED_BY.into(), "podsyncer.dev".into());
}
