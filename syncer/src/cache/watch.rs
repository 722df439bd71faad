//! Keeps a cache current: list, then watch, for ever.

use std::fmt::Write as _;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use http::StatusCode;
use http_body_util::BodyExt;
use serde::Deserialize;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tracing::warn;
use translate::Kind;

use super::wire::Wire;
use super::{Cache, Change, Shape, Side, Source, collection};
use crate::cluster::{Cause, Error, JSON};
use crate::health::{Health, Part};
use crate::retry;

/// Small pages keep a relist from doubling the memory in use.
const PAGE_SIZE: usize = 250;
/// The metadata of a tenant's Secret or ConfigMap may repeat its data, in an annotation of up to 256 KiB.
const SMALL_PAGE_SIZE: usize = 50;
/// A server ends each watch after about this long, with a bookmark. One that is still open and silent well after
/// that has stalled somewhere that pings don't reach.
const WATCH_SECONDS: std::ops::Range<u64> = 20..30;
const STALL_MARGIN: Duration = Duration::from_secs(5);
/// Lower than the usual cap: until the watch is back, nothing on its side is noticed.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// How often leave to read an optional kind is asked for again.
const FORBIDDEN_PAUSE: Duration = Duration::from_secs(15);
const PATIENCE: u32 = 8;
const CATCH_UP_SECONDS: u64 = 1;

pub(crate) const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(borrow)]
    metadata: PageMeta<'a>,
    items: Option<Vec<Wire<'a>>>,
}

#[derive(Deserialize)]
struct PageMeta<'a> {
    #[serde(rename = "resourceVersion")]
    version: &'a str,
    #[serde(default, rename = "continue")]
    next: String,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: Wire<'a>,
}

/// Where a cache's next round begins.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    List,
    /// Contact was lost. The server may have been restored and have passed our version again since, which only a
    /// list would show. But only a watch shows that something was deleted, so a short one comes first.
    CatchUp,
    Watch,
}

/// A cache of any side, as the daemon starts it.
pub(crate) trait Watched: Send + Sync {
    /// Starts the watch. The future resolves once the cache is loaded.
    fn start(self: Arc<Self>, health: &Health) -> Pin<Box<dyn Future<Output = ()> + Send>>;

    /// Dispatches every object again, as if it had just been loaded.
    fn replay(&self);
}

impl<S: Side> Watched for Cache<S> {
    fn start(self: Arc<Self>, health: &Health) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        let which = if self.scope.query.is_some() { "selected " } else { "" };
        let part = health.part(format!("{which}{} {}", self.cluster.side, self.kind.plural()));
        let (loaded, on_loaded) = oneshot::channel();
        tokio::spawn(async move { self.follow(&part, loaded).await });
        Box::pin(async { on_loaded.await.unwrap_or_default() })
    }

    fn replay(&self) {
        for (name, record) in self.store.lock().range(..) {
            let (name, old, new) = (name.clone(), Some(record.clone()), record.clone());
            (self.observer)(&Change { name, old, new, gone: false, source: Source::Load });
        }
    }
}

impl<S: Side> Cache<S> {
    async fn follow(&self, part: &Part, loaded: oneshot::Sender<()>) {
        let mut restored = self.cluster.restored.subscribe();
        let mut loaded = Some(loaded);
        let mut stage = Stage::List;
        let mut failures = 0;
        loop {
            let began = Instant::now();
            let round = async {
                if stage == Stage::CatchUp {
                    self.watch(CATCH_UP_SECONDS, || {}).await?;
                    stage = Stage::List;
                }
                if stage == Stage::List {
                    // This list is newer than any restore that is known so far.
                    restored.mark_unchanged();
                    self.list().await?;
                    stage = Stage::Watch;
                    self.readable.store(true, Ordering::Relaxed);
                    loaded.take().map(|loaded| loaded.send(()));
                } else if self.kind == Kind::Pod {
                    // One cache asks for all those of its server.
                    self.check_version().await?;
                }
                tokio::select! {
                    ended = self.watch(fastrand::u64(WATCH_SECONDS), || part.ready()) => ended,
                    _ = restored.changed() => {
                        part.failing("the API server was restored; listing again");
                        Ok(Stage::List)
                    }
                }
            };
            match round.await {
                Ok(next) => stage = next,
                Err(error) if needs_relist(&error) => stage = Stage::List,
                // A server that is starting forbids everything for a moment, so leave is not given up at once.
                Err(error)
                    if self.scope.optional
                        && error.code() == Some(403)
                        && (!self.is_readable() || failures >= PATIENCE) =>
                {
                    self.readable.store(false, Ordering::Relaxed);
                    self.store.lock().begin_list();
                    self.apply(|store| store.end_list(0));
                    part.ready();
                    loaded.take().map(|loaded| loaded.send(()));
                    stage = Stage::List;
                    tokio::time::sleep(FORBIDDEN_PAUSE).await;
                }
                Err(error) => {
                    if stage == Stage::Watch && error.code().is_none_or(|code| code >= 500) {
                        stage = Stage::CatchUp;
                    }
                    part.failing(error);
                }
            }
            // Even a watch that ends cleanly must not be reopened in a tight loop.
            failures = if began.elapsed() > LONGEST_PAUSE { 0 } else { failures + 1 };
            if failures > 0 {
                tokio::time::sleep(retry::delay(failures).min(LONGEST_PAUSE)).await;
            }
        }
    }

    /// Asks for the server's present version. A watch from a version in the future is accepted, and stays silent.
    async fn check_version(&self) -> Result<(), Error> {
        let (seen, path) = (self.watermark(), self.query(&[("limit", "1")]));
        let body = self.cluster.read("list", &path, METADATA_LIST).await?;
        let page: Page = self.cluster.decode("list", &path, &body)?;
        self.compare_versions(seen, self.cluster.decode("list", &path, page.metadata.version.as_bytes())?);
        Ok(())
    }

    /// Has every cache of this server list again, if the server's version is behind one that it had reached.
    fn compare_versions(&self, seen: u64, present: u64) {
        if present < seen && self.kind == Kind::Pod {
            warn!(cluster = self.cluster.side, seen, present, "the resource version went back, as after a restore");
            self.cluster.restored.send_replace(());
        }
    }

    async fn list(&self) -> Result<(), Error> {
        let accept = if self.shape.has_body() { JSON } else { METADATA_LIST };
        let seen = self.watermark();
        self.store.lock().begin_list();
        let limit = if self.shape == Shape::Identity { SMALL_PAGE_SIZE } else { PAGE_SIZE }.to_string();
        let mut next = String::new();
        loop {
            let path = self.query(&[("limit", &limit), ("continue", &next)]);
            let body = self.cluster.read("list", &path, accept).await?;
            let page: Page = self.cluster.decode("list", &path, &body)?;
            for item in page.items.iter().flatten() {
                let (name, record) = self.pack(item, &path)?;
                self.apply(|store| store.listed(name, record));
            }
            next = page.metadata.next;
            if next.is_empty() {
                let version = self.cluster.decode("list", &path, page.metadata.version.as_bytes())?;
                self.apply(|store| store.end_list(version));
                self.compare_versions(seen, version);
                return Ok(());
            }
        }
    }

    /// Watches for this long, and returns what must come next.
    async fn watch(&self, seconds: u64, opened: impl FnOnce()) -> Result<Stage, Error> {
        let accept = if self.shape.has_body() { JSON } else { METADATA };
        let path = self.query(&[
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", &self.watermark().to_string()),
            ("timeoutSeconds", &seconds.to_string()),
        ]);
        let mut body = self.cluster.watch(&path, accept).await?;
        opened();

        let events = async {
            let mut partial = Vec::new();
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|error| self.cluster.error("watch", &path, Cause::transport(error)))?;
                let mut chunk: &[u8] = frame.data_ref().map_or(&[], |data| data);
                while let Some(end) = memchr::memchr(b'\n', chunk) {
                    if partial.is_empty() {
                        self.event(&chunk[..end], &path)?;
                    } else {
                        partial.extend(&chunk[..end]);
                        self.event(&std::mem::take(&mut partial), &path)?;
                    }
                    chunk = &chunk[end + 1..];
                }
                partial.extend(chunk);
            }
            Ok(Stage::Watch)
        };
        tokio::time::timeout(Duration::from_secs(seconds) + STALL_MARGIN, events).await.unwrap_or(Ok(Stage::CatchUp))
    }

    fn event(&self, line: &[u8], path: &str) -> Result<(), Error> {
        let event: Event = self.cluster.decode("watch", path, line)?;
        if event.kind == "ERROR" {
            let code = event.object.field("code").and_then(|code| code.parse().ok());
            let message = event.object.field("message").unwrap_or_default();
            let cause = Cause::status(code.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), message.as_bytes());
            return Err(self.cluster.error("watch", path, cause));
        }
        let (name, record) = self.pack(&event.object, path)?;
        if event.kind == "BOOKMARK" {
            self.store.lock().bookmark(record.version);
        } else {
            self.apply(|store| store.watched(name, record, event.kind == "DELETED"));
        }
        Ok(())
    }

    fn query(&self, parameters: &[(&str, &str)]) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(parameters.iter().filter(|(_, value)| !value.is_empty()));
        query.extend_pairs(self.scope.label.iter().map(|(key, value)| ("labelSelector", format!("{key}={value}"))));
        let mut path = format!("{}?{}", collection(self.kind, &self.scope.namespace), query.finish());
        if let Some(selector) = self.scope.query {
            let _ = write!(path, "&{selector}");
        }
        path
    }
}

/// The server no longer has our version, never had it, or sent something that we had to skip.
fn needs_relist(error: &Error) -> bool {
    error.code() == Some(410)
        || error.message().contains("Too large resource version")
        || (matches!(error.cause, Cause::Decode { .. }) && error.verb == "watch")
}
