//! How many objects refer to each key of a controller.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::{Priority, Queue, QueueKey};

/// The counts. A key is queued when it gains its first reference or loses its last.
pub struct RefCounts<K> {
    counts: Mutex<BTreeMap<K, usize>>,
    queue: OnceLock<Queue<K>>,
}

impl<K> Default for RefCounts<K> {
    fn default() -> Self {
        Self {
            counts: Mutex::default(),
            queue: OnceLock::new(),
        }
    }
}

impl<K: QueueKey + Ord> RefCounts<K> {
    /// Names the queue of the controller whose keys these are.
    pub fn notify(&self, queue: &Queue<K>) {
        self.queue.get_or_init(|| queue.clone());
    }

    /// One object moves its references from some keys to others.
    pub fn replace(&self, old: impl IntoIterator<Item = K>, new: impl IntoIterator<Item = K>) {
        let mut counts = self.counts.lock();
        for key in new {
            if !counts.contains_key(&key) {
                self.enqueue(&key);
            }
            *counts.entry(key).or_default() += 1;
        }
        for key in old {
            if let Entry::Occupied(mut count) = counts.entry(key) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    self.enqueue(&count.remove_entry().0);
                }
            }
        }
    }

    /// Whether anything refers to a key.
    pub fn has(&self, key: &K) -> bool {
        self.counts.lock().contains_key(key)
    }

    /// Queues every key that has a reference.
    pub fn enqueue_all(&self) {
        self.counts.lock().keys().for_each(|key| self.enqueue(key));
    }

    fn enqueue(&self, key: &K) {
        self.queue
            .get()
            .inspect(|queue| queue.add(key, Priority::Bulk));
    }
}
