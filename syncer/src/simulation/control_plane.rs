//! The controllers of both clusters, each reduced to the one thing that it does to an object.
//!
//! The host has a scheduler, kubelets, a garbage collector, a volume binder, load balancers and a
//! snapshotter. Both clusters protect the claims and volumes that are in use.

use std::sync::Arc;
use std::time::Duration;

use fake_api::{Api, Server};
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::host::additions;
use super::json::{claim_of, is_deleting, is_finished, is_foreign, items, name, phase, text, uid};
use super::kinds;
use super::scenario::{Feature, Scenario, pick};
use super::world::{CLAIMS, Clusters, HOST_NAMESPACE, NAMESPACE, NODES, VOLUMES};

pub const GARBAGE_COLLECTOR: &str = "garbage-collector";

/// A write that a controller owes.
enum Action {
    Schedule,
    Patch(Value),
    PatchStatus(Value),
    Delete(Option<i64>),
}

/// Says what one object needs, given its server and namespace.
type Controller = fn(&Server, &str, &Value) -> Option<Action>;

/// Each controller with its user name and the resource that it looks after.
const ON_HOST: &[(&str, &str, Controller)] = &[
    ("scheduler", "pods", schedule),
    ("kubelet", "pods", run_pod),
    (GARBAGE_COLLECTOR, "pods", collect_garbage),
    (GARBAGE_COLLECTOR, "secrets", collect_garbage),
    ("binder", CLAIMS, bind_claim),
    ("protection", CLAIMS, protect_claim),
    ("cloud", "services", balance),
    ("cloud", "ingresses", give_address),
    ("snapshotter", "volumesnapshots", take_snapshot),
];
const IN_VIRTUAL: &[(&str, &str, Controller)] = &[
    ("protection", CLAIMS, protect_claim),
    ("protection", VOLUMES, protect_volume),
];

/// Makes one of the writes that are due at a time, in any order, after a pause of up to
/// `longest_pause`.
pub async fn run(
    clusters: Clusters,
    scenario: Scenario,
    written: Arc<Notify>,
    mut rng: Rng,
    longest_pause: Duration,
) {
    let mut on_host = ON_HOST.to_vec();
    if scenario.has(Feature::HostAdditions) {
        on_host.extend(
            kinds::copied_in(&scenario)
                .into_iter()
                .map(|it| ("finalizer", it, finalize as Controller)),
        );
    }
    loop {
        tokio::time::sleep(longest_pause.mul_f64(rng.f64().powi(2))).await;
        let sides = [
            (&clusters.host, HOST_NAMESPACE, &*on_host),
            (&clusters.virtual_cluster, NAMESPACE, IN_VIRTUAL),
        ];
        let mut due = Vec::new();
        for (server, namespace, controllers) in
            sides.into_iter().filter(|(server, ..)| !server.is_down())
        {
            for (user, plural, controller) in controllers {
                for object in server
                    .api(plural, namespace)
                    .list()
                    .into_iter()
                    .filter(|it| !is_foreign(it))
                {
                    let action = controller(server, namespace, &object);
                    due.extend(
                        action.map(|action| {
                            (server.as_user(user), *plural, namespace, object, action)
                        }),
                    );
                }
            }
        }
        match rng.choice(due) {
            Some((server, plural, namespace, object, action)) => {
                take(action, server.api(plural, namespace), &object, &mut rng);
            }
            None => written.notified().await,
        }
    }
}

fn take(action: Action, api: Api<'_>, object: &Value, rng: &mut Rng) {
    let name = name(object);
    let outcome = match action {
        Action::Schedule => {
            let affinity = &object["spec"]["affinity"]["nodeAffinity"];
            let named = |rule: &str| {
                NODES
                    .into_iter()
                    .find(|node| affinity[rule].to_string().contains(node))
            };
            let preferred =
                named("preferredDuringSchedulingIgnoredDuringExecution").filter(|_| rng.bool());
            let chosen = named("requiredDuringSchedulingIgnoredDuringExecution").or(preferred);
            api.bind(name, chosen.unwrap_or_else(|| pick(rng, &NODES)))
        }
        Action::Patch(patch) => api.patch(name, patch),
        Action::PatchStatus(patch) => api.subresource("status").patch(name, patch),
        Action::Delete(grace) => api.delete(name, grace),
    };
    outcome.unwrap();
}

fn schedule(server: &Server, namespace: &str, pod: &Value) -> Option<Action> {
    let is_usable = |claim| {
        server
            .api(CLAIMS, namespace)
            .get(claim)
            .is_some_and(|it| phase(&it) == "Bound" && !is_deleting(&it))
    };
    (pod["spec"]["nodeName"].is_null() && !is_deleting(pod) && claim_of(pod).is_none_or(is_usable))
        .then_some(Action::Schedule)
}

fn run_pod(_: &Server, _: &str, pod: &Value) -> Option<Action> {
    let debug_containers = &pod["spec"]["ephemeralContainers"];
    let is_debug_due =
        items(debug_containers).len() > items(&pod["status"]["ephemeralContainerStatuses"]).len();
    Some(match phase(pod) {
        _ if pod["spec"]["nodeName"].is_null() => return None,
        _ if pod["metadata"]["deletionGracePeriodSeconds"] == 0 && is_finished(pod) => return None,
        _ if is_deleting(pod) && is_finished(pod) => Action::Delete(Some(0)),
        _ if is_deleting(pod) => Action::PatchStatus(stopped_status(pod, 0)),
        "Pending" => Action::PatchStatus(status(pod, "Running", &json!({"running": {}}))),
        "Running" if is_debug_due => {
            Action::PatchStatus(status(pod, "Running", &json!({"running": {}})))
        }
        _ => return None,
    })
}

/// The status patch of a pod whose containers have exited.
pub fn stopped_status(pod: &Value, exit_code: u8) -> Value {
    status(
        pod,
        if exit_code == 0 {
            "Succeeded"
        } else {
            "Failed"
        },
        &json!({"terminated": {"exitCode": exit_code}}),
    )
}

fn status(pod: &Value, phase: &str, state: &Value) -> Value {
    let is_ready = phase == "Running";
    let statuses = |list: &str| -> Value {
        let status = |it: &Value| json!({"name": it["name"], "state": state, "ready": is_ready, "restartCount": 0});
        items(&pod["spec"][list]).iter().map(status).collect()
    };
    let scheduled = items(&pod["status"]["conditions"])
        .iter()
        .find(|it| it["type"] == "PodScheduled");
    json!({"status": {
        "phase": phase,
        "startTime": pod["metadata"]["creationTimestamp"],
        "conditions": [scheduled, {"type": "Ready", "status": if is_ready { "True" } else { "False" }}],
        "containerStatuses": statuses("containers"),
        "ephemeralContainerStatuses": statuses("ephemeralContainers"),
    }})
}

/// Deletes an object whose owners are all gone. While one is left, it only drops the others.
fn collect_garbage(server: &Server, namespace: &str, object: &Value) -> Option<Action> {
    let exists = |owner: &&Value| {
        let plural = format!("{}s", text(&owner["kind"]).to_lowercase());
        server
            .api(&plural, namespace)
            .get(text(&owner["name"]))
            .is_some_and(|found| owner["uid"] == uid(&found))
    };
    let owners = items(&object["metadata"]["ownerReferences"]);
    let left: Vec<_> = owners.iter().filter(exists).collect();
    if left.len() == owners.len() || is_deleting(object) {
        None
    } else if left.is_empty() {
        Some(Action::Delete(None))
    } else {
        Some(Action::Patch(
            json!({"metadata": {"ownerReferences": left}}),
        ))
    }
}

fn bind_claim(_: &Server, _: &str, claim: &Value) -> Option<Action> {
    let spec = &claim["spec"];
    if phase(claim) == "Bound" || is_deleting(claim) {
        None
    } else if spec["volumeName"].is_null() {
        Some(Action::Patch(
            json!({"spec": {"volumeName": format!("pvc-{}", uid(claim)), "storageClassName": "standard"}}),
        ))
    } else {
        let status = json!({"phase": "Bound", "accessModes": spec["accessModes"], "capacity": spec["resources"]["requests"]});
        Some(Action::PatchStatus(json!({"status": status})))
    }
}

/// Lets go of an object that is being deleted, if this finalizer holds it.
fn release(object: &Value, finalizer: &str) -> Option<Action> {
    let finalizers = items(&object["metadata"]["finalizers"]);
    let others: Vec<_> = finalizers.iter().filter(|it| *it != finalizer).collect();
    let is_due = is_deleting(object) && others.len() < finalizers.len();
    is_due.then(|| Action::Patch(json!({"metadata": {"finalizers": others}})))
}

fn finalize(_: &Server, _: &str, copy: &Value) -> Option<Action> {
    release(copy, additions::KEY)
}

fn protect_claim(server: &Server, namespace: &str, claim: &Value) -> Option<Action> {
    let is_user =
        |pod: &Arc<Value>| claim_of(pod) == Some(name(claim)) && !pod["spec"]["nodeName"].is_null();
    release(claim, "kubernetes.io/pvc-protection")
        .filter(|_| !server.api("pods", namespace).list().iter().any(is_user))
}

fn protect_volume(_: &Server, _: &str, volume: &Value) -> Option<Action> {
    release(volume, "kubernetes.io/pv-protection").filter(|_| phase(volume) != "Bound")
}

fn balance(server: &Server, namespace: &str, service: &Value) -> Option<Action> {
    (service["spec"]["type"] == "LoadBalancer").then(|| give_address(server, namespace, service))?
}

/// The address follows from the object's UID, so one that is made again has another.
fn give_address(_: &Server, _: &str, object: &Value) -> Option<Action> {
    let ingress = || json!([{"hostname": format!("{}.example", uid(object))}]);
    let is_due = object["status"]["loadBalancer"]["ingress"].is_null();
    is_due.then(|| Action::PatchStatus(json!({"status": {"loadBalancer": {"ingress": ingress()}}})))
}

fn take_snapshot(_: &Server, _: &str, snapshot: &Value) -> Option<Action> {
    let status =
        || json!({"creationTime": snapshot["metadata"]["creationTimestamp"], "readyToUse": true});
    snapshot["status"]["readyToUse"]
        .is_null()
        .then(|| Action::PatchStatus(json!({"status": status()})))
}
