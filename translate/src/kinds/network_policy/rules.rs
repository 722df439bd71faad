//! One rule of a tenant's policy, as the host's rules that allow the same within the bounds.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{ports, scoped};
use crate::config::IpNet;
use crate::json::Json;
use crate::marks::namespace_label;
use crate::selector::{self, in_namespaces, requirement};
use crate::{Config, Refusal, Strings};

const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";
/// The port of the Service `kubernetes`.
const API_SERVICE_PORT: u16 = 443;

/// The names that go with one direction.
pub struct Way {
    pub kind: &'static str,
    pub rules: &'static str,
    pub peers: &'static str,
}

impl Way {
    pub const BOTH: [Self; 2] = [
        Self {
            kind: "Ingress",
            rules: "ingress",
            peers: "from",
        },
        Self {
            kind: "Egress",
            rules: "egress",
            peers: "to",
        },
    ];
}

/// Where the virtual API server is.
#[derive(Default)]
pub struct ApiServer {
    /// The address of the Service `kubernetes`.
    pub service: Option<IpAddr>,
    /// The addresses behind it.
    pub endpoints: Vec<IpAddr>,
    /// Their port.
    pub port: u16,
}

pub struct Rewriter<'a> {
    pub config: &'a Config,
    pub api: &'a ApiServer,
    /// The policy's virtual namespace.
    pub namespace: &'a str,
    pub warnings: Vec<Refusal>,
}

impl Rewriter<'_> {
    pub fn rule(&mut self, way: &Way, rule: &Value) -> Vec<Value> {
        let peers = rule[way.peers].items();
        let ports = rule["ports"]
            .elements()
            .map(ports::normal)
            .collect::<Vec<_>>();
        let host_rule = |peers: Vec<Value>, ports: Vec<Value>| {
            let mut rule = json!({});
            rule.set(way.peers, peers);
            rule.set("ports", ports);
            rule
        };
        let inside = self.tenant_pods(peers);
        let is_egress = way.kind == "Egress";
        let mut named: Vec<(Vec<Value>, Vec<Value>)> = vec![(
            inside
                .iter()
                .map(|it| json!({"podSelector": scoped(self.config, it.clone())}))
                .collect(),
            ports.clone(),
        )];
        if is_egress {
            let reaches_api = [API_SERVICE_PORT, self.api.port]
                .iter()
                .any(|port| ports::include(&ports, "TCP", *port));
            named.push(self.dns(&inside, &ports));
            named.extend(reaches_api.then(|| {
                (
                    self.api_server(peers),
                    vec![json!({"protocol": "TCP", "port": self.api.port})],
                )
            }));
        } else {
            named.push((
                [self.api_server(peers), self.ingress_controllers(peers)].concat(),
                ports.clone(),
            ));
        }
        // A rule with no peers would allow all.
        named.retain(|(peers, _)| !peers.is_empty());
        named.extend(self.outside(way, peers, &ports));
        named
            .into_iter()
            .map(|(peers, ports)| host_rule(peers, ports))
            .collect()
    }

    /// For each peer that is some of the tenant's pods, what it asks of their labels on the host.
    fn tenant_pods(&self, peers: &[Value]) -> Vec<Vec<Value>> {
        let requirements = |peer: &Value| {
            let namespaces = selector::requirements(&peer["namespaceSelector"]).map(|mut it| {
                it.set("key", namespace_label(it["key"].text()));
                it
            });
            let own = peer["namespaceSelector"]
                .is_null()
                .then(|| in_namespaces(&[self.namespace]));
            selector::requirements(&peer["podSelector"])
                .chain(namespaces)
                .chain(own)
                .collect()
        };
        if peers.is_empty() {
            vec![Vec::new()]
        } else {
            peers
                .iter()
                .filter(|it| it["ipBlock"].is_null())
                .map(requirements)
                .collect()
        }
    }

    /// A policy applies to a pod's own port. The DNS server runs without root, and so may not
    /// listen on 53.
    fn dns(&self, inside: &[Vec<Value>], allowed: &[Value]) -> (Vec<Value>, Vec<Value>) {
        let names = [("UDP", "dns"), ("TCP", "dns-tcp")].into_iter();
        let names = names
            .filter(|(protocol, _)| !allowed.is_empty() && ports::include(allowed, protocol, 53));
        let ports: Vec<_> = names
            .map(|(protocol, name)| json!({"protocol": protocol, "port": name}))
            .collect();
        let server = [
            in_namespaces(&["kube-system"]),
            requirement("k8s-app", "In", &["kube-dns"]),
        ];
        let peer = |requirements: &Vec<Value>| json!({"podSelector": scoped(self.config, requirements.iter().chain(&server).cloned())});
        (
            inside
                .iter()
                .filter(|_| !ports.is_empty())
                .map(peer)
                .collect(),
            ports,
        )
    }

    /// As on any cluster, only a rule for everything or for one of its addresses covers the API
    /// server.
    fn api_server(&self, peers: &[Value]) -> Vec<Value> {
        let api = self.api;
        let labels = &self.config.sync.network_policies.api_server_labels;
        let covers = |block: Block| {
            api.service
                .iter()
                .chain(&api.endpoints)
                .any(|address| block.contains(*address))
        };
        if api.endpoints.is_empty()
            || !(peers.is_empty() || peers.iter().filter_map(Block::of).any(covers))
        {
            Vec::new()
        } else if labels.is_empty() {
            api.endpoints
                .iter()
                .map(|address| json!({"ipBlock": {"cidr": IpNet::from(*address).to_string()}}))
                .collect()
        } else {
            vec![json!({"podSelector": {"matchLabels": labels}})]
        }
    }

    fn ingress_controllers(&self, peers: &[Value]) -> Vec<Value> {
        let controllers = self
            .config
            .sync
            .network_policies
            .ingress_controllers
            .iter()
            .filter_map(|it| {
                let namespace = Strings::from([(NAMESPACE_NAME.into(), it.namespace.clone())]);
                let selects = |peer: &Value| {
                    selector::matches(&peer["namespaceSelector"], &namespace)
                        && (peer["podSelector"].is_null()
                            || selector::matches(&peer["podSelector"], &it.labels))
                };
                let mut peer = json!({"namespaceSelector": {"matchLabels": namespace}});
                peer.set(
                    "podSelector",
                    (!it.labels.is_empty()).then(|| json!({"matchLabels": it.labels})),
                );
                (peers.is_empty() || peers.iter().any(selects)).then_some(peer)
            });
        controllers.collect()
    }

    /// The peers and ports beyond the tenant. Here, no peers means all.
    fn outside(
        &mut self,
        way: &Way,
        peers: &[Value],
        ports: &[Value],
    ) -> Vec<(Vec<Value>, Vec<Value>)> {
        let blocks: Vec<Block> = peers.iter().filter_map(Block::of).collect();
        let bounds = self.config.sync.network_policies.bounds.as_ref();
        let bounds = bounds.map_or_else(|| json!([{}]), |bounds| json!(bounds)[way.rules].take());
        let mut allowed = Vec::new();
        for bound in bounds.elements() {
            let limits = bound[way.peers].items();
            let limit_ports = bound["ports"].items();
            let both: Vec<Value> = match (peers, limits) {
                ([], _) => limits.to_vec(),
                (_, []) => blocks.iter().map(Block::to_peer).collect(),
                _ => limits
                    .iter()
                    .filter_map(Block::of)
                    .flat_map(|limit| blocks.iter().filter_map(move |it| it.intersect(&limit)))
                    .map(|it| it.to_peer())
                    .collect(),
            };
            if both.is_empty() && !peers.is_empty() {
                continue;
            }
            if ports::are_incomparable(ports, limit_ports) {
                let message = "beyond your own pods, a named port may be closed, because the operator's bounds give numbers";
                self.warnings
                    .push(Refusal::new(Refusal::UNSUPPORTED, message));
            }
            allowed.extend(ports::intersect(ports, limit_ports).map(|ports| (both, ports)));
        }
        if allowed.is_empty() && !blocks.is_empty() && self.api_server(peers).is_empty() {
            self.warnings.push(Refusal::policy(format!(
                "an ipBlock under spec.{} has no effect: it is outside the operator's bounds",
                way.rules
            )));
        }
        allowed
    }
}

struct Block {
    range: IpNet,
    except: Vec<IpNet>,
}

impl Block {
    /// An exception that can't be read would widen the block, so then there is none.
    fn of(peer: &Value) -> Option<Self> {
        let range = |text: &Value| text.text().parse::<IpNet>().ok().map(|range| range.trunc());
        let except = peer["ipBlock"]["except"]
            .elements()
            .map(range)
            .collect::<Option<_>>()?;
        Some(Self {
            range: range(&peer["ipBlock"]["cidr"])?,
            except,
        })
    }

    fn contains(&self, address: IpAddr) -> bool {
        self.range.contains(&address) && !self.except.iter().any(|range| range.contains(&address))
    }

    /// Two ranges are either apart, or one lies in the other.
    fn intersect(&self, other: &Self) -> Option<Self> {
        let range = [(self, other), (other, self)]
            .into_iter()
            .find(|(outer, inner)| outer.range.contains(&inner.range))?
            .1
            .range;
        let except = self.except.iter().chain(&other.except);
        let is_empty = except.clone().any(|hole| hole.contains(&range));
        (!is_empty).then(|| Self {
            range,
            except: except
                .filter(|hole| range.contains(*hole))
                .copied()
                .collect(),
        })
    }

    fn to_peer(&self) -> Value {
        let mut block = json!({"cidr": self.range.to_string()});
        block.set(
            "except",
            self.except
                .iter()
                .map(ToString::to_string)
                .collect::<Value>(),
        );
        json!({"ipBlock": block})
    }
}
