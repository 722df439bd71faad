//! What is derived from the caches' changes: the queue, who needs what, and what was seen in passing.

pub mod claims;
mod holds;
mod index;

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use translate::pod::Memory;
use translate::pod::checkpoint::Losses;
use translate::{HostName, Key, Object};

use self::claims::Claims;
use self::holds::Holds;
use self::index::Index;
use crate::job::Job;
use crate::queue::{Priority, Queue};
use crate::recorder::Recorder;

/// How many jobs run at once.
const CONCURRENCY: usize = 64;

/// How many pods there are for each job.
#[derive(Default)]
pub struct Census(Mutex<HashMap<Job, usize>>);

impl Census {
    /// One pod moves from some jobs to others. A job is queued when it gains its first pod or loses its last.
    pub fn replace(&self, queue: &Queue<Job>, old: impl IntoIterator<Item = Job>, new: impl IntoIterator<Item = Job>) {
        let mut counts = self.0.lock();
        for job in new {
            let count = counts.entry(job.clone()).or_default();
            *count += 1;
            if *count == 1 {
                queue.add(job, Priority::Bulk);
            }
        }
        for job in old {
            if let Entry::Occupied(mut count) = counts.entry(job) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    queue.add(count.remove_entry().0, Priority::Bulk);
                }
            }
        }
    }

    pub fn queue_all(&self, queue: &Queue<Job>) {
        self.0.lock().keys().for_each(|job| queue.add(job.clone(), Priority::Bulk));
    }

    pub fn has(&self, job: &Job) -> bool {
        self.0.lock().contains_key(job)
    }
}

pub struct Tracker {
    pub queue: Queue<Job>,
    pub recorder: Recorder,
    pub holds: Holds,
    pub lease_changed: Notify,
    /// What virtual pods need: the objects that they refer to, their service links, and their Nodes.
    pub needed: Census,
    /// The nodes that host pods are on.
    pub hosting: Census,
    /// The hand-written EndpointSlices of each Service.
    pub slices: Index<Key, Key>,
    /// The virtual pods of each controller, by its UID.
    pub controlled: Index<String, Key>,
    /// The host pods that have each address.
    pub addresses: Index<IpAddr, HostName>,
    /// The host pods that sync a volume with each repository.
    pub repositories: Index<String, HostName>,
    pub claims: Claims,
    /// The pod names that have a checkpoint.
    pub checkpoints: Mutex<HashMap<Key, Losses>>,
    /// Host pods with synced volumes that have vanished, and when, until their last reports are recorded.
    pub departed: Mutex<HashMap<Key, VecDeque<(Object, Timestamp)>>>,
    /// The pod names that are running on the host with no original in the cache.
    orphans: Mutex<BTreeSet<Key>>,
    memories: Mutex<HashMap<Key, Memory>>,
    /// The versions of original and copy at which each job last found nothing to do.
    settled: Mutex<HashMap<Job, (u64, u64)>>,
    /// Since when a host object has been without its original; none if that one's deletion was seen.
    unwanted_since: Mutex<HashMap<Job, Option<Instant>>>,
}

impl Tracker {
    pub fn new(recorder: Recorder) -> Self {
        Self {
            queue: Queue::new(CONCURRENCY),
            recorder,
            lease_changed: Notify::new(),
            needed: Census::default(),
            hosting: Census::default(),
            slices: Index::default(),
            controlled: Index::default(),
            addresses: Index::default(),
            repositories: Index::default(),
            claims: Claims::default(),
            checkpoints: Mutex::default(),
            departed: Mutex::default(),
            orphans: Mutex::default(),
            memories: Mutex::default(),
            settled: Mutex::default(),
            unwanted_since: Mutex::default(),
            holds: Holds::default(),
        }
    }

    pub fn remember<T>(&self, pod: &Key, edit: impl FnOnce(&mut Memory) -> T) -> T {
        edit(self.memories.lock().entry(pod.clone()).or_default())
    }

    pub fn forget(&self, pod: &Key) {
        self.memories.lock().remove(pod);
        self.set_orphan(pod, false);
    }

    pub fn next_departed(&self, pod: &Key) -> Option<(Object, Timestamp)> {
        self.departed.lock().get(pod)?.front().cloned()
    }

    pub fn drop_departed(&self, pod: &Key) {
        let mut departed = self.departed.lock();
        if departed.get_mut(pod).is_some_and(|list| list.pop_front().is_none() || list.is_empty()) {
            departed.remove(pod);
        }
    }

    pub fn set_orphan(&self, pod: &Key, is_orphan: bool) {
        if is_orphan {
            self.orphans.lock().insert(pod.clone())
        } else {
            self.orphans.lock().remove(pod)
        };
    }

    /// Whether a pod runs in this namespace, or in any if it is empty, whose needs are unknown.
    pub fn has_orphans(&self, namespace: &str) -> bool {
        let orphans = self.orphans.lock();
        let first = orphans.range(Key::new(namespace, "")..).next().or(orphans.first());
        first.is_some_and(|pod| namespace.is_empty() || pod.namespace() == namespace)
    }

    pub fn is_settled(&self, job: &Job, versions: Option<(u64, u64)>) -> bool {
        versions.is_some() && self.settled.lock().get(job).copied() == versions
    }

    pub fn set_settled(&self, job: &Job, versions: Option<(u64, u64)>) {
        match versions {
            Some(versions) => self.settled.lock().insert(job.clone(), versions),
            None => self.settled.lock().remove(job),
        };
    }

    /// How much of a grace period is left, which begins with the first call since [`Self::end_grace`].
    pub fn grace_left(&self, job: &Job, period: Duration) -> Option<Duration> {
        let since = (*self.unwanted_since.lock().entry(job.clone()).or_insert_with(|| Some(Instant::now())))?;
        period.checked_sub(since.elapsed()).filter(|left| !left.is_zero())
    }

    /// The original was seen to be deleted, so its copy needs no grace period.
    pub fn waive_grace(&self, job: &Job) {
        self.unwanted_since.lock().insert(job.clone(), None);
    }

    pub fn end_grace(&self, job: &Job) {
        self.unwanted_since.lock().remove(job);
    }
}
