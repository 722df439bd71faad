//! A Node's addresses are its machine's, and the API server still finds podsyncer for logs and
//! exec.

use anyhow::Result;
use podsyncer_lab::node::NODE_NAME;
use podsyncer_lab::objects::{Fields, server, service};
use podsyncer_lab::plane::CURRENT;
use podsyncer_lab::{Case, Flavor, Setup, wait};
use serde_json::{Value, json};

use super::until_node;

tests! {
    Setup::NODE => [node_port_answers_at_the_nodes_address],
    Setup::NODE.own_tenant() => [host_port_answers_there_too_and_a_second_taker_fails],
    Setup::NODE.tenant(Flavor::new(CURRENT, &["--kubelet-preferred-address-types=InternalIP,Hostname"])) => [
        api_server_that_prefers_the_internal_address_keeps_its_streams,
    ],
}

fn internal_address(node: &Value) -> &str {
    node["status"]["addresses"].item("type", "InternalIP")["address"].text()
}

/// Runs a pod, and waits until its Node shows the address that the pod reports.
fn run_and_locate(case: &Case, pod: &Value) -> Result<String> {
    let address = case.run(pod)?["status"]["hostIP"].text().to_owned();
    until_node(case, NODE_NAME, |node| internal_address(node) == address)?;
    Ok(address)
}

fn node_port_answers_at_the_nodes_address(case: &Case) -> Result<()> {
    let address = run_and_locate(case, &server("web"))?;
    assert_ne!(address, case.sandbox.syncer_address().to_string());
    let web = case.create(
        "services",
        &service(
            "web",
            json!({"type": "NodePort", "selector": {"app": "web"}}),
        ),
    )?;
    case.until_answer(
        "web",
        &format!("{address}:{}", web["spec"]["ports"][0]["nodePort"]),
        "web",
    )
}

fn host_port_answers_there_too_and_a_second_taker_fails(case: &Case) -> Result<()> {
    case.tenant()?
        .syncer
        .start(&["--pod-security=privileged"])?;
    let port = case.sandbox.port()?;
    let taker = |name| {
        let mut pod = server(name).with_spec(json!({"nodeName": NODE_NAME}));
        pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": 8080, "hostPort": port}]);
        pod
    };
    let address = run_and_locate(case, &taker("first"))?;
    case.until_answer("first", &format!("{address}:{port}"), "first")?;

    case.create("pods", &taker("second"))?;
    let second = case.until("pods/second", |pod| pod["status"]["phase"] == "Failed")?;
    assert_eq!(second["status"]["reason"], "NodePorts");
    case.until_gone_from_host("pods/second")
}

fn api_server_that_prefers_the_internal_address_keeps_its_streams(case: &Case) -> Result<()> {
    case.run(&server("web"))?;
    wait::until_contains("put Hostname first", || case.tenant()?.syncer.log())?;
    until_node(case, NODE_NAME, |node| {
        internal_address(node) == case.sandbox.syncer_address().to_string()
    })?;
    wait::stays("exec works", || Ok(case.shell("web", "echo in")? == "in"))
}
