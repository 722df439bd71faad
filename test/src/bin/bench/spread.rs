//! Whether a pod costs more in a cluster that has much of everything else.

use std::time::Duration;

use anyhow::Result;
use podsyncer_lab::objects::{Fields, named};
use podsyncer_lab::wait;
use serde_json::json;

use crate::report::{self, number};
use crate::rig::{Rig, Route, application, in_parallel, rest};

const NAMESPACES: usize = 1000;
const SERVICES: usize = 1000;
const NODES: usize = 500;
/// Of Secrets, and of ConfigMaps.
const UNUSED: usize = 256;

pub fn measure(rig: &Rig, count: usize) -> Result<()> {
    report::heading(&format!(
        "CPU per pod in bursts of {count}, over that in a plain cluster"
    ));
    let api = &rig.tenant.plane.api;
    let cost =
        |prefix: &str, namespaces: &[String], more: &serde_json::Value| -> Result<Duration> {
            rest();
            let before = rig.cpu()?;
            let route = |n: usize| Route::Synced(&namespaces[n % namespaces.len()]);
            rig.burst(count, |n| {
                (
                    route(n),
                    application(&format!("{prefix}-{n}")).with_spec(more.clone()),
                )
            })?;
            rest();
            Ok(rig.cpu()?.saturating_sub(before).div_f64(number(count)))
        };
    let shop = ["shop".to_owned()];
    let in_shop = |kind: &str| format!("/api/v1/namespaces/shop/{kind}");
    api.create_namespace("shop")?;
    rig.add_nodes(10)?;
    let plain = cost("plain", &shop, &json!({}))?;

    api.post(
        &in_shop("configmaps"),
        &named("shared", json!({"data": {"edition": "1"}})),
    )?;
    in_parallel(SERVICES, |n| {
        let spec =
            json!({"spec": {"selector": {"app": format!("service-{n}")}, "ports": [{"port": 80}]}});
        api.post(&in_shop("services"), &named(&format!("service-{n}"), spec))
            .map(drop)
    })?;
    let mounted = json!({"volumes": [{"name": "shared", "configMap": {"name": "shared"}}]});
    report::ratio(
        &format!("{SERVICES} Services and one shared ConfigMap"),
        cost("linked", &shop, &mounted)?,
        plain,
    );

    let before = rig.writes()?;
    let copy = format!(
        "{}/{}",
        rig.tenant.host_collection("configmaps"),
        rig.tenant.host_name("shop", "shared")
    );
    api.patch(
        &in_shop("configmaps/shared"),
        &json!({"data": {"edition": "2"}}),
    )?;
    wait::until("the new edition", || {
        Ok(rig.tenant.host.api.get(&copy)?["data"]["edition"] == "2")
    })?;
    rest();
    report::figure(
        "writes for a change to that ConfigMap",
        rig.writes()? - before - 1.0,
        "",
    );

    // `kubectl apply` repeats the data in an annotation.
    let before = rig.memory("VmRSS")?;
    let text = "x".repeat(200 * 1024);
    let metadata =
        json!({"annotations": {"kubectl.kubernetes.io/last-applied-configuration": text}});
    for (kind, field) in [("secrets", "stringData"), ("configmaps", "data")] {
        let object = json!({"metadata": metadata, field: {"key": text}});
        in_parallel(UNUSED, |n| {
            api.post(
                &in_shop(kind),
                &named(&format!("unused-{n}"), object.clone()),
            )
            .map(drop)
        })?;
    }
    rest();
    report::figure(
        "memory for 100 MiB of unused data",
        rig.memory("VmRSS")? - before,
        "MiB",
    );

    let namespaces: Vec<String> = (0..NAMESPACES).map(|n| format!("team-{n}")).collect();
    in_parallel(NAMESPACES, |n| api.create_namespace(&namespaces[n]))?;
    rig.add_nodes(NODES - 10)?;
    report::ratio(
        "first pods of 1000 namespaces and 500 nodes",
        cost("first", &namespaces, &json!({}))?,
        plain,
    );
    report::ratio(
        "later pods there",
        cost("later", &namespaces, &json!({}))?,
        plain,
    );
    Ok(())
}
