//! How a feature takes part in a pod's translation and in its plan, and what it is shown there.
//!
//! This folder imports no feature. [`crate::features`] has the list.

use jiff::Timestamp;
use serde_json::Value;

use super::facts::runs;
use super::observed::Observed;
use super::step::PodStep;
use crate::node::NodeOwner;
use crate::{Config, Meta, Object, Refusal, Strings, marks};

/// Something that podsyncer does for a pod, besides copying it. Each method does nothing unless the
/// feature has a use for it. `pod` is always the virtual pod, and `host` its copy.
pub trait Feature: Sync {
    /// Edits a new copy while it still has virtual names. Whatever it adds is then renamed, and
    /// checked against the operator's policy, like the tenant's own.
    fn translate(
        &self,
        _: &Config,
        _: &Inputs,
        _pod: &Object,
        _copy: &mut Object,
    ) -> Result<(), Refusal> {
        Ok(())
    }

    /// Edits a new copy after the operator's patches.
    fn finish(&self, _pod: &Object, _host: &mut Object) {}

    /// What the tenant should know about a pod that will run all the same.
    fn warnings(&self, _: &Config, _pod: &Object) -> Vec<Refusal> {
        Vec::new()
    }

    /// How many seconds longer than its original a host pod needs to stop.
    fn extra_grace(&self, _host: &Meta) -> i64 {
        0
    }

    /// The whole plan, in place of the usual one. The first feature that gives one decides.
    fn take_over(&self, _: &PodView) -> Option<Vec<PodStep>> {
        None
    }

    /// The next step in replacing a host pod that is not being deleted, if it must be made again.
    fn remake(&self, _: &PodView, _pod: &Object, _host: &Object) -> Option<PodStep> {
        None
    }

    /// Steps that bring the host pod up to date. They come before the usual updates.
    fn steps(&self, _: &PodView, _pod: &Object, _host: &Object) -> Vec<PodStep> {
        Vec::new()
    }

    /// Edits the status that the tenant will see. It already has virtual names.
    fn show(&self, _: &PodView, _pod: &Object, _host: &Object, _status: &mut Value) {}

    /// The same for a finished pod that has no copy.
    fn show_finished(&self, _pod: &Object, _status: &mut Value) {}

    /// What is wrong, for the condition [`marks::SYNCED`].
    fn problem(&self, _: &PodView, _pod: &Object, _host: &Object) -> Option<Refusal> {
        None
    }
}

/// What a new host pod depends on in the rest of the virtual cluster.
pub struct Inputs<'a> {
    /// The features that take part.
    pub features: &'a [&'a dyn Feature],
    /// The host's address for the virtual API server.
    pub api_address: &'a str,
    /// The host's address for the virtual cluster's DNS.
    pub dns_address: &'a str,
    /// The labels of the pod's namespace.
    pub namespace_labels: &'a Strings,
    /// The namespaces that a label selector matches.
    pub select_namespaces: &'a dyn Fn(&Value) -> Vec<String>,
    /// The keys of the taints on the host's Nodes, as far as they can be read.
    pub host_taints: &'a dyn Fn() -> Vec<String>,
    /// The host's runtime class, if the pod names one of the tenant's own.
    pub runtime_class: Option<&'a str>,
}

impl<'a> Inputs<'a> {
    /// For a translation that is never sent to the host. The addresses are from a range for
    /// documentation.
    pub fn example(features: &'a [&'a dyn Feature]) -> Self {
        static NO_LABELS: Strings = Strings::new();
        Self {
            features,
            api_address: "192.0.2.1",
            dns_address: "192.0.2.10",
            namespace_labels: &NO_LABELS,
            select_namespaces: &|_| Vec::new(),
            host_taints: &Vec::new,
            runtime_class: None,
        }
    }
}

/// What is known about a pod name.
#[derive(Clone, Copy)]
pub struct PodView<'a> {
    /// The operator's configuration.
    pub config: &'a Config,
    /// The features that take part.
    pub features: &'a [&'a dyn Feature],
    /// The virtual pod.
    pub pod: Option<&'a Object>,
    /// Whatever has the pod's name on the host.
    pub host: Option<&'a Object>,
    /// The virtual pod's token Secret.
    pub token: Option<&'a Meta>,
    /// The labels of the virtual namespace.
    pub namespace_labels: &'a Strings,
    /// Who runs the Node that the virtual pod names. It is ours if there is none.
    pub node: NodeOwner,
    /// Why the host pod, which has not started, must be made again: its claims or its placement are
    /// out of date.
    pub withdrawal: Option<&'static str>,
    /// The tenant sleeps or is going to, so this pod is not to run.
    pub asleep: bool,
    /// What earlier reconciles saw.
    pub observed: &'a Observed,
    /// Both pods were just read from their servers, the virtual one first.
    pub live: bool,
    /// The virtual pod was written after this process became the leader, so it shows every earlier
    /// leader's writes.
    pub recent: bool,
    /// The time.
    pub now: Timestamp,
}

impl<'a> PodView<'a> {
    /// The host pod, unless someone else made it. It may be the copy of an earlier pod with this
    /// name.
    pub(crate) fn own_host(&self) -> Option<&'a Object> {
        let uid = self.pod.map_or("", |pod| &pod.metadata.uid);
        self.host.filter(|host| {
            marks::relation(self.config, &host.metadata, uid) != marks::Relation::Foreign
        })
    }

    /// The virtual pod and its copy, if it has one.
    pub(crate) fn pod_and_copy(&self) -> Option<(&'a Object, &'a Object)> {
        self.pod
            .zip(self.host)
            .filter(|(pod, host)| runs(self.config, host, pod))
    }

    /// How many seconds longer than its original a host pod gets to stop.
    pub(crate) fn extra_grace(&self, host: &Meta) -> i64 {
        self.features
            .iter()
            .map(|feature| feature.extra_grace(host))
            .sum()
    }
}
