//! Carries out [`translate::sleep::decide`]. Every replica does, since it needs neither the Lease
//! nor the virtual cluster.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use engine::cache::Cache;
use engine::cluster::{CallPriority, Error, Write};
use engine::{Builder, Engine, Handle, Host, Shared, clock};
use jiff::{SignedDuration, Timestamp};
use prometheus::IntGaugeVec;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;
use tracing::{info, warn};
use translate::fields::Json;
use translate::sleep::{self as plan, SleepStep, SleepView, State};
use translate::{HostName, Meta, Object, marks};

use crate::api_server::{Finder, Found};
use crate::controllers::Pods;
use crate::sleep::{Sleep, Status};
use crate::traffic::Traffic;
use crate::watches;

/// Before the control plane stops: time for the host to route to the syncer, and for the last
/// backups' reports.
const HAND_OVER: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(2);

pub struct Driver {
    sleep: Arc<Sleep>,
    name: HostName,
    after_idle: Option<SignedDuration>,
    started: Timestamp,
    sets: Arc<Cache<Host>>,
    chart_pods: Arc<Cache<Host>>,
    /// Not waited for: it needs the virtual cluster.
    pods: Handle<Pods>,
    /// Likewise.
    traffic: Traffic,
    states: IntGaugeVec,
}

impl Driver {
    /// `prefix` is what the names of the release's objects begin with.
    pub fn share(
        builder: &mut Builder,
        prefix: &str,
        after_idle: Option<SignedDuration>,
        pods: &Handle<Pods>,
        traffic: Traffic,
    ) -> Shared<Self> {
        let help = "1 for the state that the tenant is in, and 0 for the others.";
        let this = builder.share(|builder| {
            builder.watch(watches::HOST_PODS);
            Self {
                sleep: pods.sleep.tenant.clone(),
                name: HostName::reported(&format!("{prefix}-control-plane")),
                after_idle,
                started: clock::now(),
                sets: builder.watch(watches::CONTROL_PLANES),
                chart_pods: builder.watch(watches::CHART_PODS),
                pods: pods.clone(),
                traffic,
                states: builder.metrics.gauges(
                    "sleep_state",
                    help,
                    "state",
                    &State::ALL.map(State::as_label),
                ),
            }
        });
        for cache in [&this.sets, &this.chart_pods] {
            this.on(cache, |this, _| this.sleep.news.notify_one());
        }
        // Until the state is known, no call may take a sleeping API server for one that is down.
        this.pods.virtual_cluster().set_stopped(true);
        this
    }

    /// `streams` are those of the kubelet endpoint, each of which keeps the tenant in use.
    pub async fn run(
        this: Shared<Self>,
        engine: Arc<Engine>,
        streams: TaskTracker,
        mut finder: Finder,
    ) -> Infallible {
        // A control plane that has become ready, or has got its RBAC, shows that on these.
        for cache in [&this.sets, &this.chart_pods] {
            let health = engine.health.clone();
            cache.subscribe(move |_| health.retry_now());
        }
        this.ready().await;
        let mut has_disowned = false;
        let mut failures = 0_u32;
        loop {
            if !streams.is_empty() {
                this.sleep.note_use();
            }
            let set = this.sets.get(&this.name);
            let servers = set.as_ref().map(|set| this.servers(set));
            let is_waking = set.as_ref().map(State::of) == Some(State::Waking);
            let found = finder.find(&servers.unwrap_or_default(), is_waking).await;
            has_disowned &= !this.publish(set.as_ref(), found, &engine);
            let step = async {
                let Some(set) = &set else { return Ok(None) };
                let pause = this.step(set).await?;
                if !has_disowned {
                    this.disown().await?;
                    has_disowned = true;
                }
                Ok::<_, Error>(pause)
            };
            match CallPriority::Interactive.apply(step).await {
                Ok(pause) => {
                    failures = 0;
                    let pause = match found {
                        Found::Starting(interval) => Some(interval),
                        _ => pause,
                    };
                    let _ =
                        timeout(pause.unwrap_or(Duration::MAX), this.sleep.news.notified()).await;
                }
                Err(error) if error.is_stale() => {
                    drop(timeout(RETRY, this.sleep.news.notified()).await);
                }
                Err(error) => {
                    failures = failures.saturating_add(1);
                    if failures.is_power_of_two() {
                        warn!(%error, "could not take the next step of sleeping or waking");
                    }
                    sleep(RETRY).await;
                }
            }
        }
    }

    /// Tells the rest of the syncer what the StatefulSet shows. Returns whether the state has
    /// changed.
    fn publish(&self, set: Option<&Object>, found: Found, engine: &Engine) -> bool {
        let state = set.map_or(State::Awake, State::of);
        let api_server = match found {
            Found::Ready(address) => Some(address),
            _ => None,
        };
        let status = Status {
            state,
            api_server,
            expires: set.and_then(plan::expiry),
        };
        let before = self.sleep.publish(status).state;
        self.pods.virtual_cluster().set_stopped(state.lacks_api());
        for other in State::ALL {
            self.states
                .with_label_values(&[other.as_label()])
                .set((other == state).into());
        }
        if state != before {
            info!(state = state.as_label(), "the tenant's state has changed");
            if !state.lacks_api() {
                engine.replay();
            }
        }
        state != before
    }

    /// Returns how long to wait if nothing changes.
    async fn step(&self, set: &Object) -> Result<Option<Duration>, Error> {
        let step = self.decide(set);
        self.take_requests(
            set,
            State::of(set).lacks_api() || matches!(step, SleepStep::Stop(_)),
        )
        .await?;
        let patch = match step {
            SleepStep::Wait(pause) => return Ok(pause.map(SignedDuration::unsigned_abs)),
            SleepStep::Patch(patch) => patch,
            SleepStep::GiveUp(patch) => {
                warn!("a pod could not be stopped, so the tenant stays awake");
                patch
            }
            SleepStep::Stop(patch) => {
                sleep(HAND_OVER).await;
                if !matches!(self.decide(set), SleepStep::Stop(_)) {
                    return Ok(Some(Duration::ZERO));
                }
                patch
            }
        };
        self.sets.merge(&self.name, "", &patch).await?;
        Ok(Some(RETRY))
    }

    fn decide(&self, set: &Object) -> SleepStep {
        plan::decide(&SleepView {
            set,
            after_idle: self.after_idle,
            last_used: self.sleep.last_used(),
            started: self.started,
            has_caller: self.sleep.has_caller(),
            is_serving: self
                .servers(set)
                .iter()
                .any(|pod| pod.status.is_true("Ready")),
            has_pods: &|| self.pods.sleep.has_host_pods(|_| true),
            has_stopping_pods: &|| self.pods.sleep.has_host_pods(Meta::is_deleting),
            is_held: &|| Some(self.pods.holds_off_sleep()? || self.traffic.holds_off_sleep()?),
            now: clock::now(),
        })
    }

    /// Puts the syncer's pods behind the API's Service, or takes them out.
    async fn take_requests(&self, set: &Object, is_wanted: bool) -> Result<(), Error> {
        for pod in self.pods_of(set, "syncer") {
            if pod.metadata.label(marks::SERVES_API).is_some() != is_wanted {
                let patch = json!({"metadata": {"labels": {marks::SERVES_API: is_wanted.then_some("true")}}});
                let write = Write::merge_patch(&patch).intending(&pod.metadata.resource_version);
                self.chart_pods
                    .write(&HostName::reported(&pod.metadata.name), "", write)
                    .await?;
            }
        }
        Ok(())
    }

    /// After each change of state and each start, so that a crash can't leave it undone.
    async fn disown(&self) -> Result<(), Error> {
        let stored: Value = self
            .sets
            .cluster
            .get_as(&self.sets.path(&self.name, ""))
            .await?;
        if let Some(patch) = plan::disowning(&stored, "podsyncer") {
            self.sets.merge(&self.name, "", &patch).await?;
        }
        Ok(())
    }

    /// The control plane's pods that are there to stay.
    fn servers(&self, set: &Object) -> Vec<Object> {
        let is_stopping = State::of(set) == State::Asleep || !plan::is_observed(set);
        if is_stopping {
            Vec::new()
        } else {
            self.pods_of(set, "control-plane")
        }
    }

    fn pods_of(&self, set: &Object, component: &str) -> Vec<Object> {
        let chosen = self.chart_pods.select(|_, pod| {
            let meta = pod.metadata();
            !pod.deleting
                && meta.label(marks::COMPONENT) == Some(component)
                && meta.label(marks::RELEASE) == set.metadata.label(marks::RELEASE)
        });
        chosen.iter().map(|(_, pod)| pod.open()).collect()
    }
}
