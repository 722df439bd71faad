//! Turns a change in a cache into jobs. Each function costs the same however many objects there are.

use serde::Deserialize;
use serde_json::Value;
use translate::pod::references;
use translate::{HostName, Key, Kind, Settings, marks};

use crate::cache::{Change, Record, Source};
use crate::job::Job;
use crate::queue::Priority;
use crate::tracker::Tracker;

/// A new object waits behind changes to existing ones.
fn priority<N>(change: &Change<N>) -> Priority {
    let is_new = change.old.is_none() && !change.gone && !change.new.deleting;
    if is_new { Priority::Bulk } else { Priority::Normal }
}

/// The record now, if there is one.
fn present<N>(change: &Change<N>) -> Option<&Record> {
    (!change.gone).then_some(&change.new)
}

pub fn virtual_pod(tracker: &Tracker, _: &Settings, _: Kind, change: &Change<Key>) {
    let (key, old, new) = (&change.name, change.old.as_deref(), present(change));
    let mut priority = priority(change);
    if old.map(Record::spec) != new.map(Record::spec) {
        let spec =
            |record: Option<&Record>| record.and_then(|r| serde_json::from_slice(r.spec()).ok()).unwrap_or_default();
        let (old, new): (Value, Value) = (spec(old), spec(new));
        let needs = |spec| references::in_spec(spec).into_iter().map(|(kind, name)| Job::new(kind, key.sibling(name)));
        tracker.replace_needs(needs(&old).collect(), needs(&new).collect());
        if !old.is_null() && !new.is_null() && old["ephemeralContainers"] != new["ephemeralContainers"] {
            priority = Priority::Interactive;
        }
    }
    if change.gone && change.source == Source::Watch {
        tracker.remember(key, |memory| memory.pod_deleted(&change.new.metadata().uid));
    }
    tracker.queue.add(Job::new(Kind::Pod, key.clone()), priority);
}

pub fn host_pod(tracker: &Tracker, settings: &Settings, _: Kind, change: &Change<HostName>) {
    #[derive(Deserialize)]
    struct Placement<'a> {
        #[serde(rename = "nodeName")]
        node: &'a str,
    }
    let (old, new) = (change.old.as_deref(), present(change));
    if old.map(Record::spec) != new.map(Record::spec) {
        let node =
            |record: &Record| serde_json::from_slice::<Placement>(record.spec()).ok().map(|at| Job::node(at.node));
        tracker.replace_needs(old.and_then(node).into_iter().collect(), new.and_then(node).into_iter().collect());
    }
    let Some(key) = original(settings, Kind::Pod, change) else { return };
    tracker.remember(&key, |memory| observe_host_pod(memory, change));
    let priority = if change.source == Source::Load { Priority::Bulk } else { Priority::Normal };
    tracker.queue.add(Job::new(Kind::Pod, key), priority);
}

/// Notes what a later look at the host pod could no longer tell.
fn observe_host_pod(memory: &mut translate::pod::Memory, change: &Change<HostName>) {
    // A watch reports each deletion, so only a list or a reply can put one pod in another's place.
    let is_same = |old: &&Record| change.source == Source::Watch || old.metadata().uid == change.new.metadata().uid;
    match change.old.as_deref().filter(is_same) {
        None if !change.gone => memory.host_appeared(),
        Some(old) if !old.deleting && (change.new.deleting || change.gone) => memory.host_deletion_began(&old.open()),
        _ => {}
    }
    if change.gone {
        memory.host_vanished(change.new.open());
    }
    if change.source != Source::Load {
        memory.host_changed();
    }
}

/// A virtual object that matters only while a pod needs it.
pub fn needed(tracker: &Tracker, _: &Settings, kind: Kind, change: &Change<Key>) {
    let job = Job::new(kind, change.name.clone());
    if tracker.is_needed(&job) {
        tracker.queue.add(job, Priority::Normal);
    }
}

/// A host object: its original gets a look.
pub fn host_copy(tracker: &Tracker, settings: &Settings, kind: Kind, change: &Change<HostName>) {
    let job = original(settings, kind, change).map(|key| Job::new(kind, key)).or_else(|| token_owner(kind, change));
    if let Some(job) = job {
        tracker.queue.add(job, if change.source == Source::Load { Priority::Bulk } else { Priority::Normal });
    }
}

/// The key of a host object's original. If an edit removed the marks, the version before still has them.
fn original(settings: &Settings, kind: Kind, change: &Change<HostName>) -> Option<Key> {
    versions(change).find_map(|record| marks::original_key(settings, kind, &record.metadata()))
}

fn token_owner(kind: Kind, change: &Change<HostName>) -> Option<Job> {
    let owner = |record: &Record| translate::pod::token::pod_key(&record.metadata());
    versions(change).filter(|_| kind == Kind::Secret).find_map(owner).map(|key| Job::new(Kind::Pod, key))
}

fn versions<N>(change: &Change<N>) -> impl Iterator<Item = &Record> {
    [Some(&*change.new), change.old.as_deref()].into_iter().flatten()
}
