//! What only two real nodes show.

mod rollouts;
mod sleep;

use anyhow::{Result, ensure};
use podsyncer_lab::command::Run;
use podsyncer_lab::http::Client;
use podsyncer_lab::network::in_url;
use podsyncer_lab::objects::{Fields, IDLE, claim, container, named, server, service, workload};
use podsyncer_lab::played::TWO_NODES;
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use self::rollouts::{
    daemon_set_rolls_out_one_node_at_a_time, host_drain_moves_a_workload_under_its_budget,
};
use self::sleep::tenant_wakes_on_the_node_that_is_left;
use crate::claims::{DATA, consumer, volume_of};
use crate::nodes::until_node;
use crate::placement::{is_held, on};

tests! {
    Setup::TWO_MACHINES => [
        streams_and_traffic_reach_both_nodes,
        replicas_spread_and_keep_apart,
        claim_ties_its_pod_to_a_node,
        daemon_set_rolls_out_one_node_at_a_time,
        host_drain_moves_a_workload_under_its_budget,
        // Last, since the next test would need a new host.
        tenant_wakes_on_the_node_that_is_left,
    ],
}

const HOSTNAME: &str = "kubernetes.io/hostname";

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].text()
}

fn node_of(pod: &Value) -> &str {
    pod["spec"]["nodeName"].text()
}

fn is_ready(pod: &Value) -> bool {
    pod.condition("Ready")["status"] == "True"
}

/// The tenant's pods with this label `app`.
fn members(case: &Case, app: &str) -> Result<Vec<Value>> {
    case.api
        .list(&case.path(&format!("pods?labelSelector=app%3D{app}")))
}

/// Waits until those pods all run, on exactly these nodes, and returns them in that order.
#[track_caller]
fn until_running_on(case: &Case, app: &str, nodes: &[&str]) -> Result<Vec<Value>> {
    wait::retry(&format!("{app} to run on {nodes:?}"), || {
        let mut pods = members(case, app)?;
        pods.sort_by(|one, other| node_of(one).cmp(node_of(other)));
        let found: Vec<_> = pods.iter().map(node_of).collect();
        ensure!(found == nodes, "it is on {found:?}");
        for pod in &pods {
            let state = &pod.container_status("app")["state"];
            let is_staying = pod["metadata"]["deletionTimestamp"].is_null();
            ensure!(is_staying && state["running"].is_object(), "{state}");
        }
        Ok(pods)
    })
}

/// The part of a pod's spec that favours a node.
fn preferring(node: &str) -> Value {
    let named = json!({"key": HOSTNAME, "operator": "In", "values": [node]});
    let term = json!({"weight": 100, "preference": {"matchExpressions": [named]}});
    json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

fn streams_and_traffic_reach_both_nodes(case: &Case) -> Result<()> {
    case.tenant()?.grant_nodes()?;
    case.tenant()?.syncer.start(&[])?;
    for node in TWO_NODES {
        let script = format!(
            "httpd -p 8080 -h /tmp; echo {node} > /tmp/index.html; echo {node}; read word; echo $word {node}; {IDLE}"
        );
        let app = container("app", &script).with(json!({"stdin": true}));
        let pod = server(node).with_spec(json!({"containers": [app]}));
        case.create("pods", &pod.with_spec(on(node)))?;
        let spec = json!({"type": "NodePort", "selector": {"app": node}});
        case.create("services", &service(node, spec))?;
    }
    for node in TWO_NODES {
        assert_eq!(node_of(&case.until_ready(node)?), node);
        streams_reach(case, node)?;
    }

    for [from, to] in [["left", "right"], ["right", "left"]] {
        let pod = case.get(&format!("pods/{to}"))?;
        let address = in_url(pod["status"]["podIP"].text());
        case.until_answer(from, &format!("{address}:8080"), to)?;
        let service = crate::services::until_agreed(case, to)?;
        case.until_answer(from, &in_url(service["spec"]["clusterIP"].text()), to)?;

        // A node port answers at the node that does not have the pod.
        let address = |node: &Value| {
            node["status"]["addresses"]
                .item("type", "InternalIP")
                .clone()
        };
        let own = address(&case.host.get(&crate::nodes::path(from))?);
        until_node(case, from, |node| address(node) == own)?;
        let port = &service["spec"]["ports"][0]["nodePort"];
        let url = format!("http://{}:{port}", in_url(own["address"].text()));
        let client = Client::new(url, None, None)?;
        wait::until_contains(to, || Ok(client.get("/")?.body))?;
    }
    Ok(())
}

/// Uses each of the kubelet's four streams on the pod that is named after its node.
fn streams_reach(case: &Case, name: &str) -> Result<()> {
    let line = format!("{name}\n");
    wait::until_eq("the log", &line, || case.logs(name, "app"))?;
    assert_eq!(case.shell(name, "cat /tmp/index.html")?, name);

    let log = format!("{}-{name}", case.namespace);
    let port = case.sandbox.port()?;
    let mut forward = case.kubectl(&["port-forward", name, &format!("{port}:8080")]);
    let tunnel = case.sandbox.spawn(&log, &mut forward)?;
    wait::until_contains("Forwarding from", || tunnel.output())?;
    assert_eq!(Client::local(port)?.get("/")?.body, line);

    case.kubectl(&["attach", "-i", name]).finish("heard\n")?;
    wait::until_contains(&format!("heard {name}"), || case.logs(name, "app")).map(drop)
}

fn replicas_spread_and_keep_apart(case: &Case) -> Result<()> {
    let term = |app: &str| json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}});
    // Each would rather be on the same node, so only the rule can part them.
    let deploy = |name: &str, replicas: u32, rule: Value| {
        let pod = server(name).with_spec(preferring("left")).with_spec(rule);
        let spec = json!({"replicas": replicas});
        case.create("deployments", &workload(name, &pod).with_spec(spec))
    };
    let even = term("even").with(json!({"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}));
    deploy("even", 4, json!({"topologySpreadConstraints": [even]}))?;
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term("apart")]});
    let apart = json!({"affinity": {"podAntiAffinity": required}});
    deploy("apart", 2, apart.clone())?;
    until_running_on(case, "even", &["left", "left", "right", "right"])?;
    let pods = until_running_on(case, "apart", &TWO_NODES)?;
    for pod in &pods {
        let copy = case
            .host
            .get(&case.host_path(&format!("pods/{}", name_of(pod))))?;
        assert_eq!(node_of(&copy), node_of(pod));
    }

    let third = server("third").with_spec(apart);
    is_held(case, &third, "2 node(s) didn't match pod anti-affinity")?;
    case.patch("deployments/apart", &json!({"spec": {"replicas": 1}}))?;
    let freed = case.until_ready("third")?;
    let mut others = TWO_NODES.to_vec();
    others.retain(|node| *node != node_of(&freed));
    until_running_on(case, "apart", &others).map(drop)
}

/// Gives the host a storage class named after the test's namespace, and a local disk on each node.
fn offer_local_disks(case: &Case) -> Result<()> {
    let class = json!({"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"});
    case.host.post(
        "/apis/storage.k8s.io/v1/storageclasses",
        &named(&case.namespace, class),
    )?;
    for node in TWO_NODES {
        let name = format!("{}-{node}", case.namespace);
        let here = json!({"key": HOSTNAME, "operator": "In", "values": [node]});
        let spec = json!({
            "storageClassName": case.namespace, "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
            "local": {"path": case.sandbox.state(&name)?},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        });
        case.host.post(
            "/api/v1/persistentvolumes",
            &named(&name, json!({"spec": spec})),
        )?;
    }
    Ok(())
}

fn claim_ties_its_pod_to_a_node(case: &Case) -> Result<()> {
    offer_local_disks(case)?;
    case.create("persistentvolumeclaims", &claim("data", &case.namespace))?;
    let user = |name| {
        consumer(
            name,
            json!({"persistentVolumeClaim": {"claimName": "data"}}),
        )
    };
    case.run(&user("writer").with_spec(on("right")))?;
    case.shell("writer", "echo kept > /data/note")?;
    is_held(
        case,
        &user("astray").with_spec(on("left")),
        "didn't match PersistentVolume's node affinity",
    )?;

    // The tenant's drain can't move the pod away from its data, so it waits for the node.
    case.kubectl(&["drain", "right", "--force"]).read()?;
    let reader = user("reader").with_spec(preferring("left"));
    is_held(case, &reader, "0/2 nodes are available")?;
    case.kubectl(&["uncordon", "right"]).read()?;
    assert_eq!(node_of(&case.until_ready("reader")?), "right");
    assert_eq!(case.shell("reader", "cat /data/note")?, "kept");

    // With a volume left in it, the virtual control plane would serve no further test.
    let volume = volume_of(&case.get(DATA)?);
    case.clear()?;
    wait::until("the volume to go", || Ok(case.api.find(&volume)?.is_none()))
}
