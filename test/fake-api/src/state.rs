//! All that one server knows, behind its lock.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use crate::call::Call;
use crate::policy::Policy;
use crate::resource::BUILT_IN;
use crate::store::Store;
use crate::{Faults, Resource, Status, Verb, WebhookClient};

/// What is fixed when a server starts.
#[derive(Clone, Debug)]
pub struct Config {
    /// Decides UIDs, generated names, allocations and faults. Two servers of one test need
    /// different seeds.
    pub seed: u64,
    /// The time at the start. From then on the server's clock follows tokio's.
    pub now: Timestamp,
    /// The cluster IPs of Services.
    pub cluster_ips: RangeInclusive<Ipv4Addr>,
    /// The node ports of Services.
    pub node_ports: RangeInclusive<u16>,
    /// A broken server, with which a test can show that it would notice a delete without its UID.
    pub ignores_delete_preconditions: bool,
    /// The message of the 404 with which every Node's kubelet answers through the proxy.
    pub kubelet_answer: &'static str,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            seed: 0,
            now: Timestamp::UNIX_EPOCH,
            cluster_ips: Ipv4Addr::new(10, 96, 0, 1)..=Ipv4Addr::new(10, 96, 0, 254),
            node_ports: 30000..=30255,
            ignores_delete_preconditions: false,
            kubelet_answer: "404 page not found",
        }
    }
}

/// An entry of the write log. Refused writes are in it; dry runs and access reviews are not.
#[derive(Clone, Debug)]
pub struct Write {
    /// How long the server had been running.
    pub at: Duration,
    /// Who sent it.
    pub user: Arc<str>,
    /// What they asked for.
    pub verb: Verb,
    /// The resource's plural.
    pub resource: &'static str,
    /// Empty for the object itself.
    pub subresource: String,
    /// The object's name.
    pub name: String,
    /// The request's body.
    pub body: Value,
    /// Why it was refused, if it was.
    pub refusal: Option<Status>,
    /// The object just before.
    pub before: Option<Arc<Value>>,
    /// The object just after.
    pub after: Option<Arc<Value>>,
}

pub(crate) type Observer = Arc<dyn Fn(&Arc<Write>) + Send + Sync>;

pub(crate) struct State {
    pub config: Config,
    pub started: Instant,
    /// It is no part of a backup, so a UID is never given twice.
    pub rng: Rng,
    pub store: Store,
    /// The resources that are served, by plural.
    pub resources: BTreeMap<&'static str, Resource>,
    /// Pairs of a verb and a resource that no client is allowed.
    pub denied: BTreeSet<(String, String)>,
    pub faults: Faults,
    pub is_down: bool,
    /// How often the server has stopped. No call or watch survives that.
    pub stops: u64,
    pub log: Vec<Arc<Write>>,
    pub observer: Option<Observer>,
    pub policy: Option<Policy>,
    pub webhook_client: Option<WebhookClient>,
    /// By plural, how often a resource's open watches have been silenced.
    pub silencings: BTreeMap<String, u64>,
    /// Each open watch that its faults are going to break, or have silenced, holds a clone.
    pub broken_watches: Arc<()>,
}

impl State {
    pub fn new(config: Config) -> Self {
        Self {
            rng: Rng::with_seed(config.seed),
            config,
            started: Instant::now(),
            store: Store::default(),
            resources: BUILT_IN
                .iter()
                .map(|resource| (resource.plural, *resource))
                .collect(),
            denied: BTreeSet::new(),
            faults: Faults::default(),
            is_down: false,
            stops: 0,
            log: Vec::new(),
            observer: None,
            policy: None,
            webhook_client: None,
            silencings: BTreeMap::new(),
            broken_watches: Arc::default(),
        }
    }

    /// The time in so many seconds from now, as the API writes it.
    pub fn timestamp(&self, seconds: i64) -> Value {
        let now = self.config.now + self.started.elapsed();
        let time = Timestamp::from_second(now.as_second().saturating_add(seconds))
            .unwrap_or(Timestamp::MAX);
        format!("{time:.0}").into()
    }

    /// The object that a call names.
    pub fn find(&self, call: &Call) -> Result<Arc<Value>, Status> {
        let found = self
            .store
            .get(call.resource.plural, &call.namespace, &call.name);
        found.ok_or_else(|| Status::not_found(&call.resource, &call.name))
    }

    pub fn allows(&self, verb: &str, resource: &str) -> bool {
        self.denied.is_empty() || !self.denied.contains(&(verb.into(), resource.into()))
    }

    pub fn stop(&mut self) {
        self.stops += 1;
        self.store.wake_watches();
    }
}
