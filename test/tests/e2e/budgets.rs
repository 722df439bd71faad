//! A drain of the host treats a tenant's pods as a plain cluster's would.

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::node::NODE_NAME;
use podsyncer_lab::objects::{Fields, named, server, workload};
use podsyncer_lab::{Case, Setup, tenant, wait};
use serde_json::{Value, json};

tests! {
    Setup::PLAYED.own_tenant() => [budget_holds_in_every_form_until_the_operator_overrules_it],
    Setup::PLAYED.synced() => [drain_stops_at_a_pod_that_nothing_would_replace],
}

const BUDGET: &str = "poddisruptionbudgets/web";
const DRY_RUN: &str = "?dryRun=All";

fn budget(limit: Value) -> Value {
    named(
        "web",
        json!({"spec": {"selector": {"matchLabels": {"app": "web"}}}}),
    )
    .with_spec(limit)
}

/// Asks the host to evict a pod, as a drain does.
pub fn evict(case: &Case, pod: &str, query: &str) -> Result<()> {
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction"});
    let eviction = named(&case.tenant()?.host_name(&case.namespace, pod), eviction);
    case.host
        .post(
            &format!("{}/eviction{query}", case.host_path(&format!("pods/{pod}"))),
            &eviction,
        )
        .map(drop)
}

/// The patch that gives a pod a controller which does nothing.
pub fn controlled(case: &Case) -> Result<Value> {
    let uid = &case.get("serviceaccounts/default")?["metadata"]["uid"];
    let owner = json!({"apiVersion": "v1", "kind": "ServiceAccount", "name": "default", "uid": uid, "controller": true});
    Ok(json!({"metadata": {"ownerReferences": [owner]}}))
}

/// Whether `kubectl drain` on the host would get past this namespace's pods.
fn drains(case: &Case, flags: &[&str]) -> Result<bool> {
    let pods = format!("--pod-selector=podsyncer.dev/namespace={}", case.namespace);
    let mut drain = case.host.kubectl();
    drain
        .args([
            "drain",
            NODE_NAME,
            "--dry-run=server",
            "--timeout=20s",
            &pods,
        ])
        .args(flags);
    Ok(drain.finish("")?.code == Some(0))
}

fn budget_holds_in_every_form_until_the_operator_overrules_it(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let groups = ["", "discovery.k8s.io", "coordination.k8s.io"];
    let verbs = ["get", "list", "watch", "create", "patch", "delete"];
    tenant.grant(&json!([{"apiGroups": groups, "resources": ["*"], "verbs": verbs}]))?;
    wait::until("the Role to shrink", || Ok(!tenant.may("update", "pods")?))?;
    tenant.syncer.start(&[])?;
    // This pod has the same labels, and must not count.
    let other = case.neighbour(&format!("{}-other", case.namespace))?;
    other.run(&server("web"))?;
    let spec = json!({"replicas": 2, "podManagementPolicy": "Parallel"});
    case.create(
        "statefulsets",
        &workload("web", &server("web")).with_spec(spec),
    )?;
    for name in ["web-0", "web-1"] {
        let path = case.host_path(&format!("pods/{name}"));
        case.node().schedule(&path)?;
        case.node().start(&path)?;
        case.until_ready(name)?;
    }
    case.create("poddisruptionbudgets", &budget(json!({"minAvailable": 2})))?;
    wait::until_contains("cannot create resource \"poddisruptionbudgets\"", || {
        case.events("web")
    })?;
    wait::until_contains("create poddisruptionbudgets", || tenant.syncer.log())?;

    tenant.grant(&tenant::everything())?;
    tenant.syncer.start(&[])?;
    for (limit, allowed) in [
        (json!({"minAvailable": 2}), 0),
        (json!({"minAvailable": "50%"}), 1),
        (json!({"maxUnavailable": 0}), 0),
        (json!({"maxUnavailable": "50%"}), 1),
    ] {
        case.patch(
            BUDGET,
            &json!([{"op": "add", "path": "/spec", "value": budget(limit.clone())["spec"]}]),
        )?;
        case.until_on_host(BUDGET, |copy| {
            copy["spec"]["minAvailable"] == 2 - allowed
                && copy["status"]["disruptionsAllowed"] == allowed
                && copy["status"]["observedGeneration"] == copy["metadata"]["generation"]
        })?;
        assert_eq!(
            evict(case, "web-0", DRY_RUN).is_ok(),
            allowed == 1,
            "{limit}"
        );
    }
    evict(case, "web-0", "")?;
    let refusal = format!("{:?}", evict(case, "web-1", "").err());
    assert!(refusal.contains("disruption budget"), "{refusal}");

    // As after an hour's cordon. The syncer would take the mark off, since there is none.
    tenant.syncer.kill();
    let mark = |value: Value| {
        let patch = json!({"metadata": {"labels": {"podsyncer.dev/drain-overdue": value}}});
        case.host.patch(&case.host_path("pods/web-1"), &patch)
    };
    mark("true".into())?;
    evict(case, "web-1", DRY_RUN)?;
    mark(Value::Null)?;
    assert!(evict(case, "web-1", DRY_RUN).is_err());

    tenant.syncer.start(&["--sync-disruption-budgets=false"])?;
    case.until_gone_from_host(BUDGET)?;
    evict(case, "web-1", "")?;
    other.clear()
}

fn drain_stops_at_a_pod_that_nothing_would_replace(case: &Case) -> Result<()> {
    let until_controller = |wanted: bool| {
        case.until_on_host("pods/web", |copy| {
            (copy["metadata"]["ownerReferences"].item("kind", "ConfigMap")["controller"] == true)
                == wanted
        })
    };
    case.run(&server("web").with_spec(json!({"restartPolicy": "Never"})))?;
    let first = until_controller(false)?;
    assert_eq!(
        [drains(case, &[])?, drains(case, &["--force"])?],
        [false, true]
    );

    case.patch("pods/web", &controlled(case)?)?;
    until_controller(true)?;
    assert!(drains(case, &[])?);

    // Its copy is now as an earlier release left that of a bare pod.
    case.patch("pods/web", &json!({"metadata": {"ownerReferences": null}}))?;
    assert_eq!(
        until_controller(false)?["metadata"]["uid"],
        first["metadata"]["uid"]
    );
    assert!(!drains(case, &[])?);

    case.node().finish(&case.host_path("pods/web"), 0)?;
    assert!(drains(case, &[])?);
    Ok(())
}
