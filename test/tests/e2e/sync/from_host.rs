//! What the operator shares.

use anyhow::Result;
use podsyncer_lab::objects::{Fields, named, service};
use podsyncer_lab::{Case, wait};
use serde_json::json;

use crate::daemon::settles;
use crate::security::until_warned;
use crate::shaping::restart_with;

const CONFIGURATION: &str = "
sync:
  fromHost:
    secrets: [{from: pull, to: '*/shared-pull'}, {from: pull, to: CASE/taken}]
    configMaps: [{from: settings, to: CASE/settings}]
    services: [{from: postgres, to: CASE/db}]
";

pub fn shared_objects_follow_the_host_and_are_read_only(case: &Case) -> Result<()> {
    let on_host = |object: &str| anyhow::Ok(case.tenant()?.host_collection(object));
    case.host.post(
        &on_host("secrets")?,
        &named("pull", json!({"data": {"key": "MQ=="}})),
    )?;
    case.host.post(
        &on_host("configmaps")?,
        &named("settings", json!({"data": {"key": "1"}})),
    )?;
    case.create("secrets", &named("taken", json!({"data": {"key": "b3du"}})))?;
    restart_with(case, CONFIGURATION)?;
    case.until("configmaps/settings", |it| it["data"]["key"] == "1")?;
    case.neighbour(&format!("{}-later", case.namespace))?
        .until("secrets/shared-pull", |it| it["data"]["key"] == "MQ==")?;
    until_warned(case, "taken", "NameTaken", "this one is your own")?;

    let address = case
        .host
        .post(&on_host("services")?, &service("postgres", json!({})))?["spec"]["clusterIP"]
        .take();
    case.until("services/db", |it| it["spec"]["clusterIP"] == "None")?;
    case.until("endpointslices/db", |it| {
        it["endpoints"][0]["addresses"][0] == address
    })?;
    settles(case)?;

    let shown = case.get("secrets/shared-pull")?["metadata"].take();
    let copy = named("mine", json!({}))
        .labelled(shown["labels"].clone())
        .annotated(shown["annotations"].clone());
    case.create("secrets", &copy)?;
    case.patch("secrets/shared-pull", &json!({"data": {"key": "Mw=="}}))?;
    case.until("secrets/shared-pull", |it| it["data"]["key"] == "MQ==")?;
    case.delete("configmaps/settings")?;
    case.until("configmaps/settings", |_| true)?;
    case.host
        .patch(&on_host("secrets/pull")?, &json!({"data": {"key": "Mg=="}}))?;
    case.until("secrets/shared-pull", |it| it["data"]["key"] == "Mg==")?;

    for (source, shown) in [
        ("secrets/pull", "secrets/shared-pull"),
        ("services/postgres", "services/db"),
    ] {
        case.host.delete(&on_host(source)?)?;
        wait::until(shown, || Ok(case.api.find(&case.path(shown))?.is_none()))?;
    }
    assert_eq!(case.get("secrets/taken")?["data"]["key"], "b3du");
    case.get("secrets/mine").map(drop)
}
