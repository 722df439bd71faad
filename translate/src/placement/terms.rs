//! Node selectors on labels that only the virtual Nodes have.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::Nodes;
use crate::fields::{
    Affinity, Field, Json, NodeAffinity, NodeTerm, PodSpec, Preference, Requirement,
};
use crate::node::HOSTNAME;
use crate::node::rules::Rules;
use crate::selector::{holds, requirement};
use crate::{Config, Object, Strings, name};

/// A requirement on a node's name. It can hold only one.
pub(super) fn name_requirement(operator: &str, node: &str) -> Value {
    requirement("metadata.name", operator, &[node])
}

/// A term that no node meets.
pub(super) fn nowhere() -> Value {
    json!({"matchFields": [name_requirement("In", "none"), name_requirement("NotIn", "none")]})
}

/// Whether a term's requirements on names allow a node.
pub(super) fn admits(term: &Value, node: &str) -> bool {
    let fields = Strings::from([("metadata.name".into(), node.into())]);
    term[NodeTerm::matchFields]
        .elements()
        .all(|it| holds(it, &fields))
}

/// A term narrowed to one node, unless it rules that node out.
pub(super) fn on_node(term: &Value, node: &str) -> Option<Value> {
    admits(term, node).then(|| {
        let mut narrowed = term.pick(&[NodeTerm::matchExpressions.0]);
        narrowed[NodeTerm::matchFields] = json!([name_requirement("In", node)]);
        narrowed
    })
}

/// The terms of which one holds where `term` and one of `others` both do.
pub(super) fn both(term: &Value, others: &[Value]) -> Vec<Value> {
    let lists = [NodeTerm::matchExpressions, NodeTerm::matchFields];
    let missing = |other: &Value, list: Field| -> Vec<Value> {
        other[list]
            .elements()
            .filter(|it| !term[list].items().contains(it))
            .cloned()
            .collect()
    };
    if term.is_blank()
        || others
            .iter()
            .any(|other| lists.iter().all(|list| missing(other, *list).is_empty()))
    {
        return vec![term.clone()];
    }
    let joined = |other: &Value| {
        let mut joined = json!({});
        for list in lists {
            joined.set(list, [term[list].items(), &missing(other, list)].concat());
        }
        joined
    };
    others.iter().map(joined).collect()
}

fn key(requirement: &Value) -> &str {
    requirement[Requirement::key].text()
}

/// A pod's required terms, of which one must hold. One empty term stands for no affinity.
pub(super) fn own_terms(pod: &Object) -> Vec<Value> {
    let affinity = &pod.spec[PodSpec::affinity][Affinity::nodeAffinity];
    let terms = affinity[NodeAffinity::terms].elements().map(|term| {
        if term.is_blank() {
            nowhere()
        } else {
            term.clone()
        }
    });
    if affinity[NodeAffinity::required].is_null() {
        vec![json!({})]
    } else {
        terms.collect()
    }
}

pub(super) struct Rewriter<'a> {
    pub config: &'a Config,
    pub nodes: Nodes<'a>,
}

impl Rewriter<'_> {
    /// Whether the operator says that every host node meets a requirement. The host is still asked
    /// about its platform, which decides whether an image can run.
    fn is_assumed(&self, requirement: &Value) -> bool {
        let labels = &self.config.assumed_nodes.labels;
        let is_platform = key(requirement).ends_with("kubernetes.io/arch")
            || key(requirement).ends_with("kubernetes.io/os");
        self.nodes.are_assumed
            && !is_platform
            && labels.contains_key(key(requirement))
            && holds(requirement, labels)
    }

    fn is_tenants(&self, key: &str) -> bool {
        self.nodes
            .rules
            .iter()
            .any(|node| node.labels.contains_key(key))
    }

    /// A bound on the bytes that a pod's selector and affinity grow to, since each may be repeated
    /// for each node.
    pub fn size(&self, pod: &Object) -> usize {
        let affinity = &pod.spec[PodSpec::affinity][Affinity::nodeAffinity];
        let preferred = affinity[NodeAffinity::preferred]
            .elements()
            .map(|it| &it[Preference::preference]);
        let terms = affinity[NodeAffinity::terms].elements().chain(preferred);
        let requirements = terms.flat_map(|term| term[NodeTerm::matchExpressions].items());
        let by_hostname = requirements.filter(|it| self.nodes.are_assumed && key(it) == HOSTNAME);
        let named: usize = by_hostname
            .map(|it| it[Requirement::values].items().len())
            .sum();
        let selector = pod.spec[PodSpec::nodeSelector].to_string().len() * own_terms(pod).len();
        (affinity.to_string().len() + selector).saturating_mul(self.nodes.rules.len() + named + 1)
    }

    /// The node selector that the host can judge, and the required terms, which take over the rest
    /// of it.
    pub fn required(&self, pod: &Object) -> (Value, Vec<Value>) {
        let mut selector = json!({});
        let mut terms = own_terms(pod);
        for (key, value) in pod.spec[PodSpec::nodeSelector].entries() {
            let wanted = requirement(key, "In", &[value.text()]);
            let is_virtual = self.is_tenants(key)
                || self.is_assumed(&wanted)
                || (self.nodes.are_assumed && key == HOSTNAME);
            if is_virtual && !self.config.node_selector.contains_key(key) {
                for term in &mut terms {
                    term[NodeTerm::matchExpressions].list().push(wanted.clone());
                }
            } else {
                *selector.entry(key) = value.clone();
            }
        }
        (
            selector,
            terms.iter().flat_map(|term| self.term(term)).collect(),
        )
    }

    /// The terms that hold on the host exactly where this one holds on the virtual Nodes. No two
    /// hold on one node.
    pub fn term(&self, term: &Value) -> Vec<Value> {
        let requirements: Vec<&Value> = term[NodeTerm::matchExpressions]
            .elements()
            .filter(|it| !self.is_assumed(it))
            .collect();
        let without = |labels: &Strings| {
            let left = requirements
                .iter()
                .filter(|it| !labels.contains_key(key(it)));
            let mut term = term.clone();
            term.set(
                NodeTerm::matchExpressions,
                left.copied().cloned().collect::<Value>(),
            );
            term
        };
        let mut terms = vec![without(&Strings::new())];
        for (node, labels) in self.virtual_labels(&requirements) {
            terms[0][NodeTerm::matchFields]
                .list()
                .push(name_requirement("NotIn", node));
            if requirements
                .iter()
                .all(|it| !labels.contains_key(key(it)) || holds(it, &labels))
            {
                terms.extend(on_node(&without(&labels), node));
            }
        }
        terms
    }

    /// The nodes on which some of these requirements read a label that the host may lack, each with
    /// such labels.
    fn virtual_labels<'a>(
        &'a self,
        requirements: &[&'a Value],
    ) -> Vec<(&'a str, Cow<'a, Strings>)> {
        let is_read = |node: &&Rules| {
            requirements
                .iter()
                .any(|it| node.labels.contains_key(key(it)))
        };
        let mut nodes: Vec<_> = self
            .nodes
            .rules
            .iter()
            .filter(is_read)
            .map(|it| (&*it.name, Cow::Borrowed(&it.labels)))
            .collect();
        let by_hostname = requirements
            .iter()
            .filter(|it| self.nodes.are_assumed && key(it) == HOSTNAME);
        for name in by_hostname
            .flat_map(|it| it[Requirement::values].items())
            .map(Json::text)
            .filter(|it| name::is_dotted(it))
        {
            let at = nodes
                .iter()
                .position(|(node, _)| *node == name)
                .unwrap_or_else(|| {
                    nodes.push((name, Cow::default()));
                    nodes.len() - 1
                });
            nodes[at].1.to_mut().insert(HOSTNAME.into(), name.into());
        }
        nodes
    }

    /// Whether a pod's own node name, selector and affinity allow a Node, as far as its labels are
    /// known.
    pub fn selects(&self, pod: &Object, node: &Rules) -> bool {
        let is_unknown = |key: &str| {
            self.nodes.are_assumed && !node.all_labels.contains_key(key) && !self.is_tenants(key)
        };
        let may_hold = |requirement: &Value| {
            is_unknown(key(requirement)) || holds(requirement, &node.all_labels)
        };
        let fits = |term: &Value| {
            term[NodeTerm::matchExpressions].elements().all(may_hold) && admits(term, &node.name)
        };
        ["", &node.name].contains(&pod.spec[PodSpec::nodeName].text())
            && pod.spec[PodSpec::nodeSelector]
                .entries()
                .all(|(key, value)| may_hold(&requirement(key, "In", &[value.text()])))
            && own_terms(pod).iter().any(fits)
    }
}
