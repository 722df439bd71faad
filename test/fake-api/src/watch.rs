//! One open watch.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::call::Call;
use crate::faults::{Dice, Loss};
use crate::selector::Selector;
use crate::state::State;
use crate::store::Change;
use crate::{Server, Status, read};

const DEFAULT_SECONDS: u64 = 1800;

pub(crate) struct Watch {
    server: Server,
    call: Call,
    selector: Selector,
    changed: Receiver<()>,
    /// How often the server had stopped when the watch began.
    stops: u64,
    /// Every change up to this version has been sent or is in `pending`.
    version: u64,
    /// The events on their way, each with the time of its arrival.
    pending: VecDeque<(Instant, Value)>,
    lag: Duration,
    ends_at: Instant,
    /// How it ends, unless by its timeout.
    loss: Option<Loss>,
    /// Nothing will follow what is pending.
    is_over: bool,
}

impl Watch {
    pub fn open(server: Server, state: &mut State, call: Call, dice: &mut Dice) -> Result<Self, Status> {
        let life = Duration::from_secs(call.number("timeoutSeconds")?.unwrap_or(DEFAULT_SECONDS));
        let (life, loss) = dice.watch_break(life).map_or((life, None), |(life, loss)| (life, Some(loss)));
        let (from, plural) = (call.number("resourceVersion")?.filter(|version| *version > 0), call.resource.plural);
        let mut watch = Self {
            server,
            selector: Selector::of(&call)?,
            call,
            changed: state.store.subscribe(plural),
            stops: state.stops,
            version: from.unwrap_or(state.store.version()),
            pending: VecDeque::new(),
            lag: dice.watch_lag(),
            ends_at: Instant::now() + life,
            loss,
            is_over: false,
        };
        if from.is_none() {
            let existing = state.store.all(plural).filter(|object| watch.selector.matches(object));
            watch.pending = existing.map(|object| (Instant::now(), watch.event("ADDED", object))).collect();
        }
        Ok(watch)
    }

    /// The next event; none once the watch has ended in good order.
    pub async fn next(&mut self) -> io::Result<Option<Value>> {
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
                let _ = timeout_at(self.ends_at, self.changed.changed()).await;
            }
        }
    }

    /// Puts what has happened since the last look on its way.
    fn collect(&mut self) {
        let (server, plural, now) = (self.server.clone(), self.call.resource.plural, Instant::now());
        let state = server.lock();
        if !state.resources.contains_key(plural) {
            self.is_over = true;
            return;
        }
        let changes = match state.store.changes_after(plural, self.version) {
            Ok(changes) => changes,
            Err(expired) => {
                self.pending.push_back((now, json!({"type": "ERROR", "object": expired.to_json()})));
                self.is_over = true;
                return;
            }
        };
        for change in changes {
            if change.at + self.lag > self.ends_at && self.loss.is_some() {
                break;
            }
            self.pending.extend(self.event_for(change).map(|event| (change.at + self.lag, event)));
        }
        // A watch from a version in the future gets nothing, not even a bookmark, until the server is there.
        let is_in_the_future = self.version > state.store.version();
        self.version = self.version.max(state.store.version());
        self.is_over = now >= self.ends_at;
        if self.is_over
            && self.loss.is_none()
            && !is_in_the_future
            && self.call.parameter("allowWatchBookmarks") == "true"
        {
            let (resource, metadata) = (&self.call.resource, json!({"resourceVersion": self.version.to_string()}));
            let bookmark = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata});
            self.pending.push_back((now, self.event("BOOKMARK", &bookmark)));
        }
    }

    /// An object that stops matching the selector is reported as deleted, and one that starts to as added.
    fn event_for(&self, change: &Change) -> Option<Value> {
        let [before, after] =
            [&change.before, &change.after].map(|it| it.as_deref().filter(|it| self.selector.matches(it)));
        Some(match (before, after) {
            (None, Some(after)) => self.event("ADDED", after),
            (Some(_), Some(after)) => self.event("MODIFIED", after),
            (before, None) => {
                let mut event = self.event("DELETED", before?);
                event["object"]["metadata"]["resourceVersion"] = change.version.to_string().into();
                event
            }
        })
    }

    fn event(&self, kind: &str, object: &Value) -> Value {
        [("type", kind.into()), ("object", read::show(object, self.call.metadata_only))].into_iter().collect()
    }
}
