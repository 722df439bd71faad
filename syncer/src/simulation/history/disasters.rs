//! Crashes, outages, restores and an operator's mistakes, and how each of them ends.

use std::time::Duration;

use fake_api::Server;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{History, LONGEST_CALL};
use crate::simulation::daemon::{Daemon, Pairing};
use crate::simulation::invariants::{MISPAIRED, Milestone, SYNCER};
use crate::simulation::json::{is_deleting, is_foreign, name, phase};
use crate::simulation::tenant::pick;
use crate::simulation::world::{CLAIMS, Clusters, IDENTITY, PAIRING, Side};

impl History {
    pub(super) async fn strike(&mut self) {
        let side = pick(&mut self.rng, &[Side::Virtual, Side::Virtual, Side::Host]);
        let length = Duration::from_millis(self.rng.u64(..15_000));
        match self.rng.u8(..16) {
            0..3 => self.crash(length / 2),
            // What follows needs both servers.
            _ if self.outage.is_some() => {}
            3..5 => self.begin_outage(side, length),
            5..8 => self.lose_pods_in_an_outage(length).await,
            8 => {
                self.world.checker().note(format!("{side:?}: compaction"));
                self.world.clusters.server(side).compact();
            }
            9..11 => {
                self.world.checker().note("backup");
                self.backup = self.world.clusters.virtual_cluster.back_up();
            }
            11..13 => self.restore().await,
            13 => drop(self.world.clusters.on_host("configmaps").delete(IDENTITY, None)),
            _ => self.start_mispaired().await,
        }
    }

    pub(super) fn crash(&mut self, downtime: Duration) {
        self.world.checker().note("the syncer crashes");
        self.daemon = None;
        self.restart_at = Instant::now() + downtime;
    }

    fn begin_outage(&mut self, side: Side, length: Duration) {
        self.world.checker().note(format!("{side:?}: the API server stops"));
        self.world.clusters.server(side).stop();
        self.outage = Some((side, Instant::now() + length));
    }

    /// A node fails that had both the virtual API server and the tenant's pods. This is what checkpoints are for.
    async fn lose_pods_in_an_outage(&mut self, length: Duration) {
        // A quiet spell first, in which pods come to run and be saved.
        sleep(Duration::from_secs(5)).await;
        self.begin_outage(Side::Virtual, length);
        let pods = self.world.clusters.on_host("pods");
        for pod in pods.list().iter().filter(|pod| !is_foreign(pod)) {
            pods.delete(name(pod), pick(&mut self.rng, &[None, Some(0)])).unwrap();
        }
    }

    /// Restores the virtual cluster's etcd. That takes longer than any call.
    pub(super) async fn restore(&mut self) {
        self.begin_outage(Side::Virtual, LONGEST_CALL);
        sleep(LONGEST_CALL).await;
        let mut checker = self.world.checker();
        checker.note("restore");
        checker.around_restore(|| self.world.clusters.virtual_cluster.restore(&self.backup));
    }

    /// Ends the outage and starts the daemon, if that is due by `time`.
    pub(super) fn mend(&mut self, time: Instant) {
        if let Some((side, _)) = self.outage.take_if(|(_, until)| *until <= time) {
            self.world.checker().note(format!("{side:?}: the API server is back"));
            self.world.clusters.server(side).start();
            self.world.written.notify_one();
        }
        if let Some(error) = self.daemon.as_ref().and_then(Daemon::exit) {
            self.daemon = None;
            self.answer_refusal(&error);
        }
        if self.daemon.is_none() && self.restart_at <= time {
            self.world.checker().note("the syncer starts");
            self.daemon = Some(Daemon::start(&self.world.clusters, SYNCER, Pairing::default()));
        }
    }

    /// Without the host's record, the right pairing may look wrong. The operator then puts the record back.
    fn answer_refusal(&self, error: &str) {
        self.world.checker().note(format!("the syncer exits: {error}"));
        if self.world.clusters.on_host("configmaps").create(as_new(&self.identity)).is_err() {
            self.world.checker().fail(format!("the right pairing was refused: {error}"));
        }
    }

    /// Someone starts a second syncer under another name, or against another namespace or cluster. It would take all
    /// that runs for lost, so it must write nothing.
    async fn start_mispaired(&mut self) {
        let (mut clusters, mut pairing) = (self.world.clusters.clone(), Pairing::default());
        let others = Clusters::new(self.rng.u64(u64::from(u32::MAX)..), false);
        let has_identity = clusters.on_host("configmaps").get(IDENTITY).is_some();
        let mistake = pick(&mut self.rng, &["name", "namespace", "host", "virtual cluster"]);
        match mistake {
            "name" => pairing.name = "typo",
            "namespace" => pairing.host_namespace = "default",
            "host" => clusters.host = others.host.clone(),
            _ if has_identity => clusters.virtual_cluster = others.virtual_cluster.clone(),
            _ => return,
        }
        self.world.checker().note(format!("a second syncer starts with another {mistake}"));

        // What has started is reason enough to refuse, even if the tenant has deleted its record of the pairing.
        let leases = self.world.clusters.virtual_cluster.api("leases", "kube-system");
        let record = leases.get(PAIRING).filter(|_| has_lasting_workload(&self.world.clusters) && self.rng.bool());
        record.as_ref().inspect(|_| drop(leases.delete(PAIRING, None)));

        let daemon = Daemon::start(&clusters, MISPAIRED, pairing);
        let give_up_at = Instant::now() + LONGEST_CALL;
        while daemon.exit().is_none() && Instant::now() < give_up_at {
            sleep(Duration::from_millis(200)).await;
        }
        self.world.checker().milestones().extend(daemon.exit().map(|_| Milestone::PairingRefused));
        if [others.virtual_cluster, others.host].iter().flat_map(Server::writes).any(|it| &*it.user == MISPAIRED) {
            self.world.checker().fail(format!("wrote under a wrong pairing, to another {mistake}"));
        }
        record.inspect(|record| drop(leases.create(as_new(record))));
    }
}

/// Whether the virtual cluster has a started pod or a bound claim that stays for as long as the tenant does nothing.
fn has_lasting_workload(clusters: &Clusters) -> bool {
    clusters.in_virtual("pods").list().iter().any(|pod| is_foreign(pod))
        || clusters.in_virtual(CLAIMS).list().iter().any(|claim| phase(claim) == "Bound" && !is_deleting(claim))
}

/// An object as it is sent to create it again.
fn as_new(object: &Value) -> Value {
    let mut object = object.clone();
    object["metadata"]["resourceVersion"] = json!(null);
    object
}
