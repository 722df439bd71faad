//! Further Service ranges for the virtual cluster, for a host that has been given more than the one
//! they share.
//!
//! A Role can't read the host's ServiceCIDRs, so a range is made around an address that the host
//! has allocated. It may be wider than the host's. That does no harm, since the host chooses every
//! address.

use std::net::IpAddr;

use serde_json::{Value, json};

use crate::config::IpNet;
use crate::fields::{Json, RangeSpec, ServiceSpec};
use crate::{Key, Object, digest};

/// The ServiceCIDR that an API server makes from its flag.
const FROM_FLAG: &str = "kubernetes";
/// A new range has this many free bits, or more.
const BITS: u8 = 16;

fn networks(range: &Object) -> impl Iterator<Item = IpNet> {
    range.spec[RangeSpec::cidrs]
        .elements()
        .filter_map(|it| it.text().parse().ok())
}

/// An API server gives out neither the first address of a range nor, on IPv4, the last.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/registry/core/service/ipallocator/ipallocator.go>
fn offers(network: &IpNet, address: IpAddr) -> bool {
    network.contains(&address)
        && address != network.network()
        && (address.is_ipv6() || address != network.broadcast())
}

/// The ServiceCIDRs that the virtual cluster needs, besides those that it has, to show the
/// addresses of a host Service.
pub fn missing(ranges: &[Object], host: &Value) -> Vec<(Key, Value)> {
    let present: Vec<IpNet> = ranges
        .iter()
        .filter(|it| !it.metadata.is_deleting())
        .flat_map(networks)
        .collect();
    let addresses = host[ServiceSpec::clusterIPs]
        .elements()
        .filter_map(|it| it.text().parse::<IpAddr>().ok());
    let around = |address: IpAddr| {
        let prefixes = (0..=IpNet::from(address).max_prefix_len() - BITS).rev();
        prefixes
            .filter_map(|prefix| Some(IpNet::new(address, prefix).ok()?.trunc()))
            .find(|it| offers(it, address))
    };
    let range = |network: IpNet| {
        let name = format!("podsyncer-{}", digest::stable(&[&network.to_string()], 4));
        (
            Key::new("", &name),
            json!({"metadata": {"name": name}, "spec": {"cidrs": [network.to_string()]}}),
        )
    };
    addresses
        .filter(|address| !present.iter().any(|it| offers(it, *address)))
        .filter_map(around)
        .map(range)
        .collect()
}

/// The range that the virtual API server was started with; of two, the first.
pub fn own(ranges: &[Object]) -> Option<IpNet> {
    networks(
        ranges
            .iter()
            .find(|range| range.metadata.name == FROM_FLAG)?,
    )
    .next()
}

/// An address of the virtual cluster's own range. If the host won't take it, the two were never
/// given the same range.
pub fn sample(ranges: &[Object]) -> Option<IpAddr> {
    own(ranges)?.hosts().nth(1)
}

#[test]
fn range_is_added_around_each_address_that_no_other_offers() {
    let own = crate::testing::object(
        json!({"metadata": {"name": FROM_FLAG}, "spec": {"cidrs": ["10.96.0.0/16"]}}),
    );
    for (address, wanted) in [
        ("10.96.3.0", None),
        ("10.97.3.0", Some("10.97.0.0/16")),
        ("10.97.0.0", Some("10.96.0.0/15")),
        ("fd00::1:5", Some("fd00::1:0/112")),
        ("None", None),
    ] {
        let added = missing(
            std::slice::from_ref(&own),
            &json!({"clusterIPs": [address]}),
        );
        assert_eq!(
            added
                .first()
                .map(|(_, range)| range["spec"]["cidrs"][0].text()),
            wanted
        );
    }
}
