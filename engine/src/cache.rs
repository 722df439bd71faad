//! One resource on one side: what is known of its objects, and who wants to hear of their changes.
//!
//! The reply to every call goes into the store, so a controller sees its own write without waiting
//! for the watch.

mod packed;
mod recent;
mod record;
mod reflector;
mod room;
mod spec;
mod store;
mod stream;
#[cfg(test)]
mod tests;

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use model::{ClusterName, Key, Object, marks};
use parking_lot::Mutex;

use self::recent::Recent;
pub use self::record::{Record, Retention};
pub(crate) use self::reflector::Reflector;
pub use self::reflector::State;
use self::room::Ledger;
pub use self::room::check_room;
pub use self::spec::Watch;
use self::store::Store;
pub use self::store::{Change, Source};
use crate::api::{Api, ClusterSide, ReplySink, Virtual};
use crate::cluster::{Error, Write};
use crate::events::Recorder;
use crate::memory::Shortage;
use crate::signal::Signal;
use crate::wire::Wire;

/// Observers queue what no cache retains, and an event that is worth passing on is short.
const LARGEST_UNRETAINED: usize = 16 << 10;

type Observer<N> = Box<dyn Fn(&Change<N>) + Send + Sync>;

/// How an object reached the cache.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Arrival {
    Listed,
    Watched,
    Deleted,
    Replied,
}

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
    ledger: Mutex<Ledger>,
    /// How many objects are [spent](Watch::is_spent). It is kept only under a limit.
    spent: AtomicUsize,
    objects_left_out: Signal,
    /// Tells the tenant of those, once the cache runs.
    recorder: OnceLock<Arc<Recorder>>,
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
            Self {
                api,
                watch,
                cluster_name,
                store: Mutex::default(),
                recent: Mutex::default(),
                observers: Mutex::default(),
                state: Mutex::default(),
                lacks_bookmarks: AtomicBool::default(),
                ledger: Mutex::default(),
                spent: AtomicUsize::default(),
                objects_left_out: Signal::default(),
                recorder: OnceLock::default(),
            }
        })
    }

    /// Has `observer` hear of each change, in order and after those that subscribed earlier. It
    /// must not use this cache.
    pub fn subscribe(&self, observer: impl Fn(&Change<S::Name>) + Send + Sync + 'static) {
        self.observers.lock().push(Box::new(observer));
    }

    /// Whether the objects are known.
    pub fn state(&self) -> State {
        *self.state.lock()
    }

    /// The cached record.
    pub fn record(&self, name: &S::Name) -> Option<Arc<Record>> {
        self.find(name)
            .inspect(|record| self.recent.lock().keep(record))
    }

    /// The cached object, with as much of it as the cache retains.
    pub fn get(&self, name: &S::Name) -> Option<Object> {
        self.find(name).map(|record| record.open())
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

    /// Like [`Api::write`], but the reply is parsed once for the caller and the cache's observers.
    pub async fn write_shared(
        &self,
        name: &S::Name,
        subresource: &str,
        write: Write,
    ) -> Result<Arc<Object>, Error> {
        let verb = write.verb;
        let body = self.write_raw(name, subresource, write).await?;
        let wire: Wire = self.decode(verb, &body)?;
        let version = wire.metadata.version();
        self.replied(wire)?;
        let is_whole = matches!(self.watch.retention, Retention::Whole);
        match self.record(name) {
            Some(record) if is_whole && Some(record.version) == version => Ok(record.shared()),
            _ => self.parse(verb, &self.decode(verb, &body)?).map(Arc::new),
        }
    }

    /// The cached object's resource version.
    pub fn version(&self, name: &S::Name) -> Option<u64> {
        self.find(name).map(|record| record.version)
    }

    /// The records that pass a test. It looks at every one, so it is for rare events only.
    pub fn select(&self, test: impl Fn(&S::Name, &Record) -> bool) -> Vec<(S::Name, Arc<Record>)> {
        self.note_scan();
        let store = self.store.lock();
        let chosen = store.range(..).filter(|(name, record)| test(name, record));
        chosen
            .map(|(name, record)| (name.clone(), record.clone()))
            .collect()
    }

    /// Whether a record passes a test. Likewise.
    pub fn any(&self, test: impl Fn(&Record) -> bool) -> bool {
        self.store.lock().range(..).any(|(_, record)| test(record))
    }

    /// How many objects count against the limit on their resource.
    pub fn in_use(&self) -> usize {
        let store = self.store.lock();
        store
            .count()
            .saturating_sub(self.spent.load(Ordering::Relaxed))
    }

    fn count_spent(&self, [old, new]: [Option<&Record>; 2]) {
        let limit = self.cluster.object_limit(self.resource.plural);
        if let Some(is_spent) = limit.and(self.watch.is_spent) {
            let count =
                |it: Option<&Record>| usize::from(it.is_some_and(|it| is_spent(&it.shared())));
            self.spent.fetch_add(count(new), Ordering::Relaxed);
            self.spent.fetch_sub(count(old), Ordering::Relaxed);
        }
    }

    /// The cached record, for a look that is too brief to be worth keeping it unpacked.
    pub fn find(&self, name: &S::Name) -> Option<Arc<Record>> {
        let found = self.store.lock().get(name).cloned();
        if found.is_none() {
            self.note_miss(name);
        }
        found
    }

    /// Packs an object, and stores it if there is room.
    fn store(&self, wire: Wire, arrival: Arrival) -> Result<(), Error> {
        let name = S::name(&wire.metadata.namespace, &wire.metadata.name);
        let packed = Record::pack(wire, self.watch.retention, self.watch.parsed_copies);
        let (record, _unpacked) = packed.map_err(|error| self.unreadable(&error))?;
        let old = self
            .store
            .lock()
            .get(&name)
            .filter(|old| old.uid() == record.uid())
            .cloned();
        let gone = arrival == Arrival::Deleted;
        let fits = match self.watch.retention {
            Retention::None => record.bytes() <= LARGEST_UNRETAINED,
            _ => self.admit(&name, &record, old.as_deref(), gone),
        };
        self.apply(|store| match (arrival, fits) {
            (Arrival::Listed, true) => store.listed(name, record),
            // Or the end of the list would report it as gone.
            (Arrival::Listed, false) => {
                store.listed(name, old.filter(|old| old.version <= record.version)?)
            }
            (Arrival::Watched | Arrival::Deleted, true) => store.watched(name, record, gone),
            (Arrival::Watched | Arrival::Deleted, false) => {
                store.bookmark(record.version);
                None
            }
            (Arrival::Replied, true) => store.replied(name, record),
            (Arrival::Replied, false) => None,
        });
        Ok(())
    }

    fn apply<C: IntoIterator<Item = Change<S::Name>>>(
        &self,
        edit: impl FnOnce(&mut Store<S::Name>) -> C,
    ) {
        let mut store = self.store.lock();
        for change in edit(&mut store) {
            // Held, so that the observers share them.
            let _unpacked: Vec<_> = change.versions().map(Record::unpacked).collect();
            self.observers
                .lock()
                .iter()
                .for_each(|observer| observer(&change));
            if matches!(self.watch.retention, Retention::None) {
                store.discard(&change.name);
                continue;
            }
            let [old, new] = change.records();
            old.inspect(|old| self.recent.lock().release(&old.unpacked()));
            new.filter(|_| change.source != Source::Load)
                .inspect(|new| self.recent.lock().keep(new));
            self.account(change.records());
            self.count_spent(change.records());
        }
    }
}

impl<S: ClusterSide> ReplySink for Cache<S> {
    fn replied(&self, reply: Wire) -> Result<(), Error> {
        // The watch would never report the end of an object that its selectors leave out.
        let is_watched = reply.kind() == Some(self.served().kind)
            && !self.watch.has_selectors()
            && (!self.watch.only_ours
                || reply.metadata.label(marks::CLUSTER) == Some(self.cluster_name.as_str()));
        if is_watched && reply.metadata.version() > Some(self.store.lock().watermark()) {
            self.store(reply, Arrival::Replied)?;
        }
        Ok(())
    }

    fn expect(&self, namespace: &str, name: &str, version: Option<u64>) {
        self.store.lock().expect(&S::name(namespace, name), version);
    }

    fn count(&self) -> usize {
        self.in_use()
    }

    fn check_room(&self, json: &[u8]) -> Result<(), Shortage> {
        self.check_new_copy(json)
    }
}

impl Cache<Virtual> {
    /// The records of one namespace.
    pub fn in_namespace(&self, namespace: &str) -> Vec<(Key, Arc<Record>)> {
        let store = self.store.lock();
        let records = store
            .range(Key::new(namespace, "")..)
            .take_while(|(key, _)| key.namespace() == namespace);
        records
            .map(|(key, record)| (key.clone(), record.clone()))
            .collect()
    }
}
