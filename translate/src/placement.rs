//! Applies what the tenant wrote on its Nodes, by naming nodes in the host pod's affinity. The
//! host's scheduler still chooses, and the operator's own placement is added afterwards.
//!
//! A pod's affinity can't change. So a host pod records the placement that it was given, and one
//! that is not scheduled yet is made again when that is out of date.

mod explain;
mod feature;
pub mod resources;
mod terms;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::explain::explain;
pub use self::feature::Placing;
use self::resources::Grant;
use self::terms::{Rewriter, name_requirement};
use crate::fields::{
    Affinity, Container, Json, NodeAffinity, NodeTerm, PodSpec, PodStatus, Preference, Resources,
    names,
};
use crate::node::rules::Rules;
use crate::pod::facts::each_container;
use crate::{Config, Meta, Object, Refusal, digest, marks};

/// The most that a pod's node affinity may come to, in bytes, if it is repeated for each Node.
const LARGEST: usize = 4 << 20;

/// The virtual Nodes, as far as they differ from the host's.
#[derive(Clone, Copy)]
pub struct Nodes<'a> {
    /// Those that the tenant has written on.
    pub rules: &'a [Rules],
    /// Whether podsyncer may not read the host's, so that their labels are assumed.
    pub are_assumed: bool,
}

/// What a host pod keeps of its placement.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PlacementMark {
    /// A digest of its node selector and affinity.
    digest: String,
    /// Why nodes were left out, in the form of a scheduler's reasons.
    note: String,
    /// The tenant's resources that it holds. They are not in its spec.
    pub grant: Option<Grant>,
}

impl PlacementMark {
    pub fn of(host: &Meta) -> Option<Self> {
        serde_json::from_str(host.annotation(marks::PLACEMENT)?).ok()
    }
}

/// Where one pod may go, in terms that the host understands.
#[derive(Debug, Default)]
pub struct Placement {
    is_too_large: bool,
    selector: Value,
    affinity: Value,
    excluded: Vec<String>,
    record: PlacementMark,
}

impl Placement {
    /// None if the pod's own spec says it all. `grant` is its share of the tenant's resources.
    pub fn of(config: &Config, nodes: Nodes, pod: &Object, grant: Option<Grant>) -> Option<Self> {
        let own_selector = &pod.spec[PodSpec::nodeSelector];
        let own_affinity = &pod.spec[PodSpec::affinity][Affinity::nodeAffinity];
        if nodes.rules.is_empty()
            && (!nodes.are_assumed || (own_selector.is_blank() && own_affinity.is_blank()))
        {
            return None;
        }
        let rewriter = Rewriter { config, nodes };
        if rewriter.size(pod) > LARGEST {
            return Some(Self {
                is_too_large: true,
                ..Self::default()
            });
        }
        let own_terms = terms::own_terms(pod);
        let mut excluded = Vec::new();
        let mut obstacles = BTreeMap::<String, usize>::new();
        for (node, obstacle) in nodes
            .rules
            .iter()
            .filter_map(|node| Some((node, node.obstacle(pod)?)))
        {
            excluded.push(node.name.clone());
            // A scheduler does not look at the nodes that a pod rules out by name.
            if own_terms.iter().any(|it| terms::admits(it, &node.name)) {
                *obstacles.entry(obstacle).or_default() += 1;
            }
        }
        let (selector, mut terms) = rewriter.required(pod);
        for term in &mut terms {
            let open: Vec<_> = excluded
                .iter()
                .filter(|name| terms::admits(term, name))
                .collect();
            for name in open {
                term[NodeTerm::matchFields]
                    .list()
                    .push(name_requirement("NotIn", name));
            }
        }
        if let Some(grant) = &grant {
            terms = grant
                .nodes
                .iter()
                .flat_map(|name| terms.iter().filter_map(|term| terms::on_node(term, name)))
                .collect();
            terms.extend(terms.is_empty().then(terms::nowhere));
        }

        let mut affinity = json!({});
        // A term with no requirement is one that every node meets, but the host would take it to
        // match none.
        if !terms.iter().any(Json::is_blank) {
            affinity[NodeAffinity::terms] = terms.into();
        }
        affinity.set(
            NodeAffinity::preferred,
            preferences(&rewriter, pod, own_affinity),
        );
        // A grant must be recorded even if the pod's own affinity already names its Node.
        if grant.is_none()
            && crate::json::same(&affinity, own_affinity)
            && crate::json::same(&selector, own_selector)
        {
            return None;
        }
        let note: Vec<String> = obstacles
            .iter()
            .map(|(obstacle, count)| format!("{count} node(s) {obstacle}"))
            .collect();
        let digest = digest::stable(&[&selector.to_string(), &affinity.to_string()], 8);
        let record = PlacementMark {
            digest,
            note: note.join(", "),
            grant,
        };
        Some(Self {
            is_too_large: false,
            selector,
            affinity,
            excluded,
            record,
        })
    }

    /// Puts it into a new host pod.
    fn apply(&self, copy: &mut Object) -> Result<(), Refusal> {
        if self.is_too_large {
            let message = "spec.affinity.nodeAffinity: with spec.nodeSelector, it would exceed 4 MiB once it is written \
                           out for each Node that it names or that you have changed";
            return Err(Refusal::new(Refusal::UNSUPPORTED, message));
        }
        copy.spec.set(PodSpec::nodeSelector, self.selector.clone());
        copy.spec[PodSpec::affinity].set(Affinity::nodeAffinity, self.affinity.clone());
        for name in self
            .record
            .grant
            .iter()
            .flat_map(|grant| grant.resources.keys())
        {
            each_container(&mut copy.spec, |container| {
                for bound in names!(Resources: requests, limits) {
                    let amounts = container
                        .lookup_mut(Container::resources)
                        .and_then(|it| it.lookup_mut(bound));
                    amounts.map(|amounts| amounts.remove(name));
                }
            });
        }
        copy.metadata
            .annotate(marks::PLACEMENT, json!(self.record).to_string());
        Ok(())
    }

    /// Adds its terms to those that an operator's patch has put in their place. Without them the
    /// pod could land on a Node that evicts it, and so could each replacement.
    fn reassert(&self, host: &mut Object) {
        let own = self.affinity[NodeAffinity::terms].items();
        let patched =
            host.spec[PodSpec::affinity][Affinity::nodeAffinity][NodeAffinity::terms].items();
        if !own.is_empty() && patched != own {
            let terms: Vec<Value> = match patched {
                [] => own.to_vec(),
                patched => patched
                    .iter()
                    .flat_map(|term| terms::both(term, own))
                    .collect(),
            };
            host.spec[PodSpec::affinity][Affinity::nodeAffinity][NodeAffinity::terms] =
                terms.into();
        }
    }
}

fn preferences(rewriter: &Rewriter, pod: &Object, own: &Value) -> Vec<Value> {
    let mut all = Vec::new();
    for preference in own[NodeAffinity::preferred].items() {
        let terms = rewriter
            .term(&preference[Preference::preference])
            .into_iter()
            .filter(|term| !term.is_blank());
        all.extend(
            terms.map(|term| json!({"weight": preference[Preference::weight], "preference": term})),
        );
    }
    let discouraged = rewriter
        .nodes
        .rules
        .iter()
        .filter(|node| node.discourages(pod));
    let others: Value = discouraged
        .map(|node| name_requirement("NotIn", &node.name))
        .collect();
    all.extend(
        (!others.is_blank()).then(|| json!({"weight": 100, "preference": {"matchFields": others}})),
    );
    all
}

/// Whether a host pod can still be made again without a trace.
pub fn is_open(host: &Object) -> bool {
    host.status[PodStatus::startTime].is_null()
}

/// Whether a host pod that [is open](is_open) must be made again, given the placement that it would
/// get now.
pub fn is_outdated(host: &Object, wanted: Option<&Placement>) -> bool {
    let has_changed =
        PlacementMark::of(&host.metadata).as_ref() != wanted.map(|wanted| &wanted.record);
    match host.spec[PodSpec::nodeName].text() {
        "" => has_changed,
        // The pod and the change to its Node came by different watches, and the pod won.
        node => {
            has_changed
                && wanted.is_some_and(|wanted| wanted.excluded.iter().any(|name| name == node))
        }
    }
}

#[cfg(test)]
mod tests;
