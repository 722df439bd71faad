//! Every change that a pod allows goes down.

use anyhow::Result;
use podsyncer_lab::objects::{Fields, app, container, named, pod};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

tests! {
    Setup::NODE => [
        pod_is_resized_without_a_restart,
        scheduling_gates_hold_a_pod_until_the_last_is_lifted,
        pod_fails_at_a_deadline_set_later,
    ],
    Setup::PLAYED => [images_change, deadline_is_set_and_shortened, tolerations_are_added],
    Setup::PLAYED.synced() => [refused_toleration_does_not_block_a_label],
}

/// Requests and limits that make a pod Guaranteed.
pub fn size(cpu: &str) -> Value {
    let amounts = json!({"cpu": cpu, "memory": "64Mi"});
    json!({"resources": {"requests": amounts, "limits": amounts}})
}

/// A patch that gives the container `app` a new size.
pub fn resize(cpu: &str) -> Value {
    json!({"spec": {"containers": [size(cpu).with(json!({"name": "app"}))]}})
}

fn pod_is_resized_without_a_restart(case: &Case) -> Result<()> {
    case.run(&pod("web", app().with(size("100m"))))?;
    case.patch("pods/web/resize", &resize("200m"))?;
    let web = case.until("pods/web", |pod| {
        pod.container_status("app")["allocatedResources"]["cpu"] == "200m"
    })?;
    assert_eq!(web.container_status("app")["restartCount"], 0);
    Ok(())
}

fn scheduling_gates_hold_a_pod_until_the_last_is_lifted(case: &Case) -> Result<()> {
    let gates =
        json!({"schedulingGates": [{"name": "example.com/first"}, {"name": "example.com/second"}]});
    case.create("pods", &pod("held", app()).with_spec(gates))?;
    let lift_one = json!([{"op": "remove", "path": "/spec/schedulingGates/0"}]);
    case.until_on_host("pods/held", |pod| {
        pod["spec"]["schedulingGates"].items().len() == 2
    })?;

    case.patch("pods/held", &lift_one)?;
    case.until_on_host("pods/held", |pod| {
        pod["spec"]["schedulingGates"].names() == ["example.com/second"]
    })?;
    let held = case.get("pods/held")?;
    assert_eq!(held.condition("PodScheduled")["reason"], "SchedulingGated");
    assert!(held["spec"]["nodeName"].is_null(), "{held}");

    case.patch("pods/held", &lift_one)?;
    case.until_ready("held").map(drop)
}

fn pod_fails_at_a_deadline_set_later(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    case.patch("pods/web", &json!({"spec": {"activeDeadlineSeconds": 1}}))?;
    let web = case.until("pods/web", |pod| pod["status"]["phase"] == "Failed")?;
    assert_eq!(web["status"]["reason"], "DeadlineExceeded");
    Ok(())
}

fn images_change(case: &Case) -> Result<()> {
    let spec = json!({"initContainers": [container("prepare", "true")], "containers": [container("first", ""), app()]});
    let before = case.run(&pod("web", app()).with_spec(spec))?;
    let new_image = |name: &str| json!([{"name": name, "image": "lab.test/next:2"}]);
    case.patch(
        "pods/web",
        &json!({"spec": {"initContainers": new_image("prepare"), "containers": new_image("app")}}),
    )?;

    let on_host = case.until_on_host("pods/web", |pod| {
        pod["spec"]["containers"].item("name", "app")["image"] == "lab.test/next:2"
            && pod["spec"]["initContainers"].item("name", "prepare")["image"] == "lab.test/next:2"
    })?;
    assert_eq!(
        on_host["spec"]["containers"].item("name", "first")["image"],
        before["spec"]["containers"][0]["image"]
    );
    Ok(())
}

fn deadline_is_set_and_shortened(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    for seconds in [7200, 3600] {
        case.patch(
            "pods/web",
            &json!({"spec": {"activeDeadlineSeconds": seconds}}),
        )?;
        case.until_on_host("pods/web", |pod| {
            pod["spec"]["activeDeadlineSeconds"] == seconds
        })?;
    }
    Ok(())
}

/// A taint that any pod may tolerate.
const CONDITION: &str = "node.kubernetes.io/disk-pressure";

fn tolerate(key: &str) -> Value {
    json!([{"op": "add", "path": "/spec/tolerations/-", "value": {"key": key, "operator": "Exists"}}])
}

fn tolerates(pod: &Value, key: &str) -> bool {
    !pod["spec"]["tolerations"].item("key", key).is_null()
}

fn tolerations_are_added(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    case.patch("pods/web", &tolerate(CONDITION))?;
    case.until_on_host("pods/web", |pod| tolerates(pod, CONDITION))
        .map(drop)
}

fn refused_toleration_does_not_block_a_label(case: &Case) -> Result<()> {
    let name = &case.namespace;
    let guarded = json!({"guarded": case.namespace});
    case.run(&pod("web", app()).labelled(guarded.clone()))?;
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]});
    let policy = json!({"spec": {
        "matchConstraints": {"resourceRules": [rule], "objectSelector": {"matchLabels": guarded}},
        "validations": [{"expression": format!("object.spec.tolerations.all(t, t.key != '{CONDITION}')"), "message": "no full disks here"}],
    }});
    let binding = json!({"spec": {"policyName": name, "validationActions": ["Deny"]}});
    let admission = "/apis/admissionregistration.k8s.io/v1";
    case.host.post(
        &format!("{admission}/validatingadmissionpolicies"),
        &named(name, policy),
    )?;
    case.host.post(
        &format!("{admission}/validatingadmissionpolicybindings"),
        &named(name, binding),
    )?;
    let trial = format!("{}?dryRun=All", case.host_path("pods/web"));
    wait::until_contains("no full disks here", || {
        Ok(format!(
            "{:?}",
            case.host.patch(&trial, &tolerate(CONDITION)).err()
        ))
    })?;

    case.patch("pods/web", &tolerate(CONDITION))?;
    wait::until_contains("no full disks here", || case.events("web"))?;
    case.patch(
        "pods/web",
        &json!({"metadata": {"labels": {"after": "yes"}}}),
    )?;
    let on_host = case.until_on_host("pods/web", |pod| {
        pod["metadata"]["labels"]["after"] == "yes"
    })?;
    assert!(!tolerates(&on_host, CONDITION), "{on_host}");
    Ok(())
}
