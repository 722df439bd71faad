//! One resource on one side: what is known of its objects, and who wants to hear of their changes.
//!
//! The reply to every call goes into the store, so a controller sees its own write without waiting for the watch.

mod packed;
mod page_size;
mod recent;
mod record;
mod reflector;
mod spec;
mod store;
mod stream;
#[cfg(test)]
mod tests;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use model::{ClusterName, Key, Object, marks};
use parking_lot::Mutex;

use self::recent::Recent;
pub use self::record::{Record, Retention};
pub(crate) use self::reflector::Reflector;
pub use self::reflector::State;
pub use self::spec::Watch;
use self::store::Store;
pub use self::store::{Change, Source};
use crate::api::{Api, ClusterSide, ReplySink, Virtual};
use crate::cluster::Error;
use crate::wire::Wire;

type Observer<N> = Box<dyn Fn(&Change<N>) + Send + Sync>;

/// The objects that a [`Watch`] chooses. It is also an [`Api`] for their resource.
pub struct Cache<S: ClusterSide> {
    api: Api<S>,
    pub(crate) watch: Watch<S>,
    cluster_name: ClusterName,
    store: Mutex<Store<S::Name>>,
    recent: Mutex<Recent>,
    observers: Mutex<Vec<Observer<S::Name>>>,
    state: Mutex<State>,
    /// A watch fell silent, and no bookmark has come since.
    lacks_bookmarks: AtomicBool,
}

impl<S: ClusterSide> Deref for Cache<S> {
    type Target = Api<S>;

    fn deref(&self) -> &Api<S> {
        &self.api
    }
}

impl<S: ClusterSide> Cache<S> {
    pub(crate) fn new(mut api: Api<S>, watch: Watch<S>, cluster_name: ClusterName) -> Arc<Self> {
        Arc::<Self>::new_cyclic(|this| {
            api.sink = Some(this.clone());
            let (store, recent, observers, state, lacks_bookmarks) = Default::default();
            Self { api, watch, cluster_name, store, recent, observers, state, lacks_bookmarks }
        })
    }

    /// Has `observer` hear of each change, in order and after those that subscribed earlier. It must not use this cache.
    pub fn subscribe(&self, observer: impl Fn(&Change<S::Name>) + Send + Sync + 'static) {
        self.observers.lock().push(Box::new(observer));
    }

    /// Whether the objects are known.
    pub fn state(&self) -> State {
        *self.state.lock()
    }

    /// The cached record.
    pub fn record(&self, name: &S::Name) -> Option<Arc<Record>> {
        self.store.lock().get(name).cloned().inspect(|record| self.recent.lock().keep(record))
    }

    /// The cached object, with as much of it as the cache retains.
    pub fn get(&self, name: &S::Name) -> Option<Object> {
        self.store.lock().get(name).map(|record| record.open())
    }

    /// The same, only to read, and not parsed again if it was a moment ago.
    pub fn shared(&self, name: &S::Name) -> Option<Arc<Object>> {
        self.record(name).map(|record| record.shared())
    }

    /// The cached object or, if there is none, the server's.
    pub async fn get_or_fetch(&self, name: &S::Name) -> Result<Option<Object>, Error> {
        match self.get(name) {
            None => self.fetch(name).await,
            cached => Ok(cached),
        }
    }

    /// The cached object's resource version.
    pub fn version(&self, name: &S::Name) -> Option<u64> {
        self.store.lock().get(name).map(|record| record.version)
    }

    /// The records that pass a test. It looks at every one, so it is for rare events only.
    pub fn select(&self, test: impl Fn(&S::Name, &Record) -> bool) -> Vec<(S::Name, Arc<Record>)> {
        let store = self.store.lock();
        let chosen = store.range(..).filter(|(name, record)| test(name, record));
        chosen.map(|(name, record)| (name.clone(), record.clone())).collect()
    }

    /// Whether a record passes a test. Likewise.
    pub fn any(&self, test: impl Fn(&Record) -> bool) -> bool {
        self.store.lock().range(..).any(|(_, record)| test(record))
    }

    /// Packs an object, for `edit` to put in the store.
    fn store_with(
        &self,
        wire: Wire,
        edit: impl FnOnce(&mut Store<S::Name>, S::Name, Arc<Record>) -> Option<Change<S::Name>>,
    ) -> Result<(), Error> {
        let name = S::name(&wire.metadata.namespace, &wire.metadata.name);
        let (record, _unpacked) = Record::pack(wire, self.watch.retention).map_err(|error| self.unreadable(&error))?;
        self.apply(|store| edit(store, name, record));
        Ok(())
    }

    fn apply<C: IntoIterator<Item = Change<S::Name>>>(&self, edit: impl FnOnce(&mut Store<S::Name>) -> C) {
        let mut store = self.store.lock();
        for change in edit(&mut store) {
            // Held, so that the observers share them.
            let _unpacked: Vec<_> = change.versions().map(Record::unpacked).collect();
            self.observers.lock().iter().for_each(|observer| observer(&change));
            if matches!(self.watch.retention, Retention::None) {
                store.discard(&change.name);
                continue;
            }
            let [old, new] = change.records();
            old.inspect(|old| self.recent.lock().release(&old.unpacked()));
            new.filter(|_| change.source != Source::Load).inspect(|new| self.recent.lock().keep(new));
            let [old, new] = [old, new].map(|it| it.map_or(0, |it| it.bytes().try_into().unwrap_or(0)));
            self.cluster.metrics.cache_bytes.add(new - old);
        }
    }
}

impl<S: ClusterSide> ReplySink for Cache<S> {
    fn replied(&self, kind: &str, reply: Wire) -> Result<(), Error> {
        // The watch would never report the end of an object that its selectors leave out.
        let is_watched = kind == self.served().kind
            && !self.watch.has_selectors()
            && (!self.watch.only_ours || reply.metadata.label(marks::CLUSTER) == Some(self.cluster_name.as_str()));
        if is_watched && reply.metadata.version() > Some(self.store.lock().watermark()) {
            self.store_with(reply, Store::replied)?;
        }
        Ok(())
    }

    fn deleting(&self, namespace: &str, name: &str) {
        self.store.lock().deleting(&S::name(namespace, name));
    }

    fn count(&self) -> usize {
        self.store.lock().count()
    }
}

impl Cache<Virtual> {
    /// The records of one namespace.
    pub fn in_namespace(&self, namespace: &str) -> Vec<(Key, Arc<Record>)> {
        let store = self.store.lock();
        let records = store.range(Key::new(namespace, "")..).take_while(|(key, _)| key.namespace() == namespace);
        records.map(|(key, record)| (key.clone(), record.clone())).collect()
    }
}
