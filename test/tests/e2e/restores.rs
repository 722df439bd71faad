//! A restore of either side's etcd under a running syncer, and the claims that it leaves without an
//! original.

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, app, claim, pod};
use podsyncer_lab::{Case, Flavor, Setup, wait};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::claims::{DATA, bind, consumer, is_bound};
use crate::pairing::is_same;

tests! {
    Setup::PLAYED.own_tenant() => [virtual_restore_is_noticed_and_destroys_no_data],
    Setup::private_host(Flavor::CURRENT) => [host_restore_is_noticed],
}

const KEPT_DATA: &str = "podsyncer.dev/kept-data";

/// Takes a cluster's resource version further than it will get by itself soon after a restore.
fn advance(patch: impl Fn(&Value) -> Result<Value>) -> Result<()> {
    (0..300).try_for_each(|turn| {
        patch(&json!({}).annotated(json!({"turn": turn.to_string()}))).map(drop)
    })
}

fn kept(case: &Case) -> Result<String> {
    Ok(case
        .tenant()?
        .syncer
        .metric("podsyncer_kept_claims", &["reason=\"deletion_not_seen\""])?
        .to_string())
}

fn virtual_restore_is_noticed_and_destroys_no_data(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let shared = case.run(&pod("shared", app()))?;
    tenant.plane.back_up()?;
    bind(case, json!({}))?;
    for name in ["ignored", "unwanted"] {
        case.create("persistentvolumeclaims", &claim(name, "none"))?;
        case.until_on_host(&format!("persistentvolumeclaims/{name}"), |_| true)?;
    }
    let data = case.host.get(&case.host_path(DATA))?;
    advance(|patch| case.patch("pods/shared", patch))?;
    tenant.plane.restore()?;

    case.run(&pod("after", app()))?;
    wait::until_eq("the kept claims", &"3", || kept(case))?;
    assert!(
        tenant
            .syncer
            .log()?
            .contains("the resource version went back")
    );
    assert!(is_same(case.api.find(&case.path("pods/shared"))?, &shared));
    let report = tenant.syncer.tool(&["doctor"])?.finish("")?.stdout;
    let line = report
        .lines()
        .find(|line| line.starts_with("warn  kept claims"))
        .unwrap_or_default();
    assert!(
        line.contains(&format!("it was {}/data", case.namespace)),
        "{report}"
    );

    namesake_gets_the_data_only_by_asking(case, &data)?;
    case.create(
        "persistentvolumeclaims",
        &claim("ignored", "none").annotated(json!({KEPT_DATA: "ignore"})),
    )?;
    let claims = || {
        anyhow::Ok(
            case.host
                .list(&tenant.host_collection("persistentvolumeclaims"))?
                .len(),
        )
    };
    wait::until_eq("an empty claim beside the kept ones", &4, claims)?;

    let clean = |names: &[&str]| {
        tenant
            .syncer
            .tool(&["cleanup", "--yes", "--kept-claims"])?
            .args(names)
            .finish("")
    };
    let refused = clean(&[&tenant.host_name(&case.namespace, "data")])?;
    assert!(
        refused.code == Some(1)
            && refused
                .stderr
                .contains("not the host's name of a kept claim"),
        "{refused:?}"
    );
    clean(&[&tenant.host_name(&case.namespace, "unwanted")])?;
    wait::until_eq("one kept claim to be left", &"1", || kept(case))?;
    clean(&[])?;
    wait::until_eq("only the tenant's claims to be left", &2, claims)?;
    assert!(is_same(case.on_host(DATA)?, &data) && case.on_host("pods/shared")?.is_some());
    Ok(())
}

fn namesake_gets_the_data_only_by_asking(case: &Case, data: &Value) -> Result<()> {
    let again = claim("data", &case.namespace)
        .with(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim"}));
    let said = case
        .kubectl(&["create", "--filename=-"])
        .finish(&again.to_string())?;
    assert!(
        said.code == Some(0) && said.stderr.contains(&format!("{KEPT_DATA}=reuse")),
        "{said:?}"
    );
    case.create(
        "pods",
        &consumer(
            "db",
            json!({"persistentVolumeClaim": {"claimName": "data"}}),
        ),
    )?;
    case.until("pods/db", |pod| {
        pod["status"]["message"].text().contains(KEPT_DATA)
    })?;
    assert!(case.on_host("pods/db")?.is_none() && !is_bound(&case.get(DATA)?));

    case.patch(DATA, &json!({}).annotated(json!({KEPT_DATA: "reuse"})))?;
    case.until(DATA, is_bound)?;
    let mounted = case.until_on_host("pods/db", |_| true)?["spec"]["volumes"]
        .item("name", "disk")
        .clone();
    assert_eq!(
        mounted["persistentVolumeClaim"]["claimName"],
        data["metadata"]["name"]
    );
    Ok(())
}

/// The syncer is frozen meanwhile, as on a paused machine, so it never finds the API server away.
fn host_restore_is_noticed(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let path = case.host_path("pods/web");
    case.run(&pod("web", app()).with_spec(json!({"restartPolicy": "Never"})))?;
    tenant.host.back_up()?;
    advance(|patch| case.host.patch(&path, patch))?;
    case.node().report(&path, &json!({"message": "before"}))?;
    case.until("pods/web", |pod| pod["status"]["message"] == "before")?;
    tenant.syncer.process()?.signal(Signal::STOP)?;
    tenant.host.restore()?;
    tenant.syncer.process()?.signal(Signal::CONT)?;

    case.node().finish(&path, 0)?;
    case.until("pods/web", |pod| pod["status"]["phase"] == "Succeeded")?;
    wait::until_contains("the resource version went back", || tenant.syncer.log())?;
    case.run(&pod("after", app())).map(drop)
}
