//! One history: a seeded run of actions and disasters, and then calm.

mod disasters;
mod faults;
mod recovery;
mod replicas;
mod sleep;
mod steps;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::{Arc, Once};
use std::time::Duration;

use fake_api::Backup;
use fastrand::Rng;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use self::replicas::Replica;
use super::milestone::Milestone;
use super::scenario::{Feature, Scenario, pick};
use super::trace::Trace;
use super::world::{Clusters, IDENTITY, Side, World};
use super::{control_plane, daemon, host};
use crate::Options;

/// No call that is going to arrive takes longer.
pub const LONGEST_CALL: Duration = Duration::from_secs(10);

pub struct Outcome {
    /// The first invariant that was broken.
    pub violation: Option<String>,
    pub milestones: BTreeSet<Milestone>,
    pub trace: Trace,
}

thread_local! {
    static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
}

/// Plays a history, on a runtime and a clock of its own.
pub fn play(seed: u64, scenario: &Scenario) -> Outcome {
    // Here a panic ends only its task, and could go unnoticed. In a release it ends the process.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            print(panic);
        }));
    });
    HAS_PANICKED.set(false);
    // The daemon's jitter comes from this thread's generator.
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    runtime.block_on(async { History::begin(seed, scenario).await.run().await })
}

struct History<'a> {
    rng: Rng,
    scenario: &'a Scenario,
    world: World,
    options: Options,
    replicas: Vec<Replica>,
    /// How many processes have been started.
    starts: usize,
    /// The replica to which the webhooks' calls go, unless they are down.
    webhook_server: Option<usize>,
    /// The server that is down, and until when.
    outage: Option<(Side, Instant)>,
    backup: Backup,
    /// The identity ConfigMap as the operator's own backup has it.
    identity: Arc<Value>,
    /// Whether it has ever been deleted.
    has_lost_identity: bool,
}

impl<'a> History<'a> {
    /// Two clusters that have just been paired.
    async fn begin(seed: u64, scenario: &'a Scenario) -> Self {
        let mut rng = Rng::with_seed(seed);
        let clusters = Clusters::new(seed, scenario.ignores_delete_preconditions);
        clusters.furnish(scenario);
        host::policy::set(&clusters, scenario, None);
        faults::calm(&clusters);
        let world = World::new(clusters.clone(), scenario);
        world.checker().note(format!(
            "{} steps with {:?}",
            scenario.steps, scenario.features
        ));
        let pause = Duration::from_millis(pick(&mut rng, &[20, 300, 1500]));
        tokio::spawn(control_plane::run(
            clusters.clone(),
            scenario.clone(),
            world.written.clone(),
            rng.fork(),
            pause,
        ));

        let replicas = if scenario.has(Feature::Election) {
            2
        } else {
            1
        };
        let mut history = Self {
            rng,
            scenario,
            world,
            options: daemon::options_for(scenario),
            replicas: (0..replicas).map(|_| Replica::default()).collect(),
            starts: 0,
            webhook_server: scenario.has(Feature::Webhooks).then_some(0),
            outage: None,
            backup: clusters.virtual_cluster.back_up(),
            identity: Arc::default(),
            has_lost_identity: false,
        };
        if scenario.has(Feature::Sleep) {
            history.install_control_plane();
        }
        history.mend(Instant::now());
        sleep(Duration::from_secs(2)).await;
        history.identity = clusters
            .on_host("configmaps")
            .get(IDENTITY)
            .expect("the first start records the pairing");
        history.backup = clusters.virtual_cluster.back_up();
        history
    }

    async fn run(mut self) -> Outcome {
        self.suffer().await;
        if let Err(violation) = self.recover().await {
            self.world.checker().fail(violation);
        }
        let mut checker = self.world.checker();
        if HAS_PANICKED.take() {
            checker.fail("a task panicked".into());
        }
        let milestones = checker.milestones().clone();
        Outcome {
            violation: checker.violation.clone(),
            milestones,
            trace: checker.trace.clone(),
        }
    }

    /// Each history has its own mix, so that some are mostly about claims, and some have slow
    /// watches or a fast tenant.
    async fn suffer(&mut self) {
        let mix = steps::mix(self.scenario, &mut self.rng);
        let longest_pause = Duration::from_millis(pick(&mut self.rng, &[500, 1500, 3000]));
        faults::stormy(&self.world.clusters, self.scenario, &mut self.rng);

        for _ in 0..self.scenario.steps {
            let step = pick(&mut self.rng, &mix);
            self.take(step).await;
            sleep(longest_pause.mul_f64(self.rng.f64().powi(2))).await;
            self.mend(Instant::now());
            if self.has_failed() {
                return;
            }
        }
        // A crash would hide that the syncer has not noticed a restore, so some histories end with
        // a restore.
        if self.scenario.has(Feature::Restores) && self.rng.u8(..3) == 0 {
            self.restore().await;
        }
    }

    /// Ends the outage and starts the replicas, if that is due by `time`.
    fn mend(&mut self, time: Instant) {
        if let Some((side, _)) = self.outage.take_if(|(_, until)| *until <= time) {
            self.start_server(side);
        }
        if self.scenario.has(Feature::Sleep) && self.outage.is_none() {
            self.scale_control_plane();
        }
        self.start_replicas(time);
    }

    fn stop_server(&self, side: Side) {
        self.world
            .checker()
            .note(format!("{side:?}: the API server stops"));
        self.world.clusters.server(side).stop();
    }

    fn start_server(&self, side: Side) {
        self.world
            .checker()
            .note(format!("{side:?}: the API server is back"));
        self.world.clusters.server(side).start();
        self.world.written.notify_one();
    }

    fn has_failed(&self) -> bool {
        self.world.checker().violation.is_some()
    }
}
