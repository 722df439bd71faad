//! The calls for one resource on one side.

mod lists;
mod page_size;

use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use http::StatusCode;
use kube::Resource as _;
use kube::api::{ApiResource, DynamicObject};
use model::{Deletion, HostName, Key, Meta, Object, Resource, Side};
use serde::{Deserialize, Serialize};
use tracing::info;

pub(crate) use self::lists::Page;
pub(crate) use self::page_size::PageSize;
use crate::cluster::{Cause, Cluster, Error, Write};
use crate::memory::Shortage;
use crate::scope;
use crate::wire::Wire;

/// How one side names its objects. The types keep a virtual name from being sent to the host.
pub trait ClusterSide: Send + Sync + 'static {
    /// The side.
    const SIDE: Side;
    /// An object's name.
    type Name: Clone + Ord + Display + Send + Sync;
    /// The name of an object that the server reported.
    fn name(namespace: &str, name: &str) -> Self::Name;
    /// The namespace, which is empty for the host namespace, and the name.
    fn parts(name: &Self::Name) -> (&str, &str);
}

/// The virtual cluster.
pub enum Virtual {}

impl ClusterSide for Virtual {
    const SIDE: Side = Side::Virtual;
    type Name = Key;
    fn name(namespace: &str, name: &str) -> Key {
        Key::new(namespace, name)
    }
    fn parts(key: &Key) -> (&str, &str) {
        (key.namespace(), key.name())
    }
}

/// The host.
pub enum Host {}

impl ClusterSide for Host {
    const SIDE: Side = Side::Host;
    type Name = HostName;
    fn name(_namespace: &str, name: &str) -> HostName {
        HostName::reported(name)
    }
    fn parts(name: &HostName) -> (&str, &str) {
        ("", name.as_str())
    }
}

/// How much of each object a list asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parts {
    /// Everything.
    All,
    /// Only metadata.
    Metadata,
}

/// A cache, which hears of the reply to each call.
pub(crate) trait ReplySink: Send + Sync {
    fn replied(&self, reply: Wire) -> Result<(), Error>;
    /// The server has this version of an object. With none, it has no such object, or is about to
    /// have another version.
    fn expect(&self, namespace: &str, name: &str, version: Option<u64>);
    /// How many of its objects count against a limit.
    fn count(&self) -> usize;
    /// Whether it will have room for an object that is made from this JSON.
    fn check_room(&self, json: &[u8]) -> Result<(), Shortage>;
}

/// A client for one resource.
pub struct Api<S> {
    /// The resource.
    pub resource: Resource,
    /// The server.
    pub cluster: Arc<Cluster>,
    /// The namespace of names that have none. Empty for all namespaces.
    namespace: String,
    pub(crate) sink: Option<Weak<dyn ReplySink>>,
    /// Each create that is under way holds a clone.
    creating: Arc<()>,
    side: PhantomData<S>,
}

impl<S: ClusterSide> Api<S> {
    /// A client with no cache. `namespace` is that of names which have none.
    pub fn new(cluster: &Arc<Cluster>, resource: Resource, namespace: &str) -> Self {
        let cluster = cluster.clone();
        let namespace = namespace.into();
        Self {
            resource,
            cluster,
            namespace,
            sink: None,
            creating: Arc::default(),
            side: PhantomData,
        }
    }

    /// Its resource as the server has it; see [`Cluster::resolve`].
    pub fn served(&self) -> Resource {
        self.cluster.served(self.resource)
    }

    /// The path of the collection in a namespace or, if that is empty, in the client's own.
    pub fn collection(&self, namespace: &str) -> String {
        let Resource {
            kind,
            plural,
            api_version,
            namespaced,
            ..
        } = self.served();
        let [group, version, api_version, kind, plural] = [
            self.resource.group(),
            api_version.rsplit('/').next().unwrap_or_default(),
            api_version,
            kind,
            plural,
        ]
        .map(String::from);
        let namespace = [namespace, &self.namespace]
            .into_iter()
            .find(|namespace| namespaced && !namespace.is_empty());
        DynamicObject::url_path(
            &ApiResource {
                group,
                version,
                api_version,
                kind,
                plural,
            },
            namespace,
        )
    }

    /// The path of an object, or of its `subresource` unless that is empty. kube would not escape
    /// the name.
    /// <https://github.com/kube-rs/kube/blob/5.0.0/kube-core/src/request.rs>
    pub fn path(&self, name: &S::Name, subresource: &str) -> String {
        let (namespace, name) = S::parts(name);
        let name = form_urlencoded::byte_serialize(name.as_bytes())
            .collect::<String>()
            .replace('+', "%20");
        format!("{}/{name}/{subresource}", self.collection(namespace))
            .trim_end_matches('/')
            .to_owned()
    }

    /// Reads the whole object from the server. None means that the server says it does not exist.
    pub async fn fetch(&self, name: &S::Name) -> Result<Option<Object>, Error> {
        let found = self
            .read(name)
            .await?
            .map(|body| self.reply("get", name, &body))
            .transpose()?;
        scope::note_fetched(self.fingerprint(name));
        self.expect(
            name,
            found.as_ref().and_then(|found| found.metadata.version()),
        );
        Ok(found)
    }

    fn expect(&self, name: &S::Name, version: Option<u64>) {
        if let Some(cache) = self.sink.as_ref().and_then(Weak::upgrade) {
            let (namespace, name) = S::parts(name);
            cache.expect(namespace, name, version);
        }
    }

    /// The same, but a cache is left to its watch, which would drop the deletion of an earlier
    /// namesake as old news.
    pub async fn peek(&self, name: &S::Name) -> Result<Option<Object>, Error> {
        self.read(name)
            .await?
            .map(|body| {
                self.parse(
                    "get",
                    &self.cluster.decode("get", &self.path(name, ""), &body)?,
                )
            })
            .transpose()
    }

    async fn read(&self, name: &S::Name) -> Result<Option<Bytes>, Error> {
        // A reference is any text, and these can't be asked about: no object has such a name.
        if matches!(S::parts(name).1, "" | "." | "..") || S::parts(name).1.contains(['/', '%']) {
            return Ok(None);
        }
        match self.cluster.get(&self.path(name, "")).await {
            Err(error) if error.is_gone() => Ok(None),
            found => found.map(Some),
        }
    }

    /// Creates an object.
    pub async fn create(&self, name: &S::Name, object: &impl Serialize) -> Result<Object, Error> {
        let path = self.collection(S::parts(name).0);
        let _under_way = self.creating.clone();
        let write = Write::create(object);
        self.check_limit(&path, &write.body)?;
        if let Some(cache) = self.sink.as_ref().and_then(Weak::upgrade) {
            cache
                .check_room(&write.body)
                .map_err(|shortage| self.no_room("create", shortage))?;
        }
        self.reply("create", name, &self.send(&path, write).await?)
    }

    fn check_limit(&self, path: &str, json: &[u8]) -> Result<(), Error> {
        let plural = self.resource.plural;
        let cache = self.sink.as_ref().and_then(Weak::upgrade);
        let Some((cache, (limit, reserve))) = cache.zip(self.cluster.object_limit(plural)) else {
            return Ok(());
        };
        let under_way = Arc::strong_count(&self.creating) - 1;
        let excess = (cache.count() + under_way).saturating_sub(limit);
        let fits = |object: Object| excess <= reserve(plural, &object.metadata);
        if excess == 0 || serde_json::from_slice(json).is_ok_and(fits) {
            return Ok(());
        }
        let message = format!("exceeded quota: requested: {plural}=1, limited: {plural}={limit}");
        let cause = Cause::status(StatusCode::FORBIDDEN, message.as_bytes());
        Err(self.cluster.error("create", path, cause))
    }

    /// What the server would store if this object were created in a namespace.
    pub async fn dry_run(&self, namespace: &str, object: &impl Serialize) -> Result<Object, Error> {
        self.cluster
            .ask(&self.dry_run_path(namespace), object)
            .await
    }

    /// The same before a create. While it is refused, as by a full quota, it is slowed down as the
    /// create would be.
    pub async fn rehearse(
        &self,
        namespace: &str,
        object: &impl Serialize,
    ) -> Result<Object, Error> {
        let mut write = Write::dry_run(object);
        write.confidential = self.resource.confidential;
        self.decode(
            "create",
            &self
                .cluster
                .write(&self.dry_run_path(namespace), write)
                .await?,
        )
    }

    fn dry_run_path(&self, namespace: &str) -> String {
        format!("{}?dryRun=All", self.collection(namespace))
    }

    /// Sends a write to the object, or to its `subresource` unless that is empty.
    pub async fn write(
        &self,
        name: &S::Name,
        subresource: &str,
        write: Write,
    ) -> Result<Object, Error> {
        let verb = write.verb;
        self.reply(verb, name, &self.write_raw(name, subresource, write).await?)
    }

    /// The same, but nobody has seen the reply yet.
    pub(crate) async fn write_raw(
        &self,
        name: &S::Name,
        subresource: &str,
        write: Write,
    ) -> Result<Bytes, Error> {
        self.expect(name, None);
        self.send(&self.path(name, subresource), write).await
    }

    async fn send(&self, path: &str, mut write: Write) -> Result<Bytes, Error> {
        if (S::SIDE == Side::Host || write.verb == "delete") && scope::is_misinformed() {
            return Err(self.no_room(write.verb, Shortage::Unknown));
        }
        write.confidential = self.resource.confidential;
        self.cluster.write(path, write).await
    }

    /// Sends a JSON Merge Patch, likewise.
    pub async fn merge(
        &self,
        name: &S::Name,
        subresource: &str,
        patch: &impl Serialize,
    ) -> Result<Object, Error> {
        self.write(name, subresource, Write::merge_patch(patch))
            .await
    }

    /// Creates an object, or merges it into the one that was `found`. Either fails if someone else
    /// got there first.
    pub async fn upsert(
        &self,
        name: &S::Name,
        object: &impl Serialize,
        found: Option<&Meta>,
    ) -> Result<Object, Error> {
        let Some(found) = found else {
            return self.create(name, object).await;
        };
        let mut patch = serde_json::to_value(object).unwrap_or_default();
        let intent = model::fingerprint(&patch);
        if let Some(metadata) = patch
            .get_mut("metadata")
            .and_then(serde_json::Value::as_object_mut)
        {
            metadata.insert(
                "resourceVersion".into(),
                found.resource_version.as_str().into(),
            );
        }
        self.write(name, "", Write::merge_patch(&patch).intending(&intent))
            .await
    }

    /// Deletes the object, and logs why. One that is already gone is no error. Nothing is deleted
    /// in any other way.
    pub async fn delete(&self, name: &S::Name, deletion: &Deletion) -> Result<(), Error> {
        let cluster = S::SIDE.as_label();
        let kind = self.resource.plural;
        let Deletion {
            uid, grace, reason, ..
        } = deletion;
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

    pub(crate) fn decode<'a, T: Deserialize<'a>>(
        &self,
        verb: &'static str,
        body: &'a [u8],
    ) -> Result<T, Error> {
        self.cluster.decode(verb, self.resource.plural, body)
    }

    pub(crate) fn unreadable(&self, error: &serde_json::Error) -> Error {
        self.cluster
            .error("read", self.resource.plural, Cause::Decode(error.column()))
    }

    /// Tells an object apart from all others of both sides.
    pub(crate) fn fingerprint(&self, name: &S::Name) -> u64 {
        model::fingerprint(&(S::SIDE.as_label(), self.resource.plural, S::parts(name)))
    }

    fn no_room(&self, verb: &'static str, shortage: Shortage) -> Error {
        self.cluster
            .error(verb, self.resource.plural, Cause::Memory(shortage))
            .held_back()
    }

    pub(crate) fn parse(&self, verb: &'static str, wire: &Wire) -> Result<Object, Error> {
        if !wire
            .fields
            .values()
            .all(|json| self.cluster.memory.can_parse(json.get().as_bytes(), 1))
        {
            return Err(self.no_room(verb, Shortage::TooLarge));
        }
        wire.to_object().map_err(|error| self.unreadable(&error))
    }

    fn reply(&self, verb: &'static str, name: &S::Name, body: &[u8]) -> Result<Object, Error> {
        let wire: Wire = self.cluster.decode(verb, S::parts(name).1, body)?;
        let object = self.parse(verb, &wire)?;
        let cache = self.sink.as_ref().and_then(Weak::upgrade);
        cache
            .map_or(Ok(()), |cache| cache.replied(wire))
            .map(|()| object)
    }
}
