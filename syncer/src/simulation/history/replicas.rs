//! The syncer's processes: how they start, crash, stop and lose touch with the host.

use std::time::Duration;

use tokio::time::Instant;

use super::History;
use super::disasters::as_new;
use crate::simulation::daemon::Daemon;
use crate::simulation::json::SYNCER;

/// One of the Deployment's pods.
pub struct Replica {
    pub daemon: Option<Daemon>,
    /// When the daemon is started again, if it is not running.
    restart_at: Instant,
}

impl Default for Replica {
    fn default() -> Self {
        Self {
            daemon: None,
            restart_at: Instant::now(),
        }
    }
}

impl History<'_> {
    /// Starts those that are due by `time`.
    pub(super) fn start_replicas(&mut self, time: Instant) {
        for at in 0..self.replicas.len() {
            if let Some(error) = self.replicas[at].daemon.as_ref().and_then(Daemon::exit) {
                self.replicas[at].daemon = None;
                self.answer_refusal(&error);
            }
            if self.replicas[at].daemon.is_none() && self.replicas[at].restart_at <= time {
                self.starts += 1;
                let user = format!("{SYNCER}-{}", self.starts);
                self.world
                    .checker()
                    .note(format!("replica {at} starts as {user}"));
                let seat = Some(format!("_seat{at}"));
                self.replicas[at].daemon = Some(Daemon::seated(
                    &self.world.clusters,
                    &user,
                    &self.options,
                    seat,
                ));
                self.route_webhooks();
            }
        }
    }

    /// Without the host's record, the right pairing may look wrong. The operator then puts the
    /// record back.
    fn answer_refusal(&mut self, error: &str) {
        self.world
            .checker()
            .note(format!("a replica exits: {error}"));
        let _ = self
            .world
            .clusters
            .on_host("configmaps")
            .create(as_new(&self.identity));
        if !self.has_lost_identity {
            self.world
                .checker()
                .fail(format!("the right pairing was refused: {error}"));
        }
    }

    pub(super) fn route_webhooks(&self) {
        let daemon = self
            .webhook_server
            .and_then(|at| self.replicas[at].daemon.as_ref());
        let client = daemon.map(|daemon| self.world.noting_refusals(daemon.webhooks()));
        self.world
            .clusters
            .virtual_cluster
            .set_webhook_client(client);
    }

    pub(super) fn crash_a_replica(&mut self) {
        let at = self.rng.usize(..self.replicas.len());
        let downtime = Duration::from_millis(self.rng.u64(..7500));
        self.crash(at, downtime);
    }

    pub(super) fn crash(&mut self, at: usize, downtime: Duration) {
        self.world.checker().note(format!("replica {at} crashes"));
        self.replicas[at] = Replica {
            daemon: None,
            restart_at: Instant::now() + downtime,
        };
    }

    /// One replica, which may be the leader, is out of action for about as long as the Lease lasts.
    pub(super) async fn force_failover(&mut self) {
        let at = self.rng.usize(..self.replicas.len());
        let length = Duration::from_millis(self.rng.u64(5000..40_000));
        let Some(daemon) = &self.replicas[at].daemon else {
            return;
        };
        match self.rng.u8(..3) {
            0 => {
                self.world
                    .checker()
                    .note(format!("replica {at} can't reach the host for {length:?}"));
                daemon.cut_off_host(length);
            }
            1 => {
                self.world.checker().note(format!("replica {at} resigns"));
                daemon.resign().await;
                self.crash(at, length);
            }
            _ => self.crash(at, length),
        }
    }
}
