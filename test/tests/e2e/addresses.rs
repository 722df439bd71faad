//! The address that a tenant sees is the one that works, whoever allocated it first.

use anyhow::Result;
use podsyncer_lab::objects::{Fields, app, named, pod, service};
use podsyncer_lab::plane::CURRENT;
use podsyncer_lab::{Case, Flavor, Setup, wait};
use serde_json::{Value, json};

use crate::services::{reach, until_agreed};

const OTHER_RANGE: Flavor = Flavor::new(CURRENT, &["--service-cluster-ip-range=10.97.0.0/16"]);

tests! {
    Setup::PLAYED => [dry_run_and_rejected_create_leak_nothing],
    Setup::PLAYED.tenant(OTHER_RANGE) => [differing_service_ranges_are_explained],
    Setup::PLAYED.own_tenant() => [
        services_catch_up_with_what_happened_while_the_syncer_was_down,
        api_and_dns_addresses_are_reserved_for_good,
    ],
    Setup::PLAYED.synced() => [taken_node_port_is_reported, service_from_before_the_first_start_is_repaired],
}

/// A node-port Service of the host's own, which holds an address and a port.
fn occupy(case: &Case) -> Result<Value> {
    case.host.post("/api/v1/namespaces/default/services", &service(&case.namespace, json!({"type": "NodePort"})))
}

fn dry_run_and_rejected_create_leak_nothing(case: &Case) -> Result<()> {
    let wanted = |name| service(name, json!({"type": "NodePort"}));
    case.create("services?dryRun=All", &wanted("dry"))?;
    assert_eq!(case.on_host("services/dry")?, None);

    let kept = case.create("services", &wanted("kept"))?;
    until_agreed(case, "kept")?;
    let refusal = format!("{:?}", case.create("services", &wanted("kept")).err());
    assert!(refusal.contains("already exists"), "{refusal}");

    // A quota is checked after every webhook has had its say.
    case.create("resourcequotas", &named("one", json!({"spec": {"hard": {"services": "1"}}})))?;
    case.until("resourcequotas/one", |quota| quota["status"]["used"]["services"] == "1")?;
    let refusal = |path| format!("{:?}", case.create(path, &wanted("extra")).err());
    wait::until_contains("exceeded quota", || Ok(refusal("services?dryRun=All")))?;
    assert!(refusal("services").contains("exceeded quota"));
    case.until_gone_from_host("services/extra")?;
    assert_eq!(reach(&until_agreed(case, "kept")?), reach(&kept));
    Ok(())
}

fn differing_service_ranges_are_explained(case: &Case) -> Result<()> {
    let (flag, syncer) = ("--service-cluster-ip-range", &case.tenant()?.syncer);
    wait::until_contains(flag, || syncer.log())?;
    let created = case.create("services", &service("web", json!({})))?;
    let said = wait::until_contains(flag, || case.events("web"))?;
    let on_host = case.host.get(&case.host_path("services/web"))?;
    assert!(said.contains(on_host["spec"]["clusterIP"].text()), "{said}");
    assert_eq!(reach(&case.get("services/web")?), reach(&created));
    Ok(())
}

fn services_catch_up_with_what_happened_while_the_syncer_was_down(case: &Case) -> Result<()> {
    let syncer = &case.tenant()?.syncer;
    case.create("services", &service("dropped", json!({})))?;
    until_agreed(case, "dropped")?;
    let taken = occupy(case)?["spec"]["clusterIP"].take();

    syncer.kill();
    case.delete("services/dropped")?;
    let clashing = case.create("services", &service("clashing", json!({"clusterIP": taken})))?;
    case.create("services", &service("added", json!({"type": "NodePort"})))?;
    syncer.start(&[])?;

    assert_eq!(until_agreed(case, "added")?["spec"]["type"], "NodePort");
    let repaired = until_agreed(case, "clashing")?;
    assert_ne!(repaired["spec"]["clusterIP"], taken);
    assert_eq!(repaired["spec"]["ports"], clashing["spec"]["ports"]);
    assert_eq!(repaired["metadata"]["uid"], clashing["metadata"]["uid"]);
    let said = wait::until_contains("Warning AddressChanged", || case.events("clashing"))?;
    assert!(said.contains(taken.text()), "{said}");
    case.until_gone_from_host("services/dropped")
}

/// `default/kubernetes` is older than any syncer, and starts with the address of the host's own API server.
fn service_from_before_the_first_start_is_repaired(case: &Case) -> Result<()> {
    let path = "/api/v1/namespaces/default/services/kubernetes";
    let reserved = reserved(case, "default", "kubernetes")?["spec"]["clusterIP"].take();
    assert_ne!(reserved, case.host.get(path)?["spec"]["clusterIP"]);
    wait::until_eq("the reserved address", &reserved, || Ok(case.api.get(path)?["spec"]["clusterIP"].take()))
}

fn taken_node_port_is_reported(case: &Case) -> Result<()> {
    let port = occupy(case)?["spec"]["ports"][0]["nodePort"].take();
    case.create("services", &service("web", json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]})))?;
    let said = wait::until_contains("Warning", || case.events("web"))?;
    assert!(said.contains(&port.to_string()), "{said}");
    assert_ne!(until_agreed(case, "web")?["spec"]["ports"][0]["nodePort"], port);
    Ok(())
}

fn reserved(case: &Case, namespace: &str, name: &str) -> Result<Value> {
    let tenant = case.tenant()?;
    let path = format!("{}/{}", tenant.host_collection("services"), tenant.host_name(namespace, name));
    wait::retry("the reserved Service", || case.host.get(&path))
}

fn api_and_dns_addresses_are_reserved_for_good(case: &Case) -> Result<()> {
    let addresses = || {
        let address = |namespace, name| anyhow::Ok(reserved(case, namespace, name)?["spec"]["clusterIP"].take());
        anyhow::Ok([address("default", "kubernetes")?, address("kube-system", "kube-dns")?])
    };
    let before = addresses()?;
    case.run(&pod("web", app()))?;
    let web = case.host.get(&case.host_path("pods/web"))?;
    assert_eq!([&web["spec"]["hostAliases"][0]["ip"], &web["spec"]["dnsConfig"]["nameservers"][0]], before.each_ref());

    let services = "/api/v1/namespaces/kube-system/services";
    let dns = service("kube-dns", json!({"clusterIP": "10.96.0.10", "selector": {"app": "dns"}}));
    assert_eq!(case.api.post(services, &dns)?["spec"]["clusterIP"], before[1]);
    let has_selector = || Ok(reserved(case, "kube-system", "kube-dns")?["spec"]["selector"].is_object());
    wait::until_eq("the host to take the selector", &true, has_selector)?;
    case.api.delete(&format!("{services}/kube-dns"))?;
    wait::until_eq("the host to drop the selector", &false, has_selector)?;

    case.tenant()?.syncer.start(&[])?;
    wait::stays("the addresses are the same", || Ok(addresses()? == before))
}
