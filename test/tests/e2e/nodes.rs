//! The virtual Nodes: what they show, their heartbeat and their retirement.

pub mod addresses;

use anyhow::{Context, Result, ensure};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::node::NODE_NAME;
use podsyncer_lab::objects::{Fields, app, named, pod, server, workload};
use podsyncer_lab::played::TWO_NODES;
use podsyncer_lab::tools::catalog::ARCH;
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use crate::placement::{on, placed, quick};
use crate::shaping::restart_with;

tests! {
    Setup::PLAYED.own_tenant() => [
        finished_pod_keeps_a_node_and_a_daemon_pod_does_not,
        readable_node_shows_its_labels_taints_and_capacity,
        node_that_left_the_host_is_retired,
    ],
    Setup::TWO_NODES => [
        all_nodes_that_the_operator_allows_are_shown_and_nothing_of_other_tenants,
        unreadable_node_is_as_configured_and_selectors_on_it_work,
    ],
    Setup::PLAYED.synced() => [stand_in_is_schedulable_and_has_a_heartbeat],
}

pub fn path(node: &str) -> String {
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
pub fn until_node(case: &Case, name: &str, check: impl Fn(&Value) -> bool) -> Result<Value> {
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
    let labels =
        ["arch", "hostname", "os"].map(|key| node["metadata"]["labels"][format!("kubernetes.io/{key}")].text());
    assert_eq!(labels, [ARCH, NODE_NAME, "linux"]);
    assert_eq!(node.condition("MemoryPressure")["status"], "False");
    let description = case.kubectl(&["describe", "node", NODE_NAME]).read()?;
    assert!(description.contains("(0%)") && !description.contains("(-"), "{description}");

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
    until_node(case, &name, |node| node["status"]["addresses"].item("type", "InternalIP")["address"] == "10.213.0.77")?;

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

fn until_agents_on(case: &Case, nodes: &[&str]) -> Result<()> {
    wait::until_eq("the DaemonSet's pods", &nodes, || {
        let pods = case.api.list(&case.path("pods?labelSelector=app%3Dagent"))?;
        let mut found: Vec<_> = pods.iter().map(|pod| pod["spec"]["nodeName"].text().to_owned()).collect();
        found.sort();
        Ok(found)
    })
}

fn all_nodes_that_the_operator_allows_are_shown_and_nothing_of_other_tenants(case: &Case) -> Result<()> {
    case.tenant()?.grant_nodes()?;
    restart_with(case, "{allNodes: true, nodeSelector: {topology.kubernetes.io/zone: right}}")?;
    let node = until_node(case, "right", |node| node["status"]["capacity"]["cpu"] == "8")?;
    assert!(!node.to_string().contains("another-tenants"), "{node}");
    wait::stays("the other Node is hidden", || Ok(case.api.find(&path("left"))?.is_none()))?;

    restart_with(case, "allNodes: true")?;
    case.create("daemonsets", &workload("agent", &quick("agent")))?;
    until_agents_on(case, &TWO_NODES)
}

fn unreadable_node_is_as_configured_and_selectors_on_it_work(case: &Case) -> Result<()> {
    restart_with(case, "assumedNodes: {labels: {pool: shared}, capacity: {cpu: 12, memory: 2048Mi}}")?;
    assert_eq!(placed(case, &quick("web").with_spec(on("left")))?, "left");
    let node = until_node(case, "left", |node| node["metadata"]["labels"]["pool"] == "shared")?;
    let allocatable = &node["status"]["allocatable"];
    assert_eq!(["cpu", "memory", "pods"].map(|resource| allocatable[resource].text()), ["12", "2Gi", "110"]);

    // No host Node has the label `pool`.
    let selector = json!({"nodeSelector": {"pool": "shared", "kubernetes.io/arch": ARCH}});
    case.create("daemonsets", &workload("agent", &quick("agent").with_spec(selector)))?;
    until_agents_on(case, &["left"])
}
