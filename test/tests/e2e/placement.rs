//! What a tenant writes on its Nodes decides where its pods go, as judged by a real scheduler with
//! two Nodes.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, app, named, pod, workload};
use podsyncer_lab::played::TWO_NODES;
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use crate::nodes::{path, until_node};
use crate::shaping::restart_with;

tests! {
    Setup::TWO_NODES => [
        drained_pod_moves_and_waits_while_every_node_is_cordoned,
        taint_evicts_once_and_after_the_time_that_is_tolerated,
        labels_select_nodes_but_never_against_the_operator,
        extended_resource_is_counted_and_preempted_for,
    ],
}

const DONGLE: &str = "example.com/dongle";

/// A pod that needs no kubelet to end, with its name as its label `app`.
pub fn quick(name: &str) -> Value {
    pod(name, app())
        .labelled(json!({"app": name}))
        .with_spec(json!({"terminationGracePeriodSeconds": 0}))
}

/// The part of a pod's spec that chooses a node.
pub fn on(node: &str) -> Value {
    json!({"nodeSelector": {"kubernetes.io/hostname": node}})
}

/// Creates a pod, and returns the node that it gets.
#[track_caller]
pub fn placed(case: &Case, pod: &Value) -> Result<String> {
    case.create("pods", pod)?;
    until_placed(case, pod["metadata"]["name"].text())
}

#[track_caller]
fn until_placed(case: &Case, name: &str) -> Result<String> {
    let pod = case.until(&format!("pods/{name}"), |pod| {
        pod["spec"]["nodeName"].is_string()
    })?;
    Ok(pod["spec"]["nodeName"].text().into())
}

/// Creates a pod, and waits until both its event and its status say that `obstacle` holds it.
#[track_caller]
pub fn is_held(case: &Case, pod: &Value, obstacle: &str) -> Result<()> {
    case.create("pods", pod)?;
    let name = pod["metadata"]["name"].text();
    case.until(&format!("pods/{name}"), |pod| {
        pod.condition("PodScheduled")["message"]
            .text()
            .contains(obstacle)
    })?;
    let events = wait::until_contains(obstacle, || case.events(name))?;
    assert!(events.contains("Warning FailedScheduling"), "{events}");
    Ok(())
}

/// Shows both Nodes, runs `test`, and checks that the host's Nodes were not written.
fn with_both_nodes(case: &Case, test: impl FnOnce() -> Result<()>) -> Result<()> {
    // Other tests add Nodes to this host, and its controllers annotate a new one.
    let on_host = |name: &str| {
        let node = case.host.get(&format!("/api/v1/nodes/{name}"))?;
        anyhow::Ok(json!([
            node["metadata"]["labels"],
            node["spec"],
            node["status"]
        ]))
    };
    let both = || {
        TWO_NODES
            .map(on_host)
            .into_iter()
            .collect::<Result<Vec<_>>>()
    };
    let before = both()?;
    case.tenant()?.grant_nodes()?;
    restart_with(case, "allNodes: true")?;
    TWO_NODES.iter().try_for_each(|name| {
        until_node(case, name, |node| node["spec"]["taints"].is_null()).map(drop)
    })?;
    test()?;
    assert_eq!(both()?, before);
    Ok(())
}

/// Waits until the Deployment `web` has one pod, on a node other than `left_behind`, and returns
/// that node.
fn until_web_has_left(case: &Case, left_behind: &str) -> Result<String> {
    wait::retry("web to be placed", || {
        let [pod] = &case.api.list(&case.path("pods?labelSelector=app%3Dweb"))?[..] else {
            anyhow::bail!("not one pod")
        };
        Ok(pod["spec"]["nodeName"]
            .as_str()
            .filter(|node| *node != left_behind)
            .context("it has not moved")?
            .into())
    })
}

fn drained_pod_moves_and_waits_while_every_node_is_cordoned(case: &Case) -> Result<()> {
    with_both_nodes(case, || {
        case.create("deployments", &workload("web", &quick("web")))?;
        let first = until_web_has_left(case, "")?;
        case.kubectl(&["drain", &first, "--pod-selector=app=web"])
            .read()?;
        let second = until_web_has_left(case, &first)?;

        case.kubectl(&["cordon", &second]).read()?;
        is_held(case, &quick("late"), "2 node(s) were unschedulable")?;
        let events = case.events("late")?;
        assert!(!events.contains("Of those that"), "{events}");
        assert_eq!(until_web_has_left(case, &first)?, second);
        case.kubectl(&["uncordon", &first]).read()?;
        assert_eq!(until_placed(case, "late")?, first);
        Ok(())
    })
}

fn taint_evicts_once_and_after_the_time_that_is_tolerated(case: &Case) -> Result<()> {
    with_both_nodes(case, || {
        let tolerating = |name, seconds: Value| {
            let toleration = json!({"key": "own", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
            quick(name)
                .with_spec(on("left"))
                .with_spec(json!({"tolerations": [toleration]}))
        };
        placed(case, &tolerating("patient", json!(8)))?;
        placed(case, &tolerating("immune", Value::Null))?;
        case.create(
            "deployments",
            &workload("web", &quick("web").with_spec(on("left"))),
        )?;
        until_web_has_left(case, "")?;

        case.kubectl(&["taint", "node", "left", "own=yes:NoExecute"])
            .read()?;
        wait::stays_for(
            std::time::Duration::from_secs(3),
            "the taint is tolerated at first",
            || Ok(case.api.find(&case.path("pods/patient"))?.is_some()),
        )?;
        case.until_gone("pods/patient")?;
        assert_eq!(
            case.get("pods/immune")?["metadata"]["deletionTimestamp"],
            Value::Null
        );
        is_held(
            case,
            &quick("late").with_spec(on("left")),
            "untolerated taint {own: yes}",
        )?;

        let created = case
            .api
            .list(&case.path("events?fieldSelector=reason%3DSuccessfulCreate"))?;
        let created: BTreeSet<_> = created
            .iter()
            .map(|event| event["message"].text())
            .collect();
        assert_eq!(created.len(), 2, "{created:?}");
        case.kubectl(&["taint", "node", "left", "own-"]).read()?;
        assert_eq!(until_web_has_left(case, "")?, "left");
        Ok(())
    })
}

fn labels_select_nodes_but_never_against_the_operator(case: &Case) -> Result<()> {
    with_both_nodes(case, || {
        let wanting =
            |name, disk: &str| quick(name).with_spec(json!({"nodeSelector": {"disk": disk}}));
        is_held(
            case,
            &wanting("early", "ssd"),
            "didn't match Pod's node affinity/selector",
        )?;
        case.kubectl(&["label", "node", "right", "disk=ssd"])
            .read()?;
        assert_eq!(until_placed(case, "early")?, "right");
        let others = json!({"matchExpressions": [{"key": "disk", "operator": "DoesNotExist"}]});
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [others]}});
        assert_eq!(
            placed(
                case,
                &quick("other").with_spec(json!({"affinity": {"nodeAffinity": required}}))
            )?,
            "left"
        );

        restart_with(
            case,
            "{allNodes: true, nodeSelector: {topology.kubernetes.io/zone: left}}",
        )?;
        let relabel = [
            "label",
            "--overwrite",
            "node",
            "right",
            "topology.kubernetes.io/zone=left",
        ];
        wait::until_contains("will put them back", || {
            Ok(case.kubectl(&relabel).finish("")?.stderr)
        })?;
        is_held(
            case,
            &wanting("outside", "ssd"),
            "didn't match Pod's node affinity/selector",
        )
    })
}

fn extended_resource_is_counted_and_preempted_for(case: &Case) -> Result<()> {
    with_both_nodes(case, || {
        let user = |name| {
            let mut pod = quick(name);
            pod["spec"]["containers"][0]["resources"] = json!({"limits": {DONGLE: "1"}});
            pod
        };
        // As a DaemonSet does.
        let pinned = |name| {
            let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["right"]}]});
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
            user(name).with_spec(json!({"affinity": {"nodeAffinity": required}}))
        };
        case.api.patch(
            &(path("right") + "/status"),
            &json!({"status": {"capacity": {DONGLE: "2"}}}),
        )?;
        until_node(case, "right", |node| {
            node["status"]["allocatable"][DONGLE] == "2"
        })?;
        assert_eq!(
            [
                placed(case, &user("first"))?,
                placed(case, &pinned("second"))?
            ],
            ["right"; 2]
        );
        is_held(case, &user("third"), &format!("Insufficient {DONGLE}"))?;
        case.delete("pods/first")?;
        assert_eq!(until_placed(case, "third")?, "right");

        case.api.post(
            "/apis/scheduling.k8s.io/v1/priorityclasses",
            &named(&case.namespace, json!({"value": 100})),
        )?;
        let urgent = pinned("urgent").with_spec(json!({"priorityClassName": case.namespace}));
        wait::retry("the class to be known", || case.create("pods", &urgent))?;
        assert_eq!(until_placed(case, "urgent")?, "right");
        assert_eq!(case.api.list(&case.path("pods"))?.len(), 2);
        wait::until_contains("PreemptionByScheduler", || {
            Ok(case.events("second")? + &case.events("third")?)
        })?;

        // A finalizer keeps the victim there to be looked at, and must not keep its share.
        let victim = ["second", "third"].map(|name| format!("pods/{name}"));
        let victim = victim
            .iter()
            .find(|it| case.get(it).is_ok())
            .context("both are gone")?;
        let finalizers = |all: Value| json!({"metadata": {"finalizers": all}});
        case.api
            .patch(&case.path(victim), &finalizers(json!(["example.com/test"])))?;
        let critical = json!({"priorityClassName": "system-cluster-critical"});
        let outcome = placed(case, &pinned("critical").with_spec(critical));
        let preempted = case
            .api
            .patch(&case.path(victim), &finalizers(Value::Null))?;
        assert_eq!(outcome?, "right");
        assert_eq!(
            preempted.condition("DisruptionTarget")["reason"],
            "PreemptionByScheduler"
        );
        let events = case.events("critical")?;
        assert!(!events.contains("PolicyRefused"), "{events}");
        Ok(())
    })
}
