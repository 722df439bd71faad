//! Ingresses.

use std::fs;

use anyhow::Result;
use podsyncer_lab::objects::{Fields, named, server, service};
use podsyncer_lab::pki::Authority;
use podsyncer_lab::{Case, wait};
use serde_json::{Value, json};

use super::traefik::Traefik;
use super::{host_name, record_event, until_refused};
use crate::daemon::settles;
use crate::security::until_warned;
use crate::shaping::restart_with;

const CONFIGURATION: &str = "
sync:
  ingresses: {enabled: true, classes: [CASE, gce], hosts: ['*.demo.example'], allowAnnotations: [cert-manager.io/cluster-issuer]}
";
const CLASSES: &str = "/apis/networking.k8s.io/v1/ingressclasses";
const SERVED: &str = "web\n200";

fn ingress(name: &str, backend: &str) -> Value {
    let host = format!("{name}.demo.example");
    let path = json!({"path": "/", "pathType": "Prefix", "backend": {"service": {"name": backend, "port": {"number": 80}}}});
    let spec = json!({"rules": [{"host": host, "http": {"paths": [path]}}], "tls": [{"hosts": [host], "secretName": name}]});
    named(name, json!({"spec": spec}))
}

pub fn traefik_serves_an_ingress_that_keeps_to_its_tenant(case: &Case) -> Result<()> {
    case.host.post(
        CLASSES,
        &named(
            &case.namespace,
            json!({"spec": {"controller": "traefik.io/ingress-controller"}}),
        ),
    )?;
    // As a careless operator would have it.
    let flags = [
        &format!("namespaces={}", case.tenant()?.host_namespace),
        "ingressEndpoint.ip=192.0.2.7",
        "allowExternalNameServices=true",
    ];
    let traefik = Traefik::start(
        case,
        &flags.map(|flag| format!("--providers.kubernetesIngress.{flag}")),
    )?;
    restart_with(case, CONFIGURATION)?;
    case.run(&server("web"))?;
    case.create(
        "services",
        &service("front", json!({"selector": {"app": "web"}})),
    )?;

    http_and_tls(case, &traefik)?;
    settles(case)?;
    hostile_attempts(case)?;
    refused_edits(case, &traefik)?;
    class_moves_to_the_annotation_for_gke_and_back(case)?;
    backend_that_changes_later(case, &traefik)?;

    case.api.post(
        CLASSES,
        &named("own", json!({"spec": {"controller": "example.com/own"}})),
    )?;
    let home = named(
        "home",
        json!({"spec": {"ingressClassName": "own", "defaultBackend": {"service": {"name": "a", "port": {"number": 1}}}}}),
    );
    wait::retry("an Ingress of the tenant's own class", || {
        case.create("ingresses", &home)
    })?;
    case.delete("ingresses/shop")?;
    case.until_gone("ingresses/shop")?;
    case.until_gone_from_host("secrets/shop")?;
    case.until_on_host("services/front", |it| it["spec"]["type"] == "ExternalName")?;
    assert_eq!(case.on_host("ingresses/home")?, None);
    Ok(())
}

fn http_and_tls(case: &Case, traefik: &Traefik) -> Result<()> {
    let authority = Authority::new("public")?;
    let file = case.sandbox.state(&case.namespace)?.join("ca.crt");
    fs::write(&file, authority.certificate())?;
    let secret = |name: &str, host: &str| {
        let pair = authority.server(&[host])?;
        anyhow::Ok(named(
            name,
            json!({"type": "kubernetes.io/tls", "stringData": {"tls.crt": pair.certificate, "tls.key": pair.key}}),
        ))
    };
    // The Secret may come later.
    case.create("ingresses", &ingress("shop", "front"))?;
    traefik.until_answer("shop.demo.example", None, SERVED)?;
    case.create("secrets", &secret("shop", "shop.demo.example")?)?;
    traefik.until_answer("shop.demo.example", Some(&file), SERVED)?;
    case.until("ingresses/shop", |it| {
        it["status"]["loadBalancer"]["ingress"][0]["ip"] == "192.0.2.7"
    })?;

    case.create(
        "ingresses",
        &ingress("issued", "front").annotated(json!({"cert-manager.io/cluster-issuer": "public"})),
    )?;
    let copy = case.until_on_host("ingresses/issued", |_| true)?;
    let issued = secret(
        copy["spec"]["tls"][0]["secretName"].text(),
        "issued.demo.example",
    )?;
    case.host
        .post(&case.tenant()?.host_collection("secrets"), &issued)?;
    traefik.until_answer("issued.demo.example", Some(&file), SERVED)?;
    case.until("secrets/issued", |it| it["type"] == "kubernetes.io/tls")?;
    record_event(
        case,
        &copy,
        &format!("issued for {}", host_name(case, "issued")?),
    )?;
    wait::until_contains("Played issued for issued", || case.events("issued")).map(drop)
}

/// GKE's controller ignores an Ingress that has a class name.
fn class_moves_to_the_annotation_for_gke_and_back(case: &Case) -> Result<()> {
    let class = |name: &str| json!({"spec": {"ingressClassName": name}});
    let until_copy_has = |wanted: [Option<&str>; 2]| {
        case.until_on_host("ingresses/cloud", |copy| {
            let annotation = &copy["metadata"]["annotations"]["kubernetes.io/ingress.class"];
            [annotation, &copy["spec"]["ingressClassName"]].map(Value::as_str) == wanted
        })
    };
    case.create("ingresses", &ingress("cloud", "front").with(class("gce")))?;
    until_copy_has([Some("gce"), None])?;
    case.patch("ingresses/cloud", &class(&case.namespace))?;
    until_copy_has([None, Some(&case.namespace)])?;
    case.patch("ingresses/cloud", &class("gce"))?;
    until_copy_has([Some("gce"), None])?;
    case.delete("ingresses/cloud")?;
    case.until_gone_from_host("ingresses/cloud")
}

fn hostile_attempts(case: &Case) -> Result<()> {
    case.create(
        "services",
        &named(
            "alias",
            json!({"spec": {"type": "ExternalName", "externalName": "localhost"}}),
        ),
    )?;
    let bucket = json!({"path": "/", "pathType": "Prefix", "backend": {"resource": {"kind": "Bucket", "name": "b"}}});
    for (change, cause) in [
        (
            json!({"spec": {"rules": [{"host": "bank.example"}]}}),
            "it must match *.demo.example",
        ),
        (json!({"spec": {"rules": [{}]}}), "a host name is required"),
        (
            json!({"spec": {"ingressClassName": "internal"}}),
            "choose from",
        ),
        (
            json!({"spec": {"defaultBackend": {"service": {"name": "front", "port": {"number": 80}}}}}),
            "defaultBackend",
        ),
        (
            json!({"spec": {"rules": [{"host": "a.demo.example", "http": {"paths": [bucket]}}]}}),
            "backend.resource",
        ),
        (
            json!({}).annotated(
                json!({"traefik.ingress.kubernetes.io/router.middlewares": "other@file"}),
            ),
            "router.middlewares",
        ),
        (ingress("hostile", "alias"), "is an ExternalName"),
    ] {
        until_refused(
            case,
            "ingresses",
            &ingress("hostile", "front").with(change),
            cause,
        )?;
    }
    Ok(())
}

/// A plain cluster keeps serving after it has refused an edit, and so does the host.
fn refused_edits(case: &Case, traefik: &Traefik) -> Result<()> {
    let before = case.until_on_host("ingresses/issued", |_| true)?;
    let rule = json!({"apiGroups": ["networking.k8s.io"], "apiVersions": ["v1"], "operations": ["*"], "resources": ["ingresses"]});
    let check = json!({"expression": "object == null || !has(object.metadata.labels.admin)", "message": "no admin"});
    let policy =
        json!({"spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}});
    let binding = json!({"spec": {"policyName": case.namespace, "validationActions": ["Deny"]}});
    let admission = "/apis/admissionregistration.k8s.io/v1";
    case.host.post(
        &format!("{admission}/validatingadmissionpolicies"),
        &named(&case.namespace, policy),
    )?;
    case.host.post(
        &format!("{admission}/validatingadmissionpolicybindings"),
        &named(&case.namespace, binding),
    )?;
    let edit = json!({}).labelled(json!({"admin": "true"}));
    let trial = format!("{}?dryRun=All", case.host_path("ingresses/issued"));
    wait::until_contains("no admin", || {
        Ok(format!("{:?}", case.host.patch(&trial, &edit)))
    })?;
    case.patch("ingresses/issued", &edit)?;
    until_warned(case, "issued", "HostRefused", "no admin")?;

    case.skip_admission()?;
    case.patch(
        "ingresses/issued",
        &json!({"spec": {"rules": [{"host": "bank.example"}]}}),
    )?;
    until_warned(case, "issued", "PolicyRefused", "bank.example")?;
    traefik.until_answer("issued.demo.example", None, SERVED)?;
    let after = case.on_host("ingresses/issued")?.unwrap_or_default();
    assert_eq!(
        [&after["metadata"]["uid"], &after["spec"]],
        [&before["metadata"]["uid"], &before["spec"]]
    );
    case.host
        .delete(&format!(
            "{admission}/validatingadmissionpolicybindings/{}",
            case.namespace
        ))
        .map(drop)
}

fn backend_that_changes_later(case: &Case, traefik: &Traefik) -> Result<()> {
    let before = case.until_on_host("ingresses/shop", |_| true)?;
    let endpoints = json!({"addressType": "IPv4", "endpoints": [{"addresses": ["192.0.2.1"]}], "ports": [{"port": 80}]});
    case.create(
        "endpointslices",
        &named("foreign", endpoints).labelled(json!({"kubernetes.io/service-name": "front"})),
    )?;
    until_warned(
        case,
        "shop",
        "PolicyRefused",
        "has an endpoint that is none of your pods",
    )?;
    let slice = case.until_on_host("endpointslices/foreign", |_| true)?;
    assert_eq!(slice["endpoints"].items().len(), 0);
    traefik.until_answer("shop.demo.example", None, SERVED)?;
    case.delete("endpointslices/foreign")?;
    traefik.until_answer("shop.demo.example", None, SERVED)?;

    let alias =
        json!({"spec": {"type": "ExternalName", "externalName": "localhost", "selector": null}});
    case.patch("services/front", &alias)?;
    until_warned(
        case,
        "front",
        "PolicyRefused",
        "can't become an ExternalName",
    )?;
    traefik.until_answer("shop.demo.example", None, SERVED)?;
    assert_eq!(
        case.until_on_host("ingresses/shop", |_| true)?["metadata"]["uid"],
        before["metadata"]["uid"]
    );
    assert_eq!(
        case.until_on_host("services/front", |_| true)?["spec"]["type"],
        "ClusterIP"
    );

    // A copy goes once it is itself forbidden.
    restart_with(
        case,
        &CONFIGURATION.replace("*.demo.example", "shop.demo.example"),
    )?;
    case.until_gone_from_host("ingresses/issued")?;
    case.until("ingresses/issued", |it| {
        it["status"]["loadBalancer"]["ingress"].is_null()
    })
    .map(drop)
}
