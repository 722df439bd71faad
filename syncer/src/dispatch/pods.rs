//! A pod's changes. They are most of all changes, so each is read only as far as it needs to be.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use translate::pod::backup::progress;
use translate::pod::{self, Memory, references};
use translate::service::links;
use translate::{HostName, Key, Kind, Meta, Owner, node};

use super::{Dispatcher, host_priority, virtual_priority};
use crate::cache::{Change, Record, Source};
use crate::job::Job;
use crate::queue::Priority;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Placement<'a> {
    node_name: Option<&'a str>,
}

#[derive(Default, Deserialize)]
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

impl Dispatcher {
    pub fn virtual_pod(&self, change: &Change<Key>) {
        let (key, tracker, records) = (&change.name, &self.tracker, change.records());
        let owners = records.map(|record| record.map(owners).unwrap_or_default());
        let [old, new] = owners.each_ref().map(|meta| meta.controller().map(|owner| owner.uid.clone()));
        tracker.controlled.replace(key, old, new);

        let mut priority = virtual_priority(change);
        let keeps_node = owners.each_ref().map(node::keeps_in_use);
        if records[0].map(Record::spec) != records[1].map(Record::spec) || keeps_node[0] != keeps_node[1] {
            let mut specs = records.map(|record| record.map(spec_fields));
            let nodes = specs.each_mut().map(|spec| serde_json::from_str(spec.as_mut()?.remove("nodeName")?).ok());
            let [old, new] = [0, 1].map(|at| nodes[at].filter(|_| keeps_node[at]).map(Job::node));
            tracker.needed.replace(&tracker.queue, old, new);

            // A binding changes nothing else.
            if specs[0] != specs[1] {
                let [old, new] = records.map(|record| record.map(|record| needs(key, record)).unwrap_or_default());
                tracker.needed.replace(&tracker.queue, old, new);
            }
            if let [Some(old), Some(new)] = specs
                && old.get("ephemeralContainers") != new.get("ephemeralContainers")
            {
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

/// A pod's metadata, with nothing in it but its owners.
fn owners(pod: &Record) -> Meta {
    Meta { owner_references: pod.metadata_as::<Owners>().owner_references, ..Meta::default() }
}

/// The JSON of each field of a spec.
fn spec_fields(pod: &Record) -> BTreeMap<&str, &str> {
    pod.spec_as::<BTreeMap<&str, &RawValue>>().into_iter().map(|(field, value)| (field, value.get())).collect()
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
    if change.gone {
        memory.host_vanished(change.new.open());
    }
    if change.source != Source::Load {
        memory.host_changed();
    }
}
