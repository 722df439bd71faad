//! One kind of object on one side: what is known of it, and the calls that change it.
//!
//! The reply to every call goes into the store, so a reconciler sees its own write without waiting for the watch.

mod opened;
mod record;
mod store;
mod watch;
mod wire;

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde::Serialize;
use tracing::info;
use translate::{Deletion, HostName, Key, Kind, Object};

pub use self::opened::Opened;
pub use self::record::{Record, Shape};
pub use self::store::{Change, Source, Store};
pub(crate) use self::watch::{METADATA_LIST, Watched};
use self::wire::Wire;
use crate::cluster::{Cause, Cluster, Error, JSON, Write};

/// How one side names its objects. The types keep a virtual name from being sent to the host.
pub(crate) trait Side: Send + Sync + 'static {
    type Name: Clone + Ord + std::fmt::Display + Send + Sync;
    fn name(namespace: &str, name: &str) -> Self::Name;
    /// The namespace, unless it is the cache's own, and the name.
    fn parts(name: &Self::Name) -> (Option<&str>, &str);
}

pub(crate) enum Virtual {}

impl Side for Virtual {
    type Name = Key;

    fn name(namespace: &str, name: &str) -> Key {
        Key::new(namespace, name)
    }

    fn parts(key: &Key) -> (Option<&str>, &str) {
        (Some(key.namespace()), key.name())
    }
}

pub(crate) enum Host {}

impl Side for Host {
    type Name = HostName;

    fn name(_namespace: &str, name: &str) -> HostName {
        HostName::reported(name)
    }

    fn parts(name: &HostName) -> (Option<&str>, &str) {
        (None, name.as_str())
    }
}

/// Which objects of a kind a cache holds.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    /// Only this namespace; all if empty.
    pub namespace: String,
    /// Only those with this label and value.
    pub label: Option<(&'static str, String)>,
    /// A further selector, as a query parameter. Replies are not stored, since they may not match it.
    pub query: Option<&'static str>,
    /// Whether it is fine to have no leave to list them.
    pub optional: bool,
}

type Observer<N> = Box<dyn Fn(&Change<N>) + Send + Sync>;

pub(crate) struct Cache<S: Side> {
    pub kind: Kind,
    cluster: Arc<Cluster>,
    scope: Scope,
    shape: Shape,
    store: Mutex<Store<S::Name>>,
    observer: Observer<S::Name>,
    readable: AtomicBool,
    side: PhantomData<S>,
}

/// The path of a kind's collection.
pub(crate) fn collection(kind: Kind, namespace: &str) -> String {
    let (version, plural) = (kind.api_version(), kind.plural());
    let root = if version == "v1" { "api" } else { "apis" };
    if namespace.is_empty() || !kind.is_namespaced() {
        format!("/{root}/{version}/{plural}")
    } else {
        format!("/{root}/{version}/namespaces/{namespace}/{plural}")
    }
}

/// The path of an object whose name is known to be valid.
pub(crate) fn path(kind: Kind, key: &Key) -> String {
    format!("{}/{}", collection(kind, key.namespace()), key.name())
}

impl<S: Side> Cache<S> {
    /// An empty cache. `observer` hears of each change, in order, and must not use this cache.
    pub fn new(
        cluster: &Arc<Cluster>,
        kind: Kind,
        scope: Scope,
        shape: Shape,
        observer: impl Fn(&Change<S::Name>) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let (cluster, observer) = (cluster.clone(), Box::new(observer));
        Arc::new(Self {
            kind,
            cluster,
            scope,
            shape,
            store: Mutex::default(),
            observer,
            readable: AtomicBool::new(false),
            side: PhantomData,
        })
    }

    /// The cached record.
    pub fn record(&self, name: &S::Name) -> Option<Arc<Record>> {
        self.store.lock().get(name).cloned()
    }

    /// The cached object, with as much of it as the cache's shape keeps.
    pub fn get(&self, name: &S::Name) -> Option<Object> {
        self.record(name).map(|record| record.open())
    }

    /// The cached object's resource version.
    pub fn version(&self, name: &S::Name) -> Option<u64> {
        self.store.lock().get(name).map(|record| record.version)
    }

    /// The resource version up to which the cache has seen every change.
    pub fn watermark(&self) -> u64 {
        self.store.lock().watermark()
    }

    /// Whether the last list succeeded, so that an object's absence means something.
    pub fn is_readable(&self) -> bool {
        self.readable.load(Ordering::Relaxed)
    }

    /// The records that pass a test. It looks at every one, so it is for rare events only.
    pub fn select(&self, test: impl Fn(&S::Name, &Record) -> bool) -> Vec<(S::Name, Arc<Record>)> {
        let store = self.store.lock();
        store
            .range(..)
            .filter(|(name, record)| test(name, record))
            .map(|(name, it)| (name.clone(), it.clone()))
            .collect()
    }

    /// Reads the whole object from the server. None means that the server says it does not exist.
    pub async fn fetch(&self, name: &S::Name) -> Result<Option<Object>, Error> {
        self.read(name, |path, body| self.reply("get", path, body)).await
    }

    /// The same, but the cache is left to the watch, which would drop the deletion of an earlier namesake as old news.
    pub async fn peek(&self, name: &S::Name) -> Result<Option<Object>, Error> {
        self.read(name, |path, body| self.cluster.decode("get", path, body)).await
    }

    async fn read(
        &self,
        name: &S::Name,
        parse: impl Fn(&str, &[u8]) -> Result<Object, Error>,
    ) -> Result<Option<Object>, Error> {
        // A reference is any text, and these can't be asked about: no object has such a name.
        if matches!(S::parts(name).1, "" | "." | "..") || S::parts(name).1.contains(['/', '%']) {
            return Ok(None);
        }
        let path = self.path(name, "");
        match self.cluster.read("get", &path, JSON).await {
            Ok(body) => parse(&path, &body).map(Some),
            Err(error) if error.is_gone() => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn create(&self, name: &S::Name, object: &impl Serialize) -> Result<Object, Error> {
        let path = self.collection(name);
        self.reply("create", &path, &self.cluster.write(&path, Write::create(object)).await?)
    }

    /// [`Self::create`], for a caller that needs no more of the reply than the cache keeps.
    pub async fn create_record(&self, name: &S::Name, object: &impl Serialize) -> Result<Arc<Record>, Error> {
        let path = self.collection(name);
        self.keep("create", &path, &self.cluster.write(&path, Write::create(object)).await?)
    }

    /// Sends a write to the object, or to its `subresource` unless that is empty.
    pub async fn write(&self, name: &S::Name, subresource: &str, write: Write) -> Result<Object, Error> {
        let path = self.path(name, subresource);
        self.reply("write", &path, &self.cluster.write(&path, write).await?)
    }

    /// [`Self::write`], for a caller that needs no more of the reply than the cache keeps.
    pub async fn write_record(&self, name: &S::Name, subresource: &str, write: Write) -> Result<Arc<Record>, Error> {
        let path = self.path(name, subresource);
        self.keep("write", &path, &self.cluster.write(&path, write).await?)
    }

    /// Deletes the object, and logs why. One that is already gone is no error. The daemon deletes in no other way.
    pub async fn delete(&self, name: &S::Name, deletion: &Deletion) -> Result<(), Error> {
        let (cluster, kind, Deletion { uid, grace, reason, .. }) = (self.cluster.side, self.kind.plural(), deletion);
        match self.write(name, "", Write::delete(deletion)).await {
            Ok(_) => info!(cluster, kind, %name, uid, grace, reason, "deleted"),
            Err(error) if error.is_gone() => {}
            Err(error) => {
                if error.may_have_applied() {
                    info!(cluster, kind, %name, uid, grace, reason, "asked to delete, and got no clear answer");
                }
                return Err(error);
            }
        }
        Ok(())
    }

    pub fn path(&self, name: &S::Name, subresource: &str) -> String {
        let mut path = self.collection(name);
        for segment in [S::parts(name).1, subresource].into_iter().filter(|segment| !segment.is_empty()) {
            path.push('/');
            path.extend(
                form_urlencoded::byte_serialize(segment.as_bytes())
                    .map(|piece| if piece == "+" { "%20" } else { piece }),
            );
        }
        path
    }

    fn collection(&self, name: &S::Name) -> String {
        collection(self.kind, S::parts(name).0.unwrap_or(&self.scope.namespace))
    }

    fn reply(&self, verb: &'static str, path: &str, body: &[u8]) -> Result<Object, Error> {
        let object: Object = self.cluster.decode(verb, path, body)?;
        if object.metadata.version() > Some(self.watermark()) {
            self.keep(verb, path, body)?;
        }
        Ok(object)
    }

    /// Packs a reply, and stores it if it is news.
    fn keep(&self, verb: &'static str, path: &str, body: &[u8]) -> Result<Arc<Record>, Error> {
        let reply: Wire = self.cluster.decode(verb, path, body)?;
        let (name, record) = self.pack(&reply, path)?;
        // The watch would never report the end of an object that is outside its scope.
        let in_scope =
            self.scope.query.is_none() && self.scope.label.as_ref().is_none_or(|(key, it)| reply.has_label(key, it));
        if in_scope && reply.kind == self.kind.to_string() {
            self.apply(|store| store.replied(name, record.clone()));
        }
        Ok(record)
    }

    fn pack(&self, wire: &Wire, path: &str) -> Result<(S::Name, Arc<Record>), Error> {
        let (meta, name) = (&wire.metadata, S::name(wire.metadata.namespace, &wire.metadata.name));
        // Each of our own writes comes twice: as a reply, and from the watch. A list's item, which has no kind, is
        // always read, since after a restore a version may stand for something else than it did.
        let known = self.record(&name).filter(|it| {
            !wire.kind.is_empty() && meta.resource_version.parse() == Ok(it.version) && meta.uid == it.uid()
        });
        let record = known.map_or_else(|| Record::pack(wire, self.shape).map(Arc::new), Ok);
        Ok((name, record.map_err(|error| self.cluster.error("read", path, Cause::Decode { at: error.column() }))?))
    }

    fn apply<C: IntoIterator<Item = Change<S::Name>>>(&self, edit: impl FnOnce(&mut Store<S::Name>) -> C) {
        let mut store = self.store.lock();
        for change in edit(&mut store) {
            (self.observer)(&change);
            if self.shape == Shape::Fleeting {
                store.discard(&change.name);
            }
        }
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
