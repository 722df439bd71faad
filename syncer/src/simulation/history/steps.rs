//! The steps of which a history is made, and how often each comes up.

use fastrand::Rng;

use super::History;
use crate::simulation::host;
use crate::simulation::kinds::{self, Kind};
use crate::simulation::scenario::{Feature, Scenario, pick};
use crate::simulation::tenant::{Subject, Tenant};
use crate::simulation::world::Clusters;

#[derive(Clone, Copy)]
pub enum Move {
    Tenant(Subject),
    Host(fn(&Clusters, &mut Rng)),
    HostAddition,
    /// The host begins or ceases to refuse all writes of a resource.
    Freeze,
    /// The webhooks go down, come up, or move to another replica.
    Webhooks,
    SleepOrWake,
    Failover,
    Crash,
    Outage,
    BackupOrRestore,
    WrongPairing,
}

/// Each step of a feature, with the weights that a history may give it.
const WEIGHTS: [(Feature, Move, [usize; 3]); 18] = [
    (Feature::Pods, Move::Tenant(Subject::Pod), [8, 24, 48]),
    (Feature::Pods, Move::Host(host::act_on_a_pod), [0, 6, 12]),
    (Feature::Claims, Move::Tenant(Subject::Claim), [8, 16, 40]),
    (Feature::Claims, Move::Tenant(Subject::Volume), [4, 12, 24]),
    (
        Feature::LostClaims,
        Move::Host(host::lose_a_claim),
        [1, 2, 4],
    ),
    (
        Feature::Services,
        Move::Tenant(Subject::Service),
        [8, 16, 24],
    ),
    (
        Feature::Services,
        Move::Host(host::act_on_a_service),
        [1, 2, 4],
    ),
    (Feature::Shares, Move::Tenant(Subject::Share), [2, 4, 8]),
    (
        Feature::Shares,
        Move::Host(host::act_on_a_share),
        [4, 8, 16],
    ),
    (Feature::HostAdditions, Move::HostAddition, [4, 8, 16]),
    (Feature::HostRefusals, Move::Freeze, [0, 1, 3]),
    (Feature::Webhooks, Move::Webhooks, [0, 2, 4]),
    (Feature::Sleep, Move::SleepOrWake, [2, 3, 5]),
    (Feature::Election, Move::Failover, [1, 2, 3]),
    (Feature::Crashes, Move::Crash, [1, 1, 2]),
    (Feature::Outages, Move::Outage, [1, 2, 3]),
    (Feature::Restores, Move::BackupOrRestore, [1, 2, 3]),
    (Feature::WrongPairings, Move::WrongPairing, [1, 1, 2]),
];

/// A history's steps, each as many times as its weight.
pub fn mix(scenario: &Scenario, rng: &mut Rng) -> Vec<Move> {
    let copied = Kind::used_in(scenario).map(|kind| {
        (
            kind.feature,
            Move::Tenant(Subject::Copied(kind)),
            [6, 12, 24],
        )
    });
    let steps = WEIGHTS
        .into_iter()
        .chain(copied)
        .filter(|(feature, ..)| scenario.has(*feature));
    steps
        .flat_map(|(_, step, weights)| std::iter::repeat_n(step, pick(rng, &weights)))
        .collect()
}

impl History<'_> {
    pub(super) async fn take(&mut self, step: Move) {
        let clusters = &self.world.clusters;
        match step {
            Move::Tenant(_) if clusters.virtual_cluster.is_down() => self.perhaps_wake(),
            Move::Tenant(subject) => {
                Tenant {
                    clusters,
                    scenario: self.scenario,
                    rng: &mut self.rng,
                }
                .act(subject)
                .await;
            }
            Move::Host(_) | Move::HostAddition | Move::SleepOrWake if clusters.host.is_down() => {}
            Move::Host(act) => act(clusters, &mut self.rng),
            Move::HostAddition => {
                host::additions::add(clusters, &kinds::copied_in(self.scenario), &mut self.rng);
            }
            Move::Freeze => {
                let frozen = self
                    .rng
                    .choice(kinds::copied_in(self.scenario))
                    .filter(|_| self.rng.bool());
                self.world
                    .checker()
                    .note(format!("the host refuses all writes of {frozen:?}"));
                host::policy::set(clusters, self.scenario, frozen);
            }
            Move::Webhooks => {
                self.webhook_server =
                    (self.rng.u8(..3) > 0).then(|| self.rng.usize(..self.replicas.len()));
                self.world.checker().note(format!(
                    "the webhooks are served by replica {:?}",
                    self.webhook_server
                ));
                self.route_webhooks();
            }
            Move::SleepOrWake => self.sleep_or_wake().await,
            Move::Failover => self.force_failover().await,
            Move::Crash => self.crash_a_replica(),
            Move::Outage => self.interrupt_a_server().await,
            Move::BackupOrRestore if self.rng.bool() => self.back_up(),
            Move::BackupOrRestore => self.restore().await,
            Move::WrongPairing => self.disturb_the_pairing().await,
        }
    }
}
