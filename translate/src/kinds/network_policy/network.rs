//! What the host's policies depend on besides the tenant's own and the configuration.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::rules::{NAMESPACE_NAME, Way};
use super::{isolates, ports};
use crate::config::IpNet;
use crate::json::Json;
use crate::{Config, Object, Strings, marks, selector};

/// The host's side of the tenant's network.
#[derive(Clone, Default, PartialEq)]
pub struct Network {
    /// Where the virtual API server is.
    pub api: ApiServer,
    /// The ports of the Service `kube-dns`.
    pub dns_ports: Vec<Value>,
    /// An egress rule for each Service that the host shares; see [`Network::rule_for`].
    pub shared: Vec<Value>,
    /// The policy types in which the tenant's rules may open nothing beyond its own pods; see
    /// [`Network::confined_by`].
    pub confined: Vec<&'static str>,
}

/// Where the virtual API server is.
#[derive(Clone, Default, PartialEq)]
pub struct ApiServer {
    /// The address of the Service `kubernetes`.
    pub service: Option<IpAddr>,
    /// The addresses behind it.
    pub endpoints: Vec<IpAddr>,
    /// Their port.
    pub port: Option<u16>,
}

impl Network {
    /// The egress rule for a host Service that has a selector. A policy applies to what is behind a
    /// Service, and not to its own address.
    pub fn rule_for(service: &Object) -> Option<Value> {
        let labels = &service.spec["selector"];
        let ports = service.spec["ports"].elements();
        let ports: Vec<_> = ports.map(ports::target).collect();
        let peer = json!({
            "namespaceSelector": {"matchLabels": {NAMESPACE_NAME: service.metadata.namespace}},
            "podSelector": {"matchLabels": labels},
        });
        (!labels.is_blank() && !ports.is_empty()).then(|| Way::EGRESS.rule(vec![peer], ports))
    }

    /// The same for one of the EndpointSlices of a host Service that has no selector.
    pub fn rule_for_slice(slice: &Object) -> Option<Value> {
        let endpoints = slice.field("endpoints").elements();
        let addresses = endpoints.filter_map(|it| it["addresses"][0].text().parse::<IpAddr>().ok());
        let peer = |address| json!({"ipBlock": {"cidr": IpNet::from(address).to_string()}});
        let peers: Vec<_> = addresses.map(peer).collect();
        let ports = slice.field("ports").elements();
        let ports: Vec<_> = ports
            .filter(|it| it["port"].is_u64())
            .map(ports::target)
            .collect();
        (!peers.is_empty() && !ports.is_empty()).then(|| Way::EGRESS.rule(peers, ports))
    }

    /// The policy types in which the operator's `own` policies confine the tenant. Policies add up,
    /// so a tenant's rule would lift that, on a host whose operator never chose to sync them.
    pub fn confined_by(config: &Config, own: &[Object]) -> Vec<&'static str> {
        let configured = &config.sync.network_policies;
        if configured.enabled.is_some() || configured.bounds.is_some() {
            return Vec::new();
        }
        let labels = Strings::from([(marks::CLUSTER.into(), config.cluster.to_string())]);
        let selects_tenant = |policy: &Object| {
            selector::requirements(&policy.spec["podSelector"])
                .all(|it| it["key"] == marks::NAMESPACE || selector::holds(&it, &labels))
        };
        let is_confined = |way: &&Way| own.iter().any(|it| isolates(it, way) && selects_tenant(it));
        Way::BOTH
            .iter()
            .filter(is_confined)
            .map(|way| way.kind)
            .collect()
    }
}
