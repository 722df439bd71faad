//! Plays scheduler and kubelet on a host that has no node. The API server is real; only the machine
//! is missing.

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::node::NODE_NAME;
use crate::objects::{Fields, named};
use crate::tools::catalog::ARCH;
use crate::{Api, wait};

/// The address of every played pod.
pub const POD_IP: &str = "10.214.0.99";

/// The Nodes of [`crate::Host::TwoNodes`] and of [`crate::Host::TwoMachines`].
pub const TWO_NODES: [&str; 2] = ["left", "right"];

/// A Node object with nothing behind it. Its methods take the path of a pod on the host.
pub struct PlayedNode<'a>(pub &'a Api);

impl PlayedNode<'_> {
    /// Creates the Node, without which the host would collect the pods bound to it.
    pub fn register(&self) -> Result<()> {
        self.0
            .post("/api/v1/nodes", &named(NODE_NAME, json!({})))
            .map(drop)
    }

    /// Creates [`TWO_NODES`], on which a real scheduler will place pods. Each is in a zone of its
    /// own name.
    pub fn register_two(&self) -> Result<()> {
        for (name, address) in TWO_NODES.into_iter().zip(["10.213.0.11", "10.213.0.12"]) {
            let labels = json!({
                "kubernetes.io/hostname": name, "kubernetes.io/arch": ARCH, "kubernetes.io/os": "linux",
                "topology.kubernetes.io/zone": name,
            });
            let status = json!({
                "capacity": {"cpu": "8", "memory": "32Gi", "pods": "500"},
                "addresses": [{"type": "InternalIP", "address": address}],
                "images": [{"names": ["lab.test/another-tenants:1"]}],
            });
            self.0.post(
                "/api/v1/nodes",
                &named(name, json!({"status": status})).labelled(labels),
            )?;
            // The controller that would lift the taint of a new node is off.
            self.0.patch(
                &format!("/api/v1/nodes/{name}"),
                &json!({"spec": {"taints": null}}),
            )?;
        }
        Ok(())
    }

    /// Waits for a pod to exist, and binds it.
    #[track_caller]
    pub fn schedule(&self, path: &str) -> Result<Value> {
        self.schedule_on(NODE_NAME, path)
    }

    /// Waits for a pod to exist, and binds it to another Node, which the test has made.
    #[track_caller]
    pub fn schedule_on(&self, node: &str, path: &str) -> Result<Value> {
        let pod = wait::retry("the pod to reach the host", || self.0.get(path))?;
        let binding = named(
            pod["metadata"]["name"].text(),
            json!({"target": {"kind": "Node", "name": node}}),
        );
        self.0.post(&format!("{path}/binding"), &binding)?;
        Ok(pod)
    }

    /// Reports a pod's containers as running and ready, in one write.
    pub fn start(&self, path: &str) -> Result<()> {
        self.report_containers(path, "Running", &json!({"running": {"startedAt": now()}}))
    }

    /// Reports that a pod's containers have exited with `code`, and that the pod is finished.
    pub fn finish(&self, path: &str, code: i32) -> Result<()> {
        let (phase, reason) = if code == 0 {
            ("Succeeded", "Completed")
        } else {
            ("Failed", "Error")
        };
        let state =
            json!({"terminated": {"exitCode": code, "reason": reason, "finishedAt": now()}});
        self.report_containers(path, phase, &state)
    }

    /// Merges `status` into a pod's status.
    pub fn report(&self, path: &str, status: &Value) -> Result<()> {
        self.0
            .patch(&format!("{path}/status"), &json!({"status": status}))
            .map(drop)
    }

    /// Removes a pod, as a kubelet does once its containers have ended.
    pub fn remove(&self, path: &str) -> Result<()> {
        self.0.delete_within(path, 0).map(drop)
    }

    fn report_containers(&self, path: &str, phase: &str, state: &Value) -> Result<()> {
        let pod = self.0.get(path)?;
        let running = phase == "Running";
        let status = |container: &Value| {
            json!({
                "name": container["name"], "image": container["image"],
                "imageID": "played", "containerID": "played://1",
                "state": state, "ready": running, "started": running, "restartCount": 0,
                // An API server allows a resize only where the kubelet reports this.
                "resources": container["resources"],
            })
        };
        let condition = |kind: &str, holds: bool| {
            let status = if holds { "True" } else { "False" };
            json!({"type": kind, "status": status, "lastTransitionTime": now()})
        };
        let report = json!({
            "phase": phase,
            "startTime": pod["metadata"]["creationTimestamp"],
            "hostIP": "10.213.0.1",
            "podIP": POD_IP,
            "podIPs": [{"ip": POD_IP}],
            "conditions": [
                condition("Initialized", true), condition("ContainersReady", running), condition("Ready", running),
            ],
            "containerStatuses": pod["spec"]["containers"].items().iter().map(status).collect::<Vec<_>>(),
        });
        self.report(path, &report)
    }
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
