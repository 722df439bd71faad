//! The public ranges that an object shows to be the host's. Private ones are denied anyway.
//!
//! A Role can read neither the range of the host's pods nor that of its Services, so each such
//! address stands for the smallest usual range around it.

use std::net::IpAddr;

use super::is_private;
use crate::config::IpNet;

/// The lengths of a prefix for IPv4 and for IPv6.
type Prefixes = [u8; 2];

const ITSELF: Prefixes = [32, 128];
const PODS_OF_A_NODE: Prefixes = [24, 64];
const SERVICES: Prefixes = [20, 108];

fn around(address: &str, [ipv4, ipv6]: Prefixes) -> Option<IpNet> {
    let address: IpAddr = address.parse().ok()?;
    let prefix = if address.is_ipv4() { ipv4 } else { ipv6 };
    public(IpNet::new(address, prefix).ok()?)
}

fn public(range: IpNet) -> Option<IpNet> {
    (!is_private(range.addr())).then(|| range.trunc())
}

/// By an address of a node.
pub fn node(address: &str) -> Option<IpNet> {
    around(address, ITSELF)
}

/// By one of a Node's `podCIDRs`.
pub fn pod_range(range: &str) -> Option<IpNet> {
    public(range.parse().ok()?)
}

/// By an address of a pod.
pub fn pod(address: &str) -> Option<IpNet> {
    around(address, PODS_OF_A_NODE)
}

/// By a Service's cluster IP.
pub fn service(address: &str) -> Option<IpNet> {
    around(address, SERVICES)
}
