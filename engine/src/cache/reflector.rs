//! Keeps a cache current: list, then watch, until it is stopped.

use std::any::Any;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use kube::api::{ListParams, WatchParams};
use model::{Side, marks};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;
use tracing::{info, warn};

use super::page_size::PageSize;
use super::{Cache, Change, Source, Store};
use crate::api::{ClusterSide, Page, Parts};
use crate::cluster::{Cause, Error};
use crate::health::{Health, Part};
use crate::signal::Signal;
use crate::wire::Wire;
use crate::{Boxed, retry};

/// A server ends each watch after about this long, with a bookmark. One that is still open and silent well after
/// that has stalled somewhere that pings don't reach.
const WATCH_SECONDS: Range<u32> = 25..30;
/// The host has many tenants, so there only the sentinel's watch is that short.
const LONG_WATCH_SECONDS: Range<u32> = 300..600;
/// How often the host's sentinel asks for the resource version when nothing suggests a restore.
const VERSION_INTERVAL: Duration = Duration::from_secs(300);
const LONGEST_LAG: Duration = Duration::from_secs(15);
const CATCH_UP_SECONDS: u32 = 1;
const STALL_MARGIN: Duration = Duration::from_secs(5);
/// Lower than the usual cap: until the watch is back, nothing on its side is noticed.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// How often a resource that is not served is tried again.
const NOT_SERVED_PAUSE: Duration = Duration::from_secs(15);
/// A server that is starting forbids everything for a moment, so only this many failures in a row count.
const FAILURES_UNTIL_UNAVAILABLE: u32 = 8;

/// Whether a cache's objects are known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// The first list has not succeeded yet.
    #[default]
    Loading,
    /// They are, so an object's absence means something.
    Loaded,
    /// The cache is optional, we may not list it, and it is empty.
    Forbidden,
    /// The server lacks the API. The controllers that need it are parked.
    NotServed,
}

/// Where the next round begins.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    List,
    /// Contact was lost. The server may have been restored and have passed our version again since, which only a
    /// list would show. But only a watch shows that something was deleted, so a short one comes first.
    CatchUp,
    Watch,
}

#[derive(Deserialize)]
struct Event<T> {
    #[serde(rename = "type")]
    kind: String,
    object: T,
}

/// A cache of any side, as the engine runs it.
pub(crate) trait Reflector: Any + Send + Sync {
    /// Lists and watches until the future is dropped. `changed` signals each change of [`State`].
    fn run(self: Arc<Self>, health: &Health, changed: Signal) -> Boxed<'static, Infallible>;
    fn state(&self) -> State;
    /// Tells the observers of every object again, as if it had just been loaded.
    fn replay(&self);
    /// Drops the observers, which hold the controllers that hold this cache.
    fn unsubscribe_all(&self);
}

impl<S: ClusterSide> Reflector for Cache<S> {
    fn run(self: Arc<Self>, health: &Health, changed: Signal) -> Boxed<'static, Infallible> {
        let which = if self.watch.has_selectors() { "selected " } else { "" };
        let part = health.part(format!("{which}{} {}", S::SIDE, self.resource.plural));
        Box::pin(async move { self.follow(&part, &changed).await })
    }

    fn state(&self) -> State {
        *self.state.lock()
    }

    fn replay(&self) {
        self.apply(|store| {
            let all = store.range(..).map(|(name, record)| (name.clone(), Some(record.clone()), record.clone()));
            all.map(|(name, old, new)| Change { name, old, new, gone: false, source: Source::Load }).collect::<Vec<_>>()
        });
    }

    fn unsubscribe_all(&self) {
        self.observers.lock().clear();
    }
}

impl<S: ClusterSide> Cache<S> {
    async fn follow(&self, part: &Part, changed: &Signal) -> Infallible {
        let mut restored = self.cluster.restored.subscribe();
        let mut stage = Stage::List;
        let (mut failures, mut page_size) = (0, PageSize::new(&self.watch.retention));
        let mut version_due = Instant::now();
        loop {
            let began = Instant::now();
            let round = async {
                if stage == Stage::CatchUp {
                    self.watch(CATCH_UP_SECONDS, || {}).await?;
                    stage = Stage::List;
                }
                if stage == Stage::List {
                    // This list is newer than any restore that is known so far.
                    restored = restored.resubscribe();
                    self.list_all(&mut page_size).await?;
                    stage = Stage::Watch;
                    self.set_state(State::Loaded, changed);
                } else if self.watch.is_sentinel && (S::SIDE == Side::Virtual || version_due <= began) {
                    // A watch from a version in the future is accepted, and stays silent.
                    let seen = self.store.lock().watermark();
                    self.compare_versions(seen, self.present_version().await?);
                    version_due = began + VERSION_INTERVAL;
                }
                let is_long = S::SIDE == Side::Host && !self.watch.is_sentinel;
                let seconds = fastrand::u32(if is_long { LONG_WATCH_SECONDS } else { WATCH_SECONDS });
                let mut stalled = self.cluster.watches.stalled.subscribe();
                tokio::select! {
                    biased;
                    _ = restored.recv() => {
                        part.failing("the API server was restored; listing again");
                        Ok(Stage::List)
                    }
                    _ = stalled.recv(), if is_long => Ok(Stage::CatchUp),
                    () = self.until_overtaken(), if is_long => Ok(Stage::CatchUp),
                    ended = self.watch(seconds, || part.ready()) => {
                        // A server that shuts down ends its watches early, and may come back restored.
                        if began.elapsed() < Duration::from_secs(seconds.into()) {
                            version_due = began;
                        }
                        ended
                    }
                }
            };
            let mut asked = Duration::ZERO;
            match round.await {
                Ok(next) => stage = next,
                Err(error) if needs_relist(&error) => stage = Stage::List,
                Err(error) => {
                    if let Some(state) = self.unavailable(&error, failures) {
                        stage = Stage::List;
                        self.set_state(state, changed);
                        part.ready();
                        match state {
                            State::Forbidden => self.cluster.watches.await_permission().await,
                            _ => tokio::time::sleep(NOT_SERVED_PAUSE).await,
                        }
                        continue;
                    } else if stage == Stage::Watch && error.code().is_none_or(|code| code >= 500) {
                        stage = Stage::CatchUp;
                    }
                    if !self.cluster.is_stopped() {
                        part.failing(&error);
                    }
                    asked = error.retry_after();
                }
            }
            // Even a watch that ends cleanly must not be reopened in a tight loop.
            failures = if began.elapsed() > LONGEST_PAUSE { 0 } else { failures + 1 };
            if failures > 0 || !asked.is_zero() {
                tokio::time::sleep(retry::delay(failures).min(LONGEST_PAUSE).max(asked)).await;
            }
        }
    }

    /// Resolves if the watch fails to report what a reply has shown, which means that it has gone silent.
    async fn until_overtaken(&self) {
        loop {
            let awaited = self.store.lock().newest_reply();
            tokio::time::sleep(LONGEST_LAG).await;
            if self.store.lock().watermark() < awaited {
                return;
            }
        }
    }

    /// The state that a failure puts the cache in, if it is one that podsyncer can run with.
    fn unavailable(&self, error: &Error, failures: u32) -> Option<State> {
        match error.code()? {
            // A server that is restarting may give either answer for a moment.
            _ if self.state() == State::Loaded && failures < FAILURES_UNTIL_UNAVAILABLE => None,
            403 if self.watch.optional => Some(State::Forbidden),
            // Every server has the core group, so a 404 for that is some proxy's.
            404 if !self.resource.group().is_empty() => Some(State::NotServed),
            _ => None,
        }
    }

    fn set_state(&self, state: State, changed: &Signal) {
        let (cluster, kind) = (S::SIDE.as_label(), self.resource.plural);
        let before = std::mem::replace(&mut *self.state.lock(), state);
        match (before, state) {
            _ if before == state => return,
            (_, State::NotServed) => {
                warn!(cluster, kind, "the API server does not serve this resource; it is not synced");
            }
            (State::NotServed, State::Loaded) => info!(cluster, kind, "the API server now serves this resource"),
            (State::Forbidden, State::Loaded) => self.cluster.watches.permitted.raise(),
            (_, State::Forbidden) => self.apply(|store| {
                store.begin_list();
                store.end_list(0)
            }),
            _ => {}
        }
        changed.raise();
    }

    /// Has every cache of this server list again, if the server's version is behind one that it had reached.
    fn compare_versions(&self, seen: u64, present: u64) {
        if present < seen && self.watch.is_sentinel {
            warn!(cluster = S::SIDE.as_label(), seen, present, "the resource version went back, as after a restore");
            self.cluster.restored.raise();
        }
    }

    fn selectors(&self) -> ListParams {
        let ours = self.watch.only_ours.then(|| format!("{}={}", marks::CLUSTER, self.cluster_name));
        let given = |selector: &str| (!selector.is_empty()).then(|| selector.to_owned());
        ListParams {
            label_selector: ours.or(given(self.watch.labels)),
            field_selector: given(self.watch.fields),
            ..ListParams::default()
        }
    }

    async fn list_all(&self, size: &mut PageSize) -> Result<(), Error> {
        let seen = self.store.lock().begin_list();
        let mut params = self.selectors();
        loop {
            let list = self.listed(&self.next_page(&params, size).await?)?;
            params.continue_token = list.continue_.clone().filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                let version = self.version_of(&list)?;
                self.apply(|store| store.end_list(version));
                self.compare_versions(seen, version);
                return Ok(());
            }
        }
    }

    async fn next_page(&self, params: &ListParams, size: &mut PageSize) -> Result<Bytes, Error> {
        loop {
            let request = self.list_request("", &params.clone().limit(size.objects), self.watch.retention.parts());
            let page = self.cluster.read_at_most(size.most_bytes(), "list", request).await;
            match page.as_ref().map_err(|error| &error.cause) {
                Ok(body) => size.arrived(body.len()),
                Err(Cause::TooLarge) => {
                    size.shrink();
                    continue;
                }
                // The server may be down, which must be reported before the next try.
                Err(Cause::Timeout) => size.shrink(),
                Err(_) => {}
            }
            return page;
        }
    }

    /// Stores one page of a list.
    pub(super) fn listed(&self, body: &[u8]) -> Result<kube::core::ListMeta, Error> {
        let page: Page<Wire> = self.decode("list", body)?;
        for item in page.items.into_iter().flatten() {
            self.store_with(item, Store::listed)?;
        }
        Ok(page.metadata)
    }

    /// Watches for this long, and returns what must come next.
    async fn watch(&self, seconds: u32, opened: impl FnOnce()) -> Result<Stage, Error> {
        let ListParams { label_selector, field_selector, .. } = self.selectors();
        let params = WatchParams { label_selector, field_selector, ..WatchParams::default() }.timeout(seconds);
        let (path, version) = (self.collection(""), self.store.lock().watermark().to_string());
        let request = kube::core::Request::new(&path);
        let is_whole = self.watch.retention.parts() == Parts::All;
        let request =
            if is_whole { request.watch(&params, &version) } else { request.watch_metadata(&params, &version) };
        let mut body = self.cluster.watch(request).await?;
        opened();
        let events = async {
            let mut partial = Vec::new();
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|error| self.cluster.error("watch", &path, Cause::transport(error)))?;
                let mut chunk: &[u8] = frame.data_ref().map_or(&[], |data| data);
                while let Some(end) = memchr::memchr(b'\n', chunk) {
                    partial.extend(&chunk[..end]);
                    self.watched(&std::mem::take(&mut partial))?;
                    chunk = &chunk[end + 1..];
                }
                partial.extend(chunk);
            }
            Ok(Stage::Watch)
        };
        let ended = tokio::time::timeout(Duration::from_secs(seconds.into()) + STALL_MARGIN, events).await;
        if ended.is_err() && self.watch.is_sentinel {
            self.cluster.watches.stalled.raise();
        }
        ended.unwrap_or(Ok(Stage::CatchUp))
    }

    /// Stores one event of a watch.
    pub(super) fn watched(&self, line: &[u8]) -> Result<(), Error> {
        let event: Event<Wire> = self.decode("watch", line)?;
        if event.kind == "ERROR" {
            let status = self.decode::<Event<&RawValue>>("watch", line)?.object.get();
            let code = event.object.fields.get("code").and_then(|code| code.get().parse().ok());
            let cause = Cause::status(code.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), status.as_bytes());
            return Err(self.cluster.error("watch", &self.collection(""), cause));
        }
        let (meta, gone) = (&event.object.metadata, event.kind == "DELETED");
        let version = self.decode("watch", meta.resource_version.as_bytes())?;
        // Most of our own writes are known from their replies.
        let is_known = || !gone && self.version(&S::name(&meta.namespace, &meta.name)) == Some(version);
        if event.kind == "BOOKMARK" || is_known() {
            self.store.lock().bookmark(version);
            return Ok(());
        }
        self.store_with(event.object, |store, name, record| store.watched(name, record, gone))
    }
}

/// The server no longer has our version, never had it, or sent something that we had to skip.
fn needs_relist(error: &Error) -> bool {
    error.code() == Some(410)
        || error.causes().any(|cause| cause.reason == "ResourceVersionTooLarge")
        || (matches!(error.cause, Cause::Decode(_)) && error.verb == "watch")
}
