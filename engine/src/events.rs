//! Writes events in the virtual cluster, in the background and at a bounded rate.
//!
//! Events are a courtesy: one that does not fit or can't be written is counted and dropped.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use model::{Key, Meta, Refusal, Resource, event};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::Instant;
use tracing::debug;

use crate::api::{Api, Virtual};
use crate::{clock, cluster};

const BACKLOG: usize = 1024;
/// The least time between two writes.
const SPACING: Duration = Duration::from_millis(20);
/// One object may have this many events at once, and then one in each [`REFILL`].
const BURST: u32 = 25;
const REFILL: Duration = Duration::from_secs(10);

/// Makes an event when its time comes, unless it turns out to concern nothing of the tenant's.
type Deferred = Box<dyn FnOnce() -> Option<Value> + Send>;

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
        Self { events, warnings: Mutex::default(), relayed: Mutex::default(), added: Notify::new() }
    }

    /// Tells the tenant of a refusal.
    pub fn warn(&self, resource: Resource, object: &Meta, refusal: &Refusal) {
        self.push(&self.warnings, event::warning(resource, object, refusal, clock::now()));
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
        loop {
            let warning = self.warnings.lock().pop_front();
            let relayed = || std::iter::from_fn(|| self.relayed.lock().pop_front()).find_map(|translate| translate());
            let Some(event) = warning.or_else(relayed) else {
                self.added.notified().await;
                continue;
            };
            let Ok(event) = serde_json::from_value(event).inspect_err(|_| self.count_dropped()) else { continue };
            if let Err(error) = self.write(&event, &mut allowances).await {
                self.count_dropped();
                debug!(%error, "could not record an event");
            }
        }
    }

    /// Reads first, so that a retry or a restart writes nothing twice.
    async fn write(&self, event: &Event, allowances: &mut Allowances) -> Result<(), cluster::Error> {
        let Event { metadata, involved_object, count, message, last_timestamp, .. } = event;
        let [namespace, name, uid] =
            [&metadata.namespace, &metadata.name, &involved_object.uid].map(|it| it.as_deref().unwrap_or_default());
        // That is where Kubernetes keeps the events of a cluster-wide object.
        let key = Key::new(if namespace.is_empty() { "default" } else { namespace }, name);
        let stored = self.events.fetch(&key).await?;
        if stored.as_ref().is_some_and(|stored| stored.field("count").as_i64() >= count.map(i64::from)) {
            return Ok(());
        } else if !allowances.spend(uid, Instant::now()) {
            self.count_dropped();
            return Ok(());
        }
        match stored {
            Some(_) => {
                self.events
                    .merge(&key, "", &json!({"count": count, "message": message, "lastTimestamp": last_timestamp}))
                    .await?
            }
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
        let (mut allowances, now) = (Allowances::default(), Instant::now());
        let mut spent = |uid, at| (0..100).filter(|_| allowances.spend(uid, at)).count();
        assert_eq!([spent("noisy", now), spent("other", now), spent("noisy", now + REFILL * 2)], [25, 25, 2]);
    }
}
