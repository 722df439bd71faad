//! What the tenant does. It uses few names, so that each is reused often.

use fastrand::Rng;
use serde_json::{Value, json};

use super::json::{is_foreign, items, name, phase};
use super::world::{CLAIMS, CLUSTER_IPS, Clusters, NAMESPACE, NODE_PORTS, NODES, OWN_NODE, VOLUMES};

pub const POD_NAMES: [&str; 2] = ["a", "b"];
const CLAIM_NAMES: [&str; 2] = ["data", "logs"];
const SERVICE_NAMES: [&str; 3] = ["web", "db", "cache"];
const KEPT_DATA: &str = "podsyncer.dev/kept-data";

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Here and below the server may refuse, which the trace shows and the tenant puts up with.
pub fn act_on_a_pod(clusters: &Clusters, rng: &mut Rng) {
    let (pods, name) = (clusters.in_virtual("pods"), pick(rng, &POD_NAMES));
    let Some(pod) = pods.get(name) else { return drop(pods.create(new_pod(rng, name))) };
    let _ = match rng.u8(..10) {
        0 => pods.delete(name, Some(rng.i64(1..40))),
        1 => pods.delete(name, Some(0)),
        2 => pods.delete(name, Some(0)).and_then(|_| pods.create(new_pod(rng, name))),
        3 => pods.patch(name, json!({"metadata": {"labels": null}})),
        4 => pods.patch(name, json!({"metadata": {"labels": {pick(rng, &["x", "y"]): rng.u8(..3).to_string()}}})),
        5 => {
            let mut containers = items(&pod["spec"]["ephemeralContainers"]).to_vec();
            containers.push(json!({"name": format!("debug-{}", containers.len()), "image": "busybox"}));
            pods.subresource("ephemeralcontainers").patch(name, json!({"spec": {"ephemeralContainers": containers}}))
        }
        6 if !clusters.in_virtual("pods").list().iter().any(|pod| is_foreign(pod)) => return run_own_pod(clusters),
        _ => return,
    };
}

fn new_pod(rng: &mut Rng, name: &str) -> Value {
    let token = json!({"projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}, "name": "token"});
    let claim = json!({"persistentVolumeClaim": {"claimName": pick(rng, &CLAIM_NAMES)}, "name": "data"});
    let config = json!({"configMap": {"name": "kube-root-ca.crt"}, "name": "config"});
    let volumes: Value = [token, claim, config].into_iter().filter(|_| rng.u8(..4) == 0).collect();
    json!({
        "metadata": {"name": name, "annotations": {"podsyncer.dev/checkpoint": pick(rng, &["true", "true", "false"])}},
        "spec": {
            "containers": [{"name": "app", "image": "app"}],
            "nodeName": (rng.u8(..4) == 0).then_some(NODES[0]),
            "restartPolicy": pick(rng, &["Never", "Never", "Always"]),
            "volumes": volumes,
        },
    })
}

/// A pod that the tenant's own kubelet runs, and that therefore has no copy on the host.
fn run_own_pod(clusters: &Clusters) {
    let (pods, spec) = (clusters.in_virtual("pods"), json!({"containers": [{"name": "app"}], "nodeName": OWN_NODE}));
    pods.create(json!({"metadata": {"name": "own", "labels": {"foreign": "true"}}, "spec": spec})).unwrap();
    pods.subresource("status").patch("own", json!({"status": {"phase": "Running"}})).unwrap();
}

pub fn act_on_a_claim(clusters: &Clusters, rng: &mut Rng) {
    let (claims, name) = (clusters.in_virtual(CLAIMS), pick(rng, &CLAIM_NAMES));
    let Some(claim) = claims.get(name) else { return drop(claims.create(new_claim(clusters, rng, name))) };
    let _ = match rng.u8(..5) {
        0 => claims.delete(name, None),
        1 if phase(&claim) == "Pending" => {
            claims.patch(name, json!({"metadata": {"annotations": {KEPT_DATA: pick(rng, &["reuse", "ignore"])}}}))
        }
        _ => return,
    };
}

fn new_claim(clusters: &Clusters, rng: &mut Rng, claim_name: &str) -> Value {
    let mut idle = clusters.in_virtual(VOLUMES).list();
    idle.retain(|volume| phase(volume) != "Bound");
    let volume = rng.choice(&idle).filter(|_| rng.u8(..3) == 0);
    let answer = pick(rng, &[None, None, None, None, Some("reuse"), Some("ignore")]);
    json!({
        "metadata": {"name": claim_name, "annotations": {KEPT_DATA: answer}},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
            "storageClassName": rng.bool().then_some("standard"),
            "volumeName": volume.map(|volume| name(volume)),
        },
    })
}

pub fn act_on_a_volume(clusters: &Clusters, rng: &mut Rng) {
    let volumes = clusters.in_virtual(VOLUMES);
    let Some(volume) = rng.choice(volumes.list()) else { return };
    let change = |spec: Value| volumes.patch(name(&volume), json!({"spec": spec}));
    let _ = match (phase(&volume), rng.u8(..6)) {
        ("Bound", 0 | 1) => change(json!({"persistentVolumeReclaimPolicy": "Retain"})),
        (_, 3) => change(json!({"persistentVolumeReclaimPolicy": "Delete"})),
        ("Released", 0 | 1) => change(json!({"claimRef": null})),
        ("Released", 2) => {
            change(json!({"claimRef": {"namespace": NAMESPACE, "name": pick(rng, &CLAIM_NAMES), "uid": null}}))
        }
        ("Released" | "Available", 4) => volumes.delete(name(&volume), None),
        _ => return,
    };
}

pub fn act_on_a_service(clusters: &Clusters, rng: &mut Rng) {
    let (services, name) = (clusters.in_virtual("services"), pick(rng, &SERVICE_NAMES));
    if services.get(name).is_none() {
        return drop(services.create(new_service(rng, name)));
    }
    let _ = match rng.u8(..8) {
        0 => services.delete(name, None),
        1 => services.delete(name, None).and_then(|_| services.create(new_service(rng, name))),
        2 => services.patch(name, json!({"spec": {"type": service_type(rng)}})),
        3 => services.patch(name, json!({"spec": {"ports": [{"port": 80, "nodePort": rng.choice(NODE_PORTS)}]}})),
        4 => services.patch(name, json!({"spec": {"selector": {"x": rng.u8(..3).to_string()}}})),
        _ => return,
    };
}

fn service_type(rng: &mut Rng) -> &'static str {
    pick(rng, &["ClusterIP", "NodePort", "LoadBalancer", "LoadBalancer"])
}

/// No webhook is called, as when it fails open. So each address that the host can't give has to be repaired.
fn new_service(rng: &mut Rng, name: &str) -> Value {
    let address = rng.choice(CLUSTER_IPS.collect::<Vec<_>>()).filter(|_| rng.u8(..4) == 0);
    let spec =
        json!({"type": service_type(rng), "clusterIP": address, "ports": [{"port": 80}], "selector": {"x": "0"}});
    json!({"metadata": {"name": name}, "spec": spec})
}
