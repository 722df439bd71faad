//! Reads one watch, and notices when it has gone silent.
//!
//! The virtual cluster's watches are reopened every half minute, and the host's watch of pods every
//! minute, which ends one that has gone silent. The host's others last 20 to 30 minutes. They are
//! replaced when a bookmark is overdue, when that of pods goes silent, or when they miss one of our
//! own writes.

use std::sync::atomic::Ordering;
use std::time::Duration;

use http::StatusCode;
use http_body_util::BodyExt;
use kube::api::{ListParams, WatchParams};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{sleep, timeout};

use super::reflector::Stage;
use super::{Arrival, Cache};
use crate::api::{ClusterSide, Parts};
use crate::cluster::{Cause, Error};
use crate::wire::Wire;

const LONGEST_LAG: Duration = Duration::from_secs(15);
const STALL_MARGIN: Duration = Duration::from_secs(5);
/// A watch cache sends a bookmark every minute. See `defaultBookmarkFrequency` in
/// <https://github.com/kubernetes/apiserver/blob/master/pkg/storage/cacher/cacher.go>.
const LONGEST_SILENCE: Duration = Duration::from_secs(66);
/// Events have no watch cache, so their watch is silent whenever nothing happens.
const LONGEST_SILENCE_OF_EVENTS: Duration = Duration::from_secs(300);

#[derive(Deserialize)]
struct Event<T> {
    #[serde(rename = "type")]
    kind: String,
    object: T,
}

impl<S: ClusterSide> Cache<S> {
    /// Watches for this long, and returns what must come next.
    pub(super) async fn watch(&self, seconds: u32, opened: impl Fn()) -> Result<Stage, Error> {
        let watermark = self.store.lock().watermark();
        self.watch_from(watermark, seconds, &opened).await
    }

    /// The same for a watch that lasts too long for its end to be the proof that it works.
    pub(super) async fn watch_long(&self, seconds: u32, opened: impl Fn()) -> Result<Stage, Error> {
        // A watch gets only the bookmarks that are newer than its start, so that of a quiet
        // resource would get none. See `process` in
        // https://github.com/kubernetes/apiserver/blob/master/pkg/storage/cacher/cache_watcher.go
        let watermark = self.store.lock().watermark();
        let earlier = if watermark > 1 {
            watermark - 1
        } else {
            watermark
        };
        let watch = async {
            match self.watch_from(earlier, seconds, &opened).await {
                Err(error) if error.code() == Some(410) => self.watch(seconds, &opened).await,
                ended => ended,
            }
        };
        tokio::select! {
            biased;
            () = self.until_overtaken() => Ok(Stage::CatchUp),
            ended = watch => ended,
        }
    }

    async fn watch_from(
        &self,
        version: u64,
        seconds: u32,
        opened: &impl Fn(),
    ) -> Result<Stage, Error> {
        let ListParams {
            label_selector,
            field_selector,
            ..
        } = self.selectors();
        let params = WatchParams {
            label_selector,
            field_selector,
            ..WatchParams::default()
        }
        .timeout(seconds);
        let path = self.collection("");
        let request = kube::core::Request::new(&path);
        let request = match self.watch.retention.parts() {
            Parts::All => request.watch(&params, &version.to_string()),
            Parts::Metadata => request.watch_metadata(&params, &version.to_string()),
        };
        let mut body = self.cluster.watch(request).await?;
        opened();
        let events = async {
            let mut partial = Vec::new();
            loop {
                let frame = tokio::select! {
                    biased;
                    frame = body.frame() => frame,
                    () = self.until_silent() => None,
                };
                let Some(frame) = frame else {
                    return Ok(Stage::Watch);
                };
                let frame = frame
                    .map_err(|error| self.cluster.error("watch", &path, Cause::transport(error)))?;
                let mut chunk: &[u8] = frame.data_ref().map_or(&[], |data| data);
                while let Some(end) = memchr::memchr(b'\n', chunk) {
                    partial.extend(&chunk[..end]);
                    self.watched(&std::mem::take(&mut partial))?;
                    chunk = &chunk[end + 1..];
                }
                partial.extend(chunk);
            }
        };
        let ended = timeout(Duration::from_secs(seconds.into()) + STALL_MARGIN, events).await;
        if ended.is_err() && self.watch.is_sentinel {
            self.cluster.watches.stalled.raise();
        }
        ended.unwrap_or(Ok(Stage::CatchUp))
    }

    /// Resolves when a bookmark is overdue. A server with no watch cache sends none. So a watch that
    /// follows a silent one, and is silent too, takes turns with others like it.
    async fn until_silent(&self) {
        if self.resource.plural == "events" {
            return sleep(LONGEST_SILENCE_OF_EVENTS).await;
        }
        sleep(LONGEST_SILENCE).await;
        if self.lacks_bookmarks.swap(true, Ordering::Relaxed) {
            self.cluster.watches.await_replacement().await;
        }
    }

    /// Resolves if the watch fails to report what a reply has shown, which means that it has gone
    /// silent.
    async fn until_overtaken(&self) {
        loop {
            let awaited = self.store.lock().newest_reply();
            sleep(LONGEST_LAG).await;
            if self.store.lock().watermark() < awaited {
                return;
            }
        }
    }

    /// Stores one event of a watch.
    pub(super) fn watched(&self, line: &[u8]) -> Result<(), Error> {
        let event: Event<Wire> = self.decode("watch", line)?;
        if event.kind == "ERROR" {
            let status = self.decode::<Event<&RawValue>>("watch", line)?.object.get();
            let code = event
                .object
                .fields
                .get("code")
                .and_then(|code| code.get().parse().ok());
            let cause = Cause::status(
                code.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
                status.as_bytes(),
            );
            return Err(self.cluster.error("watch", &self.collection(""), cause));
        }
        let meta = &event.object.metadata;
        let version = self.decode("watch", meta.resource_version.as_bytes())?;
        let is_bookmark = event.kind == "BOOKMARK";
        if is_bookmark {
            self.lacks_bookmarks.store(false, Ordering::Relaxed);
        }
        // A long watch begins one version early.
        if version == self.store.lock().watermark() {
            return Ok(());
        }
        let gone = event.kind == "DELETED";
        // Most of our own writes are known from their replies.
        let is_known =
            || !gone && self.version(&S::name(&meta.namespace, &meta.name)) == Some(version);
        if is_bookmark || is_known() {
            self.store.lock().bookmark(version);
            return Ok(());
        }
        self.store(
            event.object,
            if gone {
                Arrival::Deleted
            } else {
                Arrival::Watched
            },
        )
    }
}
