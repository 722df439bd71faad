//! Writes events in the virtual cluster, in the background and at a bounded rate.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::mpsc;
use tracing::debug;
use translate::json::Json;
use translate::{Kind, Meta, Refusal, event};

use crate::cache::collection;
use crate::cluster::{Cluster, Write};
use crate::metrics::Metrics;

const BACKLOG: usize = 1024;
const SPACING: Duration = Duration::from_millis(20);

pub struct Recorder {
    events: mpsc::Sender<Value>,
    metrics: Arc<Metrics>,
}

impl Recorder {
    pub fn start(cluster: Arc<Cluster>, metrics: Arc<Metrics>) -> Self {
        let (events, mut backlog) = mpsc::channel::<Value>(BACKLOG);
        tokio::spawn(async move {
            while let Some(event) = backlog.recv().await {
                let path = collection(Kind::Event, event["metadata"]["namespace"].text());
                if let Err(error) = cluster.write(&path, Write::create(&event)).await {
                    debug!(%error, "could not record an event");
                }
                tokio::time::sleep(SPACING).await;
            }
        });
        Self { events, metrics }
    }

    /// Tells the tenant of a refusal. Events are a courtesy: one that can't be written is counted and dropped.
    pub fn warn(&self, kind: Kind, object: &Meta, refusal: &Refusal) {
        if self.events.try_send(event::warning(kind, object, refusal, Timestamp::now())).is_err() {
            self.metrics.error("event_dropped");
        }
    }
}
