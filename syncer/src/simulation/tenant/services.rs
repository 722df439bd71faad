//! The tenant's Services. While the webhook is down, each address that the host can't give has to
//! be repaired.

use serde_json::{Value, json};

use super::Tenant;
use crate::simulation::scenario::{Feature, pick};
use crate::simulation::world::{BACKENDS, CLUSTER_IPS, NODE_PORTS};

pub const SERVICE_NAMES: [&str; 3] = [BACKENDS[0], BACKENDS[1], "cache"];
const TYPES: [&str; 4] = ["ClusterIP", "NodePort", "LoadBalancer", "LoadBalancer"];

impl Tenant<'_> {
    pub(super) async fn act_on_a_service(&mut self) {
        let services = self.clusters.in_virtual("services");
        let name = pick(self.rng, &SERVICE_NAMES);
        if services.get(name).is_none() {
            return drop(services.create_reviewed(self.new_service(name)).await);
        }
        let change = match self.rng.u8(..8) {
            0 => return drop(services.delete(name, None)),
            1 => {
                services.delete(name, None).unwrap();
                return drop(services.create_reviewed(self.new_service(name)).await);
            }
            2 => json!({"type": pick(self.rng, &TYPES), "externalName": null}),
            3 => json!({"ports": [{"port": 80, "nodePort": self.rng.choice(NODE_PORTS)}]}),
            4 => json!({"selector": {"x": self.rng.u8(..3).to_string()}}),
            // This makes each Ingress and route that leads to it forbidden.
            5 if self.sometimes(Feature::ForbiddenEdits, 2) => {
                json!({"type": "ExternalName", "externalName": "elsewhere.example"})
            }
            _ => return,
        };
        let _ = services.patch_reviewed(name, json!({"spec": change})).await;
    }

    fn new_service(&mut self, name: &str) -> Value {
        let address = self
            .rng
            .choice(CLUSTER_IPS.collect::<Vec<_>>())
            .filter(|_| self.rng.u8(..4) == 0);
        let service_type = pick(self.rng, &TYPES);
        let spec = json!({"type": service_type, "clusterIP": address, "ports": [{"port": 80}], "selector": {"x": "0"}});
        json!({"metadata": {"name": name}, "spec": spec})
    }
}
