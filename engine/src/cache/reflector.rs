//! Keeps a cache current: list, then watch, until it is stopped.

use std::any::Any;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use kube::api::ListParams;
use model::{Key, Side, marks};
use tokio::time::Instant;
use tracing::{info, warn};

use super::{Arrival, Cache, Change, Retention, Source};
use crate::api::{ClusterSide, Page, PageSize};
use crate::cluster::{Cause, Error};
use crate::events::Recorder;
use crate::health::{Health, Part};
use crate::signal::Signal;
use crate::{Boxed, retry};

/// A server ends each watch after about this long, with a bookmark. One that is still open and
/// silent well after that has stalled somewhere that pings don't reach.
const WATCH_SECONDS: Range<u32> = 25..30;
/// The host has many tenants, so there only the sentinel's watch is short, and less so.
const HOST_WATCH_SECONDS: Range<u32> = 50..55;
/// The others there go by bookmarks.
const LONG_WATCH_SECONDS: Range<u32> = 1200..1800;
/// How often the host's sentinel asks for the resource version when nothing suggests a restore.
const VERSION_INTERVAL: Duration = Duration::from_secs(300);
const CATCH_UP_SECONDS: u32 = 1;
/// Lower than the usual cap: until the watch is back, nothing on its side is noticed.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// How soon a resource that is not served is tried again. The pause doubles: its definition may be
/// on its way.
const FIRST_NOT_SERVED_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_NOT_SERVED_PAUSE: Duration = Duration::from_secs(15);
/// The metadata of a tenant's Secret or ConfigMap may repeat its data, in an annotation of up to
/// 256 KiB.
const IDENTITIES_IN_A_PAGE: u32 = 50;
/// A server that is starting forbids everything for a moment, so only this many failures in a row
/// count.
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
    /// The server lacks the API. The controllers that need it are suspended.
    NotServed,
}

/// Where the next round begins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    List,
    /// Contact was lost. The server may have been restored and have passed our version again since,
    /// which only a list would show. But only a watch shows that something was deleted, so a short
    /// one comes first.
    CatchUp,
    Watch,
}

/// A cache of any side, as the engine runs it.
pub(crate) trait Reflector: Any + Send + Sync {
    /// Lists and watches until the future is dropped. `changed` signals each change of [`State`].
    fn run(
        self: Arc<Self>,
        health: &Health,
        recorder: &Arc<Recorder>,
        changed: Signal,
    ) -> Boxed<'static, Infallible>;
    fn state(&self) -> State;
    /// What the object that goes by this key takes when parsed, if that is much.
    fn parsed_size(&self, key: &Key) -> usize;
    /// Tells the observers of every object again, as if it had just been loaded.
    fn replay(&self);
    /// Drops the observers, which hold the controllers that hold this cache.
    fn unsubscribe_all(&self);
}

impl<S: ClusterSide> Reflector for Cache<S> {
    fn run(
        self: Arc<Self>,
        health: &Health,
        recorder: &Arc<Recorder>,
        changed: Signal,
    ) -> Boxed<'static, Infallible> {
        self.recorder.get_or_init(|| recorder.clone());
        let which = if self.watch.has_selectors() {
            "selected "
        } else {
            ""
        };
        let part = health.part(format!("{which}{} {}", S::SIDE, self.resource.plural));
        Box::pin(async move { self.follow(&part, &changed).await })
    }

    fn state(&self) -> State {
        *self.state.lock()
    }

    fn parsed_size(&self, key: &Key) -> usize {
        self.ledger.lock().parsed_size(key)
    }

    fn replay(&self) {
        self.apply(|store| {
            let all = store
                .range(..)
                .map(|(name, record)| (name.clone(), Some(record.clone()), record.clone()));
            all.map(|(name, old, new)| Change {
                name,
                old,
                new,
                gone: false,
                source: Source::Load,
            })
            .collect::<Vec<_>>()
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
        let mut failures = 0;
        let is_identity = matches!(self.watch.retention, Retention::Identity);
        let mut page_size = PageSize::new(if is_identity {
            IDENTITIES_IN_A_PAGE
        } else {
            PageSize::USUAL
        });
        let mut version_due = Instant::now();
        let mut not_served_pause = FIRST_NOT_SERVED_PAUSE;
        loop {
            let began = Instant::now();
            let had_access = self.cluster.watches.has_access();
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
                } else if self.watch.is_sentinel
                    && (S::SIDE == Side::Virtual || version_due <= began)
                {
                    // A watch from a version in the future is accepted, and stays silent.
                    // https://github.com/kubernetes/kubernetes/issues/135452
                    let seen = self.store.lock().watermark();
                    self.compare_versions(seen, self.present_version().await?);
                    version_due = began + VERSION_INTERVAL;
                }
                let is_long = S::SIDE == Side::Host && !self.watch.is_sentinel;
                let seconds = fastrand::u32(match S::SIDE {
                    Side::Virtual => WATCH_SECONDS,
                    Side::Host if is_long => LONG_WATCH_SECONDS,
                    Side::Host => HOST_WATCH_SECONDS,
                });
                let mut stalled = self.cluster.watches.stalled.subscribe();
                tokio::select! {
                    biased;
                    _ = restored.recv() => {
                        part.failing("the API server was restored; listing again");
                        Ok(Stage::List)
                    }
                    _ = stalled.recv(), if is_long => Ok(Stage::CatchUp),
                    () = self.until_room() => Ok(Stage::CatchUp),
                    ended = self.watch_long(seconds, || part.ready()), if is_long => ended,
                    ended = self.watch(seconds, || part.ready()), if !is_long => {
                        // A server that shuts down ends its watches early, and may come back
                        // restored.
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
                Err(error) if self.is_optional_and_forbidden(&error) && !had_access => {
                    self.cluster.watches.await_access().await;
                    continue;
                }
                Err(error) => {
                    if let Some(state) = self.unavailable(&error, failures) {
                        stage = Stage::List;
                        self.set_state(state, changed);
                        part.ready();
                        if state == State::Forbidden {
                            self.cluster.watches.await_permission().await;
                        } else {
                            tokio::time::sleep(not_served_pause).await;
                            not_served_pause = LONGEST_NOT_SERVED_PAUSE.min(not_served_pause * 2);
                        }
                        continue;
                    } else if stage == Stage::Watch && error.code().is_none_or(|code| code >= 500) {
                        stage = Stage::CatchUp;
                    }
                    if self.is_optional_and_forbidden(&error) {
                        part.ready();
                    } else if !self.cluster.is_stopped() {
                        part.failing(&error);
                    }
                    asked = error.retry_after();
                }
            }
            // Even a watch that ends cleanly must not be reopened in a tight loop.
            failures = if began.elapsed() > LONGEST_PAUSE {
                0
            } else {
                failures + 1
            };
            if !asked.is_zero() {
                tokio::time::sleep(asked).await;
            }
            if failures > 0 {
                let pause = retry::delay(failures).min(LONGEST_PAUSE);
                part.back_off(pause.saturating_sub(asked), &mut failures)
                    .await;
            }
        }
    }

    fn is_optional_and_forbidden(&self, error: &Error) -> bool {
        self.watch.optional && error.code() == Some(403)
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
        let cluster = S::SIDE.as_label();
        let kind = self.resource.plural;
        let before = std::mem::replace(&mut *self.state.lock(), state);
        match (before, state) {
            _ if before == state => return,
            (State::Loading, State::Loaded) if self.watch.is_sentinel => {
                self.cluster.watches.note_access();
            }
            (_, State::NotServed) if self.watch.optional || self.watch.is_installed_by_us => {}
            (_, State::NotServed) => {
                warn!(
                    cluster,
                    kind, "the API server does not serve this resource; it is not synced"
                );
            }
            (State::NotServed, State::Loaded) => {
                info!(cluster, kind, "the API server now serves this resource");
            }
            (State::Forbidden, State::Loaded) => self.cluster.watches.permitted.raise(),
            (_, State::Forbidden) => self.apply(|store| {
                store.begin_list();
                store.end_list(0)
            }),
            _ => {}
        }
        changed.raise();
    }

    /// Has every cache of this server list again, if the server's version is behind one that it had
    /// reached.
    fn compare_versions(&self, seen: u64, present: u64) {
        if present < seen && self.watch.is_sentinel {
            warn!(
                cluster = S::SIDE.as_label(),
                seen, present, "the resource version went back, as after a restore"
            );
            self.cluster.restored.raise();
        }
    }

    pub(super) fn selectors(&self) -> ListParams {
        let ours = self
            .watch
            .only_ours
            .then(|| format!("{}={}", marks::CLUSTER, self.cluster_name));
        let given = |selector: &str| (!selector.is_empty()).then(|| selector.to_owned());
        ListParams {
            label_selector: ours.or(given(self.watch.labels)),
            field_selector: given(self.watch.fields),
            ..ListParams::default()
        }
    }

    async fn list_all(&self, size: &mut PageSize) -> Result<(), Error> {
        let seen = self.store.lock().begin_list();
        self.ledger.lock().begin_list();
        if S::SIDE == Side::Virtual && matches!(self.watch.retention, Retention::Identity) {
            // A restored server gives versions out again, so the same version may now stand for
            // other data.
            self.store.lock().distrust_all();
        }
        let mut params = self.selectors();
        loop {
            let list = self.listed(
                &self
                    .page("", &params, self.watch.retention.parts(), size)
                    .await?,
            )?;
            params.continue_token = list.continue_.clone().filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                let version = self.version_of(&list)?;
                self.ledger.lock().end_list();
                self.apply(|store| store.end_list(version));
                self.compare_versions(seen, version);
                return Ok(());
            }
        }
    }

    /// Stores one page of a list.
    pub(super) fn listed(&self, body: &[u8]) -> Result<kube::core::ListMeta, Error> {
        let page: Page = self.decode("list", body)?;
        for item in page.items() {
            self.store(self.decode("list", item)?, Arrival::Listed)?;
        }
        Ok(page.metadata)
    }
}

/// The server no longer has our version, never had it, or sent something that we had to skip.
fn needs_relist(error: &Error) -> bool {
    error.code() == Some(410)
        || error
            .causes()
            .any(|cause| cause.reason == "ResourceVersionTooLarge")
        || (matches!(error.cause, Cause::Decode(_)) && error.verb == "watch")
}
