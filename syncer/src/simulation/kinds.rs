//! The kinds that are simply copied, which is all but pods, claims and Services, and the
//! configuration that syncs them.
//!
//! Each object carries the name of its last edit in a field that reaches the host. So one rule
//! tells, for every kind, which edit a copy shows.

use fastrand::Rng;
use serde_json::{Value, json};

use super::milestone::Milestone;
use super::scenario::{Feature, Scenario, pick};
use super::world::{BACKENDS, CLAIM_NAMES, GATEWAY, NAMESPACE, SHARED, SLICES};

/// The edits that both podsyncer and the host accept.
pub const ACCEPTED: [&str; 3] = ["edit-a", "edit-b", "edit-c"];
/// The edit that podsyncer's policy forbids.
pub const FORBIDDEN: &str = "edit-forbidden";
/// The edit that the host refuses.
pub const REJECTED: &str = "edit-rejected";

/// The name of the one object of each kind. It is also what pods, Ingresses and custom resources
/// refer to.
pub const NAME: &str = "main";

pub struct Kind {
    pub plural: &'static str,
    pub feature: Feature,
    /// Reached when it gets a copy.
    pub copied: Milestone,
    pub traits: &'static [Trait],
    /// All but the metadata of an object with this edit. It is also the merge patch that makes the
    /// edit.
    pub body: fn(edit: &str, &mut Rng) -> Value,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trait {
    /// podsyncer's policy forbids [`FORBIDDEN`].
    HasPolicy,
    HoldsData,
    /// Only its metadata can change.
    Immutable,
    /// It has a copy only while something refers to it.
    OnDemand,
    /// It sends traffic from outside to one of the [`BACKENDS`].
    HasBackend,
}

pub const KINDS: [Kind; 11] = [
    Kind::new(
        "secrets",
        Feature::Config,
        Milestone::ConfigCopied,
        &[Trait::OnDemand],
        config,
    ),
    Kind::new(
        "configmaps",
        Feature::Config,
        Milestone::ConfigCopied,
        &[Trait::OnDemand],
        config,
    ),
    Kind::new(
        "poddisruptionbudgets",
        Feature::Budgets,
        Milestone::BudgetCopied,
        &[],
        budget,
    ),
    Kind::new(
        "ingresses",
        Feature::Ingresses,
        Milestone::IngressCopied,
        ROUTING,
        ingress,
    ),
    Kind::new(
        "httproutes",
        Feature::Routes,
        Milestone::RouteCopied,
        ROUTING,
        route,
    ),
    Kind::new(
        "grpcroutes",
        Feature::Routes,
        Milestone::RouteCopied,
        ROUTING,
        route,
    ),
    Kind::new(
        "networkpolicies",
        Feature::NetworkPolicies,
        Milestone::NetworkPolicyCopied,
        &[Trait::HasPolicy],
        policy,
    ),
    Kind::new(
        "volumesnapshots",
        Feature::Snapshots,
        Milestone::SnapshotCopied,
        SNAPSHOT,
        snapshot,
    ),
    Kind::new(
        "resourceclaims",
        Feature::ResourceClaims,
        Milestone::ResourceClaimCopied,
        DEVICE,
        resource_claim,
    ),
    Kind::new(
        "databases",
        Feature::CustomResources,
        Milestone::CustomResourceCopied,
        DATABASE,
        database,
    ),
    Kind::new(
        SLICES,
        Feature::Endpoints,
        Milestone::EndpointsCopied,
        &[],
        slice,
    ),
];

const ROUTING: &[Trait] = &[Trait::HasPolicy, Trait::HasBackend];
const SNAPSHOT: &[Trait] = &[Trait::HasPolicy, Trait::HoldsData, Trait::Immutable];
const DEVICE: &[Trait] = &[Trait::HasPolicy, Trait::Immutable];
const DATABASE: &[Trait] = &[Trait::HasPolicy, Trait::HoldsData];

impl Kind {
    const fn new(
        plural: &'static str,
        feature: Feature,
        copied: Milestone,
        traits: &'static [Trait],
        body: fn(&str, &mut Rng) -> Value,
    ) -> Self {
        Self {
            plural,
            feature,
            copied,
            traits,
            body,
        }
    }

    pub fn named(plural: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.plural == plural)
    }

    pub fn used_in(scenario: &Scenario) -> impl Iterator<Item = &'static Self> {
        KINDS.iter().filter(|kind| scenario.has(kind.feature))
    }

    pub fn is(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
    }
}

/// The resources of which the tenant's objects get copies in this scenario.
pub fn copied_in(scenario: &Scenario) -> Vec<&'static str> {
    let others = [
        (Feature::Pods, "pods"),
        (Feature::Claims, super::world::CLAIMS),
        (Feature::Services, "services"),
    ];
    let others = others
        .into_iter()
        .filter(|(feature, _)| scenario.has(*feature))
        .map(|(_, plural)| plural);
    Kind::used_in(scenario)
        .map(|kind| kind.plural)
        .chain(others)
        .collect()
}

/// The edit that an original or a copy shows.
pub fn edit_of(object: &Value) -> Option<&str> {
    fn find(value: &Value) -> Option<&str> {
        match value {
            Value::String(text) => {
                Some(text.trim_start_matches('/')).filter(|text| text.starts_with("edit-"))
            }
            Value::Array(items) => items.iter().find_map(find),
            Value::Object(fields) => fields.values().find_map(find),
            _ => None,
        }
    }
    ["spec", "data", "ports"]
        .into_iter()
        .find_map(|part| find(&object[part]))
}

/// The Service to which an Ingress, a route or their copies lead, or to which a slice belongs.
pub fn service_of(object: &Value) -> Option<&'static str> {
    let rule = &object["spec"]["rules"][0];
    let named = [
        &rule["http"]["paths"][0]["backend"]["service"]["name"],
        &rule["backendRefs"][0]["name"],
        &object["metadata"]["labels"]["kubernetes.io/service-name"],
    ];
    let named = named.into_iter().find_map(Value::as_str)?;
    BACKENDS
        .into_iter()
        .find(|backend| named.starts_with(backend))
}

/// The configuration's key `sync`.
pub fn configuration(scenario: &Scenario) -> Value {
    let hosts = ["*.demo.example"];
    let share = |from: String| json!([{"from": from, "to": format!("{NAMESPACE}/{SHARED}")}]);
    let sections = [
        (
            Feature::Ingresses,
            "ingresses",
            json!({"enabled": true, "classes": ["public"], "hosts": hosts}),
        ),
        (
            Feature::Routes,
            "httpRoutes",
            json!({"enabled": true, "gateways": [format!("default/{GATEWAY}")], "hosts": hosts}),
        ),
        (
            Feature::NetworkPolicies,
            "networkPolicies",
            json!({"enabled": true, "bounds": {"ingress": [{}], "egress": [{}], "exposed": [{}]}}),
        ),
        (
            Feature::Snapshots,
            "volumeSnapshots",
            json!({"enabled": true, "classes": ACCEPTED.iter().chain([&REJECTED]).collect::<Vec<_>>()}),
        ),
        (
            Feature::ResourceClaims,
            "resourceClaims",
            json!({"enabled": true, "classes": ["gpu"]}),
        ),
        (
            Feature::CustomResources,
            "customResources",
            json!([{
                "resource": "databases.example.com",
                "fields": ["spec.size"],
                "references": [{"path": "spec.passwordSecret", "kind": "Secret"}],
            }]),
        ),
        (
            Feature::Shares,
            "fromHost",
            json!({
                "secrets": share(SHARED.into()),
                "configMaps": share(SHARED.into()),
                "services": share(format!("default/{SHARED}")),
            }),
        ),
    ];
    sections
        .into_iter()
        .filter(|(feature, ..)| scenario.has(*feature))
        .map(|(_, key, value)| (key, value))
        .collect()
}

fn config(edit: &str, rng: &mut Rng) -> Value {
    json!({"data": {"key": edit}, "immutable": (rng.u8(..6) == 0).then_some(true)})
}

fn budget(edit: &str, rng: &mut Rng) -> Value {
    json!({"spec": {"minAvailable": rng.u8(..3), "selector": {"matchLabels": {"app": edit}}}})
}

fn host_name(edit: &str) -> &'static str {
    if edit == FORBIDDEN {
        "shop.other.example"
    } else {
        "shop.demo.example"
    }
}

fn ingress(edit: &str, rng: &mut Rng) -> Value {
    let backend = json!({"service": {"name": pick(rng, &BACKENDS), "port": {"number": 80}}});
    let path = json!({"path": format!("/{edit}"), "pathType": "Prefix", "backend": backend});
    let tls = rng
        .bool()
        .then(|| json!([{"hosts": [host_name(edit)], "secretName": NAME}]));
    json!({"spec": {"rules": [{"host": host_name(edit), "http": {"paths": [path]}}], "tls": tls}})
}

fn route(edit: &str, rng: &mut Rng) -> Value {
    json!({"spec": {
        "parentRefs": [{"namespace": "default", "name": GATEWAY}],
        "hostnames": [host_name(edit)],
        "rules": [{"name": edit, "backendRefs": [{"name": pick(rng, &BACKENDS), "port": 80}]}],
    }})
}

fn policy(edit: &str, _: &mut Rng) -> Value {
    let label = if edit == FORBIDDEN {
        "podsyncer.dev/namespace"
    } else {
        "app"
    };
    let rule = json!({"from": [{"podSelector": {"matchLabels": {label: edit}}}]});
    json!({"spec": {"podSelector": {}, "policyTypes": ["Ingress"], "ingress": [rule]}})
}

fn snapshot(edit: &str, rng: &mut Rng) -> Value {
    let source = json!({"persistentVolumeClaimName": pick(rng, &CLAIM_NAMES)});
    json!({"spec": {"source": source, "volumeSnapshotClassName": edit}})
}

fn resource_claim(edit: &str, _: &mut Rng) -> Value {
    let device =
        json!({"deviceClassName": "gpu", "adminAccess": (edit == FORBIDDEN).then_some(true)});
    json!({"spec": {"devices": {"requests": [{"name": edit, "exactly": device}]}}})
}

fn database(edit: &str, rng: &mut Rng) -> Value {
    let image = (edit == FORBIDDEN).then_some("mine");
    json!({"spec": {"size": edit, "image": image, "passwordSecret": rng.bool().then_some(NAME)}})
}

/// Its endpoint is none of the tenant's pods, so its Service may be neither exposed nor a backend.
fn slice(edit: &str, rng: &mut Rng) -> Value {
    let (family, address) = if rng.u8(..6) == 0 {
        ("IPv6", "2001:db8::50")
    } else {
        ("IPv4", "192.0.2.50")
    };
    json!({
        "metadata": {"labels": {"kubernetes.io/service-name": BACKENDS[0]}},
        "addressType": family,
        "endpoints": [{"addresses": [address]}],
        "ports": [{"name": edit, "port": 80, "protocol": "TCP"}],
    })
}
