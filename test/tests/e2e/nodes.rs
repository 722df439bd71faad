//! The virtual Nodes: what they show, and their heartbeat.

pub mod addresses;

use anyhow::{Result, ensure};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::node::NODE_NAME;
use podsyncer_lab::objects::{Fields, app, named, pod, workload};
use podsyncer_lab::played::TWO_NODES;
use podsyncer_lab::tools::catalog::ARCH;
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use crate::placement::{on, placed, quick};
use crate::shaping::restart_with;

tests! {
    Setup::TWO_NODES => [
        all_nodes_that_the_operator_allows_are_shown_and_nothing_of_other_tenants,
        unreadable_node_is_as_configured_and_selectors_on_it_work,
    ],
    Setup::PLAYED.synced() => [stand_in_is_schedulable_and_has_a_heartbeat],
}

pub fn path(node: &str) -> String {
    format!("/api/v1/nodes/{node}")
}

#[track_caller]
pub fn until_node(case: &Case, name: &str, check: impl Fn(&Value) -> bool) -> Result<Value> {
    wait::retry(name, || {
        let node = case.api.get(&path(name))?;
        ensure!(check(&node), "it is still {node}");
        Ok(node)
    })
}

fn stand_in_is_schedulable_and_has_a_heartbeat(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    let node = until_node(case, NODE_NAME, |node| node["spec"]["taints"].is_null())?;
    assert_eq!(node.condition("Ready")["status"], "True");
    assert_eq!(node["spec"]["unschedulable"], Value::Null);
    let labels = ["arch", "hostname", "os"]
        .map(|key| node["metadata"]["labels"][format!("kubernetes.io/{key}")].text());
    assert_eq!(labels, [ARCH, NODE_NAME, "linux"]);
    assert_eq!(node.condition("MemoryPressure")["status"], "False");
    let description = case.kubectl(&["describe", "node", NODE_NAME]).read()?;
    assert!(
        description.contains("(0%)") && !description.contains("(-"),
        "{description}"
    );

    let lease = namespaced("kube-node-lease", &format!("leases/{NODE_NAME}"));
    let renewed = || anyhow::Ok(case.api.get(&lease)?["spec"]["renewTime"].text().to_owned());
    let first = wait::retry("the Lease", renewed)?;
    wait::until("the Lease to be renewed", || Ok(renewed()? > first))
}

fn until_agents_on(case: &Case, nodes: &[&str]) -> Result<()> {
    wait::until_eq("the DaemonSet's pods", &nodes, || {
        let pods = case
            .api
            .list(&case.path("pods?labelSelector=app%3Dagent"))?;
        let mut found: Vec<_> = pods
            .iter()
            .map(|pod| pod["spec"]["nodeName"].text().to_owned())
            .collect();
        found.sort();
        Ok(found)
    })
}

fn all_nodes_that_the_operator_allows_are_shown_and_nothing_of_other_tenants(
    case: &Case,
) -> Result<()> {
    case.tenant()?.grant_nodes()?;
    restart_with(
        case,
        "{allNodes: true, nodeSelector: {topology.kubernetes.io/zone: right}}",
    )?;
    let node = until_node(case, "right", |node| {
        node["status"]["capacity"]["cpu"] == "8"
    })?;
    assert!(!node.to_string().contains("another-tenants"), "{node}");
    wait::stays("the other Node is hidden", || {
        Ok(case.api.find(&path("left"))?.is_none())
    })?;

    let taint = json!({"key": "reserved", "effect": "NoSchedule"});
    case.host.post(
        "/api/v1/nodes",
        &named("reserved", json!({"spec": {"taints": [taint]}})),
    )?;
    restart_with(case, "allNodes: true")?;
    let agent = quick("agent").with_spec(json!({"tolerations": [{"operator": "Exists"}]}));
    case.create("daemonsets", &workload("agent", &agent))?;
    until_agents_on(case, &TWO_NODES)?;
    case.until("daemonsets/agent", |it| {
        it["status"]["desiredNumberScheduled"] == 2
    })?;
    assert_eq!(case.api.find(&path("reserved"))?, None);
    case.host.delete(&path("reserved")).map(drop)
}

fn unreadable_node_is_as_configured_and_selectors_on_it_work(case: &Case) -> Result<()> {
    restart_with(
        case,
        "assumedNodes: {labels: {pool: shared}, capacity: {cpu: 12, memory: 2048Mi}}",
    )?;
    assert_eq!(placed(case, &quick("web").with_spec(on("left")))?, "left");
    let node = until_node(case, "left", |node| {
        node["metadata"]["labels"]["pool"] == "shared"
    })?;
    let allocatable = &node["status"]["allocatable"];
    assert_eq!(
        ["cpu", "memory", "pods"].map(|resource| allocatable[resource].text()),
        ["12", "2Gi", "110"]
    );

    // No host Node has the label `pool`.
    let selector = json!({"nodeSelector": {"pool": "shared", "kubernetes.io/arch": ARCH}});
    case.create(
        "daemonsets",
        &workload("agent", &quick("agent").with_spec(selector)),
    )?;
    until_agents_on(case, &["left"])
}
