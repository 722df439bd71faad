//! A load balancer on the host is never given up for a repair, and never made on an annotation's
//! word.

use anyhow::Result;
use podsyncer_lab::objects::{Fields, named, service};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use crate::pairing::is_same;
use crate::services::until_agreed;

tests! {
    Setup::PLAYED.own_tenant() => [swapped_node_ports_cost_no_load_balancer, parked_service_is_not_a_way_round_the_quota],
    Setup::PLAYED.synced() => [
        load_balancer_outlives_its_selector_and_its_deletion_is_logged,
        tenants_own_address_stays_while_the_host_gives_none,
    ],
}

const RESTORE: &str = "podsyncer.dev/restore-spec";

/// Creates a load balancer, and returns its copy.
fn balancer(case: &Case, name: &str) -> Result<Value> {
    case.create(
        "services",
        &service(
            name,
            json!({"type": "LoadBalancer", "selector": {"app": name}}),
        ),
    )?;
    case.until_on_host(&format!("services/{name}"), |it| {
        it["spec"]["type"] == "LoadBalancer"
    })
}

fn swapped_node_ports_cost_no_load_balancer(case: &Case) -> Result<()> {
    let syncer = &case.tenant()?.syncer;
    let copies = [balancer(case, "one")?, balancer(case, "two")?];
    let set_port = |name: &str, port: &Value| {
        let patch = json!([{"op": "add", "path": "/spec/ports/0/nodePort", "value": port}]);
        wait::retry("the port to be free", || {
            case.patch(&format!("services/{name}"), &patch)
        })
    };
    syncer.kill();
    case.patch(
        "services/one",
        &json!([{"op": "add", "path": "/spec/type", "value": "ClusterIP"}]),
    )?;
    set_port("two", &copies[0]["spec"]["ports"][0]["nodePort"])?;
    let back = json!({"spec": {"type": "LoadBalancer", "ports": copies[1]["spec"]["ports"]}});
    wait::retry("the port to be free", || case.patch("services/one", &back))?;
    syncer.start(&[])?;

    for (name, copy) in ["one", "two"].into_iter().zip(&copies) {
        assert_eq!(until_agreed(case, name)?["spec"]["type"], "LoadBalancer");
        assert!(is_same(case.on_host(&format!("services/{name}"))?, copy));
        wait::until_contains("AddressChanged", || case.events(name))?;
    }
    Ok(())
}

fn parked_service_is_not_a_way_round_the_quota(case: &Case) -> Result<()> {
    let syncer = &case.tenant()?.syncer;
    let park = |name: &str| {
        let object = format!("services/{name}");
        let saved = case.get(&format!("services/{name}"))?["spec"].to_string();
        let patch = json!([
            {"op": "add", "path": "/metadata/annotations", "value": {RESTORE: saved}},
            {"op": "add", "path": "/spec", "value": {"type": "ExternalName", "externalName": "example.test"}},
        ]);
        case.patch(&object, &patch)
    };
    // As a restore to the middle of a repair leaves it.
    let copy = balancer(case, "repaired")?;
    syncer.kill();
    park("repaired")?;
    syncer.start(&[])?;
    case.until("services/repaired", |it| {
        it["spec"]["type"] == "LoadBalancer"
    })?;
    assert!(is_same(case.on_host("services/repaired")?, &copy));

    // Parked by the tenant, it no longer counts against the quota, so it must not stay a load
    // balancer.
    syncer.kill();
    park("repaired")?;
    case.create(
        "resourcequotas",
        &named(
            "none",
            json!({"spec": {"hard": {"services.loadbalancers": "0"}}}),
        ),
    )?;
    case.until("resourcequotas/none", |quota| {
        quota["status"]["used"]["services.loadbalancers"] == "0"
    })?;
    syncer.start(&[])?;
    case.until_on_host("services/repaired", |it| {
        it["spec"]["type"] == "ExternalName"
    })
    .map(drop)
}

fn load_balancer_outlives_its_selector_and_its_deletion_is_logged(case: &Case) -> Result<()> {
    let copy = balancer(case, "web")?;
    case.patch("services/web", &json!({"spec": {"selector": null}}))?;
    let now = case.until_on_host("services/web", |it| it["spec"]["selector"]["app"].is_null())?;
    assert!(is_same(Some(now), &copy));

    case.delete("services/web")?;
    let log = wait::until_contains(copy["metadata"]["uid"].text(), || {
        case.tenant()?.syncer.log()
    })?;
    let line = log
        .lines()
        .find(|line| line.contains(copy["metadata"]["uid"].text()))
        .unwrap_or_default();
    assert!(
        line.contains("deleted") && line.contains("its original is gone"),
        "{line}"
    );
    Ok(())
}

fn tenants_own_address_stays_while_the_host_gives_none(case: &Case) -> Result<()> {
    balancer(case, "web")?;
    let status = |ip: &str| json!({"status": {"loadBalancer": {"ingress": [{"ip": ip}]}}});
    let shown = || {
        anyhow::Ok(case.get("services/web")?["status"]["loadBalancer"]["ingress"][0]["ip"].clone())
    };
    case.patch("services/web/status", &status("192.0.2.7"))?;
    case.patch("services/web", &json!({}).labelled(json!({"seen": "yes"})))?;
    case.until_on_host("services/web", |it| {
        it["metadata"]["labels"]["seen"] == "yes"
    })?;
    wait::stays("the tenant's address", || Ok(shown()? == "192.0.2.7"))?;

    let on_host = case.host_path("services/web") + "/status";
    case.host.patch(&on_host, &status("192.0.2.8"))?;
    wait::until_eq("the host's address", &"192.0.2.8", shown)?;
    case.host.patch(
        &on_host,
        &json!({"status": {"loadBalancer": {"ingress": null}}}),
    )?;
    wait::until_eq("the host's address to go", &Value::Null, shown)
}
