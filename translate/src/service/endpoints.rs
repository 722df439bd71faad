//! EndpointSlices that no selector made: the tenant's own, and the one that leads to the virtual
//! API server.

pub mod seen;

use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;

use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde_json::{Map, Value, json};

use super::Reserved;
use crate::config::IpNet;
use crate::descriptor::{Descriptor, Direction};
use crate::fields::{Endpoint, Json, PodIp, PodSpec, PodStatus, ServiceSpec, Slice, names};
use crate::{Config, HostName, Key, Meta, Object, Refusal, marks, metadata, resources};

const SERVICE_NAME: &str = "kubernetes.io/service-name";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";

/// The manager of the slices that a selector makes.
const BY_SELECTOR: &str = "endpointslice-controller.k8s.io";
/// The manager of the virtual slice of a Service that the host shares.
const SHARED: &str = "from-host.podsyncer.dev";

/// The chart's default for `networkPolicy.egress` leaves out the same.
const PRIVATE_IPV4: [&str; 11] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    // Azure's platform: https://learn.microsoft.com/azure/virtual-network/what-is-ip-address-168-63-129-16
    "168.63.129.16/32",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "224.0.0.0/3",
];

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
    let is_known = matches!(slice.label(MANAGED_BY), Some(BY_SELECTOR | SHARED));
    (!is_known && Reserved::of(&key) != Some(Reserved::Api)).then_some(key)
}

/// The label selector for those of a Service's slices that its selector did not make.
pub fn hand_written_for(service: &str) -> String {
    format!("{SERVICE_NAME}={service},{MANAGED_BY}!={BY_SELECTOR}")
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

/// Whether an address is no public one: private, shared, link-local or reserved.
/// <https://www.iana.org/assignments/iana-ipv4-special-registry>
pub fn is_private(address: IpAddr) -> bool {
    static RANGES: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
        let ranges = PRIVATE_IPV4.iter();
        ranges.filter_map(|range| range.parse().ok()).collect()
    });
    match address.to_canonical() {
        // All but the global unicast addresses, 2000::/3.
        IpAddr::V6(address) => address.octets()[0] >> 5 != 1,
        address @ IpAddr::V4(_) => RANGES.iter().any(|range| range.contains(&address)),
    }
}

/// [`restrict_with`], for a caller that has seen nothing of the host.
pub fn restrict(
    config: &Config,
    slice: &mut Object,
    exposed: bool,
    is_own_pod: impl Fn(IpAddr) -> bool,
) -> Option<Refusal> {
    restrict_with(config, slice, exposed, is_own_pod, |_| false)
}

/// Removes the endpoints that a slice may not name, and says which. An exposed Service that led
/// anywhere but to the tenant's own pods would open that place to the outside.
pub fn restrict_with(
    config: &Config,
    slice: &mut Object,
    exposed: bool,
    is_own_pod: impl Fn(IpAddr) -> bool,
    is_hosts: impl Fn(IpAddr) -> bool,
) -> Option<Refusal> {
    let is_open = |address: IpAddr| {
        let narrowest = |ranges: &[IpNet]| {
            let covering = ranges.iter().filter(|range| range.contains(&address));
            covering.map(IpNet::prefix_len).max()
        };
        match (
            narrowest(&config.allow_endpoint_ranges),
            narrowest(&config.deny_endpoint_ranges),
        ) {
            (None, None) => !is_private(address) && !is_hosts(address),
            (allowed, denied) => allowed > denied,
        }
    };
    // A name, or a spelling such as `010.0.0.1`, could stand for any address.
    let is_allowed = |address: &Value| {
        let address = address.text().parse::<IpAddr>().map(|it| it.to_canonical());
        address.is_ok_and(|address| (!exposed && is_open(address)) || is_own_pod(address))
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
        "it is none of your pods, and the operator has not allowed its range with --allow-endpoint-ranges"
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
    fn only_public_addresses_that_are_not_the_hosts_pass_unless_the_operator_says_otherwise() {
        let ranges = |list: &[&str]| list.iter().map(|it| it.parse().unwrap()).collect();
        let mut config = config();
        config.allow_endpoint_ranges = ranges(&["10.1.0.0/16", "192.0.2.9/32", "203.0.113.8/32"]);
        config.deny_endpoint_ranges = ranges(&["10.1.1.0/24", "203.0.113.0/24"]);
        let is_hosts = |address: IpAddr| address.to_string().starts_with("192.0.2.");
        for (addresses, wanted) in [
            ("198.51.100.1 2001:db8::1", true),
            (
                "10.0.0.1 100.64.0.1 169.254.1.1 172.31.0.1 192.168.0.1 240.0.0.1",
                false,
            ),
            (
                "fd00::1 fe80::1 ::1 ::ffff:10.0.0.1 64:ff9b::a00:1 db.example",
                false,
            ),
            ("10.1.0.1 192.0.2.9 203.0.113.8", true),
            ("10.1.1.1 192.0.2.1 203.0.113.1", false),
        ] {
            for address in addresses.split(' ') {
                let mut slice = object(json!({"endpoints": [{"addresses": [address]}]}));
                let refusal = restrict_with(&config, &mut slice, false, |_| false, is_hosts);
                assert_eq!(refusal.is_none(), wanted, "{address}");
                assert_eq!(slice.field("endpoints").items().len(), usize::from(wanted));
            }
        }
    }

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
