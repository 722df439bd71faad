//! An Ingress on the host never names a certificate for another's hosts.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fake_api::Resource;
use rcgen::{CertificateParams, DnType, KeyPair};
use serde_json::{Value, json};
use translate::kinds::certificate::fault;

use super::fixture::{Case, Fields, host_name, named, pod};
use crate::Options;

const OWN: &str = "shop.demo.example";

pub fn syncing_ingresses(options: &mut Options) {
    let ingresses = json!({"enabled": true, "classes": ["public"], "hosts": ["*.demo.example"]});
    options.config.sync.ingresses = serde_json::from_value(ingresses).unwrap();
}

/// Clusters that serve Ingresses and a custom resource, with no daemon yet.
pub fn with_more_apis() -> Case {
    let case = Case::unstarted();
    for resource in [
        Resource::namespaced("networking.k8s.io/v1", "Ingress", "ingresses").with(&["status"]),
        Resource::cluster_wide("networking.k8s.io/v1", "IngressClass", "ingressclasses"),
        Resource::namespaced("example.com/v1", "Database", "databases").with(&["status"]),
    ] {
        case.tenant.server.add_resource(resource);
        case.host.server.add_resource(resource);
    }
    case
}

pub fn ingress() -> Value {
    let tls = json!({"hosts": [OWN], "secretName": "tls"});
    named(
        "web",
        json!({"spec": {"rules": [{"host": OWN}], "tls": [tls]}}),
    )
}

fn pem(common_name: &str, name: &str) -> String {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params
        .self_signed(&KeyPair::generate().unwrap())
        .unwrap()
        .pem()
}

fn secret(pem: &str) -> Value {
    named("tls", json!({"data": {"tls.crt": STANDARD.encode(pem)}}))
}

fn is_served(ingress: &Value) -> bool {
    ingress["spec"]["tls"][0]["secretName"] == host_name("tls")
}

#[test]
fn every_name_of_the_first_certificate_counts() {
    let mut options =
        crate::simulation::daemon::options(crate::simulation::daemon::Pairing::default());
    syncing_ingresses(&mut options);
    let own = pem("Acme Inc.", OWN);
    let foreign = pem("", "bank.example");
    for (text, is_fit) in [
        (own.replace('\n', "\r\n"), true),
        (format!("subject=shop\n{own}{foreign}"), true),
        (pem("Shop.Demo.Example", "*.demo.example"), true),
        (pem("bank.example", OWN), false),
        (pem("a b,bank.example", OWN), false),
        (pem("", "*.example"), false),
        (pem("", "192.0.2.1"), false),
        (format!("x{own}{foreign}"), false),
        (foreign, false),
        ("text".into(), false),
    ] {
        let secret = serde_json::from_value(secret(&text)).unwrap();
        assert_eq!(fault(&options.config, &secret).is_none(), is_fit, "{text}");
    }
}

#[test]
fn foreign_certificate_reaches_a_pod_only_once_no_ingress_names_it() {
    let mut case = with_more_apis();
    case.start_with(syncing_ingresses);
    let own = secret(&pem("", OWN));
    let foreign = secret(&pem("", "bank.example"));
    case.tenant.create("secrets", &own);
    case.tenant.create("ingresses", &ingress());
    let volume = json!({"name": "tls", "secret": {"secretName": "tls"}});
    case.run(&pod("app").with_spec(json!({"volumes": [volume]})));
    case.copies.until("ingresses/web", is_served);

    let before = case.host.server.writes().len();
    case.tenant.patch("secrets/tls", &foreign);
    case.until_warned("web", "PolicyRefused", "must match *.demo.example");
    case.copies
        .until("secrets/tls", |it| it["data"] == foreign["data"]);
    assert!(!is_served(&case.copies.get("ingresses/web")));
    let writes = case.host.server.writes();
    let order: Vec<_> = writes[before..]
        .iter()
        .map(|write| write.resource)
        .collect();
    assert_eq!(order, ["ingresses", "secrets"]);

    case.tenant.patch("secrets/tls", &own);
    case.copies.until("ingresses/web", is_served);
    assert_eq!(case.copies.get("secrets/tls")["data"], own["data"]);
}

#[test]
fn certificate_that_comes_after_its_ingress_is_checked_too() {
    let mut case = with_more_apis();
    case.start_with(syncing_ingresses);
    case.tenant.create("ingresses", &ingress());
    case.copies.until("ingresses/web", is_served);
    case.tenant
        .create("secrets", &secret(&pem("", "bank.example")));
    case.copies.until("ingresses/web", |it| !is_served(it));
    case.copies.stays_absent("secrets/tls");
}
