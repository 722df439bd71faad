//! A custom resource that podsyncer has never heard of.

use std::process::Command;

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, app, named, pod};
use podsyncer_lab::{Case, syncer, wait};
use serde_json::{Value, json};

use super::{DEFINITIONS, define_with, host_name, record_event, typed, until_refused};
use crate::daemon::settles;
use crate::security::until_warned;
use crate::shaping::restart_with;

const API_VERSION: &str = "example.com/v1alpha1";
const CONFIGURATION: &str = "
sync:
  customResources:
  - resource: caches.example.com
    fields: [spec.size, spec.backupSecret]
    references:
    - {path: spec.users.passwordSecret, kind: Secret}
    - {path: spec.connectionSecret, kind: Secret, fromHost: true}
";
const CACHE: &str = "caches/main";

fn cache(name: &str) -> Value {
    typed(
        API_VERSION,
        "Cache",
        name,
        json!({"size": 1, "users": [{"passwordSecret": "password"}], "connectionSecret": "connection"}),
    )
}

pub fn custom_resource_is_synced_by_configuration_alone(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let reader = json!([{"apiGroups": ["*"], "resources": ["customresourcedefinitions"], "resourceNames": ["caches.example.com"], "verbs": ["get"]}]);
    case.host.grant_everywhere(
        "cache-reader",
        &json!({"kind": "User", "name": format!("podsyncer-{}", tenant.name)}),
        &reader,
    )?;
    restart_with(case, CONFIGURATION)?;
    case.run(&pod("meanwhile", app()))?;
    let fields = json!({"size": {"type": "integer"}, "backupSecret": {"type": "string"}});
    let spec = json!({"spec": {"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": fields}});
    define_with(
        &case.host,
        API_VERSION,
        ["Cache", "caches", "Namespaced"],
        &spec,
    )?;
    wait::until_contains("backupSecret", || {
        case.api.text(&format!("{DEFINITIONS}/caches.example.com"))
    })?;
    until_refused(
        case,
        "caches",
        &cache("hostile").with_spec(json!({"serviceAccount": "syncer"})),
        "spec.serviceAccount",
    )?;

    spec_goes_down_and_status_comes_up(case)?;
    let file = case.sandbox.state(&case.namespace)?.join("podsyncer.yaml");
    let mut translate = Command::new(syncer::program()?);
    let preview = translate
        .args(["translate", "-f", "-", "--config"])
        .arg(&file)
        .finish(&cache("main").to_string())?
        .stdout;
    assert!(
        preview.contains("kind: Cache")
            && preview.contains("passwordSecret: password-x-default-x-demo"),
        "{preview}"
    );
    let doctor = tenant
        .syncer
        .tool(&["doctor", "--config"])?
        .arg(&file)
        .finish("")?
        .stdout;
    assert!(
        doctor.contains("these fields may name objects of the host: spec.backupSecret"),
        "{doctor}"
    );

    // Without the host's definition, podsyncer can't know that a new version has the same fields.
    case.host
        .delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/cache-reader")?;
    let newer = json!({"name": "v2", "served": true, "storage": false, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let definition = format!("{DEFINITIONS}/caches.example.com");
    case.host.patch(
        &definition,
        &json!([{"op": "add", "path": "/spec/versions/-", "value": newer}]),
    )?;

    // Neither a narrower configuration nor an edit that is refused costs data, and what the host's
    // operator adds stays.
    case.create("caches", &cache("spare"))?;
    let spare = case.until_on_host("caches/spare", |_| true)?;
    case.host.patch(
        &case.host_path("caches/spare"),
        &json!({"spec": {"clusterID": "7"}}),
    )?;
    restart_with(case, &CONFIGURATION.replace("spec.size, ", ""))?;
    until_warned(case, "spare", "PolicyRefused", "spec.size")?;
    case.skip_admission()?;
    case.patch("caches/spare", &json!({"spec": {"size": null}}))?;
    case.until_on_host("caches/spare", |copy| copy["spec"]["size"].is_null())?;
    case.patch(
        "caches/spare",
        &json!({"spec": {"serviceAccount": "syncer"}}),
    )?;
    until_warned(case, "spare", "PolicyRefused", "spec.serviceAccount")?;
    let left = case.on_host("caches/spare")?.unwrap_or_default();
    assert_eq!(left["metadata"]["uid"], spare["metadata"]["uid"]);
    assert_eq!(
        [&left["spec"]["clusterID"], &left["spec"]["serviceAccount"]],
        [&json!("7"), &Value::Null]
    );
    case.delete("caches/spare")?;
    case.until_gone_from_host("caches/spare")?;

    case.host.patch(
        &case.host_path(CACHE),
        &json!({"metadata": {"finalizers": ["example.com/drain"]}}),
    )?;
    case.delete(CACHE)?;
    case.until_on_host(CACHE, |copy| {
        copy["metadata"]["deletionTimestamp"].is_string()
    })?;
    wait::stays("the host's finalizer holds the original", || {
        Ok(case.get(CACHE).is_ok())
    })?;
    case.host.patch(
        &case.host_path(CACHE),
        &json!({"metadata": {"finalizers": null}}),
    )?;
    case.until_gone(CACHE)?;
    case.until_gone_from_host("secrets/password")?;
    assert_eq!(
        case.api.get(&definition)?["status"]["storedVersions"],
        json!(["v1alpha1"])
    );
    case.get("secrets/connection").map(drop)
}

fn spec_goes_down_and_status_comes_up(case: &Case) -> Result<()> {
    case.create(
        "secrets",
        &named("password", json!({"stringData": {"text": "sesame"}})),
    )?;
    case.create("caches", &cache("main"))?;
    case.patch(CACHE, &json!({"spec": {"size": 2}}))?;
    let copy = case.until_on_host(CACHE, |copy| copy["spec"]["size"] == 2)?;
    assert_eq!(
        copy["spec"]["users"][0]["passwordSecret"],
        host_name(case, "password")?
    );
    case.until_on_host("secrets/password", |_| true)?;

    let made = copy["spec"]["connectionSecret"].text();
    case.host.post(
        &case.tenant()?.host_collection("secrets"),
        &named(made, json!({"data": {"url": "dXJs"}})),
    )?;
    let status = json!({"observedGeneration": copy["metadata"]["generation"], "message": format!("wrote {made} for {}", host_name(case, "main")?)});
    case.host.patch(
        &format!("{}/status", case.host_path(CACHE)),
        &json!({"status": status}),
    )?;
    case.until(CACHE, |it| {
        it["status"] == json!({"observedGeneration": 2, "message": "wrote connection for main"})
    })?;
    record_event(
        case,
        &copy,
        &format!("started {}", host_name(case, "main")?),
    )?;
    wait::until_contains("Played started main", || case.events("main"))?;

    // What came up is a Secret like any other.
    case.until("secrets/connection", |it| it["data"]["url"] == "dXJs")?;
    case.run(&pod(
        "client",
        app().with(json!({"envFrom": [{"secretRef": {"name": "connection"}}]})),
    ))?;
    case.until_on_host("secrets/connection", |it| it["data"]["url"] == "dXJs")?;
    settles(case)
}
