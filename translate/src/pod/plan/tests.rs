use jiff::Timestamp;
use serde_json::Value;

use super::*;
use crate::Features;
use crate::debug::stop::Attempts;
use crate::pod::observed::Observed;
use crate::sleep::mark::{Cause, stopped};
use crate::sleep::pods::{slept, to_create};
use crate::testing::{config, host_pod, merged, object, pod};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// A short name for each step, so that a table can state a whole plan.
fn brief(step: &PodStep) -> String {
    let grace = |deletion: &Deletion| {
        deletion
            .grace
            .map_or("default".into(), |grace| grace.to_string())
    };
    match step {
        PodStep::DeleteHost(deletion) => {
            format!("delete host {} {}", deletion.uid, grace(deletion))
        }
        PodStep::DeleteVirtual(deletion) => {
            format!("delete virtual {} {}", deletion.uid, grace(deletion))
        }
        PodStep::Status(patch) => format!("status {}", patch.body["status"]["phase"].text())
            .trim()
            .into(),
        PodStep::Bind(binding) => format!("bind {}", binding["target"]["name"].text()),
        PodStep::RequeueAt(_) => "revisit".into(),
        other => format!("{other:?}")
            .split('(')
            .next()
            .unwrap()
            .to_lowercase(),
    }
}

fn steps(
    pod: Option<&Object>,
    host: Option<&Object>,
    observed: &mut Observed,
    live: bool,
    second: i64,
) -> String {
    observed.observe(&config(), pod, host, at(second));
    edited_steps(pod, host, observed, live, second, |_| {})
}

fn edited_steps(
    pod: Option<&Object>,
    host: Option<&Object>,
    observed: &Observed,
    live: bool,
    second: i64,
    edit: impl Fn(&mut PodView),
) -> String {
    let mut view = PodView {
        config: &config(),
        pod,
        host,
        token: None,
        namespace_labels: &crate::Strings::new(),
        observed,
        live,
        recent: true,
        node: NodeOwner::Podsyncer,
        withdrawal: None,
        features: Features::PLAIN,
        asleep: false,
        now: at(second),
    };
    edit(&mut view);
    plan(&view).iter().map(brief).collect::<Vec<_>>().join(", ")
}

/// The plan from the cache, and from a live read.
fn both(pod: Option<&Object>, host: Option<&Object>) -> [String; 2] {
    [false, true].map(|live| steps(pod, host, &mut Observed::default(), live, 0))
}

fn phase(phase: &str) -> Value {
    json!({"spec": {"nodeName": "n1"}, "status": {"phase": phase}})
}

fn deleting(object: &Object, grace: i64) -> Object {
    merged(
        object,
        &json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z", "deletionGracePeriodSeconds": grace}}),
    )
}

#[test]
fn pod_without_a_copy_is_created_only_if_it_never_started() {
    let disruption =
        json!({"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}});
    let running = pod(&phase("Running"));
    let done = pod(&phase("Succeeded"));
    for (pod, cached, live) in [
        (pod(&json!({})), "create", "create"),
        (pod(&phase("Pending")), "create", "create"),
        (running.clone(), "confirm", "status"),
        (
            merged(&running, &disruption),
            "confirm",
            "delete virtual u1 default",
        ),
        (deleting(&running, 30), "confirm", "status Failed"),
        (deleting(&done, 30), "confirm", "delete virtual u1 0"),
        (deleting(&done, 0), "", ""),
        (done, "", ""),
    ] {
        assert_eq!(both(Some(&pod), None), [cached, live], "{}", json!(pod));
    }
}

#[test]
fn second_create_waits_for_a_live_read() {
    let pod = pod(&json!({}));
    let mut observed = Observed::default();
    assert_eq!(steps(Some(&pod), None, &mut observed, false, 0), "create");
    observed.creating();
    assert_eq!(steps(Some(&pod), None, &mut observed, false, 0), "confirm");
}

#[test]
fn pair_moves_by_what_each_side_shows() {
    let new = pod(&json!({}));
    let running = pod(&phase("Running"));
    let done = pod(&phase("Succeeded"));
    let host = |state: &str| host_pod(&new, &phase(state));
    for (pod, host, wanted) in [
        (&new, host_pod(&new, &json!({})), ""),
        (&new, host("Running"), "bind n1"),
        (&new, deleting(&host("Running"), 30), ""),
        (&running, host("Running"), ""),
        (&running, host("Succeeded"), "status Succeeded"),
        (
            &running,
            deleting(&host("Running"), 20),
            "delete virtual u1 20",
        ),
        (
            &running,
            deleting(&host("Succeeded"), 20),
            "delete virtual u1 20",
        ),
        (
            &running,
            deleting(&host("Succeeded"), 0),
            "status Succeeded",
        ),
        (&done, deleting(&host("Succeeded"), 0), ""),
        (
            &deleting(&running, 30),
            host("Running"),
            "delete host h1 30",
        ),
        (&deleting(&running, 30), deleting(&host("Running"), 30), ""),
        (
            &deleting(&running, 5),
            deleting(&host("Running"), 30),
            "delete host h1 5",
        ),
        (
            &deleting(&running, 30),
            deleting(&host("Failed"), 30),
            "status Failed",
        ),
    ] {
        assert_eq!(
            both(Some(pod), Some(&host))[0],
            wanted,
            "{} with {}",
            json!(pod),
            json!(host)
        );
    }
}

#[test]
fn vanished_pod_is_judged_by_its_phase_before_deletion() {
    let running = pod(&phase("Running"));
    for (before, wanted) in [("Succeeded", "status Succeeded"), ("Running", "status")] {
        let mut observed = Observed::default();
        observed.host_deletion_began(&host_pod(&running, &phase(before)));
        observed.host_vanished(deleting(&host_pod(&running, &phase("Succeeded")), 0));
        assert_eq!(steps(Some(&running), None, &mut observed, true, 0), wanted);
    }
}

#[test]
fn eviction_that_began_before_a_restart_is_not_taken_for_a_finish() {
    let running = pod(&phase("Running"));
    let mut observed = Observed::default();
    let host = host_pod(&running, &phase("Succeeded"));
    observed.host_deleting(&deleting(&host, 30).metadata);
    // The kubelet's own delete comes before ours has succeeded.
    assert_eq!(
        steps(
            Some(&running),
            Some(&deleting(&host, 0)),
            &mut observed,
            true,
            0
        ),
        "delete virtual u1 1"
    );
}

#[test]
fn orphan_goes_after_a_grace_period_and_a_live_read() {
    let host = host_pod(&pod(&json!({})), &json!({}));
    let mut observed = Observed::default();
    assert_eq!(steps(None, Some(&host), &mut observed, true, 0), "revisit");
    assert_eq!(
        steps(None, Some(&host), &mut observed, false, 10),
        "confirm"
    );
    assert_eq!(
        steps(None, Some(&host), &mut observed, true, 10),
        "delete host h1 default"
    );
}

#[test]
fn forced_deletion_goes_down_at_once_and_frees_the_name_for_a_successor() {
    let host = host_pod(&pod(&json!({})), &json!({}));
    let mut observed = Observed::default();
    let successor = pod(&json!({"metadata": {"uid": "u2"}}));
    observed.pod_deleted("u1");
    assert_eq!(
        steps(Some(&successor), Some(&host), &mut observed, true, 0),
        "delete host h1 0"
    );
}

#[test]
fn foreign_pod_is_left_alone_and_the_tenant_is_told() {
    let foreign = object(json!({"metadata": {"name": "web-x-shop-x-demo", "uid": "f1"}}));
    assert_eq!(both(None, Some(&foreign)), ["", ""]);
    assert_eq!(
        both(Some(&pod(&json!({}))), Some(&foreign))[1],
        "status, revisit"
    );
}

#[test]
fn pending_change_does_not_stop_status() {
    let host = host_pod(&pod(&json!({})), &phase("Running"));
    let relabelled = merged(
        &pod(&phase("Pending")),
        &json!({"metadata": {"labels": {"a": "b"}}}),
    );
    assert_eq!(
        both(Some(&relabelled), Some(&host))[0],
        "status Running, update"
    );
}

#[test]
fn pod_on_anothers_node_is_never_deleted() {
    let running = pod(&phase("Running"));
    let unstarted = pod(&phase("Pending"));
    let ended = deleting(&pod(&phase("Failed")), 30);
    let evicted = deleting(&host_pod(&running, &phase("Running")), 30);
    for (keeper, pod, host, wanted) in [
        (NodeOwner::Kubelet, &running, None, ""),
        (NodeOwner::Kubelet, &unstarted, None, ""),
        (NodeOwner::Kubelet, &running, Some(&evicted), ""),
        (NodeOwner::Nobody, &running, None, ""),
        (NodeOwner::Nobody, &ended, None, ""),
        (NodeOwner::Nobody, &unstarted, None, "create"),
    ] {
        assert_eq!(
            edited_steps(Some(pod), host, &Observed::default(), true, 0, |view| {
                view.node = keeper;
            }),
            wanted
        );
    }
}

#[test]
fn unscheduled_pod_is_withdrawn_from_a_claim_that_is_leaving() {
    let pod = pod(&json!({}));
    let host = host_pod(&pod, &json!({}));
    let steps = edited_steps(
        Some(&pod),
        Some(&host),
        &Observed::default(),
        false,
        0,
        |view| view.withdrawal = Some("stale"),
    );
    assert_eq!(steps, "delete host h1 default");
}

#[test]
fn ending_debug_containers_takes_turns_with_the_status() {
    let container = json!({"name": "a", "image": "busybox"});
    let spec = json!({"nodeName": "n1", "ephemeralContainers": [container]});
    let metadata = json!({"annotations": {marks::STOP_DEBUG: "a"}});
    let debugged = pod(&json!({"metadata": metadata, "spec": spec}));
    let state = json!({"running": {"startedAt": "1970-01-01T00:00:00Z"}});
    let running = json!({"name": "a", "containerID": "cri://0123", "state": state});
    let status = json!({"phase": "Running", "ephemeralContainerStatuses": [running]});
    let mut on_host = json!({"spec": spec, "status": status});
    on_host["spec"]["ephemeralContainers"][0]["envFrom"] =
        json!([{"configMapRef": {"name": "podsyncer-demo.links"}}]);
    let host = host_pod(&debugged, &on_host);
    let mut observed = Observed::default();
    for (has_just_stopped, first) in [(false, "stop"), (true, "status"), (false, "stop")] {
        observed.taking(has_just_stopped);
        let plan = steps(Some(&debugged), Some(&host), &mut observed, false, 1);
        assert!(plan.starts_with(first), "{plan}");
    }
}

#[test]
fn status_waits_for_one_debug_container_but_not_for_a_queue() {
    let running = pod(&phase("Running"));
    let host = host_pod(
        &running,
        &json!({"spec": {"nodeName": "n1"}, "status": {"phase": "Running", "message": "news"}}),
    );
    for (names, wanted) in [
        (&["a"][..], "debug, status"),
        (&["a", "b"], "status, debug, debug"),
    ] {
        let containers: Value = names
            .iter()
            .map(|name| json!({"name": name, "image": "busybox"}))
            .collect();
        let debugged = merged(
            &running,
            &json!({"spec": {"ephemeralContainers": containers}}),
        );
        assert_eq!(
            steps(
                Some(&debugged),
                Some(&host),
                &mut Observed::default(),
                false,
                0
            ),
            wanted
        );
    }
}

fn stopped_for_sleep(owner: &str) -> Object {
    let metadata = json!({"ownerReferences": [{"kind": owner, "controller": true}]});
    let status = json!({"phase": "Running", "conditions": [{"type": marks::ASLEEP, "status": "True", "message": Cause::Sleep.message("h1")}]});
    pod(
        &json!({"metadata": metadata, "spec": {"nodeName": "n1", "restartPolicy": "Always"}, "status": status}),
    )
}

#[test]
fn sleep_marks_a_pod_before_it_deletes_the_copy_and_is_no_eviction() {
    let running = pod(&phase("Running"));
    let marked = stopped_for_sleep("ReplicaSet");
    let new = pod(&json!({}));
    let copy = host_pod(&running, &phase("Running"));
    let done = host_pod(&running, &phase("Succeeded"));
    let killed = deleting(&host_pod(&running, &phase("Failed")), 30);
    let crowded = json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}});
    let next = |host: Object| merged(&host, &json!({"metadata": {"uid": "h2"}}));
    let unschedulable = next(host_pod(&marked, &crowded));
    let stop = "delete host h1 default";
    let stuck = merged(
        &killed,
        &json!({"metadata": {"deletionTimestamp": "1969-01-01T00:00:00Z"}}),
    );
    for (pod, host, asleep, wanted) in [
        (&running, Some(&copy), true, "status"),
        (&marked, Some(&copy), true, stop),
        (&marked, Some(&killed), true, ""),
        (&marked, None, true, ""),
        (&new, None, true, ""),
        (&running, Some(&done), true, "status Succeeded"),
        (&pod(&phase("Succeeded")), Some(&done), true, stop),
        (&marked, Some(&killed), false, "revisit"),
        (&marked, Some(&stuck), false, "delete virtual u1 default"),
        (&marked, Some(&copy), false, stop),
        (
            &marked,
            Some(&next(host_pod(&marked, &phase("Running")))),
            false,
            "status",
        ),
        (
            &new,
            Some(&host_pod(&new, &phase("Pending"))),
            true,
            "bind n1",
        ),
        (&new, Some(&host_pod(&new, &json!({}))), true, stop),
        (&marked, None, false, "create"),
        (
            &marked,
            Some(&unschedulable),
            false,
            "delete virtual u1 default",
        ),
        (
            &stopped_for_sleep("Job"),
            Some(&unschedulable),
            false,
            "status",
        ),
    ] {
        let steps = edited_steps(Some(pod), host, &Observed::default(), true, 0, |view| {
            view.asleep = asleep;
        });
        assert_eq!(
            steps,
            wanted,
            "{} beside {:?}, asleep: {asleep}",
            pod.status,
            host.map(|it| &it.status)
        );
    }
}

#[test]
fn woken_pod_is_replaced_for_a_schedulers_error_only_if_its_node_is_gone() {
    let marked = stopped_for_sleep("ReplicaSet");
    for (message, wanted) in [
        (
            r#"nodeinfo not found for node name "n1""#,
            "delete virtual u1 default",
        ),
        ("binding rejected: connection refused", ""),
    ] {
        let failed = json!({"type": "PodScheduled", "status": "False", "reason": "SchedulerError", "message": message});
        let host = host_pod(&marked, &json!({"status": {"conditions": [failed]}}));
        let host = merged(&host, &json!({"metadata": {"uid": "h2"}}));
        let steps = edited_steps(
            Some(&marked),
            Some(&host),
            &Observed::default(),
            true,
            0,
            |_| (),
        );
        assert_eq!(steps, wanted, "{message}");
    }
}

#[test]
fn only_a_pod_that_nothing_would_replace_may_wake_on_another_node() {
    let node = |owner| to_create(&stopped_for_sleep(owner)).spec["nodeName"].clone();
    assert_eq!(
        [node("StatefulSet"), node("Job")],
        [json!("n1"), Value::Null]
    );
}

#[test]
fn pod_that_missed_its_volume_sync_is_made_again_only_if_it_cannot_have_written() {
    let definition: &Object = Box::leak(Box::new(object(json!({"metadata": {"name": "notes"}}))));
    let new = pod(&json!({}));
    let scheduled = json!({"conditions": [{"type": "PodScheduled", "status": "True"}]});
    let bound = pod(&json!({"spec": {"nodeName": "n1"}, "status": scheduled}));
    let once = merged(&bound, &json!({"spec": {"restartPolicy": "Never"}}));
    let host = |name: &str, state: &str| {
        let status = json!({"containerStatuses": [{"name": name, "state": {state: {}}}]});
        host_pod(&new, &json!({"spec": {"nodeName": "n1"}, "status": status}))
    };
    let list: &'static [_] = Box::leak(Box::new(
        Box::leak(Box::new(Features::for_plan(
            Attempts::NONE,
            Some(definition),
        )))
        .list(),
    ));
    let first_step = |pod: &Object, host: &Object, live| {
        edited_steps(
            Some(pod),
            Some(host),
            &Observed::default(),
            live,
            0,
            |view| view.features = list,
        )
    };
    for (pod, host, wanted) in [
        (&new, host_pod(&new, &json!({})), "delete host h1 default"),
        (&new, host("app", "waiting"), "bind n1"),
        (&bound, host("app", "waiting"), "confirm"),
        (&bound, host("podsyncer-hosts", "terminated"), "confirm"),
        (&bound, host("app", "running"), "status"),
        (&bound, host("app", "terminated"), "status"),
        (&once, host("app", "waiting"), "status"),
    ] {
        assert_eq!(
            first_step(pod, &host, false),
            wanted,
            "{} beside {}",
            json!(pod),
            host.status
        );
    }

    let marked = merged(
        &bound,
        &stopped(&bound, Cause::VolumeSync, "h1", at(0)).body,
    );
    assert_eq!(
        first_step(&marked, &host("app", "waiting"), false),
        "delete host h1 default"
    );
    assert_eq!(both(Some(&marked), None)[0], "create");
    assert!(!slept(&marked), "it would hold up every new pod");
}

#[test]
fn eviction_on_the_host_is_explained_and_no_other_end_is() {
    let running = pod(&phase("Running"));
    let disrupted = |state: &str, reason: &str| {
        let target = json!({"type": "DisruptionTarget", "status": "True", "reason": reason, "message": "low on memory"});
        merged(
            &host_pod(&running, &phase(state)),
            &json!({"status": {"conditions": [target]}}),
        )
    };
    let leaving = |reason| deleting(&disrupted("Running", reason), 30);
    let before_1_26 =
        json!({"status": {"phase": "Failed", "reason": "Evicted", "message": "low on disk"}});
    for (pod, host, wanted) in [
        (
            &running,
            leaving("EvictionByEvictionAPI"),
            Some("from the node n1: a drain"),
        ),
        (
            &running,
            leaving("PreemptionByScheduler"),
            Some("preempted"),
        ),
        (
            &running,
            leaving("DeletionByTaintManager"),
            Some("NoExecute taint"),
        ),
        (
            &running,
            disrupted("Failed", "TerminationByKubelet"),
            Some("low on memory"),
        ),
        (
            &running,
            host_pod(&running, &before_1_26),
            Some("low on disk"),
        ),
        (
            &running,
            deleting(&host_pod(&running, &phase("Running")), 30),
            Some("no reason"),
        ),
        (
            &running,
            disrupted("Running", "PreemptionByScheduler"),
            None,
        ),
        (&running, host_pod(&running, &phase("Failed")), None),
        (
            &deleting(&running, 30),
            leaving("EvictionByEvictionAPI"),
            None,
        ),
        (
            &stopped_for_sleep("Job"),
            leaving("EvictionByEvictionAPI"),
            None,
        ),
    ] {
        edited_steps(
            Some(pod),
            Some(&host),
            &Observed::default(),
            true,
            0,
            |view| match (crate::pod::eviction_notice(view, &plan(view)), wanted) {
                (Some(notice), Some(wanted)) => {
                    assert!(notice.message.contains(wanted), "{notice}");
                }
                (notice, wanted) => assert!(
                    notice.is_none() && wanted.is_none(),
                    "{notice:?}: {}",
                    host.status
                ),
            },
        );
    }
}
