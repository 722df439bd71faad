//! Writes events in the virtual cluster, in the background and at a bounded rate.
//!
//! One that does not fit or can't be written is counted and dropped. A warning is first tried again
//! for a while, since it may be all that tells the tenant of a refusal, and nothing else would
//! repeat it.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use model::{Key, Meta, Refusal, Resource, event};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tracing::debug;

use crate::api::{Api, Virtual};
use crate::{clock, cluster};

const BACKLOG: usize = 1024;
/// The least time between two writes.
const SPACING: Duration = Duration::from_millis(20);
/// One object may have this many events at once, and then one in each [`REFILL`].
const BURST: u32 = 25;
const REFILL: Duration = Duration::from_secs(10);
/// A warning that could not be written is tried so many times, at this interval.
const ATTEMPTS: u32 = 12;
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Makes an event when its time comes, unless it turns out to concern nothing of the tenant's.
type Deferred = Box<dyn FnOnce() -> Option<Value> + Send>;

/// A warning that waits for another attempt.
struct Retry {
    due: Instant,
    event: Value,
    attempts: u32,
}

/// The events that are yet to be written.
pub struct Recorder {
    events: Api<Virtual>,
    /// Kept apart, so that a flood of host events can't crowd out a refusal.
    warnings: Mutex<VecDeque<Value>>,
    relayed: Mutex<VecDeque<Deferred>>,
    added: Notify,
}

impl Recorder {
    pub(crate) fn new(events: Api<Virtual>) -> Self {
        Self {
            events,
            warnings: Mutex::default(),
            relayed: Mutex::default(),
            added: Notify::new(),
        }
    }

    /// Tells the tenant of a refusal.
    pub fn warn(&self, resource: Resource, object: &Meta, refusal: &Refusal) {
        self.push(
            &self.warnings,
            event::warning(resource, object, refusal, clock::now()),
        );
    }

    /// Passes on a host event, as `translate` gives it once the warnings before it are written.
    pub fn relay(&self, translate: impl FnOnce() -> Option<Value> + Send + 'static) {
        self.push(&self.relayed, Box::new(translate));
    }

    fn push<T>(&self, backlog: &Mutex<VecDeque<T>>, item: T) {
        let mut backlog = backlog.lock();
        if backlog.len() == BACKLOG {
            backlog.pop_front();
            self.count_dropped();
        }
        backlog.push_back(item);
        self.added.notify_one();
    }

    fn count_dropped(&self) {
        self.events.cluster.metrics.error("event_dropped");
    }

    /// Writes the backlog, for ever.
    pub(crate) async fn run(&self) -> Infallible {
        let mut allowances = Allowances::default();
        let mut retries = VecDeque::new();
        loop {
            let (event, attempts) = self.next(&mut retries).await;
            let Ok(typed) = Event::deserialize(&event) else {
                self.count_dropped();
                continue;
            };
            let Err(error) = self.write(&typed, &mut allowances).await else {
                continue;
            };
            debug!(%error, "could not record an event");
            if retries
                .iter()
                .any(|retry: &Retry| retry.event["metadata"] == event["metadata"])
            {
                continue;
            }
            if attempts > 1 && !error.is_rejection() && retries.len() < BACKLOG {
                retries.push_back(Retry {
                    due: Instant::now() + RETRY_INTERVAL,
                    event,
                    attempts: attempts - 1,
                });
            } else {
                self.count_dropped();
            }
        }
    }

    /// Waits for an event to write, and returns it with the attempts that it has left.
    async fn next(&self, retries: &mut VecDeque<Retry>) -> (Value, u32) {
        loop {
            if let Some(warning) = self.warnings.lock().pop_front() {
                return (warning, ATTEMPTS);
            }
            let due = retries.front().map(|retry| retry.due);
            if due.is_some_and(|due| due <= Instant::now())
                && let Some(retry) = retries.pop_front()
            {
                return (retry.event, retry.attempts);
            }
            if let Some(event) = std::iter::from_fn(|| self.relayed.lock().pop_front())
                .find_map(|translate| translate())
            {
                return (event, 1);
            }
            match due {
                Some(due) => timeout_at(due, self.added.notified())
                    .await
                    .unwrap_or_default(),
                None => self.added.notified().await,
            }
        }
    }

    /// Reads first, so that a retry or a restart writes nothing twice.
    async fn write(
        &self,
        event: &Event,
        allowances: &mut Allowances,
    ) -> Result<(), cluster::Error> {
        let Event {
            metadata,
            involved_object,
            count,
            message,
            last_timestamp,
            ..
        } = event;
        let [namespace, name, uid] = [&metadata.namespace, &metadata.name, &involved_object.uid]
            .map(|it| it.as_deref().unwrap_or_default());
        // That is where Kubernetes keeps the events of a cluster-wide object.
        // https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/apis/core/validation/events.go
        let key = Key::new(
            if namespace.is_empty() {
                "default"
            } else {
                namespace
            },
            name,
        );
        let stored = self.events.fetch(&key).await?;
        if stored
            .as_ref()
            .is_some_and(|stored| stored.field("count").as_i64() >= count.map(i64::from))
        {
            return Ok(());
        } else if !allowances.spend(uid, Instant::now()) {
            self.count_dropped();
            return Ok(());
        }
        match stored {
            Some(_) => self
                .events
                .merge(
                    &key,
                    "",
                    &json!({"count": count, "message": message, "lastTimestamp": last_timestamp}),
                )
                .await?,
            None => self.events.create(&key, event).await?,
        };
        tokio::time::sleep(SPACING).await;
        Ok(())
    }
}

/// For each object with recent events, when its allowance will be whole again.
#[derive(Default)]
struct Allowances(HashMap<u64, Instant>);

impl Allowances {
    fn spend(&mut self, uid: &str, now: Instant) -> bool {
        self.0.retain(|_, whole_at| *whole_at > now);
        let whole_at = self.0.entry(model::fingerprint(&uid)).or_insert(now);
        let is_allowed = *whole_at + REFILL <= now + REFILL * BURST;
        if is_allowed {
            *whole_at += REFILL;
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noisy_object_is_slowed_and_others_are_not() {
        let mut allowances = Allowances::default();
        let now = Instant::now();
        let mut spent = |uid, at| (0..100).filter(|_| allowances.spend(uid, at)).count();
        assert_eq!(
            [
                spent("noisy", now),
                spent("other", now),
                spent("noisy", now + REFILL * 2)
            ],
            [25, 25, 2]
        );
    }
}
