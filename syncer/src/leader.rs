//! One replica's part in syncing: load, then lead or stand by. It opens no socket, so the
//! simulation runs it too.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use engine::lease::{Candidate, Durations, LEASES, Term};
use engine::{Builder, ClusterChanged, Discovery, Engine, Part, Priority, Shared, cluster};
use parking_lot::Mutex;
use prometheus::IntGauge;
use tracing::info;
use translate::pairing::Mismatch;

use crate::certificate::Certificate;
use crate::controllers::Controllers;

/// Dropping it stops its reconciles.
pub struct Replica {
    pub engine: Arc<Engine>,
    controllers: Controllers,
    certificate: Arc<Certificate>,
    host_discovery: Arc<Discovery>,
    /// None without an election.
    candidate: Option<Shared<Candidate>>,
    /// The latest, which may be over.
    term: Mutex<Arc<Term>>,
    is_leader: IntGauge,
}

impl Replica {
    pub fn new(
        mut builder: Builder,
        controllers: Controllers,
        certificate: Arc<Certificate>,
        lease: Option<Durations>,
        seat: Option<String>,
    ) -> Self {
        let candidate = lease.map(|duration| {
            builder.share(|it| Candidate::new(it.watch(LEASES), it.tenancy.clone(), duration, seat))
        });
        let is_leader = builder.metrics.single(
            "leader",
            "1 while this replica syncs, 0 while it stands by.",
            IntGauge::with_opts,
        );
        let host_discovery = builder.host_discovery.clone();
        let term = Mutex::new(Term::until(None));
        Self {
            engine: Arc::new(builder.build()),
            controllers,
            certificate,
            host_discovery,
            candidate,
            term,
            is_leader,
        }
    }

    /// Syncs for as long as it is polled, beside [`Engine::watch`]. It ends only if the clusters
    /// are not paired.
    pub async fn sync(&self) -> Mismatch {
        let starting = self.engine.health.part("start-up");
        tokio::select! {
            biased;
            loaded = self.load() => if let Err(mismatch) = loaded { return mismatch },
            never = self.bridge_outage() => match never {},
        }
        let register = || {
            self.controllers
                .webhooks
                .iter()
                .for_each(|it| it.queue.add(&(), Priority::Normal));
        };
        tokio::select! {
            biased;
            ClusterChanged { recorded, found } = self.lead_or_stand_by(starting) => Mismatch::other_cluster(&recorded, &found),
            never = self.certificate.keep_fresh(register) => match never {},
        }
    }

    /// Stops the reconciles that still run, and hands the Lease over.
    pub async fn resign(&self) -> Result<(), cluster::Error> {
        self.term.lock().end();
        let Some(candidate) = &self.candidate else {
            return Ok(());
        };
        candidate.release().await
    }

    /// Waits for what pods need, however long the servers take. Any other controller begins when
    /// its caches are loaded.
    async fn load(&self) -> Result<(), Mismatch> {
        let health = &self.engine.health;
        health
            .part("identity")
            .retry(|| self.controllers.pairing.establish())
            .await?;
        health
            .part("host discovery")
            .retry(|| self.host_discovery.refresh())
            .await;
        self.controllers.pods.ready().await;
        health
            .part("serving certificate")
            .retry(|| self.certificate.refresh())
            .await;
        self.controllers.pods.set_loaded();
        Ok(())
    }

    /// If the virtual API server is away at start-up, looks after the checkpoints, which need only
    /// the host.
    async fn bridge_outage(&self) -> Infallible {
        let pods = &self.controllers.pods;
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            if pods.checkpoints.has_outage_to_bridge().await {
                break;
            }
        }
        loop {
            let term = self.begin_term().await;
            info!(
                "the virtual API server does not answer; keeping pods that have a checkpoint running"
            );
            if !self.migrate(&term).await {
                continue;
            }
            tokio::select! {
                biased;
                () = self.hold(&term) => {}
                never = self.engine.lead_only(pods, &term) => match never {},
            }
        }
    }

    async fn lead_or_stand_by(&self, starting: Part) -> ClusterChanged {
        // A standby is ready once it is loaded. A leader is only ready once it has prepared.
        let mut starting = Some(starting);
        loop {
            let stand_by = async {
                if let Some(candidate) = &self.candidate {
                    candidate.until_standby().await;
                }
                starting = None;
                self.engine.stand_by().await
            };
            let term = tokio::select! {
                biased;
                term = self.begin_term() => term,
                never = stand_by => match never {},
            };
            if !self.migrate(&term).await {
                continue;
            }
            self.is_leader.set(1);
            self.engine.replay();
            let prepare = async {
                term.bound(self.prepare(starting.take())).await;
                std::future::pending::<Infallible>().await
            };
            tokio::select! {
                biased;
                never = prepare => match never {},
                changed = self.engine.lead(&term) => return changed,
                () = self.hold(&term) => self.is_leader.set(0),
            }
        }
    }

    /// Makes the changes that no reconcile may come before. Returns whether the term still lasts.
    async fn migrate(&self, term: &Term) -> bool {
        let migration = &self.controllers.pods.migration;
        let part = self.engine.health.part("labels of an earlier release");
        tokio::select! {
            biased;
            Some(()) = term.bound(part.retry(|| migration.relabel())) => true,
            () = self.hold(term) => false,
        }
    }

    async fn prepare(&self, starting: Option<Part>) {
        let health = &self.engine.health;
        health
            .part("virtual resource version")
            .retry(|| self.controllers.pods.note_start_of_lead())
            .await;
        health
            .part("reserved Services")
            .retry(|| self.controllers.prepare())
            .await;
        drop(starting);
        info!("syncing");
    }

    async fn begin_term(&self) -> Arc<Term> {
        if let Some(candidate) = &self.candidate {
            candidate.ready().await;
            let term = candidate.acquire(&self.engine.health).await;
            *self.term.lock() = term;
        }
        self.term.lock().clone()
    }

    /// Resolves when the term is over, which without an election is never.
    async fn hold(&self, term: &Term) {
        match &self.candidate {
            Some(candidate) => candidate.hold(term).await,
            None => std::future::pending().await,
        }
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.term.lock().end();
    }
}
