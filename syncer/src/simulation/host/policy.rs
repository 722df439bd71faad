//! The host's admission, as far as it concerns the syncer's copies.

use fake_api::{Attempt, Denial, Status};

use super::additions;
use crate::simulation::json::{is_syncer, original_uid};
use crate::simulation::kinds::{REJECTED, edit_of};
use crate::simulation::scenario::{Feature, Scenario};
use crate::simulation::world::Clusters;

/// Why [`REJECTED`] is refused.
pub const REJECTION: &str = "the host's policy denied this edit";
const FREEZE: &str = "the host's policy denied all changes for now";

/// Sets it. Each create and update of the `frozen` resource is refused, as under a full quota or a
/// broken webhook.
pub fn set(clusters: &Clusters, scenario: &Scenario, frozen: Option<&'static str>) {
    let mutates = scenario.has(Feature::HostAdditions);
    clusters.host.set_policy(
        move |Attempt {
                  user,
                  resource,
                  is_create,
                  object,
              }| {
            if !is_syncer(user) || original_uid(object).is_empty() {
                return Ok(());
            }
            if frozen == Some(resource) {
                return Err(Denial::Forbidden(FREEZE));
            }
            if edit_of(object) == Some(REJECTED) {
                return Err(Denial::Invalid(REJECTION));
            }
            if mutates && is_create {
                additions::mutate(object);
            }
            Ok(())
        },
    );
}

/// Whether this is the refusal that lasts, and that the syncer may therefore meet for ever.
pub fn is_rejection(refusal: &Status) -> bool {
    refusal.message.ends_with(REJECTION)
}
