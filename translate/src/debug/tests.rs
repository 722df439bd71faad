use serde_json::json;

use super::inherit::{Inputs, Source};
use super::options::{INHERIT, TTL};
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
    let pod = pod(&json!({"spec": {"containers": [target]}}));
    let inputs = Inputs {
        sources,
        ..Inputs::of(&pod, None)
    };
    let mut container = own;
    inherit::apply(&config(), &inputs, &mut container).unwrap();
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

#[test]
fn short_name_that_cri_o_refuses_is_final_and_a_failed_pull_is_not() {
    let pod = pod(&json!({}));
    let failure = |reason, message| {
        let status = json!({"state": {"waiting": {"reason": reason, "message": message}}});
        start::failure(&pod, &pod, &json!({}), &status).map(|it| it.message)
    };
    let ambiguous = "short name mode is enforcing, but image name tools:1 returns ambiguous list";
    let said = failure("ImageInspectError", ambiguous).unwrap();
    assert!(said.contains("name the image with its registry"), "{said}");
    assert_eq!(failure("ImageInspectError", "deadline exceeded"), None);
    assert_eq!(failure("ErrImagePull", "connection refused"), None);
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
            StopMethod::DeleteCopy(_) => "delete",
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

#[test]
fn interactive_container_is_ended_an_hour_after_its_last_session() {
    let host = json!({"spec": {"ephemeralContainers": [{"name": "shell", "stdin": true}, {"name": "capture"}]}});
    let host = object(host);
    let due = |host: &Object, name| {
        input::abandoned_at(&config(), host, name, Timestamp::UNIX_EPOCH).map(Timestamp::as_second)
    };
    assert_eq!(
        [due(&host, "shell"), due(&host, "capture")],
        [Some(3600), None]
    );
    let seen = input::presence(&host, "exec", "shell", Timestamp::from_second(100).unwrap());
    assert_eq!(
        due(&crate::testing::merged(&host, &seen), "shell"),
        Some(3700)
    );
}

#[test]
fn option_comes_from_the_container_then_the_pod_the_namespace_and_the_operator() {
    let mut config = config();
    config.debug.default_ttl = Some(SignedDuration::from_hours(8));
    let annotated = |value: Option<&str>| {
        let mut meta = crate::Meta::default();
        meta.annotations
            .extend(value.map(|it| ("podsyncer.dev/debug-ttl".into(), it.into())));
        meta
    };
    for (own, of_pod, of_namespace, hours) in [
        (&[(TTL, "none")][..], Some("1h"), None, None),
        (&[], Some("1h"), Some("2d"), Some(1)),
        (&[], None, Some(" 2d "), Some(48)),
        (&[], None, None, Some(8)),
    ] {
        let mut container = json!({"env": variables(own)});
        defaults::supply(
            &config,
            [&annotated(of_pod), &annotated(of_namespace)],
            &mut container,
        )
        .unwrap();
        assert_eq!(ttl(&container), Ok(hours.map(SignedDuration::from_hours)));
    }
}

#[test]
fn pod_that_forbids_root_gives_some_user_even_if_its_own_is_unknown() {
    let pod = pod(&json!({"spec": {"securityContext": {"runAsNonRoot": true}}}));
    let mut container = json!({"env": variables(&[(INHERIT, "user")])});
    let notes = inherit::apply(&config(), &Inputs::of(&pod, None), &mut container).unwrap();
    assert_eq!(container["securityContext"], json!({"runAsUser": 65532}));
    assert!(notes[0].message.contains("runs as 65532"));
}

#[test]
fn each_runtimes_words_for_a_missing_program_are_known() {
    use lend::Obstacle::{Denied, Missing};
    for (program, message, wanted) in [
        (
            "sh",
            r#"unable to start container process: exec: "sh": executable file not found in $PATH"#,
            Some(Missing),
        ),
        (
            "/bin/sh",
            r#"starting container process caused "exec: \"/bin/sh\": stat /bin/sh: no such file or directory""#,
            Some(Missing),
        ),
        (
            "tar",
            "executable file `tar` not found in $PATH: No such file or directory",
            Some(Missing),
        ),
        (
            "/proc/7/root/x",
            r#"exec: "/proc/7/root/x": stat /proc/7/root/x: permission denied"#,
            Some(Denied),
        ),
        (
            "sh",
            r#"exec: "bash": executable file not found in $PATH"#,
            None,
        ),
        (
            "cat",
            "cat: can't open 'cat': No such file or directory",
            None,
        ),
    ] {
        assert_eq!(lend::obstacle(program, message), wanted, "{message}");
    }
}
