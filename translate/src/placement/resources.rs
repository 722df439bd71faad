//! The extended resources that a tenant puts on its Nodes. No host node has them, so podsyncer
//! counts them.
//!
//! A pod gets a [`Grant`] for every Node that has room, and holds its share on each until the host
//! has chosen one. A pod with no grant keeps its request, so that the host's scheduler reports the
//! shortage in the usual words.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::terms::Rewriter;
use super::{Nodes, PlacementMark};
use crate::fields::{Condition, Container, Json, PodSpec, Resources};
use crate::node::rules::Rules;
use crate::pod::{is_finished, is_gated, is_placed};
use crate::{Config, Object, Refusal, quantity};

/// A pod's share of the tenant's resources. Part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Grant {
    pub(crate) resources: BTreeMap<String, u64>,
    /// The Nodes that had room.
    pub(super) nodes: Vec<String>,
}

impl Grant {
    /// The one that a host pod holds, narrowed to its node once it has one.
    pub fn of(host: &Object) -> Option<Self> {
        let mut grant = PlacementMark::of(&host.metadata)?.grant?;
        if let Some(node) = host.spec[PodSpec::nodeName].as_str() {
            grant.nodes = vec![node.into()];
        }
        Some(grant)
    }
}

/// A virtual pod that holds some of the tenant's resources, or is waiting for them.
pub struct Consumer {
    /// The virtual pod.
    pub pod: Object,
    needs: BTreeMap<String, u64>,
    /// Where it holds them. It is waiting if that is nowhere.
    nodes: Vec<String>,
    /// Whether the host has chosen its node.
    pub is_scheduled: bool,
}

impl Consumer {
    /// None if the pod neither holds nor waits. `host` is its copy.
    pub fn new(nodes: Nodes, pod: Object, host: Option<&Object>) -> Option<Self> {
        let is_scheduled = host.is_some_and(|host| !host.spec[PodSpec::nodeName].is_blank());
        if let Some(Grant { resources, nodes }) =
            host.filter(|host| !is_finished(host)).and_then(Grant::of)
        {
            return Some(Self {
                pod,
                needs: resources,
                nodes,
                is_scheduled,
            });
        }
        // A pod that can't reach the host must not take room from others.
        let reason = pod
            .status
            .condition("PodScheduled")
            .map_or("", |it| it[Condition::reason].text());
        let is_stuck = is_gated(&pod) || (host.is_none() && Refusal::REASONS.contains(&reason));
        let is_waiting =
            !(is_stuck || is_scheduled || is_placed(&pod) || pod.metadata.is_deleting());
        let needs = needs(nodes, &pod);
        (is_waiting && !needs.is_empty()).then_some(Self {
            pod,
            needs,
            nodes: Vec::new(),
            is_scheduled,
        })
    }

    fn priority(&self) -> i64 {
        priority(&self.pod)
    }

    fn holds_on(&self, node: &Rules) -> bool {
        self.nodes.contains(&node.name)
    }

    fn may_preempt(&self) -> bool {
        self.nodes.is_empty() && self.pod.spec[PodSpec::preemptionPolicy] != "Never"
    }
}

fn priority(pod: &Object) -> i64 {
    pod.spec[PodSpec::priority].as_i64().unwrap_or(0)
}

/// How much of each of the tenant's resources a pod asks for, by Kubernetes' rule for init
/// containers and sidecars.
pub fn needs(nodes: Nodes, pod: &Object) -> BTreeMap<String, u64> {
    let need = |name: &String| {
        let amount = |container: &Value| {
            quantity::count(
                &container[Container::resources][Resources::limits][name],
                1.0,
            )
        };
        let mut sidecars = 0_u64;
        let mut peak = 0;
        for container in pod.spec[PodSpec::initContainers].items() {
            let running = sidecars.saturating_add(amount(container));
            peak = running.max(peak);
            sidecars = if container[Container::restartPolicy] == "Always" {
                running
            } else {
                sidecars
            };
        }
        (
            name.clone(),
            pod.spec[PodSpec::containers]
                .elements()
                .map(amount)
                .fold(sidecars, u64::saturating_add)
                .max(peak),
        )
    };
    nodes
        .rules
        .iter()
        .flat_map(|node| node.resources.keys())
        .map(need)
        .filter(|(_, amount)| *amount > 0)
        .collect()
}

fn fits<'a>(
    node: &Rules,
    needs: &BTreeMap<String, u64>,
    beside: impl Iterator<Item = &'a Consumer> + Clone,
) -> bool {
    needs.iter().all(move |(name, need)| {
        let total = beside
            .clone()
            .filter_map(|other| other.needs.get(name).copied())
            .fold(*need, u64::saturating_add);
        node.resources
            .get(name)
            .is_some_and(|capacity| total <= *capacity)
    })
}

/// The tenant's resources, and all the pods that hold or want them.
pub struct Ledger<'a> {
    /// The operator's configuration.
    pub config: &'a Config,
    /// The Nodes.
    pub nodes: Nodes<'a>,
    /// The pods.
    pub consumers: &'a [Consumer],
}

impl<'a> Ledger<'a> {
    fn allows(&self, pod: &Object, node: &Rules) -> bool {
        node.obstacle(pod).is_none()
            && node.host_admits(self.config, pod)
            && Rewriter {
                config: self.config,
                nodes: self.nodes,
            }
            .selects(pod, node)
    }

    /// The pods that a pod must leave room for on a Node: those that hold there, and more important
    /// ones that will.
    fn beside(&self, pod: &Object, node: &Rules) -> Vec<&'a Consumer> {
        let holders = || self.consumers.iter().filter(|other| other.holds_on(node));
        let is_ahead = |other: &Consumer| {
            other.may_preempt()
                && other.priority() > priority(pod)
                && self.allows(&other.pod, node)
                && fits(
                    node,
                    &other.needs,
                    holders().filter(|holder| holder.priority() >= other.priority()),
                )
        };
        let others = self
            .consumers
            .iter()
            .filter(|other| other.pod.metadata.uid != pod.metadata.uid);
        others
            .filter(|other| other.holds_on(node) || is_ahead(other))
            .collect()
    }

    /// The grant that a pod can have now.
    pub fn grant(&self, pod: &Object) -> Option<Grant> {
        let resources =
            Some(needs(self.nodes, pod)).filter(|needs| !needs.is_empty() && !is_gated(pod))?;
        let has_room = |node: &&Rules| {
            self.allows(pod, node) && fits(node, &resources, self.beside(pod, node).into_iter())
        };
        let nodes: Vec<String> = self
            .nodes
            .rules
            .iter()
            .filter(has_room)
            .map(|node| node.name.clone())
            .collect();
        (!nodes.is_empty()).then_some(Grant { resources, nodes })
    }

    /// The most important waiting pod that needs others to be evicted, and those others.
    pub fn preemption(&self) -> Option<(&'a Object, Vec<&'a Object>)> {
        let mut waiting: Vec<&Consumer> = self
            .consumers
            .iter()
            .filter(|it| it.may_preempt())
            .collect();
        waiting.sort_by_key(|it| Reverse(it.priority()));
        waiting.into_iter().find_map(|pod| {
            let choices = self
                .nodes
                .rules
                .iter()
                .filter_map(|node| self.victims(pod, node));
            let victims = choices
                .min_by_key(|victims| (victims.first().map(|it| priority(it)), victims.len()))?;
            (!victims.is_empty()).then_some((&pod.pod, victims))
        })
    }

    /// The pods to evict from one Node, most important first. None if even all the lesser ones
    /// would not make room.
    fn victims(&self, pod: &Consumer, node: &Rules) -> Option<Vec<&'a Object>> {
        let staying = self
            .beside(&pod.pod, node)
            .into_iter()
            .filter(|other| !other.pod.metadata.is_deleting());
        let (mut lesser, mut kept): (Vec<_>, Vec<_>) =
            staying.partition(|other| other.priority() < pod.priority());
        (self.allows(&pod.pod, node) && fits(node, &pod.needs, kept.iter().copied()))
            .then_some(())?;
        // One that is not scheduled yet gives up its grant by itself.
        lesser.retain(|other| other.is_scheduled);
        lesser.sort_by_key(|other| Reverse(other.priority()));
        let mut victims = Vec::new();
        for other in lesser {
            if fits(node, &pod.needs, kept.iter().copied().chain([other])) {
                kept.push(other);
            } else {
                victims.push(&other.pod);
            }
        }
        Some(victims)
    }
}
