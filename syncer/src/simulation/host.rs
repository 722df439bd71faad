//! What befalls the tenant on the host: pods end or are evicted, and other people take names and addresses.

use fastrand::Rng;
use serde_json::json;

use super::control_plane::stopped_status;
use super::json::{is_deleting, is_foreign, name, phase};
use super::tenant::{POD_NAMES, pick};
use super::world::{CLUSTER, Clusters, NAMESPACE};

pub fn act(clusters: &Clusters, rng: &mut Rng) {
    if rng.u8(..4) == 0 { act_on_a_service(clusters, rng) } else { act_on_a_pod(clusters, rng) }
}

fn act_on_a_pod(clusters: &Clusters, rng: &mut Rng) {
    let (pods, name) = (clusters.on_host("pods"), &format!("{}-x-{NAMESPACE}-x-{CLUSTER}", pick(rng, &POD_NAMES)));
    let _ = match (pods.get(name), rng.u8(..5)) {
        (None, 0) => {
            let metadata = json!({"name": name, "labels": {"foreign": "true"}});
            pods.create(json!({"metadata": metadata, "spec": {"containers": [{"name": "theirs"}]}}))
        }
        (Some(pod), _) if is_foreign(&pod) => pods.delete(name, Some(0)),
        (Some(_), 0) => pods.delete(name, None),
        (Some(_), 1) => pods.delete(name, Some(0)),
        (Some(pod), 2) if phase(&pod) == "Running" && pod["spec"]["restartPolicy"] == "Never" && !is_deleting(&pod) => {
            pods.subresource("status").patch(name, stopped_status(&pod, pick(rng, &[0, 1])))
        }
        _ => return,
    };
}

/// Another namespace takes or frees an address and a node port.
fn act_on_a_service(clusters: &Clusters, rng: &mut Rng) {
    let (services, name) = (clusters.host.api("services", "default"), pick(rng, &["one", "two", "three"]));
    let spec = json!({"type": "NodePort", "ports": [{"port": 80}]});
    let _ = match services.get(name) {
        Some(_) => services.delete(name, None),
        None => services.create(json!({"metadata": {"name": name}, "spec": spec})),
    };
}

/// Frees the names that other people's pods hold.
pub fn remove_foreign_pods(clusters: &Clusters) {
    let pods = clusters.on_host("pods");
    for pod in pods.list().iter().filter(|pod| is_foreign(pod)) {
        pods.delete(name(pod), Some(0)).unwrap();
    }
}
