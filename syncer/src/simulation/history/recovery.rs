//! The end of a history. With the faults over, both sides must converge and the writes must stop,
//! even across a restart.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{History, faults};
use crate::simulation::daemon::Daemon;
use crate::simulation::json::items;
use crate::simulation::world::MACHINE_ADDRESS;
use crate::simulation::{convergence, host};

/// The longest that it may take for a watch to break, and to be replaced.
const LONGEST_SILENCE: Duration = Duration::from_secs(240);
/// Longer than any lag, deadline or retry, together with the grace period of an orphan.
const QUIET: Duration = Duration::from_secs(50);
/// Longer than a start takes, together with that grace period.
const QUIET_AFTER_START: Duration = Duration::from_secs(15);
/// How long the writes may go on once the faults are over.
const SETTLING: Duration = Duration::from_secs(400);
const POLL_INTERVAL: Duration = Duration::from_secs(2);

impl History<'_> {
    pub(super) async fn recover(&mut self) -> Result<(), String> {
        let clusters = self.world.clusters.clone();
        self.world.checker().note("the faults are over");
        faults::calm(&clusters);
        host::policy::set(&clusters, self.scenario, None);
        self.mend(Instant::now() + SETTLING);
        self.wake();
        host::remove_foreign_pods(&clusters);

        let deadline = Instant::now() + LONGEST_SILENCE;
        let has_broken_watch =
            || clusters.host.has_broken_watch() || clusters.virtual_cluster.has_broken_watch();
        while has_broken_watch() && Instant::now() < deadline {
            self.pass_time().await;
        }
        self.settle(QUIET).await?;
        // A replica that was cut off from the host may not have replaced its watches yet.
        while (self.first_problem().is_some() || self.awaits_trial())
            && Instant::now() < deadline
            && !self.has_failed()
        {
            self.settle(QUIET_AFTER_START).await?;
        }
        convergence::check(&clusters, self.scenario, self.world.checker().milestones())?;
        if let Some(problem) = self.first_problem() {
            return Err(format!("the syncer is not ready: {problem}"));
        }

        let writes = self.world.checker().writes;
        for at in 0..self.replicas.len() {
            self.crash(at, Duration::ZERO);
        }
        self.settle(QUIET_AFTER_START).await?;
        if self.world.checker().writes == writes {
            Ok(())
        } else {
            Err("a restart of a settled cluster wrote".into())
        }
    }

    fn first_problem(&self) -> Option<String> {
        self.replicas
            .iter()
            .filter_map(|replica| replica.daemon.as_ref())
            .flat_map(Daemon::problems)
            .next()
    }

    /// Whether a Node has yet to show its machine's address. Each trial that a fault spoils puts
    /// the next further off.
    fn awaits_trial(&self) -> bool {
        let nodes = self.world.clusters.in_virtual("nodes").list();
        nodes.iter().any(|node| {
            items(&node["status"]["addresses"])
                .iter()
                .all(|it| it["address"] != MACHINE_ADDRESS)
        })
    }

    async fn settle(&mut self, quiet: Duration) -> Result<(), String> {
        let began = Instant::now();
        let mut last_write = began;
        while last_write.elapsed() < quiet && !self.has_failed() {
            if began.elapsed() > SETTLING {
                return Err("writes never stop".into());
            }
            let writes = self.world.checker().writes;
            self.pass_time().await;
            if self.world.checker().writes != writes {
                last_write = Instant::now();
            }
        }
        Ok(())
    }

    pub(super) async fn pass_time(&mut self) {
        self.mend(Instant::now());
        sleep(POLL_INTERVAL).await;
    }
}
