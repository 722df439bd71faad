//! The tenant's objects of the kinds that are simply copied, and what it does to those that the
//! host shares.

use serde_json::{Value, json};

use super::Tenant;
use crate::simulation::kinds::{ACCEPTED, FORBIDDEN, Kind, NAME, REJECTED, Trait};
use crate::simulation::scenario::{Feature, pick};
use crate::simulation::world::SHARED;

impl Tenant<'_> {
    pub(super) async fn act_on(&mut self, kind: &Kind) {
        let objects = self.clusters.in_virtual(kind.plural);
        if objects.get(NAME).is_none() {
            return drop(objects.create_reviewed(self.edited(kind)).await);
        }
        let _ = match self.rng.u8(..10) {
            0 => objects.delete(NAME, None),
            1 => {
                objects.delete(NAME, None).unwrap();
                objects.create_reviewed(self.edited(kind)).await
            }
            2 | 3 => {
                let labels = json!({"x": pick(self.rng, &[Some("0"), Some("1"), None])});
                objects
                    .patch_reviewed(NAME, json!({"metadata": {"labels": labels}}))
                    .await
            }
            4..8 if !kind.is(Trait::Immutable) => {
                objects.patch_reviewed(NAME, self.edited(kind)).await
            }
            _ => return,
        };
    }

    fn edited(&mut self, kind: &Kind) -> Value {
        let edit = if kind.is(Trait::HasPolicy) && self.sometimes(Feature::ForbiddenEdits, 4) {
            FORBIDDEN
        } else if self.sometimes(Feature::HostRefusals, 4) {
            REJECTED
        } else {
            pick(self.rng, &ACCEPTED)
        };
        let mut object = (kind.body)(edit, self.rng);
        object["metadata"]["name"] = NAME.into();
        object
    }

    /// podsyncer undoes an edit or a deletion, and leaves an object of the tenant's own alone.
    pub(super) fn act_on_a_share(&mut self) {
        let plural = pick(self.rng, &["secrets", "configmaps", "services"]);
        let objects = self.clusters.in_virtual(plural);
        let data = json!({"key": "the tenant's"});
        let _ = match self.rng.u8(..3) {
            0 => objects.delete(SHARED, None),
            _ if plural == "services" => return,
            1 => objects.patch(SHARED, json!({"data": data})),
            _ => objects.create(
                json!({"metadata": {"name": SHARED, "labels": {"foreign": "true"}}, "data": data}),
            ),
        };
    }
}
