//! The objects, their resource version, and the recent changes that watches and paged lists are
//! served from.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::Status;

/// A namespace and a name.
pub(crate) type Key = (String, String);
pub(crate) type Objects = BTreeMap<Key, Arc<Value>>;

pub(crate) struct Change {
    pub version: u64,
    pub at: Instant,
    key: Key,
    pub before: Option<Arc<Value>>,
    pub after: Option<Arc<Value>>,
}

/// One resource's share of the store.
#[derive(Default)]
struct Table {
    objects: Objects,
    changes: Vec<Change>,
    /// One for each watch, since a shared one wakes its receivers in a random order.
    watches: Vec<watch::Sender<()>>,
}

impl Table {
    fn wake_watches(&self) {
        self.watches.iter().for_each(|watch| watch.send_replace(()));
    }
}

/// All that a server stored at one moment, like a snapshot of etcd.
#[derive(Clone)]
pub struct Backup {
    version: u64,
    tables: BTreeMap<&'static str, Objects>,
}

#[derive(Default)]
pub(crate) struct Store {
    version: u64,
    /// The changes up to this version are forgotten.
    compacted: u64,
    tables: BTreeMap<&'static str, Table>,
}

impl Store {
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn get(&self, plural: &str, namespace: &str, name: &str) -> Option<Arc<Value>> {
        self.tables
            .get(plural)?
            .objects
            .get(&(namespace.into(), name.into()))
            .cloned()
    }

    pub fn all(&self, plural: &str) -> impl Iterator<Item = &Arc<Value>> {
        self.tables
            .get(plural)
            .into_iter()
            .flat_map(|table| table.objects.values())
    }

    /// The objects as they were at `version`.
    pub fn as_of(&self, plural: &str, version: u64) -> Result<Objects, Status> {
        let mut objects = self
            .tables
            .get(plural)
            .map(|table| table.objects.clone())
            .unwrap_or_default();
        for change in self.changes_after(plural, version)?.iter().rev() {
            match &change.before {
                Some(before) => objects.insert(change.key.clone(), before.clone()),
                None => objects.remove(&change.key),
            };
        }
        Ok(objects)
    }

    /// A version in the future is no error: nothing has happened after it yet.
    pub fn changes_after(&self, plural: &str, version: u64) -> Result<&[Change], Status> {
        if version < self.compacted {
            return Err(Status::expired(version, self.compacted));
        }
        let changes = self
            .tables
            .get(plural)
            .map_or(&[][..], |table| &table.changes);
        Ok(&changes[changes.partition_point(|change| change.version <= version)..])
    }

    /// Stores an object under the next version.
    pub fn put(&mut self, plural: &'static str, key: Key, mut object: Value) -> Arc<Value> {
        object["metadata"]["resourceVersion"] = (self.version + 1).to_string().into();
        let object = Arc::new(object);
        self.record(plural, key, Some(object.clone()));
        object
    }

    pub fn remove(&mut self, plural: &'static str, key: Key) {
        self.record(plural, key, None);
    }

    fn record(&mut self, plural: &'static str, key: Key, after: Option<Arc<Value>>) {
        self.version += 1;
        let table = self.tables.entry(plural).or_default();
        let before = match &after {
            Some(object) => table.objects.insert(key.clone(), object.clone()),
            None => table.objects.remove(&key),
        };
        table.changes.push(Change {
            version: self.version,
            at: Instant::now(),
            key,
            before,
            after,
        });
        table.wake_watches();
    }

    pub fn subscribe(&mut self, plural: &'static str) -> watch::Receiver<()> {
        let watches = &mut self.tables.entry(plural).or_default().watches;
        let (sender, receiver) = watch::channel(());
        watches.retain(|sender| !sender.is_closed());
        watches.push(sender);
        receiver
    }

    /// Makes every watch look at the server again.
    pub fn wake_watches(&self) {
        self.tables.values().for_each(Table::wake_watches);
    }

    pub fn compact(&mut self) {
        self.compacted = self.version;
        self.tables
            .values_mut()
            .for_each(|table| table.changes.clear());
    }

    pub fn back_up(&self) -> Backup {
        let tables = self
            .tables
            .iter()
            .map(|(plural, table)| (*plural, table.objects.clone()));
        Backup {
            version: self.version,
            tables: tables.collect(),
        }
    }

    pub fn restore(&mut self, backup: &Backup) {
        self.tables
            .values_mut()
            .for_each(|table| table.objects.clear());
        for (plural, objects) in &backup.tables {
            self.tables
                .entry(plural)
                .or_default()
                .objects
                .clone_from(objects);
        }
        self.version = backup.version;
        self.compact();
    }
}
