//! Outages, restores and an operator's mistakes.

use std::time::Duration;

use fake_api::Server;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{History, LONGEST_CALL};
use crate::simulation::daemon::{Daemon, Pairing};
use crate::simulation::invariants::MISPAIRED;
use crate::simulation::json::{is_deleting, is_foreign, mark, name, original_uid, phase};
use crate::simulation::milestone::Milestone;
use crate::simulation::scenario::{Feature, pick};
use crate::simulation::world::{CLAIMS, Clusters, IDENTITY, PAIRING, Side};

impl History<'_> {
    /// One disaster at a time is all that the checks of the next can allow for.
    fn has_both_servers(&self) -> bool {
        !self.world.clusters.virtual_cluster.is_down() && !self.world.clusters.host.is_down()
    }

    pub(super) async fn interrupt_a_server(&mut self) {
        let side = pick(&mut self.rng, &[Side::Virtual, Side::Virtual, Side::Host]);
        let length = Duration::from_millis(self.rng.u64(..15_000));
        match self.rng.u8(..6) {
            _ if !self.has_both_servers() => {}
            0 => {
                self.world.checker().note(format!("{side:?}: compaction"));
                self.world.clusters.server(side).compact();
            }
            1..4 if self.scenario.has(Feature::Pods) => self.lose_pods_in_an_outage(length).await,
            _ => self.begin_outage(side, length),
        }
    }

    fn begin_outage(&mut self, side: Side, length: Duration) {
        self.stop_server(side);
        self.outage = Some((side, Instant::now() + length));
    }

    /// A node fails that had both the virtual API server and the tenant's pods. This is what
    /// checkpoints are for.
    async fn lose_pods_in_an_outage(&mut self, length: Duration) {
        // A quiet spell first, in which pods come to run and be saved.
        sleep(Duration::from_secs(5)).await;
        self.begin_outage(Side::Virtual, length);
        let pods = self.world.clusters.on_host("pods");
        for pod in pods
            .list()
            .iter()
            .filter(|pod| !original_uid(pod).is_empty())
        {
            pods.delete(name(pod), pick(&mut self.rng, &[None, Some(0)]))
                .unwrap();
        }
    }

    /// None is taken while a Service is parked. Only its copy on the host can vouch for the spec to
    /// turn back to, so if that is gone by the time of a restore, the Service stays an
    /// ExternalName.
    pub(super) fn back_up(&mut self) {
        let services = self.world.clusters.in_virtual("services").list();
        if self.has_both_servers()
            && services
                .iter()
                .all(|service| mark(service, "restore-spec").is_none())
        {
            self.world.checker().note("backup");
            self.backup = self.world.clusters.virtual_cluster.back_up();
        }
    }

    /// Restores the virtual cluster's etcd. That takes longer than any call.
    pub(super) async fn restore(&mut self) {
        if !self.has_both_servers() {
            return;
        }
        self.begin_outage(Side::Virtual, LONGEST_CALL);
        sleep(LONGEST_CALL).await;
        let mut checker = self.world.checker();
        checker.note("restore");
        checker.around_restore(|| self.world.clusters.virtual_cluster.restore(&self.backup));
    }

    pub(super) async fn disturb_the_pairing(&mut self) {
        if !self.has_both_servers() {
            return;
        }
        if self.rng.u8(..3) == 0 {
            self.has_lost_identity = true;
            let _ = self
                .world
                .clusters
                .on_host("configmaps")
                .delete(IDENTITY, None);
        } else {
            self.start_mispaired().await;
        }
    }

    /// Someone starts a second syncer under another name, or against another namespace or cluster.
    /// It would take all that runs for lost, so it must write nothing.
    async fn start_mispaired(&mut self) {
        let mut clusters = self.world.clusters.clone();
        let mut pairing = Pairing::default();
        let others = Clusters::without_clock_reset(self.rng.u64(u64::from(u32::MAX)..), false);
        let has_identity = clusters.on_host("configmaps").get(IDENTITY).is_some();
        let mistake = pick(
            &mut self.rng,
            &["name", "namespace", "host", "virtual cluster"],
        );
        match mistake {
            "name" => pairing.name = "typo",
            "namespace" => pairing.host_namespace = "default",
            "host" => clusters.host = others.host.clone(),
            _ if has_identity => clusters.virtual_cluster = others.virtual_cluster.clone(),
            _ => return,
        }
        self.world
            .checker()
            .note(format!("a second syncer starts with another {mistake}"));

        // What has started is reason enough to refuse, even if the tenant has deleted its record of
        // the pairing.
        let leases = self
            .world
            .clusters
            .virtual_cluster
            .api("leases", "kube-system");
        let record = leases
            .get(PAIRING)
            .filter(|_| has_lasting_workload(&self.world.clusters) && self.rng.bool());
        // A replica that is still starting would rightly refuse too.
        let record = record.filter(|_| {
            self.replicas
                .iter()
                .filter_map(|it| it.daemon.as_ref())
                .all(Daemon::is_ready)
        });
        record
            .as_ref()
            .inspect(|_| drop(leases.delete(PAIRING, None)));

        let daemon = Daemon::start(&clusters, MISPAIRED, pairing);
        let give_up_at = Instant::now() + LONGEST_CALL;
        while daemon.exit().is_none() && Instant::now() < give_up_at {
            sleep(Duration::from_millis(200)).await;
        }
        self.world
            .checker()
            .milestones()
            .extend(daemon.exit().map(|_| Milestone::PairingRefused));
        if [others.virtual_cluster, others.host]
            .iter()
            .flat_map(Server::writes)
            .any(|it| &*it.user == MISPAIRED)
        {
            self.world
                .checker()
                .fail(format!("wrote under a wrong pairing, to another {mistake}"));
        }
        record.inspect(|record| drop(leases.create(as_new(record))));
    }
}

/// Whether the virtual cluster has a started pod or a bound claim that stays for as long as the
/// tenant does nothing.
fn has_lasting_workload(clusters: &Clusters) -> bool {
    clusters
        .in_virtual("pods")
        .list()
        .iter()
        .any(|pod| is_foreign(pod))
        || clusters
            .in_virtual(CLAIMS)
            .list()
            .iter()
            .any(|claim| phase(claim) == "Bound" && !is_deleting(claim))
}

/// An object as it is sent to create it again.
pub(super) fn as_new(object: &Value) -> Value {
    let mut object = object.clone();
    object["metadata"]["resourceVersion"] = json!(null);
    object
}
