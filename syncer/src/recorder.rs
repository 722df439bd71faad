//! Writes events in the virtual cluster, in the background and at a bounded rate.
//!
//! Events are a courtesy: one that does not fit or can't be written is counted and dropped.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::Instant;
use tracing::debug;
use translate::json::Json;
use translate::pod::references;
use translate::{HostName, Kind, Meta, Refusal, event, marks};

use crate::cache::{Record, collection};
use crate::cluster::{self, Write};
use crate::context::Context;
use crate::metrics::Metrics;

const BACKLOG: usize = 1024;
/// The least time between two writes.
const SPACING: Duration = Duration::from_millis(20);
/// One object may have this many events at once, and then one in each [`REFILL`].
const BURST: u32 = 25;
const REFILL: Duration = Duration::from_secs(10);

pub struct Recorder {
    /// Kept apart, so that a flood of host events can't crowd out a refusal.
    warnings: Mutex<VecDeque<Value>>,
    relayed: Mutex<VecDeque<Arc<Record>>>,
    added: Notify,
    metrics: Arc<Metrics>,
}

impl Recorder {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { warnings: Mutex::default(), relayed: Mutex::default(), added: Notify::new(), metrics }
    }

    /// Tells the tenant of a refusal.
    pub fn warn(&self, kind: Kind, object: &Meta, refusal: &Refusal) {
        self.push(&self.warnings, event::warning(kind, object, refusal, Timestamp::now()));
    }

    /// Passes a host event on, if it turns out to be about one of the tenant's objects.
    pub fn relay(&self, event: Arc<Record>) {
        self.push(&self.relayed, event);
    }

    fn push<T>(&self, backlog: &Mutex<VecDeque<T>>, item: T) {
        let mut backlog = backlog.lock();
        if backlog.len() == BACKLOG {
            backlog.pop_front();
            self.metrics.error("event_dropped");
        }
        backlog.push_back(item);
        self.added.notify_one();
    }

    /// Writes the backlog, for ever.
    pub async fn run(&self, cx: &Context) {
        let mut allowances = Allowances::default();
        loop {
            let Some(event) = self.next(cx) else {
                self.added.notified().await;
                continue;
            };
            if let Err(error) = self.write(cx, &event, &mut allowances).await {
                self.metrics.error("event_dropped");
                debug!(%error, "could not record an event");
            }
        }
    }

    fn next(&self, cx: &Context) -> Option<Value> {
        let warning = self.warnings.lock().pop_front();
        warning
            .or_else(|| std::iter::from_fn(|| self.relayed.lock().pop_front()).find_map(|event| translate(cx, &event)))
    }

    /// Reads first, so that a retry or a restart writes nothing twice.
    async fn write(&self, cx: &Context, event: &Value, allowances: &mut Allowances) -> Result<(), cluster::Error> {
        let events = collection(Kind::Event, event["metadata"]["namespace"].text());
        let path = format!("{events}/{}", event["metadata"]["name"].text());
        let (path, write) = match cx.tenant.cluster.read_json(&path).await {
            Ok(stored) if stored["count"].as_u64() >= event["count"].as_u64() => return Ok(()),
            Ok(_) => (path, Write::merge_patch(&event.pick(&["count", "message", "lastTimestamp"]))),
            Err(error) if error.is_gone() => (events, Write::create(event)),
            Err(error) => return Err(error),
        };
        if allowances.spend(event["involvedObject"]["uid"].text(), Instant::now()) {
            cx.tenant.cluster.write(&path, write).await?;
            tokio::time::sleep(SPACING).await;
        } else {
            self.metrics.error("event_dropped");
        }
        Ok(())
    }
}

fn translate(cx: &Context, event: &Record) -> Option<Value> {
    let event = event.open();
    let subject = event.field("involvedObject");
    let (kind, copies, originals) = [
        (Kind::Pod, &cx.host.pods, &cx.tenant.pods),
        (Kind::Service, &cx.host.services, &cx.tenant.services),
        (Kind::PersistentVolumeClaim, &cx.host.claims, &cx.tenant.claims),
    ]
    .into_iter()
    .find(|(kind, ..)| subject["kind"] == kind.to_string())?;
    let copy =
        copies.get(&HostName::reported(subject["name"].text())).filter(|copy| subject["uid"] == copy.metadata.uid)?;
    let original = originals.get(&marks::original_key(&cx.settings, kind, &copy.metadata)?)?;
    (copy.metadata.annotation(marks::UID) == Some(&original.metadata.uid)).then_some(())?;

    let claims = references::claim_volumes(&original).filter_map(|(_, name)| {
        let key = original.metadata.key().sibling(&name);
        let claim = cx.tenant.claims.get(&key)?;
        crate::claims::copy_of(cx, &claim.metadata).map(|copy| (claim, copy))
    });
    let claims: Vec<_> = claims.collect();
    event::from_host(&cx.settings, kind, &event, &(original, copy), &claims)
}

/// For each object with recent events, when its allowance will be whole again.
#[derive(Default)]
struct Allowances(HashMap<u64, Instant>);

impl Allowances {
    fn spend(&mut self, uid: &str, now: Instant) -> bool {
        self.0.retain(|_, whole_at| *whole_at > now);
        let whole_at = self.0.entry(translate::fingerprint(&uid)).or_insert(now);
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
