//! The tenant's pods.

use serde_json::{Value, json};

use super::Tenant;
use crate::simulation::json::{is_foreign, items};
use crate::simulation::kinds::NAME;
use crate::simulation::scenario::{Feature, pick};
use crate::simulation::world::{CLAIM_NAMES, NODES, OWN_NODE};

pub const POD_NAMES: [&str; 2] = ["a", "b"];

impl Tenant<'_> {
    pub(super) async fn act_on_a_pod(&mut self) {
        let pods = self.clusters.in_virtual("pods");
        let name = pick(self.rng, &POD_NAMES);
        let Some(pod) = pods.get(name) else {
            return drop(pods.create_reviewed(self.new_pod(name)).await);
        };
        let _ = match self.rng.u8(..10) {
            0 => pods.delete(name, Some(self.rng.i64(1..40))),
            1 => pods.delete(name, Some(0)),
            2 => {
                pods.delete(name, Some(0)).unwrap();
                pods.create_reviewed(self.new_pod(name)).await
            }
            3 => {
                pods.patch_reviewed(name, json!({"metadata": {"labels": null}}))
                    .await
            }
            4 => {
                let labels = json!({pick(self.rng, &["x", "y"]): self.rng.u8(..3).to_string()});
                pods.patch_reviewed(name, json!({"metadata": {"labels": labels}}))
                    .await
            }
            5 => {
                let mut containers = items(&pod["spec"]["ephemeralContainers"]).to_vec();
                containers.push(
                    json!({"name": format!("debug-{}", containers.len()), "image": "busybox"}),
                );
                let patch = json!({"spec": {"ephemeralContainers": containers}});
                pods.subresource("ephemeralcontainers")
                    .patch_reviewed(name, patch)
                    .await
            }
            6 if !pods.list().iter().any(|pod| is_foreign(pod)) => return self.run_own_pod(),
            _ => return,
        };
    }

    fn new_pod(&mut self, name: &str) -> Value {
        let token = json!({"projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}, "name": "token"});
        let claim = json!({"persistentVolumeClaim": {"claimName": pick(self.rng, &CLAIM_NAMES)}, "name": "data"});
        let choices = [
            (token, Feature::Pods, 4),
            (
                json!({"configMap": {"name": "kube-root-ca.crt"}, "name": "ca"}),
                Feature::Pods,
                4,
            ),
            (claim, Feature::Claims, 3),
            (
                json!({"configMap": {"name": NAME}, "name": "config"}),
                Feature::Config,
                2,
            ),
            (
                json!({"secret": {"secretName": NAME}, "name": "secret"}),
                Feature::Config,
                2,
            ),
        ];
        let chosen = choices
            .into_iter()
            .filter(|(_, feature, times)| self.sometimes(*feature, *times));
        let volumes: Value = chosen.map(|(volume, ..)| volume).collect();
        let checkpoint = pick(self.rng, &["true", "true", "false"]);
        json!({
            "metadata": {"name": name, "annotations": {"podsyncer.dev/checkpoint": checkpoint}},
            "spec": {
                "containers": [{"name": "app", "image": "app"}],
                "hostPID": self.sometimes(Feature::ForbiddenEdits, 12).then_some(true),
                "nodeName": (self.rng.u8(..4) == 0).then_some(NODES[0]),
                "restartPolicy": pick(self.rng, &["Never", "Never", "Always"]),
                "volumes": volumes,
            },
        })
    }

    /// A pod that the tenant's own kubelet runs, and that therefore has no copy on the host.
    fn run_own_pod(&self) {
        let pods = self.clusters.in_virtual("pods");
        let spec = json!({"containers": [{"name": "app"}], "nodeName": OWN_NODE});
        pods.create(
            json!({"metadata": {"name": "own", "labels": {"foreign": "true"}}, "spec": spec}),
        )
        .unwrap();
        pods.subresource("status")
            .patch("own", json!({"status": {"phase": "Running"}}))
            .unwrap();
    }
}
