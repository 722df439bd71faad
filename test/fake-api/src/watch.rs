//! One open watch.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::call::Call;
use crate::faults::{Dice, Loss};
use crate::selector::Selector;
use crate::state::State;
use crate::store::Change;
use crate::{Resource, Server, Status, read};

const DEFAULT_SECONDS: u64 = 1800;
/// That of a real server's watch cache.
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Watch {
    server: Server,
    call: Call,
    selector: Selector,
    changed: Receiver<()>,
    /// How often the server had stopped when the watch began.
    stops: u64,
    /// Its resource's [`State::silencings`] at that time.
    silencings: Option<u64>,
    /// The version from which it began.
    from: u64,
    bookmark_due: Instant,
    /// Every change up to this version has been sent or is in `pending`.
    version: u64,
    /// The events on their way, each with the time of its arrival.
    pending: VecDeque<(Instant, String)>,
    lag: Duration,
    ends_at: Instant,
    /// How it ends, unless by its timeout.
    loss: Option<Loss>,
    /// See [`State::broken_watches`].
    _broken: Option<Arc<()>>,
    /// Nothing will follow what is pending.
    is_over: bool,
}

impl Watch {
    pub fn open(
        server: Server,
        state: &mut State,
        call: Call,
        dice: &mut Dice,
    ) -> Result<Self, Status> {
        let life = Duration::from_secs(call.number("timeoutSeconds")?.unwrap_or(DEFAULT_SECONDS));
        let (life, loss) = dice
            .watch_break(life)
            .map_or((life, None), |(life, loss)| (life, Some(loss)));
        let from = call
            .number("resourceVersion")?
            .filter(|version| *version > 0);
        let plural = call.resource.plural;
        let mut watch = Self {
            server,
            selector: Selector::of(&call)?,
            call,
            changed: state.store.subscribe(plural),
            stops: state.stops,
            silencings: state.silencings.get(plural).copied(),
            from: from.unwrap_or_default(),
            bookmark_due: Instant::now() + BOOKMARK_INTERVAL,
            version: from.unwrap_or(state.store.version()),
            pending: VecDeque::new(),
            lag: dice.watch_lag(),
            ends_at: Instant::now() + life,
            loss,
            _broken: loss.map(|_| state.broken_watches.clone()),
            is_over: false,
        };
        if from.is_none() {
            let existing = state
                .store
                .all(plural)
                .filter(|object| watch.selector.matches(object));
            watch.pending = existing
                .map(|object| (Instant::now(), watch.event("ADDED", object)))
                .collect();
        }
        Ok(watch)
    }

    /// The next event, as a line of JSON; none once the watch has ended in good order.
    pub async fn next(&mut self) -> io::Result<Option<String>> {
        let next = self.next_unless_silenced().await;
        if self
            .server
            .lock()
            .silencings
            .get(self.call.resource.plural)
            .copied()
            != self.silencings
        {
            return std::future::pending().await;
        }
        next
    }

    async fn next_unless_silenced(&mut self) -> io::Result<Option<String>> {
        loop {
            if let Some((due, event)) = self.pending.pop_front() {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                return self.server.check_running(self.stops).map(|()| Some(event));
            }
            if self.is_over {
                return match self.loss {
                    Some(loss) => Err(crate::service::fail(loss).await),
                    None => Ok(None),
                };
            }
            self.server.check_running(self.stops)?;
            self.collect();
            if self.pending.is_empty() && !self.is_over {
                let _ =
                    timeout_at(self.ends_at.min(self.bookmark_due), self.changed.changed()).await;
            }
        }
    }

    /// Puts what has happened since the last look on its way.
    fn collect(&mut self) {
        let server = self.server.clone();
        let plural = self.call.resource.plural;
        let now = Instant::now();
        let state = server.lock();
        if !state.resources.contains_key(plural) {
            self.is_over = true;
            return;
        }
        let changes = match state.store.changes_after(plural, self.version) {
            Ok(changes) => changes,
            Err(expired) => {
                self.pending
                    .push_back((now, self.event("ERROR", &expired.to_json())));
                self.is_over = true;
                return;
            }
        };
        let is_lost = |at: Instant| at + self.lag > self.ends_at && self.loss.is_some();
        let is_cut_short = is_lost(now);
        for change in &changes[..changes.partition_point(|change| !is_lost(change.at))] {
            self.pending.extend(
                self.event_for(change)
                    .map(|event| (change.at + self.lag, event)),
            );
        }
        // A watch hears nothing, not even a bookmark, until the server has passed the version from
        // which it began.
        let has_moved_on = state.store.version() > self.from;
        self.version = self.version.max(state.store.version());
        self.is_over = now >= self.ends_at;
        let is_due = if self.is_over {
            self.loss.is_none()
        } else {
            now >= self.bookmark_due
        };
        if is_due {
            self.bookmark_due = now + BOOKMARK_INTERVAL;
            let bookmark = self.bookmark().filter(|_| has_moved_on && !is_cut_short);
            self.pending
                .extend(bookmark.map(|bookmark| (now, bookmark)));
        }
    }

    /// Events have no watch cache, which is what sends bookmarks.
    fn bookmark(&self) -> Option<String> {
        let Resource {
            api_version, kind, ..
        } = self.call.resource;
        (kind != "Event" && self.call.parameter("allowWatchBookmarks") == "true").then(|| {
            let metadata = json!({"resourceVersion": self.version.to_string()});
            self.event(
                "BOOKMARK",
                &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}),
            )
        })
    }

    /// An object that stops matching the selector is reported as deleted, and one that starts to as
    /// added.
    fn event_for(&self, change: &Change) -> Option<String> {
        let [before, after] = [&change.before, &change.after]
            .map(|it| it.as_deref().filter(|it| self.selector.matches(it)));
        Some(match (before, after) {
            (None, Some(after)) => self.event("ADDED", after),
            (Some(_), Some(after)) => self.event("MODIFIED", after),
            (before, None) => {
                let mut last = before?.clone();
                last["metadata"]["resourceVersion"] = change.version.to_string().into();
                self.event("DELETED", &last)
            }
        })
    }

    fn event(&self, kind: &str, object: &Value) -> String {
        let object = read::show(object, self.call.metadata_only);
        [r#"{"type":""#, kind, r#"","object":"#, &object, "}\n"].concat()
    }
}
