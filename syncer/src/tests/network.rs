//! Which policies and endpoints reach the host, and when. What the policies allow is compared in
//! `translate`.

use std::time::Duration;

use fake_api::{Faults, Resource, Verb};
use serde_json::{Value, json};

use super::fixture::{Case, Fields, named, pod, pod_of, service, slice};
use crate::Options;

const POLICIES: &str = "networkpolicies";

fn syncing(sync: Value) -> impl FnOnce(&mut Options) {
    move |options| options.config.sync = serde_json::from_value(sync).unwrap()
}

fn bounded() -> Value {
    json!({"networkPolicies": {"bounds": {"exposed": [{}]}}})
}

fn policy(name: &str, kind: &str, rules: &Value) -> Value {
    let spec = json!({"podSelector": {}, "policyTypes": [kind], kind.to_lowercase(): rules});
    named(name, json!({"spec": spec}))
}

/// Waits until these are the ports that the host's policies open to any source.
#[track_caller]
fn until_open(case: &Case, wanted: &Value) {
    let open = || {
        let policies = case.host.list(POLICIES);
        let rules = policies.iter().flat_map(|it| it["spec"]["ingress"].items());
        let ports = rules
            .filter(|rule| rule["from"].is_null())
            .flat_map(|rule| rule["ports"].items());
        ports.map(|it| it["port"].clone()).collect::<Value>()
    };
    case.clock.until(open, |ports| ports == wanted);
}

fn web(more: Value) -> Value {
    let ports = json!([
        {"name": "http", "port": 80, "targetPort": "http", "protocol": "TCP"},
        {"name": "admin", "port": 81, "targetPort": 9000, "protocol": "TCP"},
    ]);
    service(
        "web",
        json!({"selector": {"example.com/app": "web"}, "ports": ports}).with(more),
    )
}

#[test]
fn policy_is_enforced_by_default_and_a_new_pod_costs_no_call_for_it() {
    let case = Case::new();
    case.tenant
        .create(POLICIES, &policy("deny", "Ingress", &json!([])));
    case.copies.until_exists("networkpolicies/deny");
    for server in [&case.tenant.server, &case.host.server] {
        for verb in [Verb::Get, Verb::List, Verb::Create, Verb::Patch] {
            server.set_allowed(verb, POLICIES, false);
        }
    }
    case.run(&pod("web"));
}

#[test]
fn policy_that_was_seen_reaches_a_slow_host_before_the_next_pod() {
    let case = Case::new();
    case.run(&pod("first"));
    case.host.server.set_faults(Faults {
        latency: Duration::from_secs(2),
        ..Faults::default()
    });
    for round in 0..20 {
        let name = format!("round-{round}");
        case.tenant
            .create(POLICIES, &policy(&name, "Ingress", &json!([])));
        case.tenant.create("pods", &pod(&name));
        let [policy, pod] = [POLICIES, "pods"].map(|kind| {
            let copy = case.copies.until_exists(&format!("{kind}/{name}"));
            copy["metadata"]["resourceVersion"]
                .text()
                .parse::<u64>()
                .unwrap()
        });
        assert!(policy < pod, "the pod came first in {name}");
    }
}

#[test]
fn without_the_permission_the_tenant_is_told_and_pods_wait_only_for_bounds() {
    let mut case = Case::unstarted();
    case.host.server.set_allowed(Verb::List, POLICIES, false);
    case.start();
    case.tenant
        .create(POLICIES, &policy("deny", "Ingress", &json!([])));
    case.until_event("deny", "is not enforced");
    case.run(&pod("free"));

    case.start_with(syncing(bounded()));
    case.tenant.create("pods", &pod("held"));
    case.until_event("held", "host-networkPolicies.yaml");
    case.copies.stays_absent("pods/held");

    case.host.server.set_allowed(Verb::List, POLICIES, true);
    case.clock.pass(700);
    case.copies.until_exists("pods/held");
    case.copies.until_exists("networkpolicies/deny");
}

#[test]
fn tenant_does_not_lift_a_policy_of_an_operator_who_never_chose_to_sync() {
    let case = Case::new();
    let is_open = |copy: &Value| copy["spec"]["egress"].items().contains(&json!({}));
    case.tenant
        .create(POLICIES, &policy("all", "Egress", &json!([{}])));
    case.copies.until("networkpolicies/all", is_open);

    let own = case
        .host
        .create(POLICIES, &policy("own", "Egress", &json!([])));
    case.copies
        .until("networkpolicies/all", |copy| !is_open(copy));
    case.until_event("all", "the operator's own policies decide");
    assert_eq!(case.host.get("networkpolicies/own"), own);
}

#[test]
fn node_port_is_open_while_it_is_exposed_and_the_tenants_policy_allows_it() {
    let case = Case::with(syncing(bounded()));
    case.tenant
        .create("services", &web(json!({"type": "NodePort"})));
    until_open(&case, &json!(["http", 9000]));

    // Only a pod can tell that this is the port called http.
    let rules = json!([{"ports": [{"port": 8080, "protocol": "TCP"}]}]);
    case.tenant
        .create(POLICIES, &policy("web", "Ingress", &rules));
    until_open(&case, &json!([]));
    let app =
        json!({"name": "app", "image": "app", "ports": [{"name": "http", "containerPort": 8080}]});
    case.run(&pod_of("web", app).labelled(json!({"example.com/app": "web"})));
    until_open(&case, &json!([8080]));

    case.tenant.delete("services/web");
    until_open(&case, &json!([]));

    case.tenant
        .create("services", &service("bare", json!({"type": "NodePort"})));
    case.until_event("bare", "opens only for a selector");
}

#[test]
fn ingress_opens_only_the_port_of_its_backend_and_a_restart_writes_nothing() {
    let ingresses = json!({"enabled": true, "classes": ["public"], "hosts": ["*.demo.example"]});
    let sync = bounded().with(json!({"ingresses": ingresses}));
    let mut case = Case::unstarted();
    for server in [&case.tenant.server, &case.host.server] {
        let api = "networking.k8s.io/v1";
        server.add_resource(Resource::namespaced(api, "Ingress", "ingresses").with(&["status"]));
        server.add_resource(Resource::cluster_wide(
            api,
            "IngressClass",
            "ingressclasses",
        ));
    }
    case.start_with(syncing(sync.clone()));
    case.tenant.create("services", &web(json!({})));
    let backend = json!({"service": {"name": "web", "port": {"number": 81}}});
    let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
    let rules = json!([{"host": "a.demo.example", "http": {"paths": paths}}]);
    case.tenant.create(
        "ingresses",
        &named("web", json!({"spec": {"rules": rules}})),
    );
    until_open(&case, &json!([9000]));

    let writes = case.writes(POLICIES).len();
    case.start_with(syncing(sync));
    case.clock.stays("nothing is written", || {
        case.writes(POLICIES).len() == writes
    });

    case.tenant.delete("ingresses/web");
    until_open(&case, &json!([]));
}

#[test]
fn shared_service_is_within_the_bounds_on_its_pods_port() {
    let shares = json!({"services": [{"from": "postgres", "to": "shop/db"}]});
    let case = Case::with(syncing(bounded().with(json!({"fromHost": shares}))));
    let ports = json!([{"port": 5432, "targetPort": 6432, "protocol": "TCP"}]);
    let spec = json!({"selector": {"app": "postgres"}, "ports": ports});
    case.host.create("services", &service("postgres", spec));
    case.host
        .until("networkpolicies/podsyncer-demo.open-egress", |policy| {
            policy["spec"]["egress"].items().iter().any(|rule| {
                rule["to"][0]["podSelector"]["matchLabels"]["app"] == "postgres"
                    && rule["ports"] == json!([{"port": 6432, "protocol": "TCP"}])
            })
        });
}

#[test]
fn shared_service_without_a_selector_is_within_the_bounds_at_its_addresses() {
    let shares = json!({"services": [{"from": "postgres", "to": "shop/db"}]});
    let case = Case::with(syncing(bounded().with(json!({"fromHost": shares}))));
    let until_open = |wanted: bool| {
        let rule = json!({"to": [{"ipBlock": {"cidr": "10.0.0.8/32"}}], "ports": [{"port": 6432, "protocol": "TCP"}]});
        case.host
            .until("networkpolicies/podsyncer-demo.open-egress", |policy| {
                policy["spec"]["egress"].items().contains(&rule) == wanted
            })
    };
    let ports = json!({"ports": [{"port": 6432, "protocol": "TCP"}]});
    case.host
        .create("services", &service("postgres", json!({})));
    case.host.create(
        "endpointslices",
        &slice("postgres", &["10.0.0.8"]).with(ports),
    );
    until_open(true);
    case.host.delete("services/postgres");
    until_open(false);
}

#[test]
fn rules_that_an_upgrade_hands_over_go_once_the_bounds_stand() {
    let mut case = Case::unstarted();
    let labels = json!({"podsyncer.dev/cluster": "demo"});
    let handover = policy("podsyncer-demo.handover", "Egress", &json!([]));
    case.host.create(POLICIES, &handover.labelled(labels));
    case.start_with(syncing(bounded()));
    case.host
        .until_gone("networkpolicies/podsyncer-demo.handover");
    let writes = case.writes(POLICIES);
    let verbs: Vec<_> = writes.iter().map(|it| it.verb).collect();
    assert_eq!(verbs[..3], [Verb::Create; 3]);
}

#[test]
fn switching_policies_off_withdraws_ours_and_leaves_the_operators() {
    let mut case = Case::with(syncing(bounded()));
    let labels = json!({"podsyncer.dev/cluster": "demo"});
    let own = case.host.create(
        POLICIES,
        &policy("own", "Egress", &json!([])).labelled(labels),
    );
    case.tenant
        .create(POLICIES, &policy("deny", "Ingress", &json!([])));
    case.copies.until_exists("networkpolicies/deny");

    case.start_with(syncing(json!({"networkPolicies": {"enabled": false}})));
    case.clock.until(
        || case.host.list(POLICIES),
        |left| left == std::slice::from_ref(&own),
    );
    case.run(&pod("web"));
}

#[test]
fn endpoints_keep_off_private_addresses_and_those_that_a_node_shows() {
    let case = Case::new();
    let addresses = ["10.0.0.8", "192.0.2.1", "198.51.100.7", "203.0.113.1"];
    let until_routed_to = |wanted: &[&str]| {
        case.copies.until("endpointslices/manual", |slice| {
            let endpoints = slice["endpoints"].items().iter();
            endpoints
                .map(|it| it["addresses"][0].text())
                .eq(wanted.iter().copied())
        })
    };
    case.tenant.create("services", &service("db", json!({})));
    case.tenant
        .create("endpointslices", &slice("db", &addresses));
    until_routed_to(&addresses[1..]);
    case.until_warned("db", "PolicyRefused", "--allow-endpoint-ranges");

    let node = named("public", json!({"spec": {"podCIDRs": ["198.51.100.0/25"]}}));
    let status = json!({"status": {"addresses": [{"type": "ExternalIP", "address": "192.0.2.1"}]}});
    case.host.create("nodes", &node);
    case.host.patch("nodes/public/status", &status);
    until_routed_to(&["203.0.113.1"]);
}
