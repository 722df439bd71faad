//! What the tenant does. It uses few names, so that each is reused often. A server or a webhook may
//! refuse, which the tenant puts up with.

mod claims;
mod copied;
mod pods;
mod services;

use fastrand::Rng;

pub use self::pods::POD_NAMES;
pub use self::services::SERVICE_NAMES;
use super::kinds::Kind;
use super::scenario::{Feature, Scenario};
use super::world::Clusters;

pub struct Tenant<'a> {
    pub clusters: &'a Clusters,
    pub scenario: &'a Scenario,
    pub rng: &'a mut Rng,
}

/// What an action is about.
#[derive(Clone, Copy)]
pub enum Subject {
    Pod,
    Claim,
    Volume,
    Service,
    Copied(&'static Kind),
    Share,
}

impl Tenant<'_> {
    pub async fn act(mut self, subject: Subject) {
        match subject {
            Subject::Pod => self.act_on_a_pod().await,
            Subject::Claim => self.act_on_a_claim().await,
            Subject::Volume => self.act_on_a_volume(),
            Subject::Service => self.act_on_a_service().await,
            Subject::Copied(kind) => self.act_on(kind).await,
            Subject::Share => self.act_on_a_share(),
        }
    }

    /// True once in so many times, if the scenario has the feature.
    fn sometimes(&mut self, feature: Feature, times: u8) -> bool {
        self.scenario.has(feature) && self.rng.u8(..times) == 0
    }
}
