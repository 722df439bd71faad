//! Waits for a tenant's parts, tells the operator what holds them up, and gives up early on what
//! won't mend itself.

mod events;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{Event, Pod};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use translate::json::Json;
use translate::marks;

use self::events::Awaited;
use crate::error::{Result, require, unmet};
use crate::host::Place;
use crate::objects::Metadata;
use crate::tenant::Tenant;
use crate::trouble::{self, Trouble};

/// The bounds of the pause between two probes.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How often the pods and events are read for troubles.
const TROUBLE_INTERVAL: Duration = Duration::from_secs(2);
const PROBE_LIMIT: Duration = Duration::from_secs(20);
/// A step that is this quick has its passing troubles left unsaid.
const QUIET: Duration = Duration::from_secs(8);
/// How long a pod may have a lasting trouble. A registry may fail once, and an upgrade takes a
/// moment to replace a pod.
const PATIENCE: Duration = Duration::from_secs(20);

/// One command's waiting.
pub struct Wait<'a> {
    place: &'a Place,
    /// The limit for each step.
    pub limit: Duration,
    /// Selectors for the pods whose troubles count.
    pub pods: Vec<String>,
    lasting_since: BTreeMap<String, Instant>,
    /// The UIDs of pods that an earlier run left, and that are about to be replaced.
    old_pods: BTreeSet<String>,
    /// The events from before, by UID and version; none until they were first listed.
    old_events: Option<BTreeSet<String>>,
    said: BTreeSet<String>,
}

impl<'a> Wait<'a> {
    pub fn new(place: &'a Place, limit: Duration) -> Self {
        Self {
            place,
            limit,
            pods: Vec::new(),
            lasting_since: BTreeMap::default(),
            old_pods: BTreeSet::default(),
            old_events: None,
            said: BTreeSet::default(),
        }
    }

    /// From now on, only these components' troubles count.
    pub fn on(&mut self, components: &[&str]) -> &mut Self {
        self.pods = components
            .iter()
            .map(|component| self.place.selector(component))
            .collect();
        self
    }

    /// The pods that a component has now don't count from here on, however long it takes to replace
    /// them.
    pub async fn disregard(&mut self, component: &str) -> Result<()> {
        let pods = self
            .place
            .objects::<Pod>()
            .list(&self.place.selector(component))
            .await?;
        self.old_pods.extend(
            pods.iter()
                .map(|pod| pod["metadata"]["uid"].text().to_owned()),
        );
        Ok(())
    }

    /// Repeats `probe` until it succeeds. Its error says what is still missing.
    pub async fn until<T>(
        &mut self,
        what: &str,
        mut probe: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        let start = Instant::now();
        let mut looked = Instant::now();
        let mut troubles = Vec::new();
        loop {
            let probed = Instant::now();
            let last = match timeout(PROBE_LIMIT, probe()).await {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(error)) => error.to_string(),
                Err(_) => "no answer in time".into(),
            };
            // The pause adds little to a short wait, and a long or costly one spares the host.
            let pause = (start.elapsed() / 25).max(probed.elapsed() * 2);
            if looked.elapsed() > TROUBLE_INTERVAL {
                troubles = timeout(PROBE_LIMIT, self.troubles())
                    .await
                    .unwrap_or_default();
                looked = Instant::now();
                self.judge(&troubles, start.elapsed() > QUIET)?;
            }
            let cause = troubles.first().map_or(&last, |(_, trouble)| &trouble.text);
            require!(
                start.elapsed() < self.limit,
                "gave up waiting for {what} after {}s: {cause}",
                self.limit.as_secs()
            );
            sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }

    fn judge(&mut self, troubles: &[(String, Trouble)], is_slow: bool) -> Result<()> {
        for (uid, Trouble { text, is_lasting }) in troubles {
            if *is_lasting
                && self
                    .lasting_since
                    .entry(uid.clone())
                    .or_insert_with(Instant::now)
                    .elapsed()
                    > PATIENCE
            {
                return Err(unmet!("{text}"));
            } else if is_slow && self.said.insert(text.clone()) {
                self.place.say(format!("  still waiting: {text}"));
            }
        }
        Ok(())
    }

    /// What is wrong now, each with its object's UID. A failure to look shows in the probe too.
    pub async fn troubles(&mut self) -> Vec<(String, Trouble)> {
        let mut found = Vec::new();
        let mut awaited = Awaited::default();
        for selector in &self.pods {
            let mut pods = self
                .place
                .objects::<Pod>()
                .list(selector)
                .await
                .unwrap_or_default();
            pods.retain(|pod| !self.old_pods.contains(pod["metadata"]["uid"].text()));
            for pod in &pods {
                awaited.add_pod(pod);
            }
            // An older one may be what an upgrade is replacing.
            let newest = pods
                .iter()
                .max_by_key(|pod| pod["metadata"]["creationTimestamp"].text());
            found.extend(newest.and_then(|pod| {
                Some((pod["metadata"]["uid"].text().to_owned(), trouble::of(pod)?))
            }));
        }
        let events = self.new_events().await;
        if events.iter().any(|it| it["reason"] == events::REFUSED) {
            for selector in &self.pods {
                awaited.add_controllers(self.place, selector).await;
            }
        }
        for event in events.iter().filter(|it| awaited.is_held_up_by(it)) {
            let object = event["involvedObject"].name();
            let trouble = Trouble {
                text: format!("{object}: {}", event["message"].text()),
                is_lasting: false,
            };
            found.push((version(event), trouble));
        }
        found
    }

    /// The events since the first look.
    async fn new_events(&mut self) -> Vec<Value> {
        let events = self.place.objects::<Event>().list("").await;
        let mut events = events.unwrap_or_default();
        let old = self
            .old_events
            .get_or_insert_with(|| events.iter().map(version).collect());
        events.retain(|event| !old.contains(&version(event)));
        events
    }

    /// Waits until the control plane's pods are up to date and ready.
    pub async fn for_control_plane(&mut self, tenant: &Tenant) -> Result<()> {
        let place = self.place;
        let name = tenant.control_plane()?.object_name();
        let probe =
            async || rolled_out(place, &place.objects::<StatefulSet>().get(name).await?).await;
        self.on(&["control-plane"])
            .until("the control plane", probe)
            .await
    }

    /// Likewise for the syncer's.
    pub async fn for_syncer(&mut self, tenant: &Tenant) -> Result<()> {
        let place = self.place;
        let name = tenant.syncer.object_name();
        let probe =
            async || rolled_out(place, &place.objects::<Deployment>().get(name).await?).await;
        self.on(&["syncer"]).until("the syncer", probe).await
    }

    /// Waits until no pod matches a selector.
    pub async fn for_no_pods(&mut self, selector: &str) -> Result<()> {
        let pods = self.place.objects::<Pod>();
        let probe = async || match pods.list_metadata(selector).await?.first() {
            Some(pod) => Err(unmet!("the pod {} is still there", pod.object_name())),
            None => Ok(()),
        };
        self.on(&[]).until("pods to stop", probe).await
    }
}

/// An event that happens again keeps its UID.
fn version(event: &Value) -> String {
    let metadata = &event["metadata"];
    format!("{}/{}", metadata["uid"], metadata["resourceVersion"])
}

/// Succeeds if a Deployment or StatefulSet has all its pods, and no others.
async fn rolled_out(place: &Place, workload: &Value) -> Result<()> {
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    let status = &workload["status"];
    let wanted = count(&workload["spec"]["replicas"]);
    require!(
        count(&status["observedGeneration"]) >= count(&workload["metadata"]["generation"])
            && count(&status["updatedReplicas"]) == wanted,
        "{} has yet to create its new pods",
        workload.object_name()
    );
    // The status lags behind a pod that was just deleted.
    let pods = place
        .objects::<Pod>()
        .list(&place.selector(workload.label(marks::COMPONENT)))
        .await?;
    let live: Vec<_> = pods
        .iter()
        .filter(|pod| !matches!(pod["status"]["phase"].text(), "Failed" | "Succeeded"))
        .collect();
    let ready = live.iter().filter(|pod| pod.is_ready()).count();
    require!(
        ready == live.len() && ready as u64 == wanted,
        "{ready} of {}'s {} pods are ready",
        workload.object_name(),
        live.len()
    );
    Ok(())
}
