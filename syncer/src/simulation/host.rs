//! What befalls the tenant on the host: pods end or are evicted, claims are lost, other people take
//! names and addresses, and the operator changes what it shares.

pub mod additions;
pub mod policy;

use fake_api::Api;
use fastrand::Rng;
use serde_json::{Value, json};

use super::control_plane::stopped_status;
use super::json::{is_deleting, is_foreign, name, phase};
use super::scenario::pick;
use super::tenant::POD_NAMES;
use super::world::{CLAIMS, Clusters, GATEWAY, SHARED, host_name};

pub fn act_on_a_pod(clusters: &Clusters, rng: &mut Rng) {
    let pods = clusters.on_host("pods");
    let name = &host_name(pick(rng, &POD_NAMES));
    let _ = match (pods.get(name), rng.u8(..5)) {
        (None, 0) => {
            let metadata = json!({"name": name, "labels": {"foreign": "true"}});
            pods.create(json!({"metadata": metadata, "spec": {"containers": [{"name": "theirs"}]}}))
        }
        (Some(pod), _) if is_foreign(&pod) => pods.delete(name, Some(0)),
        (Some(_), 0) => pods.delete(name, None),
        (Some(_), 1) => pods.delete(name, Some(0)),
        (Some(pod), 2)
            if phase(&pod) == "Running"
                && pod["spec"]["restartPolicy"] == "Never"
                && !is_deleting(&pod) =>
        {
            pods.subresource("status")
                .patch(name, stopped_status(&pod, pick(rng, &[0, 1])))
        }
        _ => return,
    };
}

/// Someone deletes a bound claim, and its data with it.
pub fn lose_a_claim(clusters: &Clusters, rng: &mut Rng) {
    let claims = clusters.on_host(CLAIMS);
    let is_in_use =
        |claim: &Value| phase(claim) == "Bound" && clusters.original_of(CLAIMS, claim).is_some();
    if let Some(claim) = rng.choice(claims.list()).filter(|claim| is_in_use(claim)) {
        claims.delete(name(&claim), None).unwrap();
    }
}

/// Another namespace takes or frees an address and a node port.
pub fn act_on_a_service(clusters: &Clusters, rng: &mut Rng) {
    let services = clusters.host.api("services", "default");
    let name = pick(rng, &["one", "two", "three"]);
    let spec = json!({"type": "NodePort", "ports": [{"port": 80}]});
    let _ = match services.get(name) {
        Some(_) => services.delete(name, None),
        None => services.create(json!({"metadata": {"name": name}, "spec": spec})),
    };
}

/// Where the host has the shared object of a resource.
pub fn shares<'a>(clusters: &'a Clusters, plural: &'a str) -> Api<'a> {
    if plural == "services" {
        clusters.host.api(plural, "default")
    } else {
        clusters.on_host(plural)
    }
}

pub fn act_on_a_share(clusters: &Clusters, rng: &mut Rng) {
    let plural = pick(rng, &["secrets", "configmaps", "services"]);
    let objects = shares(clusters, plural);
    let mut object = match plural {
        "services" => json!({"spec": {"ports": [{"port": rng.u8(80..83)}]}}),
        _ => json!({"data": {"key": rng.u8(..3).to_string()}}),
    };
    object["metadata"] = json!({"name": SHARED, "labels": {"foreign": "true"}});
    let _ = match objects.get(SHARED) {
        None => objects.create(object),
        Some(_) if rng.u8(..3) == 0 => objects.delete(SHARED, None),
        Some(_) => objects.patch(SHARED, object),
    };
}

pub fn add_gateway(clusters: &Clusters) {
    let spec = json!({"gatewayClassName": "public", "listeners": [{"name": "http", "port": 80, "protocol": "HTTP"}]});
    let gateway =
        json!({"metadata": {"name": GATEWAY, "labels": {"foreign": "true"}}, "spec": spec});
    clusters
        .host
        .api("gateways", "default")
        .create(gateway)
        .unwrap();
}

/// Frees the names that other people's pods hold.
pub fn remove_foreign_pods(clusters: &Clusters) {
    let pods = clusters.on_host("pods");
    for pod in pods.list().iter().filter(|pod| is_foreign(pod)) {
        pods.delete(name(pod), Some(0)).unwrap();
    }
}
