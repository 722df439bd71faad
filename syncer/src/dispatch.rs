//! Turns a change in a cache into jobs. Each function costs the same however many objects there are.

mod claims;
mod pods;

use std::sync::Arc;

use translate::pairing::HostRecord;
use translate::pod::checkpoint::{self, saved};
use translate::pod::{Memory, needs, token};
use translate::service::{endpoints, links};
use translate::{HostName, Key, Kind, Meta, Settings, marks};

#[cfg(test)]
pub use self::pods::{observe_host_pod, observe_virtual_pod};
use crate::cache::{Change, Record, Source};
use crate::job::Job;
use crate::queue::Priority;
use crate::tracker::Tracker;

/// Hears of one cache's changes.
pub struct Dispatcher {
    pub tracker: Arc<Tracker>,
    pub settings: Arc<Settings>,
    pub kind: Kind,
}

impl Dispatcher {
    fn add(&self, job: Job, priority: Priority) {
        self.tracker.queue.add(job, priority);
    }

    /// A virtual object that matters only while a pod needs it.
    pub fn needed(&self, change: &Change<Key>) {
        let job = Job::new(self.kind, change.name.clone());
        if self.tracker.needed.has(&job) {
            self.add(job, Priority::Normal);
        }
    }

    /// A virtual object that always gets a look.
    pub fn synced(&self, change: &Change<Key>) {
        let job = Job::new(self.kind, change.name.clone());
        if change.gone && change.source == Source::Watch && self.kind.is_namespaced() {
            self.tracker.waive_grace(&job);
        }
        self.add(job, virtual_priority(change));
    }

    pub fn service(&self, change: &Change<Key>) {
        self.synced(change);
        self.slices_of(&change.name);
        let links = Job::links(change.name.namespace());
        self.tracker.set_settled(&links, None);
        if self.tracker.needed.has(&links) {
            self.add(links, Priority::Bulk);
        }
    }

    pub fn slice(&self, change: &Change<Key>) {
        let [old, new] = change.records().map(|record| endpoints::service(&record?.metadata()));
        self.tracker.slices.replace(&change.name, old, new);
        self.synced(change);
    }

    pub fn namespace(&self, change: &Change<Key>) {
        let labels = |record: &Record| record.metadata().labels;
        // Its pods may have been seen first, so a new namespace counts as a change of labels too.
        if change.source != Source::Load && change.old.as_deref().map(labels) != change.present().map(labels) {
            self.synced(change);
        }
    }

    pub fn host_node(&self, change: &Change<HostName>) {
        self.add(Job::node(change.name.as_str()), host_priority(change));
    }

    pub fn host_event(&self, change: &Change<HostName>) {
        if !change.gone {
            self.tracker.recorder.relay(change.new.clone());
        }
    }

    /// A host object: whatever it derives from gets a look.
    pub fn host_copy(&self, change: &Change<HostName>) {
        let job = match (self.original(change), self.kind) {
            (Some(key), kind) => Some(Job::new(kind, key)),
            (None, Kind::Secret) => self.token_secret(change).or_else(|| self.checkpoint(change)),
            (None, Kind::ConfigMap) if change.name == HostRecord::name(&self.settings) => {
                // The webhooks' paths derive from its UID.
                for job in Job::webhooks() {
                    self.add(job, Priority::Normal);
                }
                Some(Job::identity())
            }
            (None, Kind::ConfigMap) => links::namespace_in(&self.settings, change.name.as_str()).map(Job::links),
            (None, Kind::EndpointSlice) => Some(Job::api_endpoints()),
            (None, _) => None,
        };
        if let Some(job) = job {
            if self.kind == Kind::Service {
                self.slices_of(&job.key);
            }
            self.add(job, host_priority(change));
        }
    }

    fn token_secret(&self, change: &Change<HostName>) -> Option<Job> {
        let pod = change.versions().find_map(|record| token::pod_key(&record.metadata()))?;
        // The cache has no data, but each of our own writes also moves the annotations.
        let is_edit = |(old, new): (&Record, &Record)| {
            old.version != new.version
                && Meta { resource_version: new.version.to_string(), ..old.metadata() } == new.metadata()
        };
        if change.source != Source::Reply && change.old.as_deref().zip(change.present()).is_some_and(is_edit) {
            self.tracker.remember(&pod, Memory::tokens_edited);
        }
        Some(Job::new(Kind::Pod, pod))
    }

    fn checkpoint(&self, change: &Change<HostName>) -> Option<Job> {
        let pod = change.versions().find_map(|record| saved::pod_key(&self.settings, &record.metadata()))?;
        self.recorded_needs(change);
        let mut checkpoints = self.tracker.checkpoints.lock();
        if change.gone {
            checkpoints.remove(&pod);
        } else {
            checkpoints.entry(pod.clone()).or_default();
        }
        Some(Job::new(Kind::Pod, pod))
    }

    /// Keeps on the host what a host pod or a checkpoint is on record as needing.
    fn recorded_needs(&self, change: &Change<HostName>) {
        let jobs = |record: Option<&Record>| {
            let Some(meta) = record.filter(|it| it.mentions(needs::NEEDS)).map(Record::metadata) else {
                return Vec::new();
            };
            let namespace = meta.label(marks::NAMESPACE).unwrap_or_default();
            let named = needs::listed(&meta).map(|(kind, name)| Job::new(kind, Key::new(namespace, name)));
            // A stand-in may outlive the last virtual pod of its namespace.
            named.chain(meta.annotation(checkpoint::STAND_IN).map(|_| Job::links(namespace))).collect()
        };
        let [old, new] = change.records().map(jobs);
        self.tracker.needed.replace(&self.tracker.queue, old, new);
    }

    fn slices_of(&self, service: &Key) {
        for slice in self.tracker.slices.find(service) {
            self.add(Job::new(Kind::EndpointSlice, slice), Priority::Normal);
        }
    }

    /// The key of a host object's original. If an edit removed the marks, the version before still has them.
    fn original(&self, change: &Change<HostName>) -> Option<Key> {
        change.versions().find_map(|record| marks::original_key(&self.settings, self.kind, &record.metadata()))
    }
}

/// A new object waits behind changes to existing ones.
fn virtual_priority(change: &Change<Key>) -> Priority {
    let is_new = (change.old.is_none() || change.source == Source::Load) && !change.gone && !change.new.deleting;
    if is_new { Priority::Bulk } else { Priority::Normal }
}

fn host_priority(change: &Change<HostName>) -> Priority {
    if change.source == Source::Load { Priority::Bulk } else { Priority::Normal }
}
