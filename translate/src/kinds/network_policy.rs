//! NetworkPolicies: on the host, exactly what the tenant's policies allow, within the operator's
//! bounds.
//!
//! Policies add up, so the bounds can't be a policy of their own. They are cut into each of the
//! tenant's rules. A pod that none of the tenant's policies selects gets the bounds themselves,
//! from policies that select just such pods. A port that the tenant exposes widens the bounds for
//! the pods behind it.

mod exposure;
mod network;
mod ports;
mod rules;
mod selection;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use k8s_openapi::api::networking::v1::NetworkPolicy;
use serde_json::{Value, json};

pub use self::exposure::{Backends, Exposure, is_opening, openings};
pub use self::network::{ApiServer, Network};
use self::rules::{Rewriter, Way};
use super::SyncedKind;
use crate::descriptor::{Descriptor, Direction};
use crate::json::Json;
use crate::manifest::Outcome;
use crate::resources::NETWORK_POLICY;
use crate::selector::{self, in_namespaces, requirement};
use crate::{Config, HostName, Object, Refusal, digest, marks, metadata};

/// NetworkPolicies.
pub const DESCRIPTOR: Descriptor = Descriptor {
    fields: &[
        "spec/podSelector",
        "spec/policyTypes",
        "spec/ingress",
        "spec/egress",
    ],
    ..Descriptor::new::<NetworkPolicy>(
        NETWORK_POLICY,
        Direction::Down,
        "Always, within the operator's bounds",
    )
};
pub(super) const KIND: SyncedKind = SyncedKind::new(&DESCRIPTOR, |manifest, policy| {
    let copy = translate(manifest.config, &Network::default(), policy);
    Outcome::of(
        check(manifest.config, policy).map(|()| copy.object),
        copy.warnings,
    )
})
.behind("sync.networkPolicies", is_on)
.by_default();

/// The role of the policy that selects every pod of a tenant that has bounds.
const ISOLATION: &str = "isolate";

/// That policy's name.
pub fn isolation_name(config: &Config) -> HostName {
    HostName::own(&config.cluster, ISOLATION)
}

/// Whether they are synced.
pub fn is_on(config: &Config) -> bool {
    config.sync.network_policies.enabled != Some(false)
}

/// Whether the operator relies on them, so that no pod may start on a host that takes none.
pub fn is_required(config: &Config) -> bool {
    let configured = &config.sync.network_policies;
    configured.enabled.unwrap_or(configured.bounds.is_some())
}

/// A policy for the host.
pub struct HostPolicy {
    /// The policy.
    pub object: Object,
    /// The virtual namespace whose pods it selects; empty for several.
    pub namespace: String,
    /// What the author of its original should know.
    pub warnings: Vec<Refusal>,
}

/// One of the tenant's policies, and what the host has of it.
pub struct Enforced<'a> {
    /// The tenant's policy.
    pub original: &'a Object,
    /// Its copy, of which only the pods and directions that it isolates matter.
    pub copy: Object,
    /// Whether that copy has the original's latest rules.
    pub is_current: bool,
}

impl Enforced<'_> {
    /// What the copy asks of its pods' labels, within their namespace.
    fn subjects(&self) -> Vec<Value> {
        selector::requirements(&self.copy.spec["podSelector"])
            .filter(|it| ![marks::CLUSTER, marks::NAMESPACE].contains(&it["key"].text()))
            .collect()
    }
}

/// For each namespace, the selectors of the policies that isolate pods in one direction.
fn selected<'a>(policies: &'a [Enforced], way: &Way) -> BTreeMap<&'a str, Vec<Vec<Value>>> {
    let mut selected = BTreeMap::<_, Vec<_>>::new();
    for policy in policies.iter().filter(|it| isolates(&it.copy, way)) {
        selected
            .entry(policy.original.metadata.namespace.as_str())
            .or_default()
            .push(policy.subjects());
    }
    selected
}

/// Refuses a policy that selects by a label which the host's pods don't get.
pub fn check(config: &Config, policy: &Object) -> Result<(), Refusal> {
    let hidden = requirements(policy).find(|it| is_hidden(config, it));
    hidden.map_or(Ok(()), |it| {
        Err(Refusal::policy(format!(
            "the label {} stays off the host, so a policy can't select by it",
            it["key"]
        )))
    })
}

/// What a policy asks of the labels of its own pods and of their peers.
fn requirements(policy: &Object) -> impl Iterator<Item = Value> {
    let peers = Way::BOTH.iter().flat_map(|way| {
        policy.spec[way.rules]
            .elements()
            .flat_map(|rule| rule[way.peers].elements())
    });
    peers
        .map(|peer| &peer["podSelector"])
        .chain([&policy.spec["podSelector"]])
        .flat_map(selector::requirements)
}

fn is_hidden(config: &Config, requirement: &Value) -> bool {
    marks::is_reserved(requirement["key"].text()) || config.denies_label(requirement["key"].text())
}

/// What a policy asks of the pods that it isolates. Without a hidden label it isolates more of
/// them, never fewer.
fn subjects(config: &Config, policy: &Object) -> Vec<Value> {
    selector::requirements(&policy.spec["podSelector"])
        .filter(|it| !is_hidden(config, it))
        .collect()
}

/// A manifest may leave `policyTypes` out.
fn isolates(policy: &Object, way: &Way) -> bool {
    match policy.spec["policyTypes"].items() {
        [] => way.kind == "Ingress" || !policy.spec[way.rules].is_blank(),
        listed => listed.iter().any(|kind| kind == way.kind),
    }
}

/// A policy's copy. If the policy is refused, the copy isolates its pods and allows nothing.
pub fn translate(config: &Config, network: &Network, policy: &Object) -> HostPolicy {
    let namespace = policy.metadata.namespace.clone();
    let refusal = check(config, policy).err();
    let mut rewriter = Rewriter {
        config,
        network,
        namespace: &namespace,
        warnings: Vec::new(),
    };
    let mut spec = json!({"podSelector": scoped(config, subjects(config, policy).into_iter().chain([in_namespaces(&[&namespace])]))});
    for way in Way::BOTH.iter().filter(|way| isolates(policy, way)) {
        spec.entry("policyTypes").list().push(way.kind.into());
        let rules = policy.spec[way.rules]
            .elements()
            .filter(|_| refusal.is_none());
        spec.set(
            way.rules,
            rules
                .flat_map(|rule| rewriter.rule(way, rule))
                .collect::<Value>(),
        );
    }
    let closed = refusal.map(|it| Refusal {
        message: format!("{}; it allows nothing until you mend it", it.message),
        ..it
    });
    let mut warnings: Vec<_> = rewriter.warnings.into_iter().chain(closed).collect();
    warnings.dedup();
    let mut metadata = metadata::copy(config, NETWORK_POLICY, &policy.metadata);
    if let Some(bounds) = bounds_digest(config) {
        metadata.annotate(marks::BOUNDS, bounds);
    }
    HostPolicy {
        object: Object::new(metadata, spec),
        namespace,
        warnings,
    }
}

fn bounds_digest(config: &Config) -> Option<String> {
    let configured = &config.sync.network_policies;
    let has_any = configured.bounds.is_some() || !configured.ingress_controllers.is_empty();
    let mut settings = json!([configured.bounds, configured.ingress_controllers]);
    let shares = config.sync.from_host.services.iter();
    settings.list().extend(shares.map(|it| json!(it.from)));
    has_any.then(|| digest::stable(&[&settings.to_string()], 8))
}

/// Whether a copy that a refusal has left behind can't stay: it allows something within other
/// bounds than today's, or it selects by a label that the host's pods no longer get.
pub fn forbids(config: &Config, original: &Object, copy: &Object) -> bool {
    let allows_some = Way::BOTH.iter().any(|way| !copy.spec[way.rules].is_blank());
    let has_other_bounds =
        copy.metadata.annotation(marks::BOUNDS) != bounds_digest(config).as_deref();
    // A copy may have a label under another key, which only the original can explain.
    let renamed: Vec<_> = requirements(original)
        .filter(|it| config.denies_label(it["key"].text()))
        .map(|it| metadata::selector_key(it["key"].text()))
        .collect();
    let is_denied = |it: Value| {
        let key = it["key"].text();
        renamed.iter().any(|it| it == key) || (!marks::is_reserved(key) && config.denies_label(key))
    };
    (allows_some && has_other_bounds) || requirements(copy).any(is_denied)
}

/// Whether two policies isolate the same pods in the same directions.
pub fn isolate_alike(one: &Object, other: &Object) -> bool {
    closed(one).spec == closed(other).spec
}

/// What stands in for a new copy that the host will not take.
pub fn closed(copy: &Object) -> Object {
    Object::new(
        copy.metadata.clone(),
        copy.spec.pick(&["podSelector", "policyTypes"]),
    )
}

/// The policies besides the copies, in the order in which to write them so that no pod loses a
/// connection that it keeps.
pub fn defaults(config: &Config, network: &Network, policies: &[Enforced]) -> Vec<HostPolicy> {
    if config.sync.network_policies.bounds.is_none() {
        return Vec::new();
    }
    let mut all = Vec::new();
    for way in &Way::BOTH {
        let selected = selected(policies, way);
        let open = |role: &str, namespace: &str, requirements: Vec<Value>| {
            let mut spec =
                json!({"podSelector": scoped(config, requirements), "policyTypes": [way.kind]});
            spec.set(
                way.rules,
                Rewriter {
                    config,
                    network,
                    namespace,
                    warnings: Vec::new(),
                }
                .rule(way, &json!({})),
            );
            own(
                config,
                &format!("open-{}{role}", way.rules),
                namespace,
                spec,
            )
        };
        for (namespace, selectors) in &selected {
            let Some(others) = selection::complement(selectors) else {
                let message = "the policies of this namespace select pods in too many ways, so the pods that none selects are isolated too";
                let spec = json!({"podSelector": scoped(config, [in_namespaces(&[namespace])]), "policyTypes": [way.kind]});
                let policy = own(
                    config,
                    &format!("closed-{}-{}", way.rules, digest::stable(&[namespace], 8)),
                    namespace,
                    spec,
                );
                all.push(HostPolicy {
                    warnings: vec![Refusal::new(Refusal::UNSUPPORTED, message)],
                    ..policy
                });
                continue;
            };
            for mut requirements in others {
                requirements.push(in_namespaces(&[namespace]));
                all.push(open(
                    &format!(
                        "-{}",
                        digest::stable(&[&json!(requirements).to_string()], 8)
                    ),
                    namespace,
                    requirements,
                ));
            }
        }
        let namespaces: Vec<_> = selected.keys().collect();
        all.push(open(
            "",
            "",
            Vec::from_iter(
                (!namespaces.is_empty())
                    .then(|| requirement(marks::NAMESPACE, "NotIn", &namespaces)),
            ),
        ));
    }
    // While the others change, no pod is left unselected, and so unconfined.
    all.push(own(
        config,
        ISOLATION,
        "",
        json!({"podSelector": scoped(config, []), "policyTypes": ["Ingress", "Egress"]}),
    ));
    all
}

fn own(config: &Config, role: &str, namespace: &str, spec: Value) -> HostPolicy {
    let object = Object::new(
        marks::own(config, &HostName::own(&config.cluster, role)),
        spec,
    );
    HostPolicy {
        object,
        namespace: namespace.into(),
        warnings: Vec::new(),
    }
}

/// A selector for those of the tenant's pods that meet these requirements.
fn scoped(config: &Config, requirements: impl IntoIterator<Item = Value>) -> Value {
    let mut chosen = json!({});
    selector::scope(config, &mut chosen, requirements);
    chosen
}
