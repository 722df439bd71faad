use serde_json::json;

use super::inherit::{Inputs, Source};
use super::options::INHERIT;
use super::*;
use crate::config::debug::Unstoppable;
use crate::node::NodeOwner;
use crate::pod::{Observed, PodStep, PodView, StopMethod};
use crate::testing::{config, host_pod, object, pod};
use crate::{Strings, resources};

fn variables(pairs: &[(&str, &str)]) -> Value {
    pairs
        .iter()
        .map(|(name, value)| json!({"name": name, "value": value}))
        .collect()
}

/// What a debug container with `own` settings gets from a target with these, less podsyncer's two
/// variables.
fn inherited(mut target: Value, mut own: Value, sources: &[Source]) -> Value {
    target["name"] = "app".into();
    own["env"]
        .list()
        .push(json!({"name": INHERIT, "value": " Env, mounts"}));
    let inputs = Inputs {
        pod: &pod(&json!({"spec": {"containers": [target]}})),
        host: None,
        sources,
        is_legacy: false,
    };
    let (mut container, _) = inherit::apply(&config(), &inputs, &own).unwrap().unwrap();
    assert_eq!(inherit::check(&config(), &container), Ok(()));
    container["env"]
        .list()
        .retain(|variable| !variable.name().starts_with(INHERIT));
    container
}

#[test]
fn each_reference_keeps_the_value_that_it_had_where_it_was_written() {
    let alias = "PODSYNCER_TARGET_A";
    for (target, own, wanted) in [
        (
            &[("A", "1"), ("B", "2")][..],
            &[("A", "3")][..],
            &[("B", "2"), ("A", "3")][..],
        ),
        (
            &[("A", "1"), ("B", "$(A)")],
            &[("A", "3")],
            &[(alias, "1"), ("B", "$(PODSYNCER_TARGET_A)"), ("A", "3")],
        ),
        (
            &[("A", "1"), ("B", "$$(A)")],
            &[("A", "3")],
            &[("B", "$$(A)"), ("A", "3")],
        ),
        (
            &[("A", "1")],
            &[("A", "$(A)3"), ("C", "$(A)")],
            &[(alias, "1"), ("A", "$(PODSYNCER_TARGET_A)3"), ("C", "$(A)")],
        ),
        (
            &[("HOME", "/h"), ("B", "$(HOME)")],
            &[],
            &[
                ("PODSYNCER_TARGET_HOME", "/h"),
                ("B", "$(PODSYNCER_TARGET_HOME)"),
            ],
        ),
        (
            &[
                ("HOME", "/h"),
                ("PATH", "$(HOME)"),
                ("LD_PRELOAD", "x"),
                (TTL, "1s"),
            ],
            &[],
            &[],
        ),
    ] {
        let container = inherited(
            json!({"env": variables(target)}),
            json!({"env": variables(own)}),
            &[],
        );
        assert_eq!(container["env"], variables(wanted), "{target:?} {own:?}");
    }
}

#[test]
fn source_with_a_harmful_key_is_taken_key_by_key_and_keeps_its_precedence() {
    let source = |name, data| {
        Source::new(
            resources::CONFIG_MAP,
            &object(json!({"metadata": {"name": name}, "data": data})),
        )
    };
    let sources = [
        source("a", json!({"PATH": "", "X": "", "Y": ""})),
        source("b", json!({"Y": ""})),
        source("own", json!({"Z": ""})),
    ];
    let from = |name| json!({"configMapRef": {"name": name}});
    let target = json!({"envFrom": [from("a"), from("b"), from("missing")], "env": variables(&[("Z", "target's")])});
    let container = inherited(target, json!({"envFrom": [from("own")]}), &sources);
    assert_eq!(
        container["envFrom"],
        json!([from("b"), from("missing"), from("own")])
    );
    let reference = json!({"configMapKeyRef": {"name": "a", "key": "X", "optional": true}});
    assert_eq!(
        container["env"],
        json!([{"name": "X", "valueFrom": reference}])
    );
}

#[test]
fn own_mount_wins_and_propagation_needs_no_privilege() {
    let target = json!({"volumeMounts": [
        {"name": "a", "mountPath": "/data/"}, {"name": "b", "mountPath": "/b", "mountPropagation": "Bidirectional"},
    ]});
    let container = inherited(
        target,
        json!({"volumeMounts": [{"name": "own", "mountPath": "/data"}]}),
        &[],
    );
    let wanted = json!([{"name": "own", "mountPath": "/data"}, {"name": "b", "mountPath": "/b", "mountPropagation": "HostToContainer"}]);
    assert_eq!(container["volumeMounts"], wanted);
}

#[test]
fn image_pattern_matches_any_spelling_of_the_image_and_no_other_image() {
    let mut config = config();
    config.debug.allow_images = vec![
        "docker.io/library/busybox:*".into(),
        "example.com/tools/*".into(),
    ];
    for (image, is_allowed) in [
        ("busybox", true),
        ("busybox:1.37", true),
        ("example.com/tools/net@sha256:00", true),
        ("busybox-extras", false),
        ("other.test/example.com/tools/net", false),
        ("example.com/tools-evil/net", false),
    ] {
        assert_eq!(check_image(&config, image).is_ok(), is_allowed, "{image}");
    }
}

#[test]
fn target_has_ended_for_good_only_if_it_will_not_restart() {
    for (list, policy, own_policy, code, never) in [
        ("containers", "Always", None, 0, false),
        ("containers", "OnFailure", None, 1, false),
        ("containers", "OnFailure", None, 0, true),
        ("containers", "Never", None, 1, true),
        ("initContainers", "Always", None, 0, true),
        ("initContainers", "Always", None, 1, false),
        ("initContainers", "Never", Some("Always"), 0, false),
    ] {
        let pod = pod(&json!({
            "spec": {"restartPolicy": policy, list: [{"name": "job", "restartPolicy": own_policy}]},
            "status": {"containerStatuses": [{"name": "job", "state": {"terminated": {"exitCode": code}}}]},
        }));
        let checked = start::check(&pod, &pod, &json!({"targetContainerName": "job"}));
        assert_eq!(
            checked.is_err(),
            never,
            "{list} {policy} {own_policy:?} {code}"
        );
    }
}

/// When and how podsyncer tries to end a container that started at second 100 and never ends.
fn attempts(config: &Config, mut container: Value, patch: &Value) -> Vec<(i64, &'static str)> {
    container["name"] = "dbg".into();
    let original = crate::testing::merged(
        &pod(&json!({"spec": {"ephemeralContainers": [container]}})),
        patch,
    );
    container["envFrom"] = json!([{"configMapRef": {"name": "podsyncer-demo.links"}}]);
    let status = json!({"name": "dbg", "containerID": "cri://0123", "state": {"running": {"startedAt": "1970-01-01T00:01:40Z"}}});
    let host = json!({"spec": {"ephemeralContainers": [container]}, "status": {"ephemeralContainerStatuses": [status]}});
    let host = host_pod(&original, &host);
    let mut attempts = stop::Attempts::default();
    let mut seen = Vec::new();
    for now in (100..300).map(|second| Timestamp::from_second(second).unwrap()) {
        let view = PodView {
            config,
            pod: Some(&original),
            host: Some(&host),
            token: None,
            namespace_labels: &Strings::new(),
            node: NodeOwner::Podsyncer,
            withdrawal: None,
            features: crate::Features::PLAIN,
            asleep: false,
            observed: &Observed::default(),
            live: false,
            recent: true,
            now,
        };
        let Some(PodStep::Stop(attempt)) = stop::steps(&view, &attempts, &original, &host).pop()
        else {
            continue;
        };
        attempts.note("dbg", now + attempt.patience);
        let method = match attempt.method {
            StopMethod::Exec(_) => "exec",
            StopMethod::HangUp => "hang up",
            StopMethod::Helper(_) => "helper",
            StopMethod::Evict(_) => "evict",
            StopMethod::GiveUp => "give up",
        };
        seen.push((now.as_second(), method));
    }
    seen.truncate(3);
    seen
}

#[test]
fn pod_is_evicted_only_at_a_deadline_and_after_both_ways_have_failed() {
    let mut config = config();
    config.helper_image = Some("helper".into());
    config.debug.unstoppable = Unstoppable::Evict;
    let brief = variables(&[(TTL, "9s")]);
    let nothing = json!({});
    let asked = json!({"metadata": {"annotations": {"podsyncer.dev/stop-debug": "dbg"}}});
    assert_eq!(attempts(&config, json!({}), &nothing), []);
    let targeted = json!({"env": brief, "targetContainerName": "app"});
    assert_eq!(
        attempts(&config, targeted, &nothing),
        [(110, "exec"), (114, "helper"), (159, "evict")]
    );
    let typed = json!({"tty": true, "stdin": true});
    assert_eq!(
        attempts(&config, typed, &asked),
        [(100, "exec"), (104, "hang up"), (119, "give up")]
    );
}

#[test]
fn container_that_runs_after_it_was_shown_as_ended_is_ended() {
    let shown = json!({"name": "dbg", "state": {"terminated": {"reason": Refusal::CANNOT_START}}});
    let patch = json!({"status": {"ephemeralContainerStatuses": [shown]}});
    assert_eq!(attempts(&config(), json!({}), &patch)[0], (100, "exec"));
}
