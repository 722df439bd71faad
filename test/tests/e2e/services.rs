//! Services of every type, and the endpoints behind them.

use anyhow::{Result, ensure};
use podsyncer_lab::objects::{Fields, app, named, pod, server, service};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

tests! {
    Setup::NODE => [service_answers_at_its_address_and_node_port, service_without_a_selector_leads_to_its_endpoints],
    Setup::PLAYED => [
        each_type_is_created_with_the_hosts_addresses_and_deleted,
        every_change_of_type_reaches_the_host,
        load_balancer_status_comes_up,
        generated_name_is_the_same_on_both_sides,
    ],
    Setup::PLAYED.synced() => [selector_matches_only_its_own_namespace],
}

const TYPES: [&str; 5] = [
    "ClusterIP",
    "Headless",
    "NodePort",
    "LoadBalancer",
    "ExternalName",
];

fn of_type(name: &str, kind: &str) -> Value {
    let spec = match kind {
        "Headless" => json!({"type": "ClusterIP", "clusterIP": "None"}),
        "ExternalName" => json!({"type": kind, "externalName": "db.example.com"}),
        _ => json!({"type": kind}),
    };
    service(name, spec)
}

/// How a Service is reached.
pub fn reach(service: &Value) -> Value {
    let spec = &service["spec"];
    json!([
        spec["type"],
        spec["clusterIP"],
        spec["externalName"],
        spec["ports"][0]["nodePort"]
    ])
}

/// Waits until the host has adopted the Service `name` and both sides agree on how it is reached.
/// Returns the tenant's.
#[track_caller]
pub fn until_agreed(case: &Case, name: &str) -> Result<Value> {
    let object = format!("services/{name}");
    wait::retry(&format!("both sides to agree on {object}"), || {
        let shown = case.get(&object)?;
        let real = case.host.get(&case.host_path(&object))?;
        let uids = [
            &real["metadata"]["uid"],
            &real["metadata"]["annotations"]["podsyncer.dev/uid"],
        ];
        let agree = uids.contains(&&shown["metadata"]["uid"]) && reach(&shown) == reach(&real);
        ensure!(agree, "the tenant has {shown}, and the host {real}");
        Ok(shown)
    })
}

fn slice(name: &str, service: &str, address: &str) -> Value {
    let ports = json!([{"name": "http", "port": 8080}]);
    named(
        name,
        json!({"addressType": "IPv4", "ports": ports, "endpoints": [{"addresses": [address]}]}),
    )
    .labelled(json!({"kubernetes.io/service-name": service}))
}

fn service_answers_at_its_address_and_node_port(case: &Case) -> Result<()> {
    let created = case.create(
        "services",
        &service(
            "web",
            json!({"type": "NodePort", "selector": {"app": "web"}}),
        ),
    )?;
    let web = case.run(&server("web"))?;
    case.until_answer("web", created["spec"]["clusterIP"].text(), "web")?;
    let node_port = format!(
        "{}:{}",
        web["status"]["hostIP"].text(),
        created["spec"]["ports"][0]["nodePort"]
    );
    case.until_answer("web", &node_port, "web")
}

fn service_without_a_selector_leads_to_its_endpoints(case: &Case) -> Result<()> {
    let web = case.run(&server("web"))?;
    let address = web["status"]["podIP"].text();
    // One slice comes before its Service, and the Endpoints after theirs.
    case.create("endpointslices", &slice("manual", "sliced", address))?;
    let sliced = case.create("services", &service("sliced", json!({})))?;
    let listed = case.create("services", &service("listed", json!({})))?;
    let subset = json!({"addresses": [{"ip": address}], "ports": [{"name": "http", "port": 8080}]});
    case.create("endpoints", &named("listed", json!({"subsets": [subset]})))?;
    [sliced, listed].iter().try_for_each(|service| {
        case.until_answer("web", service["spec"]["clusterIP"].text(), "web")
    })
}

fn each_type_is_created_with_the_hosts_addresses_and_deleted(case: &Case) -> Result<()> {
    for kind in TYPES {
        let name = kind.to_lowercase();
        let created = case.create("services", &of_type(&name, kind))?;
        assert_eq!(
            reach(&until_agreed(case, &name)?),
            reach(&created),
            "the reply to the create was not final"
        );
        case.delete(&format!("services/{name}"))?;
    }
    TYPES
        .iter()
        .try_for_each(|kind| case.until_gone(&format!("services/{}", kind.to_lowercase())))
}

fn every_change_of_type_reaches_the_host(case: &Case) -> Result<()> {
    // Kubernetes lets a Service become or stop being headless only by way of ExternalName.
    let is_allowed = |pair: [&str; 2]| {
        pair[0] != pair[1] && (!pair.contains(&"Headless") || pair.contains(&TYPES[4]))
    };
    for [from, to] in TYPES
        .iter()
        .flat_map(|&from| TYPES.map(|to| [from, to]))
        .filter(|&pair| is_allowed(pair))
    {
        let name = format!("{from}-to-{to}").to_lowercase();
        let created = case.create("services", &of_type(&name, from))?;
        until_agreed(case, &name)?;

        let spec = of_type(&name, to)["spec"].take();
        case.patch(
            &format!("services/{name}"),
            &json!([{"op": "replace", "path": "/spec", "value": spec}]),
        )?;
        // A repair passes through ExternalName, but never with the host agreeing.
        let changed = until_agreed(case, &name)?;
        assert_eq!(changed["spec"]["type"], spec["type"], "{name}");
        assert_eq!(
            changed["spec"]["clusterIP"] == "None",
            to == "Headless",
            "{name}"
        );
        if ![from, to].contains(&"ExternalName") {
            assert_eq!(
                changed["spec"]["clusterIP"], created["spec"]["clusterIP"],
                "{name}"
            );
        }
    }
    Ok(())
}

fn load_balancer_status_comes_up(case: &Case) -> Result<()> {
    case.create("services", &of_type("web", "LoadBalancer"))?;
    until_agreed(case, "web")?;
    for ingress in [json!([{"hostname": "web.example.com"}]), Value::Null] {
        let status = json!({"status": {"loadBalancer": {"ingress": ingress}}});
        case.host.patch(
            &format!("{}/status", case.host_path("services/web")),
            &status,
        )?;
        case.until("services/web", |web| {
            web["status"]["loadBalancer"]["ingress"] == ingress
        })?;
    }
    Ok(())
}

fn generated_name_is_the_same_on_both_sides(case: &Case) -> Result<()> {
    let created = case.create(
        "services",
        &service("", json!({})).with(json!({"metadata": {"generateName": "web-"}})),
    )?;
    let name = created["metadata"]["name"].text();
    assert!(
        name.starts_with("web-") && name.len() == "web-".len() + 5,
        "{name}"
    );
    assert_eq!(reach(&until_agreed(case, name)?), reach(&created));
    Ok(())
}

/// The endpoints that the host routes the Service `name` to.
fn host_endpoints(case: &Case, name: &str) -> Result<Vec<Value>> {
    let tenant = case.tenant()?;
    let selector = format!(
        "labelSelector=kubernetes.io/service-name%3D{}",
        tenant.host_name(&case.namespace, name)
    );
    let slices = case.host.list(&format!(
        "{}?{selector}",
        tenant.host_collection("endpointslices")
    ))?;
    Ok(slices
        .iter()
        .flat_map(|slice| slice["endpoints"].items().to_vec())
        .collect())
}

fn selector_matches_only_its_own_namespace(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let other = case.neighbour(&format!("{}-other", case.namespace))?;
    other.run(&server("web"))?;
    // The pod of another tenant that shares the host namespace, and has a namespace of the same
    // name.
    let labels = json!({"app": "web", "podsyncer.dev/cluster": "another", "podsyncer.dev/namespace": case.namespace});
    let stranger = format!("{}/{}", tenant.host_collection("pods"), case.namespace);
    case.host.post(
        &tenant.host_collection("pods"),
        &pod(&case.namespace, app()).labelled(labels),
    )?;
    case.node().schedule(&stranger)?;
    case.node().start(&stranger)?;
    case.run(&server("web"))?;

    case.create(
        "services",
        &service("web", json!({"selector": {"app": "web"}})),
    )?;
    wait::until_eq(
        "the host's endpoints",
        &[json!(tenant.host_name(&case.namespace, "web"))],
        || {
            Ok(host_endpoints(case, "web")?
                .iter()
                .map(|one| one["targetRef"]["name"].clone())
                .collect::<Vec<_>>())
        },
    )?;
    case.node().remove(&stranger)?;
    other.clear()
}
