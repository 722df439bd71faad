//! Placement rules keep their meaning, as judged by the host's real scheduler on its one node.

use anyhow::Result;
use podsyncer_lab::node::NODE_NAME;
use podsyncer_lab::objects::{Fields, app, pod};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

tests! {
    Setup::NODE => [
        anti_affinity_stays_in_its_namespace,
        affinity_finds_pods_in_listed_and_selected_namespaces,
        spread_counts_its_own_namespace_and_label_keys,
        readiness_gate_holds_and_releases_a_pod,
    ],
    Setup::NODE.synced() => [preset_node_name_goes_through_the_hosts_scheduler],
    Setup::PLAYED => [label_keys_are_merged_once],
}

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// A pod that [`term`] selects.
fn member(name: &str) -> Value {
    pod(name, app()).labelled(json!({"role": "member"}))
}

fn term(more: Value) -> Value {
    json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"role": "member"}}}).with(more)
}

fn affinity(rule: &str, more: Value) -> Value {
    json!({"affinity": {rule: {REQUIRED: [term(more)]}}})
}

#[track_caller]
fn is_placed(case: &Case, pod: &Value) -> Result<()> {
    case.create("pods", pod)?;
    case.until(&format!("pods/{}", pod["metadata"]["name"].text()), |pod| {
        pod["spec"]["nodeName"] == NODE_NAME
    })
    .map(drop)
}

/// Creates a pod, and waits until the scheduler turns it down for `obstacle`.
#[track_caller]
fn is_held(case: &Case, pod: &Value, obstacle: &str) -> Result<()> {
    case.create("pods", pod)?;
    let name = format!("pods/{}", pod["metadata"]["name"].text());
    case.until(&name, |pod| {
        pod.condition("PodScheduled")["message"]
            .text()
            .contains(obstacle)
    })
    .map(drop)
}

fn anti_affinity_stays_in_its_namespace(case: &Case) -> Result<()> {
    let other = case.neighbour(&format!("{}-other", case.namespace))?;
    let loner = |name| member(name).with_spec(affinity("podAntiAffinity", json!({})));
    is_placed(case, &loner("first"))?;
    is_placed(&other, &loner("first"))?;
    is_held(case, &loner("second"), "anti-affinity")?;
    other.clear()
}

fn affinity_finds_pods_in_listed_and_selected_namespaces(case: &Case) -> Result<()> {
    let other = case.neighbour(&format!("{}-other", case.namespace))?;
    let label = |team: &str| json!({"metadata": {"labels": {"team": team}}});
    let namespace = format!("/api/v1/namespaces/{}", other.namespace);
    case.api.patch(&namespace, &label(&case.namespace))?;
    is_placed(&other, &member("anchor"))?;

    let follower = |name, more| pod(name, app()).with_spec(affinity("podAffinity", more));
    let team = |team: &str| json!({"namespaceSelector": {"matchLabels": {"team": team}}});
    is_held(case, &follower("own", json!({})), "affinity")?;
    is_held(case, &follower("unselected", team("nobody")), "affinity")?;
    is_placed(
        case,
        &follower("listed", json!({"namespaces": [other.namespace]})),
    )?;
    is_placed(case, &follower("selected", team(&case.namespace)))?;
    is_placed(
        case,
        &follower(
            "both",
            team(&case.namespace).with(json!({"namespaces": ["absent"]})),
        ),
    )?;
    other.clear()
}

fn spread_counts_its_own_namespace_and_label_keys(case: &Case) -> Result<()> {
    let other = case.neighbour(&format!("{}-other", case.namespace))?;
    // With a second domain required and missing, the one node has room for one pod of a group.
    let rule = json!({"maxSkew": 1, "minDomains": 2, "whenUnsatisfiable": "DoNotSchedule", "matchLabelKeys": ["release"]});
    let spread = json!({"topologySpreadConstraints": [term(rule)]});
    let replica = |name, release| {
        member(name)
            .labelled(json!({"release": release}))
            .with_spec(spread.clone())
    };
    is_placed(case, &replica("first", "a"))?;
    is_placed(&other, &replica("first", "a"))?;
    is_placed(case, &replica("next-release", "b"))?;
    is_held(case, &replica("second", "a"), "topology spread")?;
    other.clear()
}

fn label_keys_are_merged_once(case: &Case) -> Result<()> {
    let keys = json!({"matchLabelKeys": ["release"], "mismatchLabelKeys": ["owner"]});
    let web = member("web").labelled(json!({"release": "a", "owner": "b"}));
    case.create("pods", &web.with_spec(affinity("podAntiAffinity", keys)))?;
    let on_host = case.until_on_host("pods/web", |_| true)?;
    let merged =
        on_host["spec"]["affinity"]["podAntiAffinity"][REQUIRED][0]["labelSelector"]["matchExpressions"].items();
    for (key, operator, value) in [("release", "In", "a"), ("owner", "NotIn", "b")] {
        let found: Vec<_> = merged.iter().filter(|one| one["key"] == key).collect();
        assert_eq!(
            found,
            [&json!({"key": key, "operator": operator, "values": [value]})]
        );
    }
    Ok(())
}

fn preset_node_name_goes_through_the_hosts_scheduler(case: &Case) -> Result<()> {
    let preset = json!({"nodeName": NODE_NAME});
    case.run(&pod("fits", app()).with_spec(preset.clone()))?;
    let huge = app().with(json!({"resources": {"requests": {"cpu": "10000"}}}));
    case.create("pods", &pod("huge", huge).with_spec(preset))?;
    wait::until_contains("Insufficient cpu", || case.events("huge"))?;
    assert_eq!(
        case.host.get(&case.host_path("pods/huge"))?["spec"]["nodeName"],
        Value::Null
    );
    Ok(())
}

fn readiness_gate_holds_and_releases_a_pod(case: &Case) -> Result<()> {
    let gate = "example.com/registered";
    case.create(
        "pods",
        &pod("web", app()).with_spec(json!({"readinessGates": [{"conditionType": gate}]})),
    )?;
    let web = case.until("pods/web", |pod| {
        pod.condition("ContainersReady")["status"] == "True"
    })?;
    assert_eq!(web.condition("Ready")["reason"], "ReadinessGatesNotReady");
    for status in ["True", "False"] {
        case.patch(
            "pods/web/status",
            &json!({"status": {"conditions": [{"type": gate, "status": status}]}}),
        )?;
        case.until("pods/web", |pod| pod.condition("Ready")["status"] == status)?;
    }
    Ok(())
}
