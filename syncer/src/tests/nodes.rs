//! The virtual Nodes: what they show, and their retirement.

use serde_json::{Value, json};
use translate::node::{Endpoint, probe};

use super::fixture::{Case, Fields, Node, controlled_pod, is_same, job_pod, named, pod};
use crate::simulation::world::OWN_NODE;

/// Creates a pod, and plays `node` until it is Ready.
#[track_caller]
fn run_on(case: &Case, node: &str, pod: &Value) {
    let name = pod["metadata"]["name"].text();
    case.tenant.create("pods", pod);
    case.node.start_on(node, name);
    case.until_ready(name);
}

/// Leaves the tenant with the pod `done`, which ran on `node` and is no longer on the host. Returns
/// the virtual Node.
#[track_caller]
fn finish_on(case: &Case, node: &str) -> Value {
    run_on(case, node, &job_pod("done"));
    let shown = case.tenant.until_exists(&format!("nodes/{node}"));
    case.node.finish("done");
    case.tenant
        .until("pods/done", |pod| pod["status"]["phase"] == "Succeeded");
    case.node.remove("done");
    shown
}

#[test]
fn finished_pod_keeps_a_node_and_a_daemon_pod_does_not() {
    let case = Case::new();
    for name in ["kept", "idle"] {
        case.host.create("nodes", &named(name, json!({})));
    }
    let kept = finish_on(&case, "kept");
    run_on(&case, "idle", &pod("web"));
    run_on(&case, "idle", &controlled_pod("agent", "DaemonSet"));
    case.tenant.until_exists("nodes/idle");

    case.tenant.force_delete("pods/web");
    case.tenant.until_gone("nodes/idle");
    case.clock.stays("the other Node is kept", || {
        is_same(case.tenant.find("nodes/kept"), &kept)
    });
    assert_eq!(case.tenant.get("pods/done")["status"]["phase"], "Succeeded");
}

#[test]
fn readable_node_shows_its_labels_taints_and_capacity() {
    let case = Case::new();
    let capacity = json!({"cpu": "8", "memory": "32Gi"});
    let taints = json!([{"key": "gpu", "effect": "NoSchedule"}]);
    let addresses = json!([{"type": "InternalIP", "address": "10.213.0.77"}]);
    let status = json!({"capacity": capacity, "allocatable": capacity, "addresses": addresses});
    let node = json!({"spec": {"taints": taints}, "status": status}).labelled(json!({"zone": "a"}));
    case.host.create("nodes", &named("real", node));
    run_on(&case, "real", &pod("web"));

    let node = case
        .tenant
        .until("nodes/real", |node| node["spec"]["taints"] == taints);
    assert_eq!(node["metadata"]["labels"]["zone"], "a");
    assert_eq!(
        [&node["status"]["capacity"], &node["status"]["allocatable"]],
        [&capacity; 2]
    );
    case.tenant.until("nodes/real", |it| {
        it["status"]["addresses"].item("type", "InternalIP") == &addresses[0]
    });

    let cordon = json!({"spec": {"taints": null, "unschedulable": true}});
    case.host
        .patch("nodes/real", &cordon.labelled(json!({"zone": "b"})));
    case.tenant.until("nodes/real", |node| {
        node["metadata"]["labels"]["zone"] == "b"
            && node["spec"]["unschedulable"] == true
            && node["spec"]["taints"].item("key", "gpu").is_null()
    });
}

#[test]
fn node_that_left_the_host_is_retired() {
    let case = Case::new();
    case.host.create("nodes", &named("leaving", json!({})));
    // The finished pod keeps the Node in use, so only its removal from the host can retire it.
    finish_on(&case, "leaving");
    case.host.delete("nodes/leaving");
    case.tenant.until_gone("nodes/leaving");
}

#[test]
fn doctors_node_is_left_as_it_is_and_removed_if_it_stays() {
    let case = Case::new();
    let endpoint = Endpoint {
        address: "192.0.2.1".into(),
        port: 10250,
    };
    let trial = named("trial", probe::trial_node(&endpoint));
    let created = case.tenant.create("nodes", &trial);
    case.clock.pass(10);
    assert!(is_same(case.tenant.find("nodes/trial"), &created));
    case.tenant.until_gone("nodes/trial");
}

#[test]
fn node_that_left_during_sleep_is_tainted_until_it_returns() {
    let mut case = Case::new();
    for name in ["leaving", "staying"] {
        case.host.create("nodes", &named(name, json!({})));
    }
    run_on(&case, "leaving", &pod("bare"));
    case.crash();
    let asleep = json!({"type": translate::marks::ASLEEP, "status": "True"});
    case.tenant.patch(
        "pods/bare/status",
        &json!({"status": {"conditions": [asleep]}}),
    );
    case.node.remove("bare");
    case.host.delete("nodes/leaving");
    case.start();

    case.node.start_on("staying", "bare");
    case.tenant.until("pods/bare", |pod| {
        pod.condition(translate::marks::ASLEEP)["status"] != "True"
    });
    let taints = json!([{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]);
    case.clock.stays("the Node is kept, and takes no pods", || {
        case.tenant.get("nodes/leaving")["spec"]["taints"] == taints
    });
    case.host.create("nodes", &named("leaving", json!({})));
    case.tenant.until("nodes/leaving", |node| {
        node["spec"]["taints"].items().is_empty()
    });
}

#[test]
fn pod_on_anothers_node_is_left_alone() {
    let case = Case::new();
    // Admission passes what the level forbids, since the pod will not reach the host.
    let created = case.tenant.create(
        "pods",
        &pod("strong").with_spec(json!({"nodeName": OWN_NODE, "hostPID": true})),
    );
    Node(case.tenant.clone()).report_running("strong");
    case.clock.stays("it is neither copied nor deleted", || {
        case.copies.find("pods/strong").is_none()
            && is_same(case.tenant.find("pods/strong"), &created)
    });
}
