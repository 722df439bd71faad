//! The tenant's claims, and what it does to their volumes.

use serde_json::{Value, json};

use super::Tenant;
use crate::simulation::json::{name, phase};
use crate::simulation::scenario::pick;
use crate::simulation::world::{CLAIM_NAMES, CLAIMS, NAMESPACE, VOLUMES};

const KEPT_DATA: &str = "podsyncer.dev/kept-data";

impl Tenant<'_> {
    pub(super) async fn act_on_a_claim(&mut self) {
        let claims = self.clusters.in_virtual(CLAIMS);
        let name = pick(self.rng, &CLAIM_NAMES);
        let Some(claim) = claims.get(name) else {
            return drop(claims.create_reviewed(self.new_claim(name)).await);
        };
        let annotate = |key: &str, value: &str| json!({"metadata": {"annotations": {key: value}}});
        let _ = match self.rng.u8(..5) {
            0 => claims.delete(name, None),
            1 if phase(&claim) == "Pending" => {
                claims
                    .patch_reviewed(
                        name,
                        annotate(KEPT_DATA, pick(self.rng, &["reuse", "ignore"])),
                    )
                    .await
            }
            2 | 3
                if phase(&claim) == "Bound" && self.clusters.copy_of(CLAIMS, &claim).is_none() =>
            {
                claims
                    .patch_reviewed(name, annotate("podsyncer.dev/start-empty", "true"))
                    .await
            }
            _ => return,
        };
    }

    fn new_claim(&mut self, claim_name: &str) -> Value {
        let mut idle = self.clusters.in_virtual(VOLUMES).list();
        idle.retain(|volume| phase(volume) != "Bound");
        let volume = self.rng.choice(&idle).filter(|_| self.rng.u8(..3) == 0);
        let answer = pick(
            self.rng,
            &[None, None, None, None, Some("reuse"), Some("ignore")],
        );
        json!({
            "metadata": {"name": claim_name, "annotations": {KEPT_DATA: answer}},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "resources": {"requests": {"storage": "1Gi"}},
                "storageClassName": self.rng.bool().then_some("standard"),
                "volumeName": volume.map(|volume| name(volume)),
            },
        })
    }

    pub(super) fn act_on_a_volume(&mut self) {
        let volumes = self.clusters.in_virtual(VOLUMES);
        let Some(volume) = self.rng.choice(volumes.list()) else {
            return;
        };
        let change = |spec: Value| volumes.patch(name(&volume), json!({"spec": spec}));
        let _ = match (phase(&volume), self.rng.u8(..6)) {
            ("Bound", 0 | 1) => change(json!({"persistentVolumeReclaimPolicy": "Retain"})),
            (_, 3) => change(json!({"persistentVolumeReclaimPolicy": "Delete"})),
            ("Released", 0 | 1) => change(json!({"claimRef": null})),
            ("Released", 2) => change(
                json!({"claimRef": {"namespace": NAMESPACE, "name": pick(self.rng, &CLAIM_NAMES), "uid": null}}),
            ),
            ("Released" | "Available", 4) => volumes.delete(name(&volume), None),
            _ => return,
        };
    }
}
