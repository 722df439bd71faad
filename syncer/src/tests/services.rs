//! Services: forged parking, hand-written endpoints, and the addresses that are kept for the API
//! and DNS.

use serde_json::{Value, json};

use super::fixture::{Case, Fields, host_name, named, pod, service, slice};

#[test]
fn forged_parking_makes_no_load_balancer_even_after_a_restart() {
    let mut case = Case::new();
    let forged = json!({"type": "LoadBalancer", "ports": [{"port": 80, "protocol": "TCP", "targetPort": 80}]});
    let external = named(
        "forged",
        json!({"spec": {"type": "ExternalName", "externalName": "example.test"}}),
    );
    case.tenant.create(
        "services",
        &external.annotated(json!({"podsyncer.dev/restore-spec": forged.to_string()})),
    );
    assert_eq!(
        case.copies.until_exists("services/forged")["spec"]["type"],
        "ExternalName"
    );
    case.start();
    case.clock.stays("it is no load balancer", || {
        case.copies.get("services/forged")["spec"]["type"] == "ExternalName"
    });
}

#[test]
fn endpoint_slice_is_changed_and_deleted() {
    let allowed = vec!["10.214.0.0/24".parse().unwrap()];
    let case = Case::with(|options| options.config.allow_endpoint_ranges = allowed);
    let routed_to = || {
        let slices = case.host.list("endpointslices");
        let is_webs = |slice: &&Value| {
            slice["metadata"]["labels"]["kubernetes.io/service-name"] == host_name("web")
        };
        let endpoints = slices
            .iter()
            .filter(is_webs)
            .flat_map(|slice| slice["endpoints"].items());
        endpoints
            .map(|one| one["addresses"][0].clone())
            .collect::<Vec<_>>()
    };
    case.tenant.create("services", &service("web", json!({})));
    case.tenant
        .create("endpointslices", &slice("web", &["10.214.0.201"]));
    case.clock
        .until(routed_to, |addresses| addresses == &["10.214.0.201"]);
    case.tenant
        .patch("endpointslices/manual", &slice("web", &["10.214.0.202"]));
    case.clock
        .until(routed_to, |addresses| addresses == &["10.214.0.202"]);
    case.tenant.delete("endpointslices/manual");
    case.clock.until(routed_to, Vec::is_empty);
}

#[test]
fn api_and_dns_addresses_are_reserved_for_good() {
    const DNS: &str = "services/kube-dns";
    let mut case = Case::new();
    let default = case.host.copies_from("default");
    let system = case.host.copies_from("kube-system");
    let addresses = || {
        [default.get("services/kubernetes"), system.get(DNS)]
            .map(|it| it["spec"]["clusterIP"].clone())
    };
    let before = addresses();
    case.run(&pod("web"));
    let web = case.copies.get("pods/web");
    assert_eq!(
        [
            &web["spec"]["hostAliases"][0]["ip"],
            &web["spec"]["dnsConfig"]["nameservers"][0]
        ],
        before.each_ref()
    );

    let tenant = case.tenant.namespace("kube-system");
    let asked = if before[1] == "10.96.0.10" {
        "10.96.0.11"
    } else {
        "10.96.0.10"
    };
    let dns = service(
        "kube-dns",
        json!({"clusterIP": asked, "selector": {"app": "dns"}}),
    );
    assert_eq!(
        tenant.create("services", &dns)["spec"]["clusterIP"],
        before[1]
    );
    system.until(DNS, |it| it["spec"]["selector"].is_object());
    tenant.delete(DNS);
    system.until(DNS, |it| it["spec"]["selector"].is_null());

    case.start();
    case.clock
        .stays("the addresses are the same", || addresses() == before);
}
