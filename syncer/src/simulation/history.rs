//! One history: a seeded run of actions and disasters, and then calm.

mod disasters;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::{Arc, Once};
use std::time::Duration;

use fake_api::{Backup, Faults};
use fastrand::Rng;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::daemon::{Daemon, Pairing};
use super::invariants::{Milestone, SYNCER};
use super::tenant::{self, pick};
use super::trace::Trace;
use super::world::{Clusters, IDENTITY, Side, World};
use super::{control_plane, convergence, host};

const STEPS: usize = 150;
/// The longest that a single silent watch of the host can go unnoticed.
const LONGEST_WATCH: Duration = Duration::from_secs(605);
/// Longer than any other can, together with the grace period of an orphan.
const QUIET: Duration = Duration::from_secs(50);
/// How long the writes may go on once the faults are over.
const SETTLING: Duration = Duration::from_secs(400);
/// No call that is going to arrive takes longer.
const LONGEST_CALL: Duration = Duration::from_secs(10);

/// What the servers make of a delete's preconditions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Preconditions {
    Honoured,
    Ignored,
}

pub struct Outcome {
    /// The first invariant that was broken.
    pub violation: Option<String>,
    pub milestones: BTreeSet<Milestone>,
    pub trace: Trace,
}

thread_local! {
    static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
}

/// Plays the history of a seed, on a runtime and a clock of its own.
pub fn play(seed: u64, preconditions: Preconditions) -> Outcome {
    // Here a panic ends only its task, and could go unnoticed. In a release it ends the process.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            print(panic);
        }));
    });
    // The daemon's jitter comes from this thread's generator.
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async { History::begin(seed, preconditions).await.run().await })
}

struct History {
    rng: Rng,
    world: World,
    daemon: Option<Daemon>,
    /// When the daemon is started again, if it has crashed.
    restart_at: Instant,
    /// The server that is down, and until when.
    outage: Option<(Side, Instant)>,
    backup: Backup,
    /// The identity ConfigMap as the operator's own backup has it.
    identity: Arc<Value>,
}

/// One kind of step.
#[derive(Clone, Copy)]
enum Step {
    Tenant(fn(&Clusters, &mut Rng)),
    Host,
    Disaster,
}

impl History {
    /// Two clusters that have just been paired.
    async fn begin(seed: u64, preconditions: Preconditions) -> Self {
        let (mut rng, clusters) = (Rng::with_seed(seed), Clusters::new(seed, preconditions == Preconditions::Ignored));
        let world = World::new(clusters.clone());
        let pause = Duration::from_millis(pick(&mut rng, &[20, 300, 1500]));
        tokio::spawn(control_plane::run(clusters.clone(), world.written.clone(), rng.fork(), pause));
        set_faults(&clusters, calm);
        let daemon = Some(Daemon::start(&clusters, SYNCER, Pairing::default()));
        sleep(Duration::from_secs(2)).await;
        let identity = clusters.on_host("configmaps").get(IDENTITY).expect("the first start records the pairing");
        let backup = clusters.virtual_cluster.back_up();
        Self { rng, world, daemon, restart_at: Instant::now(), outage: None, backup, identity }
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
        Outcome { violation: checker.violation.clone(), milestones, trace: checker.trace.clone() }
    }

    /// Each history has its own mix, so that some are mostly about claims, and some have slow watches or a fast tenant.
    async fn suffer(&mut self) {
        let rng = &mut self.rng;
        let mut mix = Vec::new();
        for (step, weights) in [
            (Step::Tenant(tenant::act_on_a_pod), [2, 6, 12]),
            (Step::Tenant(tenant::act_on_a_claim), [1, 4, 10]),
            (Step::Tenant(tenant::act_on_a_volume), [1, 3, 6]),
            (Step::Tenant(tenant::act_on_a_service), [0, 2, 6]),
            (Step::Host, [1, 2, 4]),
            (Step::Disaster, [1, 1, 2]),
        ] {
            mix.extend(std::iter::repeat_n(step, pick(rng, &weights)));
        }
        let longest_pause = Duration::from_millis(pick(rng, &[500, 1500, 3000]));
        set_faults(&self.world.clusters, || stormy(rng));

        for _ in 0..STEPS {
            let clusters = &self.world.clusters;
            match pick(&mut self.rng, &mix) {
                Step::Tenant(act) if !clusters.virtual_cluster.is_down() => act(clusters, &mut self.rng),
                Step::Host if !clusters.host.is_down() => host::act(clusters, &mut self.rng),
                Step::Disaster => self.strike().await,
                _ => {}
            }
            sleep(longest_pause.mul_f64(self.rng.f64().powi(2))).await;
            self.mend(Instant::now());
            if self.world.checker().violation.is_some() {
                return;
            }
        }
        // A crash would hide that the syncer has not noticed a restore, so some histories end with a restore.
        if self.outage.is_none() && self.rng.u8(..3) == 0 {
            self.restore().await;
        }
    }

    /// With the faults over, both sides must converge and the writes must stop, even across a restart.
    async fn recover(&mut self) -> Result<(), String> {
        self.world.checker().note("the faults are over");
        set_faults(&self.world.clusters, calm);
        self.mend(Instant::now() + SETTLING);
        host::remove_foreign_pods(&self.world.clusters);
        sleep(LONGEST_WATCH).await;
        self.settle().await?;
        convergence::check(&self.world.clusters)?;
        if let Some(problem) = self.daemon.iter().flat_map(Daemon::problems).next() {
            return Err(format!("the syncer is not ready: {problem}"));
        }

        let writes = self.world.checker().writes;
        self.crash(Duration::ZERO);
        self.settle().await?;
        if self.world.checker().writes == writes { Ok(()) } else { Err("a restart of a settled cluster wrote".into()) }
    }

    async fn settle(&mut self) -> Result<(), String> {
        let (began, mut last_write) = (Instant::now(), Instant::now());
        while last_write.elapsed() < QUIET && self.world.checker().violation.is_none() {
            if began.elapsed() > SETTLING {
                return Err("writes never stop".into());
            }
            let writes = self.world.checker().writes;
            self.mend(Instant::now());
            sleep(Duration::from_secs(2)).await;
            if self.world.checker().writes != writes {
                last_write = Instant::now();
            }
        }
        Ok(())
    }
}

fn set_faults(clusters: &Clusters, mut faults: impl FnMut() -> Faults) {
    clusters.virtual_cluster.set_faults(faults());
    clusters.host.set_faults(faults());
}

/// Even a healthy call takes time. If none passed, a loop of calls would hold the clock still for ever.
fn calm() -> Faults {
    Faults { latency: Duration::from_millis(5), ..Faults::default() }
}

fn stormy(rng: &mut Rng) -> Faults {
    let chance = pick(rng, &[0.0, 0.01, 0.04]);
    Faults {
        latency: Duration::from_millis(pick(rng, &[10, 100, 600])),
        lost_requests: chance,
        lost_replies: chance,
        refusals: chance,
        late_deletes: pick(rng, &[0.0, 0.2, 0.5]),
        delete_delay: LONGEST_CALL.mul_f64(0.9),
        watch_lag: Duration::from_millis(pick(rng, &[0, 2000, 12_000])),
        broken_watches: pick(rng, &[0.0, 0.1, 0.4]),
        short_pages: 0.2,
    }
}
