//! The ports that a tenant exposes, and the policies that open just those to the outside.
//!
//! The pods behind such a port get wider bounds. So there is a policy for those of them that none of
//! the tenant's selects, and one for those that each of the tenant's does, with its rules cut to
//! the port.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::rules::{Way, within};
use super::{Enforced, HostPolicy, check, isolates, own, ports, scoped, selected, selection};
use crate::json::Json;
use crate::resources::SERVICE;
use crate::selector::{self, in_namespaces};
use crate::service::{endpoints, webhook};
use crate::{
    Config, HostName, Key, Meta, Object, Refusal, Strings, digest, kinds, marks, metadata,
};

const ROLE: &str = "exposed-";
/// The tenant can multiply its Services by its policies, and the host must hold the product.
const MOST_POLICIES: usize = 256;

/// The Services to which the host's Ingresses, routes and custom resources send traffic, each with
/// the numbers or names of those ports. Null stands for every port.
#[derive(Default)]
pub struct Backends(BTreeMap<Key, Vec<Value>>);

impl Backends {
    /// Adds those of one copy.
    pub fn add(&mut self, config: &Config, copy: &Object) {
        for service in kinds::Draft::backends_of(&copy.metadata) {
            let name = config.host_name(SERVICE, &service);
            let mut found = Vec::new();
            referred_ports(&copy.spec, name.as_str(), &mut found);
            if found.is_empty() {
                found.push(Value::Null);
            }
            self.0.entry(service).or_default().extend(found);
        }
    }

    fn has(&self, service: &Key, port: &Value) -> bool {
        let mut referred = self.0.get(service).into_iter().flatten();
        referred.any(|it| it.is_null() || *it == port["port"] || *it == port["name"])
    }
}

/// Every kind gives the port beside the Service's name. An Ingress nests its number or name.
fn referred_ports(value: &Value, service: &str, found: &mut Vec<Value>) {
    if value["name"] == service {
        let port = &value["port"];
        let nested = port.lookup("number").or(port.lookup("name"));
        found.push(nested.unwrap_or(port).clone());
    }
    let fields = value.entries().map(|(_, field)| field);
    for inner in fields.chain(value.elements()) {
        referred_ports(inner, service, found);
    }
}

/// A name that a pod gives one of its ports.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct NamedPort {
    name: String,
    protocol: String,
    number: u64,
}

/// A Service that takes traffic from beyond the tenant.
#[derive(Clone)]
pub struct Exposure {
    /// The tenant's Service, as far as an event needs it.
    pub service: Meta,
    /// What it asks of its pods' labels on the host, within their namespace. None without a
    /// selector.
    selector: Option<Vec<Value>>,
    /// The pods' ports that are exposed.
    ports: Vec<Value>,
    names: BTreeSet<NamedPort>,
}

impl Exposure {
    /// Whether the bounds widen for what the tenant exposes.
    pub fn is_on(config: &Config) -> bool {
        let bounds = config.sync.network_policies.bounds.as_ref();
        bounds.is_some_and(|it| !it.exposed.is_empty())
    }

    /// What one of the tenant's Services on the host exposes.
    pub fn of(config: &Config, host: &Object, backends: &Backends) -> Option<Self> {
        let key = marks::original_key(config, SERVICE, &host.metadata)?;
        let is_exposed = endpoints::is_exposed(&host.spec);
        let ports = host.spec["ports"].elements();
        let ports = ports.filter(|port| is_exposed || backends.has(&key, port));
        let ports: Vec<_> = ports.map(ports::target).collect();
        if ports.is_empty() || webhook::is_reservation(&host.metadata) {
            return None;
        }
        let labels = &host.spec["selector"];
        let selector = labels.lookup(marks::CLUSTER).map(|_| {
            let own = labels
                .entries()
                .filter(|(key, _)| ![marks::CLUSTER, marks::NAMESPACE].contains(&key.as_str()));
            own.map(|(key, value)| selector::requirement(key, "In", &[value.text()]))
                .collect()
        });
        let service = Meta {
            name: key.name().into(),
            namespace: key.namespace().into(),
            uid: marks::original_uid(&host.metadata)?.into(),
            ..Meta::default()
        };
        Some(Self {
            service,
            selector,
            ports,
            names: BTreeSet::new(),
        })
    }

    /// Whether a policy names a port that the Service gives by number, or the reverse. Only the pods
    /// can tell whether they are the same.
    pub fn depends_on_pods(&self, policies: &[Enforced]) -> bool {
        let mut rules = self
            .beside(policies)
            .flat_map(|it| it.original.spec["ingress"].elements());
        rules.any(|rule| ports::are_incomparable(rule["ports"].items(), &self.ports))
    }

    /// Notes the names that a virtual pod behind the Service gives its ports. Returns whether any is
    /// new.
    pub fn learn(&mut self, pod: &Object) -> bool {
        let labels = pod.metadata.labels.iter();
        let labels: Strings = labels
            .map(|(key, value)| (metadata::selector_key(key), value.clone()))
            .collect();
        let selects =
            |selector: &Vec<Value>| selector.iter().all(|it| selector::holds(it, &labels));
        if pod.metadata.namespace != self.service.namespace
            || !self.selector.as_ref().is_some_and(selects)
        {
            return false;
        }
        let containers = ["containers", "initContainers"]
            .into_iter()
            .flat_map(|list| pod.spec[list].elements());
        let named = |port: &Value| {
            Some(NamedPort {
                name: port["name"].as_str()?.into(),
                protocol: ports::protocol(port).into(),
                number: port["containerPort"].as_u64()?,
            })
        };
        let known = self.names.len();
        let ports = containers.flat_map(|it| it["ports"].elements());
        self.names.extend(ports.filter_map(named));
        self.names.len() > known
    }

    /// The policies of its namespace that isolate pods for ingress.
    fn beside<'a>(&self, policies: &'a [Enforced<'a>]) -> impl Iterator<Item = &'a Enforced<'a>> {
        policies.iter().filter(|it| {
            it.original.metadata.namespace == self.service.namespace
                && isolates(&it.copy, &Way::INGRESS)
        })
    }

    /// Those of its ports that a rule allows, as the rule gives them.
    fn allowed_by(&self, rule: &Value) -> Option<Vec<Value>> {
        let allowed = rule["ports"].items();
        let mut exposed = self.ports.clone();
        for named in self.names.iter().filter(|_| !allowed.is_empty()) {
            let spellings = [json!(named.name), json!(named.number)]
                .map(|port| json!({"protocol": named.protocol, "port": port}));
            if spellings.iter().any(|it| self.ports.contains(it)) {
                exposed.extend(spellings.into_iter().filter(|it| !self.ports.contains(it)));
            }
        }
        ports::intersect(allowed, &exposed)
    }

    /// The policy that opens its ports on some of its pods, as far as the tenant's `rules` do.
    fn opening(
        &self,
        config: &Config,
        source: &str,
        subjects: &[Value],
        rules: &[Value],
    ) -> Option<HostPolicy> {
        let namespace = &self.service.namespace;
        let mut requirements = [self.selector.as_deref()?, subjects].concat();
        if !selection::is_possible(&requirements) {
            return None;
        }
        requirements.push(in_namespaces(&[namespace]));
        let bounds = json!(config.sync.network_policies.bounds.as_ref()?.exposed);
        let cut = |rule: &Value, bound: &Value| {
            let peers = within(rule["from"].items(), bound["from"].items())?;
            let ports = ports::intersect(&self.allowed_by(rule)?, bound["ports"].items())?;
            Some(Way::INGRESS.rule(peers, ports))
        };
        let rules: Vec<_> = rules
            .iter()
            .flat_map(|rule| bounds.elements().filter_map(|bound| cut(rule, bound)))
            .collect();
        let name = digest::stable(&[namespace, &self.service.name, source], 8);
        let spec = json!({"podSelector": scoped(config, requirements), "policyTypes": ["Ingress"], "ingress": rules});
        (!rules.is_empty()).then(|| own(config, &format!("{ROLE}{name}"), namespace, spec))
    }
}

/// Whether a host policy is one of the [`openings`].
pub fn is_opening(config: &Config, name: &HostName) -> bool {
    let prefix = HostName::own(&config.cluster, ROLE);
    name.as_str().starts_with(prefix.as_str())
}

/// For each exposed Service, the policies that open its ports, or why they stay closed.
pub fn openings<'a>(
    config: &Config,
    policies: &[Enforced],
    exposures: &'a [Exposure],
) -> Vec<(&'a Exposure, Result<Vec<HostPolicy>, Refusal>)> {
    let selected = selected(policies, &Way::INGRESS);
    let mut complements = BTreeMap::new();
    let mut room = MOST_POLICIES;
    let closed = |cause: &str| {
        let message = format!("traffic from outside may not reach this Service's pods: {cause}");
        Refusal::new(Refusal::UNSUPPORTED, message)
    };
    let mut open = |exposure: &'a Exposure| {
        if exposure.selector.is_none() {
            return Err(closed("the host's firewall opens only for a selector"));
        }
        let namespace = exposure.service.namespace.as_str();
        let unselected = complements.entry(namespace).or_insert_with(|| {
            let selectors = selected.get(namespace).map_or(&[][..], Vec::as_slice);
            selection::complement(selectors).unwrap_or_default()
        });
        let of_unselected = unselected.iter().filter_map(|subjects| {
            exposure.opening(config, &json!(subjects).to_string(), subjects, &[json!({})])
        });
        let of_selected = exposure
            .beside(policies)
            .filter(|it| it.is_current && check(config, it.original).is_ok())
            .filter_map(|it| {
                let rules = it.original.spec["ingress"].items();
                exposure.opening(config, &it.original.metadata.name, &it.subjects(), rules)
            });
        let all: Vec<_> = of_unselected.chain(of_selected).take(room + 1).collect();
        room = room.checked_sub(all.len()).ok_or_else(|| {
            closed(&format!(
                "your exposed Services and NetworkPolicies would take over {MOST_POLICIES} policies on the host"
            ))
        })?;
        Ok(all)
    };
    exposures.iter().map(|it| (it, open(it))).collect()
}
