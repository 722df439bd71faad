//! Marks the pods on nodes that the host has kept cordoned for long; see [`translate::drain`].

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use engine::cache::{Cache, Record};
use engine::{Builder, Controller, Error, Host, Priority, Reconcile, Recorder};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use translate::resources::POD;
use translate::{Config, Meta, drain, marks};

use super::nodes::node_of;
use crate::watches;

pub struct Drains {
    config: Arc<Config>,
    recorder: Arc<Recorder>,
    nodes: Arc<Cache<Host>>,
    pods: Arc<Cache<Host>>,
    /// Since when this replica has seen each node cordoned.
    cordoned: Mutex<HashMap<String, Instant>>,
}

fn is_cordoned(node: &Record) -> bool {
    drain::is_cordoned(&node.spec_as::<Value>())
}

fn is_marked(pod: &Record) -> bool {
    pod.metadata().label(marks::OVERDUE).is_some()
}

impl Drains {
    pub fn add(builder: &mut Builder, config: &Arc<Config>) {
        let this = builder.add(POD, |builder, _| Self {
            config: config.clone(),
            recorder: builder.recorder.clone(),
            nodes: builder.watch(watches::HOST_NODES),
            pods: builder.watch(watches::HOST_PODS),
            cordoned: Mutex::default(),
        });
        this.on(&this.nodes, |this, queue, change| {
            let name = change.name.as_str();
            let mut cordoned = this.cordoned.lock();
            let is_now = change.present().is_some_and(is_cordoned);
            if is_now == cordoned.contains_key(name) {
                return;
            } else if is_now {
                cordoned.insert(name.into(), Instant::now());
            } else {
                cordoned.remove(name);
            }
            queue.add(&(), Priority::Normal);
        });
        this.on(&this.pods, |this, queue, change| {
            let cordoned = this.cordoned.lock();
            let is_there = |pod| node_of(pod).is_some_and(|it| cordoned.contains_key(it.name()));
            if !cordoned.is_empty() && change.present().is_some_and(is_there) {
                queue.add(&(), Priority::Normal);
            }
        });
    }

    /// The nodes whose time is up.
    fn overdue(&self, run: &Reconcile) -> BTreeSet<String> {
        let mut overdue = BTreeSet::new();
        for (node, since) in self.cordoned.lock().iter() {
            let left = drain::PATIENCE.saturating_sub(since.elapsed());
            if left.is_zero() {
                overdue.insert(node.clone());
            } else {
                run.requeue_after(left);
            }
        }
        overdue
    }

    fn tell(&self, host: &Meta) {
        if let Some(key) = marks::original_key(&self.config, POD, host) {
            let original = Meta {
                name: key.name().into(),
                namespace: key.namespace().into(),
                uid: marks::original_uid(host).unwrap_or_default().into(),
                ..Meta::default()
            };
            self.recorder.warn(POD, &original, &drain::warning());
        }
    }
}

impl Controller for Drains {
    type Key = ();

    async fn reconcile(&self, (): &(), run: &Reconcile) -> Result<(), Error> {
        let mut overdue = self.overdue(run);
        let marked = self.pods.select(|_, pod| is_marked(pod));
        // A mark that outlasted a restart shows that its node's time was up before.
        let earlier = marked.iter().filter_map(|(_, pod)| node_of(pod));
        let earlier = earlier.map(|node| node.name().to_owned());
        overdue.extend(earlier.filter(|node| self.cordoned.lock().contains_key(node)));

        let is_overdue = |pod: &Record| node_of(pod).is_some_and(|it| overdue.contains(it.name()));
        let due = self
            .pods
            .select(|_, pod| !overdue.is_empty() && is_overdue(pod));
        for (name, pod) in due.iter().chain(&marked) {
            let host = pod.metadata();
            let is_overdue = is_overdue(pod);
            if marks::original_key(&self.config, POD, &host).is_none() {
                continue;
            }
            let outcome = if pod.deleting {
                let Some(deletion) = drain::hurry(&host).filter(|_| is_overdue) else {
                    continue;
                };
                self.pods.delete(name, &deletion).await
            } else {
                let Some(patch) = drain::patch(&host, is_overdue) else {
                    continue;
                };
                self.pods.merge(name, "", &patch).await.map(drop)
            };
            match outcome {
                Ok(()) if is_overdue && !pod.deleting => self.tell(&host),
                Err(error) if !error.is_gone() => run.failed(&error.into()),
                _ => {}
            }
        }
        Ok(())
    }
}
