//! Runs the watches, and takes keys from the queue: to reconcile them as the leader, and to let
//! them go on standby.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio_util::task::TaskTracker;

use crate::cache::Reflector;
use crate::cluster::CallPriority;
use crate::controller::{Controller, Erased, Handle, Reconcile, Request};
use crate::error::ClusterChanged;
use crate::events::Recorder;
use crate::health::Health;
use crate::identity::Identity;
use crate::lease::Term;
use crate::metrics::Metrics;
use crate::queue::{Action, Priority, WorkItem, WorkQueue};
use crate::signal::Signal;

/// How many reconciles run at once.
const CONCURRENCY: usize = 64;

/// Every cache and controller of one virtual cluster.
pub struct Engine {
    /// Readiness, to which each cache reports.
    pub health: Health,
    /// The reconciles that are running, which a shutdown waits for.
    pub running: TaskTracker,
    pub(crate) caches: Vec<Arc<dyn Reflector>>,
    pub(crate) controllers: Vec<Arc<dyn Erased>>,
    pub(crate) work: Arc<WorkQueue<Request>>,
    pub(crate) states_changed: Signal,
    /// The keys of controllers whose caches are still loading.
    waiting: Mutex<BTreeMap<Request, Priority>>,
    /// The controllers that lack an API. Their keys are dropped, since it may never come.
    suspended: Mutex<BTreeSet<usize>>,
    identity: Arc<Identity>,
    recorder: Arc<Recorder>,
    metrics: Arc<Metrics>,
}

impl Engine {
    pub(crate) fn new(
        identity: Arc<Identity>,
        recorder: Arc<Recorder>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let work = Arc::new(WorkQueue::new(CONCURRENCY));
        Self {
            health: Health::default(),
            running: TaskTracker::default(),
            caches: Vec::new(),
            controllers: Vec::new(),
            work,
            states_changed: Signal::default(),
            waiting: Mutex::default(),
            suspended: Mutex::default(),
            identity,
            recorder,
            metrics,
        }
    }

    /// Keeps the caches current, and lets each controller go on once its own are ready. Dropping it
    /// stops the watches.
    pub async fn watch(&self) -> Infallible {
        let mut changes = self.states_changed.subscribe();
        let _watches: JoinSet<_> = self
            .caches
            .iter()
            .map(|cache| {
                cache
                    .clone()
                    .run(&self.health, &self.recorder, self.states_changed.clone())
            })
            .collect();
        loop {
            let _ = changes.recv().await;
            self.resume();
        }
    }

    fn resume(&self) {
        let resumed: Vec<usize> = self
            .suspended
            .lock()
            .iter()
            .copied()
            .filter(|at| self.controllers[*at].is_ready())
            .collect();
        self.suspended.lock().retain(|at| !resumed.contains(at));
        if !resumed.is_empty() {
            self.replay();
        }
        for at in resumed {
            self.controllers[at].started();
        }
        self.waiting.lock().retain(|request, priority| {
            let is_ready = self.controllers[request.controller].is_ready();
            if is_ready {
                self.work.add(request.clone(), *priority);
            }
            !is_ready
        });
    }

    /// Reconciles for as long as it is polled and the term lasts. It ends only if the virtual
    /// cluster is another.
    pub async fn lead(&self, term: &Arc<Term>) -> ClusterChanged {
        self.resume();
        let start = async {
            let mut restored = self.identity.namespaces.cluster.restored.subscribe();
            loop {
                self.controllers
                    .iter()
                    .for_each(|controller| controller.started());
                let _ = restored.recv().await;
            }
        };
        let reconcile = async {
            loop {
                let item = self.work.next().await;
                if let Err(changed) = self.identity.check_cached() {
                    return changed;
                }
                self.start_if(self.controllers[item.key.controller].is_ready(), item, term);
            }
        };
        tokio::select! {
            biased;
            changed = start => changed,
            changed = reconcile => changed,
            Some(never) = term.bound(self.recorder.run()) => match never {},
        }
    }

    /// Reconciles one controller's keys, whether or not its caches are ready, and no other's.
    pub async fn lead_only<C: Controller>(
        &self,
        handle: &Handle<C>,
        term: &Arc<Term>,
    ) -> Infallible {
        loop {
            let item = self.work.next().await;
            self.start_if(item.key.controller == handle.queue.controller, item, term);
        }
    }

    /// Keeps the queue empty while another replica leads.
    pub async fn stand_by(&self) -> Infallible {
        loop {
            let item = self.work.next().await;
            self.controllers[item.key.controller].forget(&item.key.key);
            self.work.done(item, Action::default());
        }
    }

    /// Queues every object again, since a replica that did not lead can't know what was left
    /// undone.
    pub fn replay(&self) {
        self.caches.iter().for_each(|cache| cache.replay());
    }

    /// The metrics in Prometheus' text format.
    pub fn metrics_page(&self) -> prometheus::Result<String> {
        for (priority, depth) in self.work.depths() {
            self.metrics
                .queue_depth
                .with_label_values(&[priority.name()])
                .set(depth.try_into().unwrap_or(i64::MAX));
        }
        self.controllers
            .iter()
            .for_each(|controller| controller.update_metrics());
        prometheus::TextEncoder::new().encode_to_string(&self.metrics.registry.gather())
    }

    fn start_if(&self, may_start: bool, mut item: WorkItem<Request>, term: &Arc<Term>) {
        if !may_start {
            let Request { controller, key } = &item.key;
            if self.controllers[*controller].lacks_api() {
                self.controllers[*controller].forget(key);
                self.suspended.lock().insert(*controller);
            } else {
                self.waiting.lock().insert(item.key.clone(), item.priority);
            }
            return self.work.done(item, Action::default());
        }
        let controller = self.controllers[item.key.controller].clone();
        let work = self.work.clone();
        let metrics = self.metrics.clone();
        let identity = self.identity.clone();
        let running = self.running.clone();
        let term = term.clone();
        self.running.spawn(async move {
            let rounds = async {
                loop {
                    let memory = &identity.namespaces.cluster.memory;
                    let _reserved = memory
                        .reserve_work(controller.parsed_size(&item.key.key))
                        .await;
                    let action = reconcile(&*controller, &item, &metrics).await;
                    // What must hold for the first round must hold for each.
                    if running.is_closed()
                        || identity.check_cached().is_err()
                        || !work.extend(&mut item, action)
                    {
                        return action;
                    }
                }
            };
            let cut_short = Action {
                requeue_after: Some(Duration::from_secs(1)),
                ..Action::default()
            };
            let action = term.bound(rounds).await.unwrap_or(cut_short);
            work.done(item, action);
        });
    }
}

async fn reconcile(
    controller: &dyn Erased,
    item: &WorkItem<Request>,
    metrics: &Arc<Metrics>,
) -> Action {
    let priority = if item.priority == Priority::Interactive {
        CallPriority::Interactive
    } else {
        CallPriority::Ordinary
    };
    let run = Reconcile {
        since: item.since,
        failures: item.failures,
        ..Reconcile::new(controller.kind(), item.key.key.clone(), metrics)
    };
    if let Err(error) = priority.apply(controller.reconcile(&run)).await {
        run.failed(&error);
    }
    run.action.into_inner()
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.caches.iter().for_each(|cache| cache.unsubscribe_all());
    }
}
