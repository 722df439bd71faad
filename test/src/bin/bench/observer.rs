//! Watches a cluster's pods, and notes when each first shows what a measurement waits for.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use podsyncer_lab::Api;
use podsyncer_lab::objects::Fields;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fact {
    Exists,
    Bound,
    Running,
    Debugged,
    Deleted,
}

/// Pods go by their virtual name alone, so a measurement never uses one twice.
#[derive(Default)]
pub struct Observer {
    seen: Mutex<HashMap<(Fact, String), Instant>>,
    changed: Condvar,
}

impl Observer {
    /// Watches until the observer is dropped.
    pub fn start(api: &Api) -> Result<Arc<Self>> {
        let mut version = api.get("/api/v1/pods?limit=1")?["metadata"]["resourceVersion"]
            .text()
            .to_owned();
        let observer = Arc::new(Self::default());
        let api = api.clone();
        let weak = Arc::downgrade(&observer);
        std::thread::spawn(move || while follow(&api, &weak, &mut version).is_some() {});
        Ok(observer)
    }

    /// When the fact was first seen, waiting for that if need be.
    pub fn when(&self, fact: Fact, pod: &str) -> Result<Instant> {
        let key = (fact, pod.to_owned());
        let seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self
            .changed
            .wait_timeout_while(seen, Duration::from_secs(900), |seen| {
                !seen.contains_key(&key)
            });
        let (seen, _) = waited.unwrap_or_else(PoisonError::into_inner);
        seen.get(&key)
            .copied()
            .with_context(|| format!("pod {pod} never became {fact:?}"))
    }

    /// The time from the start of a write to the fact.
    pub fn time(
        &self,
        fact: Fact,
        pod: &str,
        write: impl FnOnce() -> Result<Value>,
    ) -> Result<Duration> {
        let began = Instant::now();
        write()?;
        Ok(self.when(fact, pod)? - began)
    }

    fn note(&self, pod: &Value, now: Instant) {
        let name = pod["metadata"]["name"]
            .text()
            .split("-x-")
            .next()
            .unwrap_or_default();
        let facts = [
            (Fact::Exists, true),
            (Fact::Bound, !pod["spec"]["nodeName"].is_null()),
            (Fact::Running, pod["status"]["phase"] == "Running"),
            (
                Fact::Debugged,
                !pod["spec"]["ephemeralContainers"].is_null(),
            ),
            (
                Fact::Deleted,
                !pod["metadata"]["deletionTimestamp"].is_null(),
            ),
        ];
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        for (fact, _) in facts.into_iter().filter(|(_, holds)| *holds) {
            seen.entry((fact, name.to_owned())).or_insert(now);
        }
        self.changed.notify_all();
    }
}

/// Follows one watch to its end. None means that there is no use in another.
fn follow(api: &Api, observer: &Weak<Observer>, version: &mut String) -> Option<()> {
    for event in api
        .watch(&format!("/api/v1/pods?resourceVersion={version}"))
        .ok()?
        .map_while(Result::ok)
    {
        if event["type"] == "ERROR" {
            eprintln!(
                "the benchmark's own watch ended: {}",
                event["object"]["message"]
            );
            return None;
        }
        observer.upgrade()?.note(&event["object"], Instant::now());
        event["object"]["metadata"]["resourceVersion"]
            .text()
            .clone_into(version);
    }
    Some(())
}
