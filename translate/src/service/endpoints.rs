//! EndpointSlices that no selector made: the tenant's own, and the one that leads to the virtual
//! API server.

use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde_json::{Map, Value, json};

use super::Reserved;
use crate::descriptor::{Descriptor, Direction};
use crate::fields::{Endpoint, Json, PodIp, PodSpec, PodStatus, ServiceSpec, Slice, names};
use crate::{Config, HostName, Key, Meta, Object, Refusal, marks, metadata, resources};

const SERVICE_NAME: &str = "kubernetes.io/service-name";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";

/// The manager of the virtual slice of a Service that the host shares.
const SHARED: &str = "from-host.podsyncer.dev";

/// EndpointSlices.
pub const DESCRIPTOR: Descriptor = Descriptor {
    fields: &["addressType", "endpoints", "ports"],
    needs_replacing: |update| update.changes("/addressType"),
    ..Descriptor::new::<EndpointSlice>(
        resources::ENDPOINT_SLICE,
        Direction::Down,
        "If no selector made it",
    )
};

/// The Service to which a virtual slice adds endpoints that the host does not already know.
pub fn service(slice: &Meta) -> Option<Key> {
    let key = Key::new(&slice.namespace, slice.label(SERVICE_NAME)?);
    let is_known = matches!(
        slice.label(MANAGED_BY),
        Some("endpointslice-controller.k8s.io" | SHARED)
    );
    (!is_known && Reserved::of(&key) != Some(Reserved::Api)).then_some(key)
}

/// The host Service of a slice on the host.
pub fn host_service(slice: &Meta) -> Option<HostName> {
    slice.label(SERVICE_NAME).map(HostName::reported)
}

/// The host's copy of a slice for `service`.
pub fn host_slice(config: &Config, original: &Object, service: &Key) -> Object {
    let mut copy = Object {
        metadata: metadata::copy(config, resources::ENDPOINT_SLICE, &original.metadata),
        ..Object::default()
    };
    attach(config, &mut copy.metadata, service);
    copy.copy_fields(original, &names!(Slice: addressType, ports));
    // The rest names objects of the virtual cluster.
    let portable = |endpoint: &Value| {
        endpoint.pick(&names!(Endpoint: addresses, conditions, hostname, nodeName, zone))
    };
    copy.rest.insert(
        Slice::endpoints.0.into(),
        original
            .field(Slice::endpoints)
            .elements()
            .map(portable)
            .collect(),
    );
    copy
}

/// Whether a Service with this spec takes traffic from beyond the cluster.
pub fn is_exposed(spec: &Value) -> bool {
    matches!(spec[ServiceSpec::type_].text(), "NodePort" | "LoadBalancer")
        || !spec[ServiceSpec::externalIPs].is_blank()
}

/// Removes the endpoints that a slice may not name, and says which. An exposed Service that led
/// anywhere but to the tenant's own pods would open that place to the outside.
pub fn restrict(
    config: &Config,
    slice: &mut Object,
    exposed: bool,
    is_own_pod: impl Fn(IpAddr) -> bool,
) -> Option<Refusal> {
    let ranges = &config.deny_endpoint_ranges;
    let is_allowed = |address: &Value| match address
        .text()
        .parse::<IpAddr>()
        .map(|address| address.to_canonical())
    {
        Ok(address) => {
            (!exposed && !ranges.iter().any(|range| range.contains(&address)))
                || is_own_pod(address)
        }
        // A name, or a spelling such as `010.0.0.1`, could stand for any address.
        Err(_) => !exposed && ranges.is_empty(),
    };
    let mut removed = None;
    slice
        .rest
        .get_mut(Slice::endpoints.0)?
        .list()
        .retain(|endpoint| {
            let refused = endpoint[Endpoint::addresses]
                .elements()
                .find(|address| !is_allowed(address));
            removed = removed.take().or(refused.cloned());
            refused.is_none()
        });
    let rule = if exposed {
        "a Service that is exposed beyond the cluster may lead only to your own pods"
    } else {
        "the operator denies its range"
    };
    removed
        .map(|address| Refusal::policy(format!("the endpoint {address} gets no traffic: {rule}")))
}

/// Whether a host pod has this address to itself.
pub fn is_address_of(pod: &Object, address: IpAddr) -> bool {
    let mut addresses = pod.status[PodStatus::podIPs]
        .elements()
        .map(|one| &one[PodIp::ip])
        .chain([&pod.status[PodStatus::podIP]]);
    addresses.any(|one| one.text().parse() == Ok(address))
        && pod.spec[PodSpec::hostNetwork] != true
        && !PodStatus::is_terminal(&pod.status)
}

/// The name of the slice that leads to the virtual API server.
pub fn api_name(config: &Config) -> HostName {
    HostName::own(&config.cluster, "api")
}

/// Whether a host slice leads to the virtual API server: that one, or one that the host made for
/// the Service's selector.
pub fn leads_to_api(config: &Config, slice: &Meta) -> bool {
    slice.label(SERVICE_NAME)
        == Some(
            config
                .host_name(resources::SERVICE, &Reserved::Api.key())
                .as_str(),
        )
}

/// podsyncer's slice, for the servers of one address family that share a port.
pub fn api_slice(config: &Config, servers: &[SocketAddr], is_ipv6: bool) -> Option<Object> {
    let servers: Vec<_> = servers
        .iter()
        .filter(|server| server.is_ipv6() == is_ipv6)
        .collect();
    let mut metadata = marks::own(config, &api_name(config));
    attach(config, &mut metadata, &Reserved::Api.key());
    let endpoint = |server: &&SocketAddr| json!({"addresses": [server.ip().to_string()], "conditions": {"ready": true}});
    let rest = Map::from_iter([
        (
            "addressType".into(),
            if is_ipv6 { "IPv6" } else { "IPv4" }.into(),
        ),
        ("endpoints".into(), servers.iter().map(endpoint).collect()),
        (
            "ports".into(),
            json!([{"name": "https", "port": servers.first()?.port(), "protocol": "TCP"}]),
        ),
    ]);
    Some(Object {
        metadata,
        rest,
        ..Object::default()
    })
}

/// Labels a virtual slice as that of a Service which the host shares.
pub(crate) fn mark_shared(slice: &mut Meta, service: &str) {
    slice.labels.extend([
        (SERVICE_NAME.into(), service.into()),
        (MANAGED_BY.into(), SHARED.into()),
    ]);
}

fn attach(config: &Config, slice: &mut Meta, service: &Key) {
    slice.labels.insert(
        SERVICE_NAME.into(),
        config.host_name(resources::SERVICE, service).to_string(),
    );
    slice
        .labels
        .insert(MANAGED_BY.into(), "podsyncer.dev".into());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{config, object};

    #[test]
    fn endpoints_keep_out_of_denied_ranges_and_to_own_pods_when_exposed() {
        let mut config = config();
        config.deny_endpoint_ranges = vec!["10.0.0.0/8".parse().unwrap()];
        for (exposed, wanted) in [
            (false, json!(["192.0.2.1", "10.0.0.7"])),
            (true, json!(["10.0.0.7"])),
        ] {
            let addresses = [
                "192.0.2.1",
                "10.0.0.7",
                "10.0.0.8",
                "::ffff:10.0.0.8",
                "010.0.0.8",
            ];
            let mut slice = object(
                json!({"endpoints": addresses.map(|address| json!({"addresses": [address]}))}),
            );
            assert!(
                restrict(&config, &mut slice, exposed, |address| address.to_string()
                    == "10.0.0.7")
                .is_some()
            );
            assert_eq!(
                slice
                    .field("endpoints")
                    .items()
                    .iter()
                    .map(|one| one["addresses"][0].clone())
                    .collect::<Value>(),
                wanted
            );
        }
    }
}
