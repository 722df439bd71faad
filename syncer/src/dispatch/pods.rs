//! A pod's changes. They are most of all changes, so each is read only as far as it needs to be.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use translate::pod::backup::progress;
use translate::pod::{self, Memory, references};
use translate::service::links;
use translate::{HostName, Key, Kind, Meta, Owner, node};

use super::{Dispatcher, host_priority, virtual_priority};
use crate::cache::{Change, Record, Source};
use crate::job::Job;
use crate::queue::Priority;

const DEBUG: &str = "ephemeralContainers";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Placement<'a> {
    node_name: Option<&'a str>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Owners {
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Addresses<'a> {
    #[serde(rename = "podIP")]
    first: &'a str,
    #[serde(rename = "podIPs")]
    all: Vec<Address<'a>>,
}

#[derive(Deserialize)]
struct Address<'a> {
    ip: &'a str,
}

/// What a virtual pod's place in the tracker depends on. All is empty for a pod that does not exist.
#[derive(Default)]
struct Facts<'a> {
    controller: Option<String>,
    /// The Node that it keeps in use.
    node: Option<Job>,
    /// The JSON of each field of the spec but `nodeName`.
    spec: Option<BTreeMap<&'a str, &'a str>>,
}

impl<'a> Facts<'a> {
    fn of(pod: &'a Record) -> Self {
        let meta = Meta { owner_references: pod.metadata_as::<Owners>().owner_references, ..Meta::default() };
        let mut spec = pod.spec_fields();
        let node = spec.remove("nodeName").and_then(|name| serde_json::from_str(name).ok());
        let node = node.filter(|_| node::keeps_in_use(&meta)).map(Job::node);
        Self { controller: meta.controller().map(|owner| owner.uid.clone()), node, spec: Some(spec) }
    }
}

impl Dispatcher {
    pub fn virtual_pod(&self, change: &Change<Key>) {
        let (key, tracker, records) = (&change.name, &self.tracker, change.records());
        let mut priority = virtual_priority(change);
        // Most changes are to the status alone.
        let [old, new] = records.map(|record| record.map(|it| (it.spec(), it.metadata_as::<Owners>())));
        if old != new {
            let [old, new] = records.map(|record| record.map(Facts::of).unwrap_or_default());
            tracker.controlled.replace(key, old.controller, new.controller);
            tracker.needed.replace(&tracker.queue, old.node, new.node);
            if old.spec != new.spec {
                let [old, new] = records.map(|record| record.map(|record| needs(key, record)).unwrap_or_default());
                let claims = |jobs: &[Job]| -> Vec<Key> {
                    jobs.iter()
                        .filter(|job| job.kind == Kind::PersistentVolumeClaim)
                        .map(|job| job.key.clone())
                        .collect()
                };
                tracker.claims.users.replace(key, claims(&old), claims(&new));
                tracker.needed.replace(&tracker.queue, old, new);
            }
            if old.spec.zip(new.spec).is_some_and(|(old, new)| old.get(DEBUG) != new.get(DEBUG)) {
                priority = Priority::Interactive;
            }
        }
        tracker.remember(key, |memory| observe_virtual_pod(memory, change));
        self.add(Job::new(Kind::Pod, key.clone()), priority);
    }

    pub fn host_pod(&self, change: &Change<HostName>) {
        let (tracker, records) = (&self.tracker, change.records());
        if records[0].map(Record::spec) != records[1].map(Record::spec) {
            let [old, new] = records.map(|record| record?.spec_as::<Placement>().node_name.map(Job::node));
            tracker.hosting.replace(&tracker.queue, old, new);
        }
        let [old, new] = records.map(|record| record.map(addresses).unwrap_or_default());
        tracker.addresses.replace(&change.name, old, new);
        let [old, new] = records.map(|record| record.map(repositories).unwrap_or_default());
        tracker.repositories.replace(&change.name, old, new);
        self.recorded_needs(change);

        let Some(key) = self.original(change) else { return };
        tracker.remember(&key, |memory| observe_host_pod(memory, change));
        if change.new.mentions(progress::MARKS) {
            if change.gone {
                let departed = (change.new.open(), Timestamp::now());
                tracker.departed.lock().entry(key.clone()).or_default().push_back(departed);
            }
            self.add(Job::new(Kind::VolumeSync, key.clone()), host_priority(change));
        }
        self.add(Job::new(Kind::Pod, key), host_priority(change));
    }
}

/// What a virtual pod refers to, and its service links.
fn needs(key: &Key, pod: &Record) -> Vec<Job> {
    let spec: Value = pod.spec_as();
    let referred = references::in_spec(&spec).into_iter().map(|(kind, name)| Job::new(kind, key.sibling(name)));
    referred.chain([Job::links(links::namespace_of(key.namespace(), &spec))]).collect()
}

fn addresses(host: &Record) -> Vec<IpAddr> {
    let Addresses { first, all } = host.status_as();
    all.iter().map(|one| one.ip).chain([first]).filter_map(|address| address.parse().ok()).collect()
}

fn repositories(host: &Record) -> Vec<String> {
    let marks = host.mentions(progress::MARKS).then(|| progress::marks(&host.metadata()));
    marks.into_iter().flatten().map(|mark| mark.repository).collect()
}

/// Notes what a later look at the virtual pod could no longer tell.
pub fn observe_virtual_pod<N>(memory: &mut Memory, change: &Change<N>) {
    if change.gone && change.source == Source::Watch {
        memory.pod_deleted(change.new.uid());
    }
}

/// Notes what a later look at the host pod could no longer tell.
pub fn observe_host_pod<N>(memory: &mut Memory, change: &Change<N>) {
    // A watch reports each deletion, so only a list or a reply can put one pod in another's place.
    let is_same = |old: &&Record| change.source == Source::Watch || old.uid() == change.new.uid();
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
    if change.new.deleting {
        memory.host_deleting(&change.new.metadata());
    }
    if change.gone {
        memory.host_vanished(change.new.open());
    }
    if change.source != Source::Load {
        memory.host_changed();
    }
}

#[cfg(test)]
mod tests;
