//! Turns a change in a cache into jobs. Each function costs the same however many objects there are.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use translate::json::Json;
use translate::pod::backup::progress;
use translate::pod::checkpoint::{self, saved};
use translate::pod::{self, Memory, needs, references, token};
use translate::service::{endpoints, links};
use translate::{HostName, Key, Kind, Meta, Settings, claim, marks, node};

use crate::cache::{Change, Record, Source};
use crate::identity;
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

    pub fn virtual_pod(&self, change: &Change<Key>) {
        let (key, old, new) = (&change.name, change.old.as_deref(), change.present());
        let mut priority = virtual_priority(change);
        let is_daemon = |record: &Record| record.mentions("DaemonSet") && !node::keeps_in_use(&record.metadata());
        let [old, new] = [old, new].map(|record| record.map(|record| (record.spec(), is_daemon(record))));
        if old != new {
            let parse = |(spec, is_daemon)| (serde_json::from_slice::<Value>(spec).unwrap_or_default(), is_daemon);
            let (old, new) = (old.map(parse), new.map(parse));
            let needs =
                |pod: &Option<(Value, bool)>| pod.as_ref().map_or_else(Vec::new, |(spec, is)| needs(key, spec, *is));
            self.tracker.needed.replace(&self.tracker.queue, needs(&old), needs(&new));
            if old.zip(new).is_some_and(|((old, _), (new, _))| old["ephemeralContainers"] != new["ephemeralContainers"])
            {
                priority = Priority::Interactive;
            }
        }
        self.tracker.remember(key, |memory| observe_virtual_pod(memory, change));
        self.add(Job::new(Kind::Pod, key.clone()), priority);
    }

    pub fn host_pod(&self, change: &Change<HostName>) {
        #[derive(Deserialize)]
        struct Placement<'a> {
            #[serde(rename = "nodeName")]
            node: &'a str,
        }
        let (old, new) = (change.old.as_deref(), change.present());
        if old.map(Record::spec) != new.map(Record::spec) {
            let node =
                |record: &Record| serde_json::from_slice::<Placement>(record.spec()).ok().map(|at| Job::node(at.node));
            self.tracker.hosting.replace(&self.tracker.queue, old.and_then(node), new.and_then(node));
        }
        self.recorded_needs(change);
        if let Some(key) = self.original(change) {
            self.tracker.remember(&key, |memory| observe_host_pod(memory, change));
            if change.new.mentions(progress::MARKS) {
                if change.gone {
                    self.tracker
                        .departed
                        .lock()
                        .entry(key.clone())
                        .or_default()
                        .push_back((change.new.open(), Timestamp::now()));
                }
                self.add(Job::new(Kind::VolumeSync, key.clone()), host_priority(change));
            }
            self.add(Job::new(Kind::Pod, key), host_priority(change));
        }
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
        let service = |record: &Record| endpoints::service(&record.metadata());
        let mut slices = self.tracker.slices.lock();
        if let Some(old) = change.old.as_deref().and_then(service)
            && slices.get_mut(&old).is_some_and(|set| set.remove(&change.name) && set.is_empty())
        {
            slices.remove(&old);
        }
        if let Some(new) = change.present().and_then(service) {
            slices.entry(new).or_default().insert(change.name.clone());
        }
        self.synced(change);
    }

    pub fn claim(&self, change: &Change<Key>) {
        self.synced(change);
        if let Some(old) = &change.old {
            self.add(
                Job::new(Kind::PersistentVolume, Key::new("", &claim::volume_name(&old.open()))),
                Priority::Normal,
            );
        }
    }

    pub fn volume(&self, change: &Change<Key>) {
        self.synced(change);
        let claim = &change.new.open().spec["claimRef"];
        let key = Key::new(claim["namespace"].text(), claim["name"].text());
        self.add(Job::new(Kind::PersistentVolumeClaim, key), Priority::Normal);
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
            (None, Kind::ConfigMap) if change.name == identity::name(&self.settings) => Some(Job::identity()),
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
        self.tracker.needed.replace(&self.tracker.queue, jobs(change.old.as_deref()), jobs(change.present()));
    }

    fn slices_of(&self, service: &Key) {
        for slice in self.tracker.slices.lock().get(service).into_iter().flatten() {
            self.add(Job::new(Kind::EndpointSlice, slice.clone()), Priority::Normal);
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

fn needs(pod: &Key, spec: &Value, is_daemon: bool) -> Vec<Job> {
    let referred = references::in_spec(spec).into_iter().map(|(kind, name)| Job::new(kind, pod.sibling(name)));
    let node = spec["nodeName"].as_str().filter(|_| !is_daemon).map(Job::node);
    referred.chain([Job::links(links::namespace_of(pod.namespace(), spec))]).chain(node).collect()
}

/// Notes what a later look at the virtual pod could no longer tell.
pub fn observe_virtual_pod<N>(memory: &mut Memory, change: &Change<N>) {
    if change.gone && change.source == Source::Watch {
        memory.pod_deleted(&change.new.metadata().uid);
    }
}

/// Notes what a later look at the host pod could no longer tell.
pub fn observe_host_pod<N>(memory: &mut Memory, change: &Change<N>) {
    // A watch reports each deletion, so only a list or a reply can put one pod in another's place.
    let is_same = |old: &&Record| change.source == Source::Watch || old.metadata().uid == change.new.metadata().uid;
    match change.old.as_deref().filter(is_same) {
        None if !change.gone => memory.host_appeared(),
        Some(old) if !old.deleting && (change.new.deleting || change.gone) => {
            // Anything but the watch may have skipped the version in which the pod finished.
            let before = old.open();
            if change.source == Source::Watch || pod::is_finished(&before) == pod::is_finished(&change.new.open()) {
                memory.host_deletion_began(&before);
            }
        }
        _ => {}
    }
    if change.gone {
        memory.host_vanished(change.new.open());
    }
    if change.source != Source::Load {
        memory.host_changed();
    }
}
