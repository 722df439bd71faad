//! The public addresses that the caches show to be the host's.

use std::collections::HashMap;
use std::net::IpAddr;

use engine::cache::{Change, Record};
use k8s_openapi::api::core::v1::{HostIP, NodeAddress, PodIP};
use parking_lot::Mutex;
use serde::Deserialize;
use translate::HostName;
use translate::config::IpNet;
use translate::service::endpoints::seen;

/// Each range, with the number of objects that show it.
#[derive(Default)]
pub struct HostRanges(Mutex<HashMap<IpNet, usize>>);

impl HostRanges {
    /// Returns whether the ranges are others now.
    pub fn follow(&self, change: &Change<HostName>, read: fn(&Record) -> Vec<IpNet>) -> bool {
        let [old, new] = change.records().map(|it| it.map(read).unwrap_or_default());
        let mut counts = self.0.lock();
        let mut has_changed = false;
        for range in new {
            let count = counts.entry(range).or_default();
            has_changed |= *count == 0;
            *count += 1;
        }
        for range in old {
            match counts.get_mut(&range) {
                Some(count) if *count > 1 => *count -= 1,
                _ => has_changed |= counts.remove(&range).is_some(),
            }
        }
        has_changed
    }

    pub fn contain(&self, address: IpAddr) -> bool {
        let counts = self.0.lock();
        std::iter::successors(Some(IpNet::from(address)), IpNet::supernet)
            .any(|range| counts.contains_key(&range))
    }
}

/// The addresses in a Node's or a pod's status.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    addresses: Vec<NodeAddress>,
    #[serde(rename = "hostIP")]
    host_ip: String,
    #[serde(rename = "hostIPs")]
    host_ips: Vec<HostIP>,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<PodIP>,
}

/// Those in a Node's or a Service's spec.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "podCIDRs")]
    pod_ranges: Vec<String>,
    #[serde(rename = "clusterIPs")]
    cluster_ips: Vec<String>,
}

pub fn of_node(node: &Record) -> Vec<IpNet> {
    let Status { addresses, .. } = node.status_as();
    let Spec { pod_ranges, .. } = node.spec_as();
    let own = addresses.iter().filter_map(|it| seen::node(&it.address));
    own.chain(pod_ranges.iter().filter_map(|it| seen::pod_range(it)))
        .collect()
}

pub fn of_pod(pod: &Record) -> Vec<IpNet> {
    let status: Status = pod.status_as();
    let nodes = status
        .host_ips
        .iter()
        .map(|it| &it.ip)
        .chain([&status.host_ip]);
    let own = status.pod_ips.iter().filter_map(|it| seen::pod(&it.ip));
    own.chain(nodes.filter_map(|it| seen::node(it))).collect()
}

pub fn of_service(service: &Record) -> Vec<IpNet> {
    let Spec { cluster_ips, .. } = service.spec_as();
    cluster_ips
        .iter()
        .filter_map(|it| seen::service(it))
        .collect()
}
