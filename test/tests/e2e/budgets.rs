//! Disruption budgets, which reach the host only if the operator wants them to.

use anyhow::Result;
use podsyncer_lab::objects::{Fields, named, server, workload};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

tests! {
    Setup::PLAYED.own_tenant() => [host_eviction_honours_a_budget],
    Setup::PLAYED.synced() => [budget_stays_home_by_default],
}

const BUDGET: &str = "poddisruptionbudgets/web";

fn budget(limit: Value) -> Value {
    named("web", json!({"spec": {"selector": {"matchLabels": {"app": "web"}}}})).with_spec(limit)
}

/// Asks the host to evict a pod, as a drain does.
fn evict(case: &Case, pod: &str) -> Result<()> {
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction"});
    let eviction = named(&case.tenant()?.host_name(&case.namespace, pod), eviction);
    case.host.post(&format!("{}/eviction", case.host_path(&format!("pods/{pod}"))), &eviction).map(drop)
}

fn host_eviction_honours_a_budget(case: &Case) -> Result<()> {
    case.tenant()?.syncer.start(&["--sync-disruption-budgets"])?;
    // This pod has the same labels, and must not count.
    let other = case.neighbour(&format!("{}-other", case.namespace))?;
    other.run(&server("web"))?;
    let spec = json!({"replicas": 2, "podManagementPolicy": "Parallel"});
    case.create("statefulsets", &workload("web", &server("web")).with_spec(spec))?;
    for name in ["web-0", "web-1"] {
        let path = case.host_path(&format!("pods/{name}"));
        case.node().schedule(&path)?;
        case.node().start(&path)?;
        case.until_ready(name)?;
    }

    case.create("poddisruptionbudgets", &budget(json!({"maxUnavailable": "50%"})))?;
    let on_host = case.until_on_host(BUDGET, |budget| {
        budget["spec"]["minAvailable"] == 1
            && budget["status"]["observedGeneration"] == budget["metadata"]["generation"]
    })?;
    assert_eq!(on_host["spec"]["maxUnavailable"], Value::Null);
    wait::retry("the first eviction", || evict(case, "web-0"))?;
    let refusal = format!("{:?}", evict(case, "web-1").err());
    assert!(refusal.contains("disruption budget"), "{refusal}");

    case.delete(BUDGET)?;
    case.until_gone(BUDGET)?;
    evict(case, "web-1")?;
    other.clear()
}

fn budget_stays_home_by_default(case: &Case) -> Result<()> {
    case.create("poddisruptionbudgets", &budget(json!({"minAvailable": 1})))?;
    case.run(&server("web"))?;
    wait::stays("the host has no budget", || Ok(case.on_host(BUDGET)?.is_none()))?;
    evict(case, "web")
}
