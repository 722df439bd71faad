//! What a tenant has written on a virtual Node. The host never sees it, so podsyncer has to apply
//! it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{CORDON, NOT_READY, is_marked};
use crate::fields::{Field, Json, NodeSpec, NodeStatus, PodSpec, Taint, Toleration};
use crate::tolerations::{self, CORDON as CORDON_TAINT};
use crate::{Config, Object, Strings, marks, quantity};

/// The tenant's own cordon, taints, labels and extended resources on one Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    /// The Node's name.
    pub name: String,
    /// The tenant's labels.
    pub(crate) labels: Strings,
    /// Those, and the host's.
    pub(crate) all_labels: Strings,
    /// The tenant's taints. A cordon is one of them.
    taints: Vec<Value>,
    /// The host's taints and cordon.
    host_taints: Vec<Value>,
    /// The capacity of the tenant's resources.
    pub resources: BTreeMap<String, u64>,
}

impl Rules {
    /// None if the Node is not podsyncer's, or the tenant has written nothing on it.
    pub fn of(node: &Object) -> Option<Self> {
        let is_hosts =
            |record, key: &str| marks::listed(&node.metadata, record).any(|sent| sent == key);
        let all_labels = node.metadata.labels.clone();
        let mut labels = node.metadata.labels.clone();
        labels.retain(|key, _| !is_hosts(marks::SENT_LABELS, key) && !marks::is_reserved(key));
        let is_own = |key: &str| key != NOT_READY && !is_hosts(marks::SENT_TAINTS, key);
        let (mut taints, mut host_taints): (Vec<Value>, Vec<Value>) = node.spec[NodeSpec::taints]
            .elements()
            .cloned()
            .partition(|taint| is_own(taint[Taint::key].text()));
        host_taints.retain(|taint| is_hosts(marks::SENT_TAINTS, taint[Taint::key].text()));
        if node.spec[NodeSpec::unschedulable] == true {
            let owners = if is_own(CORDON) {
                &mut taints
            } else {
                &mut host_taints
            };
            owners.insert(0, json!({"key": CORDON_TAINT, "effect": "NoSchedule"}));
        }
        let resources: BTreeMap<_, _> = own_resources(node)
            .map(|(name, it)| (name.into(), quantity::count(it, 1.0)))
            .collect();
        let is_empty = labels.is_empty() && taints.is_empty() && resources.is_empty();
        let rules = Self {
            name: node.metadata.name.clone(),
            labels,
            all_labels,
            taints,
            host_taints,
            resources,
        };
        (is_marked(&node.metadata) && !is_empty).then_some(rules)
    }

    fn with_effect<'a>(&'a self, effects: &'a [&str]) -> impl Iterator<Item = &'a Value> {
        self.taints
            .iter()
            .filter(|taint| effects.contains(&taint[Taint::effect].text()))
    }

    fn untolerated<'a>(&'a self, pod: &Object, effects: &'a [&str]) -> Option<&'a Value> {
        self.with_effect(effects)
            .find(|taint| tolerated_for(pod.spec[PodSpec::tolerations].items(), taint).is_none())
    }

    /// Why a new pod may not go here, in the scheduler's words. One that names its node meets no
    /// scheduler.
    pub(crate) fn obstacle(&self, pod: &Object) -> Option<String> {
        let is_scheduled = pod.spec[PodSpec::nodeName].is_blank();
        let taint = self.untolerated(
            pod,
            if is_scheduled {
                &["NoSchedule", "NoExecute"]
            } else {
                &["NoExecute"]
            },
        )?;
        Some(match taint[Taint::key].text() {
            CORDON_TAINT => "were unschedulable".into(),
            key => format!(
                "had untolerated taint {{{key}: {}}}",
                taint[Taint::value].text()
            ),
        })
    }

    /// Whether the host's scheduler would let a pod past the host's own taints and cordon.
    pub(crate) fn host_admits(&self, config: &Config, pod: &Object) -> bool {
        let is_passable = |taint: &Value| {
            taint[Taint::effect] == "PreferNoSchedule"
                || (tolerations::is_allowed(config, taint[Taint::key].text())
                    && tolerated_for(pod.spec[PodSpec::tolerations].items(), taint).is_some())
        };
        !pod.spec[PodSpec::nodeName].is_blank() || self.host_taints.iter().all(is_passable)
    }

    /// Whether a new pod should go elsewhere if it can.
    pub(crate) fn discourages(&self, pod: &Object) -> bool {
        self.untolerated(pod, &["PreferNoSchedule"]).is_some()
    }

    /// Whether it has a taint that evicts pods.
    pub fn evicts(&self) -> bool {
        self.with_effect(&["NoExecute"]).next().is_some()
    }

    /// For how many seconds a pod may stay, unless that is for ever.
    pub fn lets_stay(&self, pod: &Object) -> Option<u64> {
        let tolerations = pod.spec[PodSpec::tolerations].items();
        let shortest = self
            .with_effect(&["NoExecute"])
            .map(|taint| tolerated_for(tolerations, taint).unwrap_or(0))
            .min();
        shortest
            .filter(|seconds| *seconds != i64::MAX)
            .map(|seconds| seconds.max(0).unsigned_abs())
    }
}

/// For how many seconds these tolerations bear a taint, if they do at all. The maximum means for
/// ever.
pub(super) fn tolerated_for(tolerations: &[Value], taint: &Value) -> Option<i64> {
    let fits = |toleration: &&Value| {
        let allows =
            |own: Field, its: Field| toleration[own].is_blank() || toleration[own] == taint[its];
        allows(Toleration::effect, Taint::effect)
            && allows(Toleration::key, Taint::key)
            && (toleration[Toleration::operator] == "Exists"
                || toleration[Toleration::value].text() == taint[Taint::value].text())
    };
    tolerations.iter().find(fits).map(|toleration| {
        toleration[Toleration::tolerationSeconds]
            .as_i64()
            .unwrap_or(i64::MAX)
    })
}

/// The extended resources that the tenant added. Until a Node has a record of the host's, it has
/// none.
pub(super) fn own_resources(node: &Object) -> impl Iterator<Item = (&str, &Value)> {
    let is_own = |name: &str| {
        let sent = node.metadata.annotation(marks::SENT_RESOURCES);
        name.contains('/') && sent.is_some_and(|sent| !sent.split(',').any(|it| it == name))
    };
    node.status[NodeStatus::capacity]
        .entries()
        .map(|(name, amount)| (name.as_str(), amount))
        .filter(move |(name, _)| is_own(name))
}
