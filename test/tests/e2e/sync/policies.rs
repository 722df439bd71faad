//! NetworkPolicies. What they allow is compared in `translate`; this is about when they reach the
//! host.

use anyhow::Result;
use podsyncer_lab::objects::{Fields, app, named, pod};
use podsyncer_lab::{Case, wait};
use serde_json::{Value, json};

use super::until_refused;
use crate::daemon::settles;
use crate::security::until_warned;
use crate::shaping::restart_with;

const CONFIGURATION: &str = "
denyLabels: [hidden]
sync:
  networkPolicies:
    enabled: true
    bounds:
      egress: [{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8]}}]}]
";

fn policy(name: &str, labels: &Value) -> Value {
    let spec =
        json!({"podSelector": {"matchLabels": labels}, "policyTypes": ["Egress"], "egress": [{}]});
    named(name, json!({"spec": spec}))
}

pub fn policies_precede_pods_and_stay_within_the_bounds(case: &Case) -> Result<()> {
    restart_with(case, CONFIGURATION)?;
    let tenant = case.tenant()?;
    let version = |it: &Value| it["metadata"]["resourceVersion"].text().parse::<u64>();
    let count = || {
        Ok(case
            .host
            .list(&tenant.host_collection("networkpolicies"))?
            .len())
    };
    wait::until_eq("the two open policies and the one that isolates", &3, count)?;

    // To allow all is to allow the bounds.
    for name in ["a", "b"] {
        case.create("networkpolicies", &policy(name, &json!({"app": name})))?;
        case.create("pods", &pod(name, app()).labelled(json!({"app": name})))?;
        case.until_on_host(&format!("pods/{name}"), |_| true)?;
        let copy = case.until_on_host(&format!("networkpolicies/{name}"), |_| true)?;
        assert!(
            copy["spec"]["egress"]
                .items()
                .iter()
                .all(|rule| !rule["to"].items().is_empty()),
            "{copy}"
        );
        assert!(
            copy.to_string().contains(r#""except":["10.0.0.0/8"]"#),
            "{copy}"
        );
    }
    settles(case)?;

    until_refused(
        case,
        "networkpolicies",
        &policy("hidden", &json!({"hidden": "1"})),
        "stays off the host",
    )?;
    case.skip_admission()?;
    let before = case.on_host("networkpolicies/a")?;
    let hidden =
        json!({"spec": {"egress": [{"to": [{"podSelector": {"matchLabels": {"hidden": "1"}}}]}]}});
    case.patch("networkpolicies/a", &hidden)?;
    until_warned(case, "a", "PolicyRefused", "stays off the host")?;
    assert_eq!(case.on_host("networkpolicies/a")?, before);
    case.create(
        "networkpolicies",
        &policy("new", &json!({"app": "new"})).with(hidden),
    )?;
    case.until_on_host("networkpolicies/new", |copy| {
        copy["spec"]["egress"].is_null() && copy["spec"]["policyTypes"][0] == "Egress"
    })?;
    until_warned(
        case,
        "new",
        "PolicyRefused",
        "it allows nothing until you mend it",
    )?;
    settles(case)?;

    // Only a policy that leaves pods less isolated than it says holds up the pods of its namespace.
    let rules = |verbs: Value| {
        let others = json!({"apiGroups": ["", "discovery.k8s.io", "coordination.k8s.io"], "resources": ["*"], "verbs": ["*"]});
        tenant.grant(&json!([others, {"apiGroups": ["networking.k8s.io"], "resources": ["*"], "verbs": verbs}]))
    };
    rules(json!(["get", "list", "watch"]))?;
    let mut round = 0;
    wait::retry("the Role to take effect", || {
        round += 1;
        case.patch(
            "networkpolicies/b",
            &json!({}).labelled(json!({"round": round.to_string()})),
        )?;
        anyhow::ensure!(case.events("b")?.contains("HostRefused"));
        Ok(())
    })?;
    case.create("pods", &pod("free", app()))?;
    case.until_on_host("pods/free", |_| true)?;
    case.create("networkpolicies", &policy("all", &json!({})))?;
    // Policies and pods come by separate watches, and a pod waits only for what the syncer has seen.
    until_warned(case, "all", "HostRefused", "")?;
    case.create("pods", &pod("held", app()))?;
    case.until("pods/held", |pod| {
        pod["status"]
            .to_string()
            .contains("waits for its NetworkPolicies")
    })?;
    assert_eq!(case.on_host("pods/held")?, None);
    rules(json!(["*"]))?;
    let held = case.until_on_host("pods/held", |_| true)?;
    let all = case.until_on_host("networkpolicies/all", |_| true)?;
    assert!(version(&all)? < version(&held)?, "the pod came first");

    case.delete("networkpolicies")?;
    wait::until_eq("only the first three to be left", &3, count)
}
