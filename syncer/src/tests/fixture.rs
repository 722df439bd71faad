//! What one test works with: a running daemon, views of both clusters, and the host's node to play.

mod clock;
mod node;
mod objects;
mod view;

use std::sync::Arc;

use fake_api::{Verb, Write};
use serde_json::Value;

pub use self::clock::Clock;
pub use self::node::{Node, POD_IP};
pub use self::objects::*;
pub use self::view::View;
use crate::Options;
use crate::simulation::daemon::{Daemon, Pairing, options};
pub use crate::simulation::world::{CLUSTER, NAMESPACE, host_name};
use crate::simulation::world::{Clusters, HOST_NAMESPACE};

const SYNCER: &str = "syncer";

pub struct Case {
    /// The tenant's namespace.
    pub tenant: View,
    /// The host's copies of the objects in that namespace, under the tenant's names for them.
    pub copies: View,
    /// The host namespace.
    pub host: View,
    pub node: Node,
    pub clock: Clock,
    clusters: Clusters,
    daemon: Option<Daemon>,
}

impl Case {
    /// A daemon with the default configuration.
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(configure: impl FnOnce(&mut Options)) -> Self {
        let mut case = Self::unstarted();
        case.start_with(configure);
        case
    }

    pub fn unstarted() -> Self {
        let clock = Clock::new();
        let clusters = clock.run(async { Clusters::new(0, false) });
        let tenant = View::new(&clock, &clusters.virtual_cluster, NAMESPACE);
        let host = View::new(&clock, &clusters.host, HOST_NAMESPACE);
        let copies = host.copies_from(NAMESPACE);
        Self {
            tenant,
            node: Node(copies.clone()),
            copies,
            host,
            clock,
            clusters,
            daemon: None,
        }
    }

    /// Starts a daemon with the default configuration, in place of the last one.
    #[track_caller]
    pub fn start(&mut self) {
        self.start_with(|_| {});
    }

    #[track_caller]
    pub fn start_with(&mut self, configure: impl FnOnce(&mut Options)) {
        self.crash();
        let daemon = self.replica(configure);
        self.tenant
            .server
            .set_webhook_client(Some(daemon.webhooks()));
        self.daemon = Some(daemon);
    }

    /// Starts one more daemon, and returns it once it is ready.
    #[track_caller]
    pub fn replica(&self, configure: impl FnOnce(&mut Options)) -> Daemon {
        let mut options = options(Pairing::default());
        configure(&mut options);
        let daemon = self
            .clock
            .run(async { Daemon::with(&self.clusters, SYNCER, &options) });
        self.clock.pass(1);
        self.clock.until(|| daemon.problems(), Vec::is_empty);
        daemon
    }

    pub fn crash(&mut self) {
        self.daemon = None;
    }

    /// Creates a pod, plays the node, and returns the pod once it is Ready.
    #[track_caller]
    pub fn run(&self, pod: &Value) -> Value {
        let name = pod["metadata"]["name"].text();
        self.tenant.create("pods", pod);
        self.node.start(name);
        self.until_ready(name)
    }

    /// Runs a pod in another namespace, which this creates.
    #[track_caller]
    pub fn run_in(&self, namespace: &str, pod: &Value) {
        let name = pod["metadata"]["name"].text();
        let tenant = self.tenant.namespace(namespace);
        tenant.create("pods", pod);
        Node(self.host.copies_from(namespace)).start(name);
        tenant.until(&format!("pods/{name}"), is_ready);
    }

    #[track_caller]
    pub fn until_ready(&self, pod: &str) -> Value {
        self.tenant.until(&format!("pods/{pod}"), is_ready)
    }

    /// Waits until neither cluster has the object.
    #[track_caller]
    pub fn until_gone(&self, object: &str) {
        self.tenant.until_gone(object);
        self.copies.until_gone(object);
    }

    /// The tenant's events about the object called `name`, each as its type, reason and message.
    pub fn events(&self, name: &str) -> Vec<String> {
        let events = self.tenant.list("events");
        let line = |event: &Value| {
            ["type", "reason", "message"]
                .map(|field| event[field].text())
                .join(" ")
        };
        events
            .iter()
            .filter(|event| event["involvedObject"]["name"] == name)
            .map(line)
            .collect()
    }

    /// Waits for an event about `name` that contains `text`, and returns it.
    #[track_caller]
    pub fn until_event(&self, name: &str, text: &str) -> String {
        let is_it = |event: &String| event.contains(text);
        let events = self
            .clock
            .until(|| self.events(name), |events| events.iter().any(is_it));
        events.into_iter().find(is_it).unwrap()
    }

    /// Waits for a warning about `name` that gives `reason` and contains `text`.
    #[track_caller]
    pub fn until_warned(&self, name: &str, reason: &str, text: &str) {
        let is_it = |event: &String| {
            event.starts_with(&format!("Warning {reason} ")) && event.contains(text)
        };
        self.clock
            .until(|| self.events(name), |events| events.iter().any(is_it));
    }

    /// Waits until both a condition of a pod and a warning about it give `reason` and contain
    /// `text`.
    #[track_caller]
    pub fn until_told(&self, pod: &str, reason: &str, text: &str) {
        let is_it = |condition: &Value| {
            condition["reason"] == reason && condition["message"].text().contains(text)
        };
        self.tenant.until(&format!("pods/{pod}"), |pod| {
            pod["status"]["conditions"].items().iter().any(is_it)
        });
        self.until_warned(pod, reason, text);
    }

    /// The daemons' writes to one resource of either cluster, those that were refused too.
    pub fn writes(&self, plural: &str) -> Vec<Arc<Write>> {
        let mut writes = [self.tenant.server.writes(), self.host.server.writes()].concat();
        writes.retain(|write| &*write.user == SYNCER && write.resource == plural);
        writes
    }

    /// How often a daemon has tried to create a host pod for the pod of this name.
    pub fn creations(&self, pod: &str) -> usize {
        let name = host_name(pod);
        self.writes("pods")
            .iter()
            .filter(|write| write.verb == Verb::Create && write.name == name)
            .count()
    }

    /// The sum of the samples of a counter or gauge that have all of `labels`, each written as
    /// `key="value"`.
    pub fn metric(&self, name: &str, labels: &[&str]) -> u64 {
        let page = self
            .clock
            .run(async { self.daemon.as_ref().unwrap().metrics() });
        let is_wanted = |series: &str| {
            series.split('{').next() == Some(name) && labels.iter().all(|it| series.contains(it))
        };
        let samples = page.lines().filter_map(|line| line.rsplit_once(' '));
        samples
            .filter(|(series, _)| is_wanted(series))
            .map(|(_, value)| value.parse::<u64>().unwrap())
            .sum()
    }
}
