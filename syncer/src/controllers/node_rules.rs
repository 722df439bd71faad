//! What the tenant has written on its Nodes, kept ready for every decision on where a pod goes.

use std::sync::Arc;

use engine::cache::{Cache, Change, Record, State, Watch};
use engine::{Builder, Host, Shared, Virtual};
use parking_lot::Mutex;
use translate::node::rules::Rules;
use translate::placement::resources::{self, Consumer, Grant, Ledger};
use translate::placement::{Nodes, Placement};
use translate::resources::{NODE, POD};
use translate::{Config, Key, Object, marks};

use crate::watches;

pub struct NodeRules {
    config: Arc<Config>,
    /// The virtual Nodes.
    pub shown: Arc<Cache<Virtual>>,
    host_nodes: Arc<Cache<Host>>,
    pub pods: Arc<Cache<Virtual>>,
    pub host_pods: Arc<Cache<Host>>,
    /// In order of name.
    rules: Mutex<Arc<Vec<Rules>>>,
    /// Held from a grant until its pod is created, or two pods could each take the last of a
    /// resource.
    granting: tokio::sync::Mutex<()>,
}

impl NodeRules {
    pub fn share(builder: &mut Builder, config: &Arc<Config>) -> Shared<Self> {
        let this = builder.share(|builder| Self {
            config: config.clone(),
            shown: builder.watch(Watch::all(NODE)),
            host_nodes: builder.watch(watches::HOST_NODES),
            pods: builder.watch(watches::PODS),
            host_pods: builder.watch(watches::HOST_PODS),
            rules: Mutex::default(),
            granting: tokio::sync::Mutex::default(),
        });
        this.on(&this.shown, |this, change| {
            let mut rules = this.rules.lock();
            let rules = Arc::make_mut(&mut rules);
            rules.retain(|node| node.name != change.name.name());
            rules.extend(change.present().and_then(|node| Rules::of(&node.open())));
            rules.sort_by(|a, b| a.name.cmp(&b.name));
        });
        this
    }

    /// Whether a change to a virtual Node is one to its rules.
    pub fn differ(change: &Change<Key>) -> bool {
        let [old, new] = change.records().map(|node| Rules::of(&node?.open()));
        old != new
    }

    pub fn all(&self) -> Arc<Vec<Rules>> {
        self.rules.lock().clone()
    }

    /// Whether a pod may name one of the tenant's resources.
    pub fn may_consume(&self, pod: &Record) -> bool {
        pod.mentions_any(
            self.all()
                .iter()
                .flat_map(|node| node.resources.keys())
                .map(String::as_str),
        )
    }

    fn with_nodes<T>(&self, decide: impl FnOnce(Nodes) -> T) -> T {
        decide(Nodes {
            rules: &self.all(),
            are_assumed: self.host_nodes.state() == State::Forbidden,
        })
    }

    /// Gives `decide` every pod that holds or wants the tenant's resources. That takes a look at
    /// every pod.
    pub fn with_ledger<T>(&self, decide: impl FnOnce(&Ledger) -> T) -> T {
        self.with_nodes(|nodes| {
            let consumer = |(key, pod): (Key, Arc<Record>)| {
                let host = self.host_pods.get(&self.config.host_name(POD, &key));
                let host =
                    host.filter(|host| marks::is_copy_of(&self.config, &host.metadata, pod.uid()));
                Consumer::new(nodes, pod.open(), host.as_ref())
            };
            let pods = self.pods.select(|_, pod| self.may_consume(pod));
            decide(&Ledger {
                config: &self.config,
                nodes,
                consumers: &pods.into_iter().filter_map(consumer).collect::<Vec<_>>(),
            })
        })
    }

    fn needs_grant(&self, pod: &Object) -> bool {
        self.with_nodes(|nodes| !resources::needs(nodes, pod).is_empty())
    }

    /// Keeps other pods from getting a grant, if this one may need one.
    pub async fn lock_for(&self, pod: &Object) -> Option<impl Sized> {
        if self.needs_grant(pod) {
            Some(self.granting.lock().await)
        } else {
            None
        }
    }

    /// The placement that a pod would get now. One that is `scheduled`, as this host pod, keeps its
    /// grant.
    pub fn placement(&self, pod: &Object, scheduled: Option<&Object>) -> Option<Placement> {
        let grant = match scheduled {
            Some(host) => Grant::of(host),
            None => self
                .needs_grant(pod)
                .then(|| self.with_ledger(|ledger| ledger.grant(pod)))
                .flatten(),
        };
        self.with_nodes(|nodes| Placement::of(&self.config, nodes, pod, grant))
    }
}
