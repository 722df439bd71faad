//! The chart's control plane, whose StatefulSet decides whether the virtual API server runs, and
//! the operator who puts it to sleep and wakes it.

use std::sync::Arc;

use serde_json::{Value, json};

use super::History;
use crate::simulation::daemon;
use crate::simulation::world::{CLUSTER, Side};

const SET: &str = "demo-control-plane";
const POD: &str = "demo-control-plane-0";

fn metadata(name: &str) -> Value {
    json!({"name": name, "labels": {"podsyncer.dev/release": CLUSTER, "podsyncer.dev/component": "control-plane"}})
}

impl History<'_> {
    pub(super) fn install_control_plane(&self) {
        let set = json!({"metadata": metadata(SET), "spec": {"replicas": 1}});
        self.world
            .clusters
            .on_host("statefulsets")
            .create(set)
            .unwrap();
    }

    fn control_plane(&self) -> Option<Arc<Value>> {
        self.world.clusters.on_host("statefulsets").get(SET)
    }

    /// Does what the StatefulSet's controller and the kubelet would.
    pub(super) fn scale_control_plane(&self) {
        let Some(set) = self.control_plane() else {
            return;
        };
        let generation = &set["metadata"]["generation"];
        if set["status"]["observedGeneration"] == *generation {
            return;
        }
        let pods = self.world.clusters.on_host("pods");
        if set["spec"]["replicas"] == 0 {
            self.stop_server(Side::Virtual);
            let _ = pods.delete(POD, Some(0));
        } else if pods.get(POD).is_none() {
            let container = json!({"name": "kube-apiserver", "ready": true});
            let spec =
                json!({"containers": [{"name": container["name"]}], "nodeName": "operator-node"});
            let status = json!({
                "phase": "Running",
                "podIP": "192.0.2.2",
                "conditions": [{"type": "Ready", "status": "True"}],
                "containerStatuses": [container],
            });
            self.start_server(Side::Virtual);
            pods.create(json!({"metadata": metadata(POD), "spec": spec}))
                .unwrap();
            pods.subresource("status")
                .patch(POD, json!({"status": status}))
                .unwrap();
        }
        let observed = json!({"status": {"observedGeneration": generation}});
        self.world
            .clusters
            .on_host("statefulsets")
            .subresource("status")
            .patch(SET, observed)
            .unwrap();
    }

    pub(super) fn is_awake(&self) -> bool {
        self.control_plane()
            .is_none_or(|set| set["metadata"]["annotations"]["podsyncer.dev/sleep"].is_null())
    }

    pub(super) async fn sleep_or_wake(&mut self) {
        if !self.is_awake() {
            return self.wake();
        }
        self.ask(daemon::sleep_patch);
        // Without a pause, the next steps would mostly call the sleep off before it is complete.
        for _ in 0..self.rng.u8(..8) {
            self.pass_time().await;
        }
    }

    /// The tenant finds no API server. If that sleeps, it is woken before long.
    pub(super) fn perhaps_wake(&mut self) {
        if !self.world.clusters.host.is_down() && self.rng.u8(..4) == 0 {
            self.wake();
        }
    }

    pub(super) fn wake(&self) {
        self.ask(daemon::wake_patch);
    }

    fn ask(&self, command: fn(&Value) -> Option<Value>) {
        if let Some(patch) = self.control_plane().and_then(|set| command(&set)) {
            self.world
                .clusters
                .on_host("statefulsets")
                .patch(SET, patch)
                .unwrap();
        }
    }
}
