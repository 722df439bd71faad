//! A virtual Node for each host node in use, until it is gone or unused.

mod addresses;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use engine::cache::{Cache, Record, State, Watch};
use engine::cluster::Write;
use engine::{
    Builder, Controller, Discovery, Error, Grace, Handle, Host, Parts, Priority, Queue, Reconcile,
    RefCounts, Virtual, clock,
};
use kube::api::ListParams;
use model::Side;
use serde::Deserialize;
use tracing::{info, warn};
use translate::fields::{Json, NodeStatus};
use translate::node::rules::Rules;
use translate::node::{self, Endpoint, NodeOwner, probe};
use translate::resources::{NODE, POD};
use translate::{Config, Deletion, HostName, Key, Object, pod, sleep};

use self::addresses::Addresses;
use super::heartbeats::Heartbeats;
use crate::watches;

/// How long an unused Node stays, so that one pod's replacement does not restart every DaemonSet's.
const UNUSED_GRACE: Duration = Duration::from_secs(15);

/// How soon an upgrade of the virtual API server is noticed.
const VERSION_AGE: Duration = Duration::from_secs(60);

pub struct Nodes {
    config: Arc<Config>,
    endpoint: Endpoint,
    discovery: Arc<Discovery>,
    /// The virtual cluster's.
    own_discovery: Discovery,
    heartbeats: Handle<Heartbeats>,
    /// The virtual Nodes.
    pub shown: Arc<Cache<Virtual>>,
    on_host: Arc<Cache<Host>>,
    pods: Arc<Cache<Virtual>>,
    host_pods: Arc<Cache<Host>>,
    /// The Nodes that virtual pods keep in use.
    used: RefCounts<Key>,
    /// The nodes that host pods are on.
    hosting: RefCounts<Key>,
    unused: Grace,
    addresses: Addresses,
    queue: Queue<Key>,
}

impl Nodes {
    pub fn add(
        builder: &mut Builder,
        config: &Arc<Config>,
        endpoint: &Endpoint,
        heartbeats: &Handle<Heartbeats>,
    ) -> Handle<Self> {
        let this = builder.add(NODE, |builder, queue| Self {
            config: config.clone(),
            endpoint: endpoint.clone(),
            discovery: builder.host_discovery.clone(),
            own_discovery: Discovery::new(builder.cluster(Side::Virtual)),
            heartbeats: builder.depends_on(heartbeats),
            shown: builder.watch(Watch::all(NODE)),
            on_host: builder.watch(watches::HOST_NODES),
            pods: builder.watch(watches::PODS),
            host_pods: builder.watch(watches::HOST_PODS),
            used: RefCounts::default(),
            hosting: RefCounts::default(),
            unused: Grace::default(),
            addresses: Addresses::default(),
            queue: queue.clone(),
        });
        this.used.notify(&this.queue);
        this.hosting.notify(&this.queue);
        this.on(&this.shown, |_, queue, change| {
            queue.add(&change.name, change.priority_as_original());
        });
        this.on(&this.on_host, |_, queue, change| {
            queue.add(&Key::new("", change.name.as_str()), change.priority());
        });
        this.on(&this.pods, |this, _, change| {
            let [old, new] = change
                .records()
                .map(|pod| pod.filter(|it| node::keeps_in_use(&it.metadata())));
            if old.is_some() != new.is_some() || change.records_if_spec_changed().is_some() {
                this.used
                    .replace(old.and_then(node_of), new.and_then(node_of));
            }
        });
        this.on(&this.host_pods, |this, queue, change| {
            if let Some(node) = this.addresses.learn(change) {
                queue.add(&node, change.priority());
            }
            if let Some([old, new]) = change.records_if_spec_changed() {
                this.hosting
                    .replace(old.and_then(node_of), new.and_then(node_of));
            }
        });
        this
    }

    /// The keys of the taints on the host's Nodes.
    pub fn host_taints(&self) -> Vec<String> {
        let nodes = self.on_host.select(|_, _| true);
        let keys = nodes
            .iter()
            .flat_map(|(_, node)| node::taint_keys(&node.open()));
        keys.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Who runs the Node of this name. One that the cache lacks is asked for only if `live`.
    pub async fn owner(&self, name: &str, live: bool) -> Result<NodeOwner, Error> {
        let key = Key::new("", name);
        let found = match self.shown.record(&key) {
            Some(record) if node::is_marked(&record.metadata()) => None,
            Some(record) => Some(record.open()),
            None if live => self.shown.fetch(&key).await?,
            None => None,
        };
        Ok(found.map_or(NodeOwner::Podsyncer, |found| {
            NodeOwner::of(&found, &self.endpoint)
        }))
    }

    /// Whether pods that we don't run have started on a Node. If we adopted it, they would pass for
    /// lost ones.
    fn has_others_pods(&self, node: &Key) -> bool {
        let uncopied = |key: &Key| {
            self.host_pods
                .version(&self.config.host_name(POD, key))
                .is_none()
        };
        let pods = self
            .pods
            .select(|key, pod| node_of(pod).as_ref() == Some(node) && uncopied(key));
        pods.iter()
            .any(|(_, record)| pod::is_placed(&record.open()))
    }

    /// Whether pods that a Node had when the tenant fell asleep have yet to wake, or have woken on
    /// another node.
    fn has_sleepers(&self, node: &Key) -> bool {
        self.pods
            .select(|_, pod| node_of(pod).as_ref() == Some(node))
            .iter()
            .any(|(key, record)| {
                let pod = record.open();
                let copy = self.host_pods.get(&self.config.host_name(POD, key));
                pod::is_asleep(&pod)
                    || copy.is_some_and(|copy| sleep::pods::has_moved(&self.config, &pod, &copy))
            })
    }

    /// Deleting a Node has its pods collected, so the server is asked before that.
    async fn is_unused(&self, run: &Reconcile, is_kept: bool) -> Result<bool, Error> {
        if is_kept || run.required || self.used.has(&run.key) {
            self.unused.reset(&run.key);
            return Ok(false);
        }
        if let Some(left) = self.unused.left(&run.key, UNUSED_GRACE) {
            run.requeue_after(left);
            return Ok(false);
        }
        let on_node = ListParams::default().fields(&format!("spec.nodeName={}", run.key.name()));
        let pods = self.pods.list("", on_node, Parts::Metadata).await?;
        let is_used = pods.iter().any(|pod| node::keeps_in_use(&pod.metadata));
        if is_used {
            // Around a restore, the cache may never show that pod, and so never tell of its end.
            run.requeue_after(UNUSED_GRACE);
        }
        Ok(!is_used)
    }

    /// Leaves out the declared features if the virtual API server would drop them, or they would be
    /// sent for ever.
    async fn storable(&self, mut wanted: Object, found: Option<&Object>) -> Result<Object, Error> {
        let declares = |node: &Object| !node.status[NodeStatus::declaredFeatures].is_blank();
        if declares(&wanted)
            && !found.is_some_and(declares)
            && self.own_discovery.within(VERSION_AGE).await?.minor < node::FEATURES_SINCE
        {
            wanted.status.remove(NodeStatus::declaredFeatures);
        }
        Ok(wanted)
    }

    async fn show(
        &self,
        run: &Reconcile,
        wanted: Object,
        found: Option<Object>,
    ) -> Result<Object, Error> {
        let wanted = &self.storable(wanted, found.as_ref()).await?;
        let mut found = if let Some(found) = found {
            found
        } else {
            let created = self.shown.create(&run.key, wanted).await?;
            info!(node = %run.key, "created virtual node");
            run.wrote_to(Side::Virtual);
            created
        };
        for (subresource, diff) in [
            ("", node::diff as fn(&Object, &Object) -> _),
            ("status", node::status_diff),
        ] {
            let diff = diff(wanted, &found);
            if !diff.is_empty() {
                found = self
                    .shown
                    .write(&run.key, subresource, Write::diff(&diff, &found.metadata))
                    .await?;
                run.wrote_to(Side::Virtual);
            }
        }
        Ok(found)
    }
}

impl Controller for Nodes {
    type Key = Key;

    async fn reconcile(&self, key: &Key, run: &Reconcile) -> Result<(), Error> {
        let name = HostName::reported(key.name());
        let is_hosting = self.hosting.has(key);
        let found = self.shown.get(key);
        let owner = found
            .as_ref()
            .map(|found| NodeOwner::of(found, &self.endpoint));
        // A tenant can name any Node, and must learn nothing of those that it may not use.
        let host = self
            .on_host
            .get(&name)
            .filter(|host| is_hosting || node::is_allowed(&self.config, &host.metadata));
        let is_ours = owner == Some(NodeOwner::Podsyncer);
        // A DaemonSet that tolerates everything would wait for ever on a Node that it may not use.
        let is_offered = self.config.all_nodes
            && host
                .as_ref()
                .is_some_and(|host| is_hosting || node::is_usable(&self.config, host));
        // A preset `nodeName` is the tenant's word only, so it takes a host pod or the host's own
        // node to make one.
        let is_wanted = is_ours
            || is_offered
            || ((run.required || self.used.has(key)) && (is_hosting || host.is_some()));
        if !is_wanted
            || owner == Some(NodeOwner::Kubelet)
            || (owner == Some(NodeOwner::Nobody) && self.has_others_pods(key))
        {
            self.unused.reset(key);
            return Ok(());
        }

        if let Some(trial) = found
            .as_ref()
            .filter(|it| !is_hosting && probe::is_trial(it))
        {
            // `doctor` needs it as it is for a moment, and deletes it unless it is killed.
            if self.is_unused(run, false).await? {
                let deletion = Deletion::of(&trial.metadata, "doctor has left it behind");
                self.shown.delete(key, &deletion).await?;
            }
            return Ok(());
        }

        let may_be_gone = host.is_none() && !is_hosting && self.on_host.state() == State::Loaded;
        let is_kept_for_sleepers = may_be_gone && self.has_sleepers(key);
        if let Some(found) = found.as_ref().filter(|_| is_ours) {
            let is_gone =
                may_be_gone && !is_kept_for_sleepers && self.on_host.fetch(&name).await?.is_none();
            // A cordon or a taint would be lost with the Node.
            if is_gone
                || self
                    .is_unused(run, is_offered || Rules::of(found).is_some())
                    .await?
            {
                self.addresses.forget(key);
                let reason = if is_gone {
                    "the host no longer has this Node"
                } else {
                    "no pod uses it"
                };
                return Ok(self
                    .shown
                    .delete(key, &Deletion::of(&found.metadata, reason))
                    .await?);
            }
        }

        let host = if let Some(host) = host {
            host
        } else {
            let version = &self.discovery.known().await?.version;
            let addresses = self.addresses.of(key, found.as_ref());
            let assumed = node::assumed(&self.config, name.as_str(), version, &addresses);
            if is_kept_for_sleepers {
                node::departed(assumed)
            } else {
                assumed
            }
        };
        let wanted = |real_addresses| {
            node::virtual_node(
                &self.config,
                &self.endpoint,
                &host,
                real_addresses,
                clock::now(),
            )
        };
        // A pod's binding must not wait for a trial.
        let trial = self.addresses.begin_trial().filter(|_| !run.required);
        let mut shown = self
            .show(
                run,
                wanted(trial.is_some() || self.addresses.may_show(found.as_ref())),
                found,
            )
            .await?;
        self.heartbeats.begin(&shown.metadata);
        if let Some(mut trials) = trial.filter(|_| !node::real_addresses(&shown).is_empty()) {
            if !self
                .addresses
                .conclude_trial(&mut trials, &self.shown, &shown, &self.endpoint)
                .await
            {
                shown = self.show(run, wanted(false), Some(shown)).await?;
            }
            for (other, _) in self
                .shown
                .select(|other, _| other.name() != shown.metadata.name)
            {
                self.queue.add(&other, Priority::Bulk);
            }
        }
        if let Some(wait) = self
            .addresses
            .next_trial()
            .filter(|_| !node::real_addresses(&wanted(true)).is_empty())
        {
            run.requeue_after(wait);
        }
        Ok(())
    }

    fn started(&self, _: &Queue<Key>) {
        self.used.enqueue_all();
        if self.config.all_nodes && self.on_host.state() == State::Forbidden {
            warn!("--all-nodes has no effect until podsyncer may read the host's Nodes");
        }
    }

    fn forget(&self, key: &Key) {
        self.unused.reset(key);
    }
}

/// The node that a pod is bound to.
pub fn node_of(pod: &Record) -> Option<Key> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        node_name: Option<String>,
    }
    pod.spec_as::<Spec>()
        .node_name
        .map(|name| Key::new("", &name))
}
