//! Answers a translator's questions from the caches, and queues its object again when an answer may
//! have changed.

use std::collections::HashMap;

use engine::{Index, Priority, Queue, Reconcile};
use parking_lot::Mutex;
use translate::kinds::World;
use translate::resources::{CLAIM, SECRET, SERVICE};
use translate::{HostName, Key, Object, Resource};

use super::Translated;
use super::certificates::Certificates;
use crate::controllers::slices::RECHECK_INTERVAL;

/// An object or, with no name, all those of a namespace.
type Read = (Resource, Key);

/// What each object's latest draft was made from.
pub struct Reads {
    readers: Index<Read, Key>,
    by_reader: Mutex<HashMap<Key, Vec<Read>>>,
    queue: Queue<Key>,
}

impl Reads {
    pub fn new(queue: &Queue<Key>) -> Self {
        Self {
            readers: Index::default(),
            by_reader: Mutex::default(),
            queue: queue.clone(),
        }
    }

    pub fn changed(&self, resource: Resource, key: &Key) {
        let readers = [key.clone(), key.sibling("")]
            .into_iter()
            .flat_map(|key| self.readers.find(&(resource, key)));
        readers.for_each(|reader| self.queue.add(&reader, Priority::Normal));
    }

    /// Call it before the read itself, so that no change can fall between the two.
    pub fn note(&self, reader: &Key, resource: Resource, key: &Key) {
        self.readers.replace(reader, [], [(resource, key.clone())]);
        self.by_reader
            .lock()
            .entry(reader.clone())
            .or_default()
            .push((resource, key.clone()));
    }

    pub fn forget(&self, reader: &Key) {
        let reads = self.by_reader.lock().remove(reader);
        self.readers.replace(reader, reads.unwrap_or_default(), []);
    }
}

pub struct Reader<'a> {
    pub controller: &'a Translated,
    /// None for a review, which is not repeated.
    pub run: Option<&'a Reconcile>,
    /// Whether a backend is judged by what it is about to become too, and not only by what the host
    /// has.
    pub looks_ahead: bool,
    pub certificates: &'a Certificates,
}

impl Reader<'_> {
    fn note(&self, resource: Resource, key: &Key) {
        if let Some(run) = self.run {
            self.controller.reads.note(&run.key, resource, key);
        }
    }
}

impl World for Reader<'_> {
    fn get(&self, resource: Resource, key: &Key) -> Option<Object> {
        self.note(resource, key);
        if let (SECRET, Some(Some(faulty))) = (resource, self.certificates.get(key)) {
            return Some(faulty.clone());
        }
        self.controller
            .others
            .iter()
            .find(|cache| cache.resource == resource)?
            .get(key)
    }

    fn list(&self, resource: Resource, namespace: &str) -> Vec<Object> {
        self.note(resource, &Key::new(namespace, ""));
        let caches = self
            .controller
            .others
            .iter()
            .filter(|cache| cache.resource == resource);
        caches
            .flat_map(|cache| cache.in_namespace(namespace))
            .map(|(_, record)| record.open())
            .collect()
    }

    fn leak(&self, service: &Key) -> Option<&'static str> {
        self.note(SERVICE, service);
        self.controller
            .deps
            .slices
            .leak(service, self.looks_ahead, || {
                self.run
                    .iter()
                    .for_each(|run| run.requeue_after(RECHECK_INTERVAL));
            })
    }

    fn host_claim(&self, claim: &Key) -> Option<HostName> {
        self.note(CLAIM, claim);
        let claims = &self.controller.deps.claims;
        claims
            .copy_of(&claims.originals.get(claim)?.metadata)
            .map(|copy| HostName::reported(&copy.metadata.name))
    }
}
