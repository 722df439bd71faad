//! What one history is about. Each seed leaves most features out, so that the others meet often,
//! and so that no invariant is excused in every history. See "Swarm Testing":
//! <https://doi.org/10.1145/2338965.2336763>.

use std::collections::BTreeSet;

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    Pods,
    Claims,
    Services,
    /// Secrets and ConfigMaps.
    Config,
    Budgets,
    Ingresses,
    Routes,
    NetworkPolicies,
    Snapshots,
    ResourceClaims,
    CustomResources,
    Endpoints,
    /// Host objects that are shown to the tenant.
    Shares,

    /// The tenant writes what podsyncer's policy forbids.
    ForbiddenEdits,
    /// The host refuses some edits for good, and at times all writes of a kind.
    HostRefusals,
    /// The host's webhooks and controllers add to copies.
    HostAdditions,
    /// podsyncer's webhooks can be reached, most of the time.
    Webhooks,
    Sleep,
    /// Two replicas, with leader election.
    Election,

    FaultyCalls,
    FaultyWatches,
    Crashes,
    Outages,
    Restores,
    /// Someone deletes claims on the host.
    LostClaims,
    WrongPairings,
}

/// In how many of a hundred histories each kind is used. One of them at least always is.
const KINDS: [(Feature, u8); 13] = [
    (Feature::Pods, 45),
    (Feature::Claims, 35),
    (Feature::Services, 30),
    (Feature::Config, 12),
    (Feature::Budgets, 8),
    (Feature::Ingresses, 15),
    (Feature::Routes, 10),
    (Feature::NetworkPolicies, 10),
    (Feature::Snapshots, 8),
    (Feature::ResourceClaims, 8),
    (Feature::CustomResources, 15),
    (Feature::Endpoints, 12),
    (Feature::Shares, 8),
];

const CIRCUMSTANCES: [(Feature, u8); 13] = [
    (Feature::ForbiddenEdits, 50),
    (Feature::HostRefusals, 40),
    (Feature::HostAdditions, 40),
    (Feature::Webhooks, 40),
    (Feature::Sleep, 15),
    (Feature::Election, 15),
    (Feature::FaultyCalls, 70),
    (Feature::FaultyWatches, 60),
    (Feature::Crashes, 50),
    (Feature::Outages, 50),
    (Feature::Restores, 40),
    (Feature::LostClaims, 15),
    (Feature::WrongPairings, 15),
];

/// The first of each pair is pointless without the second.
const NEEDS: [(Feature, Feature); 3] = [
    (Feature::Config, Feature::Pods),
    (Feature::Sleep, Feature::Pods),
    (Feature::Snapshots, Feature::Claims),
];

#[derive(Clone, Debug)]
pub struct Scenario {
    pub features: BTreeSet<Feature>,
    pub steps: usize,
    /// The servers are broken, to show that the invariants would notice a delete without its UID.
    pub ignores_delete_preconditions: bool,
}

impl Scenario {
    pub fn with(features: impl IntoIterator<Item = Feature>, steps: usize) -> Self {
        Self {
            features: features.into_iter().collect(),
            steps,
            ignores_delete_preconditions: false,
        }
    }

    /// Every hundredth seed has every feature.
    pub fn of(seed: u64) -> Self {
        if seed.is_multiple_of(100) {
            return Self::with(
                KINDS
                    .iter()
                    .chain(&CIRCUMSTANCES)
                    .map(|(feature, _)| *feature),
                200,
            );
        }
        // Not the history's own generator, whose first choices would then follow from these.
        let mut rng = Rng::with_seed(!seed);
        let steps = match rng.u8(..100) {
            0..60 => 30,
            60..90 => 70,
            _ => 150,
        };
        let mut choose = |chances: &[(Feature, u8)]| -> Vec<Feature> {
            chances
                .iter()
                .filter(|(_, percent)| rng.u8(..100) < *percent)
                .map(|(feature, _)| *feature)
                .collect()
        };
        let mut features = Vec::new();
        while features.is_empty() {
            features = choose(&KINDS);
        }
        features.extend(choose(&CIRCUMSTANCES));
        for (feature, needed) in NEEDS {
            if features.contains(&feature) {
                features.push(needed);
            }
        }
        Self::with(features, steps)
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
