//! One rule of a tenant's policy, as the host's rules that allow the same within the bounds.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{Network, ports, scoped};
use crate::config::IpNet;
use crate::json::Json;
use crate::marks::namespace_label;
use crate::selector::{self, in_namespaces, requirement};
use crate::{Config, Refusal, Strings};

pub const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";
/// The port of the Service `kubernetes`.
const API_SERVICE_PORT: u16 = 443;
const DNS_PORT: u16 = 53;

/// The names that go with one direction.
pub struct Way {
    pub kind: &'static str,
    pub rules: &'static str,
    pub peers: &'static str,
}

impl Way {
    pub const INGRESS: Self = Self {
        kind: "Ingress",
        rules: "ingress",
        peers: "from",
    };
    pub const EGRESS: Self = Self {
        kind: "Egress",
        rules: "egress",
        peers: "to",
    };
    pub const BOTH: [Self; 2] = [Self::INGRESS, Self::EGRESS];

    pub fn rule(&self, peers: Vec<Value>, ports: Vec<Value>) -> Value {
        let mut rule = json!({});
        rule.set(self.peers, peers);
        rule.set("ports", ports);
        rule
    }
}

pub struct Rewriter<'a> {
    pub config: &'a Config,
    pub network: &'a Network,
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
            let api_port = self.network.api.port.filter(|own| {
                [API_SERVICE_PORT, *own]
                    .iter()
                    .any(|port| ports::include(&ports, "TCP", *port))
            });
            named.push(self.dns(&inside, &ports));
            named.extend(api_port.map(|port| {
                (
                    self.api_server(peers),
                    vec![json!({"protocol": "TCP", "port": port})],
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
            .map(|(peers, ports)| way.rule(peers, ports))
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
    /// listen on 53. The port's name won't do: Cilium looks that up among all of the host's pods,
    /// and skips the rule if they give it two numbers.
    /// <https://github.com/cilium/cilium/issues/30003>
    fn dns(&self, inside: &[Vec<Value>], allowed: &[Value]) -> (Vec<Value>, Vec<Value>) {
        let is_allowed = |port: &&Value| {
            port["port"] == DNS_PORT
                && !allowed.is_empty()
                && ports::include(allowed, ports::protocol(port), DNS_PORT)
        };
        let of_service = self.network.dns_ports.iter();
        let ports: Vec<_> = of_service.filter(is_allowed).map(ports::target).collect();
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
        let api = &self.network.api;
        let labels = &self.config.sync.network_policies.api_server_labels;
        let covers = |block: Block| {
            api.service
                .iter()
                .chain(&api.endpoints)
                .any(|address| block.contains(*address))
        };
        if !(peers.is_empty() || peers.iter().filter_map(Block::of).any(covers)) {
            Vec::new()
        } else if labels.is_empty() {
            // Cilium matches no pod by its address.
            // https://docs.cilium.io/en/stable/security/policy/layer3/
            let pods = self.config.api_pods.iter();
            let pods = pods.map(|it| json!({"podSelector": {"matchLabels": it.selector}}));
            api.endpoints
                .iter()
                .map(|address| json!({"ipBlock": {"cidr": IpNet::from(*address).to_string()}}))
                .chain(pods)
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
        if self.network.confined.contains(&way.kind) {
            let message = format!(
                "spec.{} has no effect beyond your own pods: there, the operator's own policies decide",
                way.rules
            );
            self.warnings
                .push(Refusal::new(Refusal::UNSUPPORTED, message));
            return Vec::new();
        }
        let bounds = self.config.sync.network_policies.bounds.as_ref();
        let mut rules = bounds.map_or_else(|| json!([{}]), |it| json!(it)[way.rules].take());
        let is_egress = way.kind == "Egress";
        if is_egress && bounds.is_some() {
            rules.list().extend(self.network.shared.iter().cloned());
        }
        let mut allowed = Vec::new();
        for bound in rules.elements() {
            let Some(both) = within(peers, bound[way.peers].items()) else {
                continue;
            };
            let limit_ports = bound["ports"].items();
            if ports::are_incomparable(ports, limit_ports) {
                let message = "beyond your own pods, a named port may be closed, because the operator's bounds give numbers";
                self.warnings
                    .push(Refusal::new(Refusal::UNSUPPORTED, message));
            }
            allowed.extend(ports::intersect(ports, limit_ports).map(|ports| (both, ports)));
        }
        let has_block = peers.iter().any(|peer| Block::of(peer).is_some());
        let may_be_exposed = !is_egress && bounds.is_some_and(|it| !it.exposed.is_empty());
        if allowed.is_empty() && has_block && !may_be_exposed && self.api_server(peers).is_empty() {
            self.warnings.push(Refusal::policy(format!(
                "an ipBlock under spec.{} has no effect: it is outside the operator's bounds",
                way.rules
            )));
        }
        allowed
    }
}

/// Those of a rule's peers beyond the tenant that are within a bound's, if any are. In all three
/// lists, no peers means all.
pub fn within(peers: &[Value], limits: &[Value]) -> Option<Vec<Value>> {
    let blocks = || peers.iter().filter_map(Block::of);
    let both: Vec<Value> = match (peers, limits) {
        ([], _) => return Some(limits.to_vec()),
        (_, []) => blocks().map(|it| it.to_peer()).collect(),
        _ => limits
            .iter()
            .filter_map(Block::of)
            .flat_map(|limit| blocks().filter_map(move |it| it.intersect(&limit)))
            .map(|it| it.to_peer())
            .collect(),
    };
    (!both.is_empty()).then_some(both)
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
