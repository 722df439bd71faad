//! The newest known version of each object, from three sources that race: lists, a watch, and
//! replies.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Record;
use crate::queue::Priority;

/// Where the news of a change came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The first list.
    Load,
    /// A later list: anything may have happened in between.
    Relist,
    /// The watch.
    Watch,
    /// The reply to one of our calls.
    Reply,
}

/// A change to one name. If both records are present, their UIDs may still differ.
pub struct Change<N> {
    /// The name.
    pub name: N,
    /// What the store held before.
    pub old: Option<Arc<Record>>,
    /// The object now or, if it is `gone`, its last known state.
    pub new: Arc<Record>,
    /// Whether the object no longer exists.
    pub gone: bool,
    /// How it became known.
    pub source: Source,
}

impl<N> Change<N> {
    /// The record now, if there is one.
    pub fn present(&self) -> Option<&Record> {
        (!self.gone).then_some(&self.new)
    }

    /// The records before and after.
    pub fn records(&self) -> [Option<&Record>; 2] {
        [self.old.as_deref(), self.present()]
    }

    /// The same, unless only metadata or status changed, as in most changes.
    pub fn records_if_spec_changed(&self) -> Option<[Option<&Record>; 2]> {
        match self.records() {
            [None, None] => None,
            [Some(old), Some(new)] if old.has_spec_of(new) => None,
            changed => Some(changed),
        }
    }

    /// The newest record, then the one before.
    pub fn versions(&self) -> impl Iterator<Item = &Record> {
        [Some(&*self.new), self.old.as_deref()]
            .into_iter()
            .flatten()
    }

    /// How soon to act on a change to an original. A new object waits behind changes to existing
    /// ones.
    pub fn priority_as_original(&self) -> Priority {
        if self.is_ending() {
            Priority::Deletion
        } else if self.old.is_none() {
            Priority::Bulk
        } else {
            self.priority()
        }
    }

    /// How soon to act on a change to anything else.
    pub fn priority(&self) -> Priority {
        if self.source == Source::Load {
            Priority::Bulk
        } else if self.is_ending() {
            Priority::Deletion
        } else {
            Priority::Normal
        }
    }

    fn is_ending(&self) -> bool {
        self.gone || self.new.deleting
    }
}

struct Entry {
    record: Arc<Record>,
    /// The list during or after which this entry was last confirmed.
    list: u32,
    from_reply: bool,
    /// The server may have something else, and no watch has told of that yet.
    is_outdated: bool,
}

/// The objects of one kind, in order of name.
pub struct Store<N> {
    entries: BTreeMap<N, Entry>,
    watermark: u64,
    /// The newest version that a reply has shown since the last list.
    newest_reply: u64,
    list: u32,
    loaded: bool,
}

impl<N> Default for Store<N> {
    fn default() -> Self {
        Self {
            entries: BTreeMap::new(),
            watermark: 0,
            newest_reply: 0,
            list: 0,
            loaded: false,
        }
    }
}

impl<N: Ord + Clone> Store<N> {
    /// The record under a name.
    pub fn get(&self, name: &N) -> Option<&Arc<Record>> {
        self.entries.get(name).map(|entry| &entry.record)
    }

    /// The records under a range of names.
    pub fn range(
        &self,
        names: impl std::ops::RangeBounds<N>,
    ) -> impl Iterator<Item = (&N, &Arc<Record>)> {
        self.entries
            .range(names)
            .map(|(name, entry)| (name, &entry.record))
    }

    /// How many records there are.
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// Drops a record without reporting a change.
    pub fn discard(&mut self, name: &N) {
        self.entries.remove(name);
    }

    /// The server has this version of an object, or none that is known. If the store has another,
    /// and a restore brings that back before any watch has told of the change, the next list must
    /// report it, though it looks unchanged.
    pub fn expect(&mut self, name: &N, version: Option<u64>) {
        if let Some(entry) = self.entries.get_mut(name) {
            entry.is_outdated |= version != Some(entry.record.version);
        }
    }

    /// Has the next list report every object, even those that look unchanged.
    pub fn distrust_all(&mut self) {
        self.entries
            .values_mut()
            .for_each(|entry| entry.is_outdated = true);
    }

    /// The version up to which every change has been seen.
    pub fn watermark(&self) -> u64 {
        self.watermark
    }

    /// A version that the watch is bound to reach.
    pub fn newest_reply(&self) -> u64 {
        self.newest_reply
    }

    /// A list is about to be requested. Returns the watermark so far.
    pub fn begin_list(&mut self) -> u64 {
        self.list += 1;
        self.newest_reply = 0;
        // After a restore from backup, versions start lower.
        std::mem::take(&mut self.watermark)
    }

    /// An item of the list.
    pub fn listed(&mut self, name: N, record: Arc<Record>) -> Option<Change<N>> {
        let list = self.list;
        let source = self.list_source();
        match self.entries.get_mut(&name) {
            Some(entry) if entry.list == list && entry.record.version > record.version => None,
            Some(entry) if entry.record == record && !entry.is_outdated => {
                entry.list = list;
                entry.from_reply = false;
                None
            }
            _ => Some(self.put(name, record, source)),
        }
    }

    /// The list, taken at `version`, is complete. What it lacks is gone, unless it is newer than
    /// the list.
    pub fn end_list(&mut self, version: u64) -> Vec<Change<N>> {
        let list = self.list;
        let source = self.list_source();
        let mut changes = Vec::new();
        self.entries.retain(|name, entry| {
            let stays = entry.list == list && (!entry.from_reply || entry.record.version > version);
            if !stays {
                let name = name.clone();
                let new = entry.record.clone();
                changes.push(Change {
                    name,
                    old: Some(new.clone()),
                    new,
                    gone: true,
                    source,
                });
            }
            stays
        });
        self.watermark = version;
        self.loaded = true;
        changes
    }

    /// The watch reported an object, or with `gone` its deletion.
    pub fn watched(&mut self, name: N, record: Arc<Record>, gone: bool) -> Option<Change<N>> {
        self.watermark = record.version;
        let known = self.get(&name).map(|known| known.version);
        // A reply got here first.
        if known.is_some_and(|known| known > record.version || (known == record.version && !gone)) {
            return None;
        }
        if !gone {
            return Some(self.put(name, record, Source::Watch));
        }
        let old = self.entries.remove(&name).map(|entry| entry.record);
        Some(Change {
            name,
            old,
            new: record,
            gone,
            source: Source::Watch,
        })
    }

    /// The watch reported that nothing else happened up to `version`.
    pub fn bookmark(&mut self, version: u64) {
        self.watermark = version;
    }

    /// A call returned an object. If the watch is already past it, it may since have been deleted.
    pub fn replied(&mut self, name: N, record: Arc<Record>) -> Option<Change<N>> {
        let newest = self
            .get(&name)
            .map_or(0, |known| known.version)
            .max(self.watermark);
        self.newest_reply = self.newest_reply.max(record.version);
        (record.version > newest).then(|| self.put(name, record, Source::Reply))
    }

    fn put(&mut self, name: N, new: Arc<Record>, source: Source) -> Change<N> {
        let entry = Entry {
            record: new.clone(),
            list: self.list,
            from_reply: source == Source::Reply,
            is_outdated: false,
        };
        let old = self
            .entries
            .insert(name.clone(), entry)
            .map(|entry| entry.record);
        Change {
            name,
            old,
            new,
            gone: false,
            source,
        }
    }

    fn list_source(&self) -> Source {
        if self.loaded {
            Source::Relist
        } else {
            Source::Load
        }
    }
}

#[cfg(test)]
mod tests {
    use model::Object;

    use super::*;

    fn at(version: u64) -> Arc<Record> {
        let mut object = Object::default();
        object.metadata.resource_version = version.to_string();
        Record::of(&serde_json::to_string(&object).unwrap()).unwrap()
    }

    fn version(store: &Store<&'static str>, name: &'static str) -> Option<u64> {
        store.get(&name).map(|record| record.version)
    }

    #[test]
    fn watch_that_lags_a_reply_does_not_undo_it() {
        let mut store = Store::default();
        assert!(store.replied("a", at(5)).is_some());
        assert!(store.watched("a", at(3), true).is_none());
        assert!(store.watched("a", at(5), false).is_none());
        assert_eq!(version(&store, "a"), Some(5));
    }

    #[test]
    fn late_reply_does_not_bring_back_a_deleted_object() {
        let mut store = Store::default();
        store.watched("a", at(6), true);
        assert!(store.replied("a", at(5)).is_none());
        assert_eq!(version(&store, "a"), None);
    }

    #[test]
    fn relist_reports_an_object_whose_deletion_was_undone() {
        let mut store = Store::default();
        store.watched("deleted", at(1), false);
        store.watched("untouched", at(2), false);
        store.expect(&"deleted", None);
        store.expect(&"untouched", Some(2));
        store.begin_list();
        assert!(store.listed("deleted", at(1)).is_some());
        assert!(store.listed("untouched", at(2)).is_none());
    }

    #[test]
    fn relist_reports_what_vanished_and_keeps_what_is_newer() {
        let mut store = Store::default();
        store.watched("vanished", at(1), false);
        store.watched("restored", at(90), false);
        store.begin_list();
        store.replied("short-lived", at(8));
        store.replied("newer", at(11));
        store.listed("restored", at(2));
        let gone: Vec<_> = store
            .end_list(10)
            .into_iter()
            .map(|change| change.name)
            .collect();

        assert_eq!(gone, ["short-lived", "vanished"]);
        assert_eq!(
            (version(&store, "newer"), version(&store, "restored")),
            (Some(11), Some(2))
        );
    }
}
