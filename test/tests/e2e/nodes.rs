//! The virtual Nodes: what they show, their heartbeat and their retirement.

use anyhow::{Context, Result, ensure};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::node::NODE_NAME;
use podsyncer_lab::objects::{Fields, app, named, pod, server, workload};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

tests! {
    Setup::PLAYED.own_tenant() => [
        finished_pod_keeps_a_node_and_a_daemon_pod_does_not,
        readable_node_shows_its_labels_taints_and_capacity,
        node_that_left_the_host_is_retired,
    ],
    Setup::PLAYED.synced() => [stand_in_is_schedulable_and_has_a_heartbeat],
}

fn path(node: &str) -> String {
    format!("/api/v1/nodes/{node}")
}

/// Adds a Node to the host for this test alone, and returns its name.
fn add_node(case: &Case, role: &str, node: Value) -> Result<String> {
    let name = format!("{}-{role}", case.namespace);
    case.host.post("/api/v1/nodes", &named(&name, node))?;
    Ok(name)
}

/// Plays `node` for a pod that the tenant has, until it is Ready.
fn start_on(case: &Case, node: &str, pod: &str) -> Result<()> {
    let on_host = case.host_path(&format!("pods/{pod}"));
    case.node().schedule_on(node, &on_host)?;
    case.node().start(&on_host)?;
    case.until_ready(pod).map(drop)
}

/// Leaves the tenant with the pod `done`, which ran on `node` and is no longer on the host.
fn finish_on(case: &Case, node: &str) -> Result<()> {
    case.create("pods", &pod("done", app()).with_spec(json!({"restartPolicy": "Never"})))?;
    start_on(case, node, "done")?;
    until_node(case, node, |_| true)?;
    case.node().finish(&case.host_path("pods/done"), 0)?;
    case.until("pods/done", |pod| pod["status"]["phase"] == "Succeeded")?;
    case.node().remove(&case.host_path("pods/done"))
}

#[track_caller]
fn until_node(case: &Case, name: &str, check: impl Fn(&Value) -> bool) -> Result<Value> {
    wait::retry(name, || {
        let node = case.api.get(&path(name))?;
        ensure!(check(&node), "it is still {node}");
        Ok(node)
    })
}

#[track_caller]
fn until_retired(case: &Case, name: &str) -> Result<()> {
    wait::until(&format!("{name} to be retired"), || Ok(case.api.find(&path(name))?.is_none()))
}

fn stand_in_is_schedulable_and_has_a_heartbeat(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    let node = until_node(case, NODE_NAME, |node| node["spec"]["taints"].is_null())?;
    assert_eq!(node.condition("Ready")["status"], "True");
    assert_eq!(node["spec"]["unschedulable"], Value::Null);
    assert_eq!(node["metadata"]["labels"], json!({"kubernetes.io/os": "linux"}));

    let lease = namespaced("kube-node-lease", &format!("leases/{NODE_NAME}"));
    let renewed = || anyhow::Ok(case.api.get(&lease)?["spec"]["renewTime"].text().to_owned());
    let first = wait::retry("the Lease", renewed)?;
    wait::until("the Lease to be renewed", || Ok(renewed()? > first))
}

fn finished_pod_keeps_a_node_and_a_daemon_pod_does_not(case: &Case) -> Result<()> {
    let (kept, idle) = (add_node(case, "kept", json!({}))?, add_node(case, "idle", json!({}))?);
    finish_on(case, &kept)?;
    let kept_uid = case.api.get(&path(&kept))?["metadata"]["uid"].take();
    case.create("pods", &pod("web", app()))?;
    start_on(case, &idle, "web")?;

    case.create("daemonsets", &workload("agent", &server("agent")))?;
    let agent = wait::retry("the DaemonSet's pod", || {
        let pods = case.api.list(&case.path("pods"))?;
        let agent = pods.iter().find(|pod| pod["spec"]["affinity"].to_string().contains(&idle));
        agent.map(|pod| pod["metadata"]["name"].text().to_owned()).context("there is none")
    })?;
    start_on(case, &idle, &agent)?;

    case.api.delete_within(&case.path("pods/web"), 0)?;
    until_retired(case, &idle)?;
    // The other Node has been without a running pod for longer.
    assert_eq!(case.api.get(&path(&kept))?["metadata"]["uid"], kept_uid);
    assert_eq!(case.get("pods/done")?["status"]["phase"], "Succeeded");
    Ok(())
}

fn let_syncer_read_nodes(case: &Case) -> Result<()> {
    case.tenant()?.grant_nodes()?;
    case.tenant()?.syncer.start(&[])
}

fn readable_node_shows_its_labels_taints_and_capacity(case: &Case) -> Result<()> {
    let_syncer_read_nodes(case)?;
    let (capacity, taints) = (json!({"cpu": "8", "memory": "32Gi"}), json!([{"key": "gpu", "effect": "NoSchedule"}]));
    let status = json!({"capacity": capacity, "addresses": [{"type": "InternalIP", "address": "10.213.0.77"}]});
    let name = add_node(case, "real", json!({"status": status}).labelled(json!({"zone": "a"})))?;
    case.host.patch(&path(&name), &json!({"spec": {"taints": taints}}))?;
    case.create("pods", &pod("web", app()))?;
    start_on(case, &name, "web")?;

    let node = until_node(case, &name, |node| node["spec"]["taints"] == taints)?;
    assert_eq!(node["metadata"]["labels"]["zone"], "a");
    assert_eq!([&node["status"]["capacity"], &node["status"]["allocatable"]], [&capacity; 2]);
    assert!(!node.to_string().contains("10.213.0.77"), "{node}");

    let cordon = json!({"spec": {"taints": null, "unschedulable": true}});
    case.host.patch(&path(&name), &cordon.labelled(json!({"zone": "b"})))?;
    until_node(case, &name, |node| {
        let (labels, spec) = (&node["metadata"]["labels"], &node["spec"]);
        labels["zone"] == "b" && spec["unschedulable"] == true && spec["taints"].item("key", "gpu").is_null()
    })
    .map(drop)
}

fn node_that_left_the_host_is_retired(case: &Case) -> Result<()> {
    let_syncer_read_nodes(case)?;
    let name = add_node(case, "leaving", json!({}))?;
    // The finished pod keeps the Node in use, so only its removal from the host can retire it.
    finish_on(case, &name)?;
    case.host.delete(&path(&name))?;
    until_retired(case, &name)
}
