use super::*;
use crate::testing::{merged, object, pod};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_000_000 + second).unwrap()
}

fn awake_set() -> Object {
    object(json!({"metadata": {"annotations": {marks::REPLICAS: "2"}}, "spec": {"replicas": 2}}))
}

/// Takes steps until one says to wait. The tenant sleeps after 100 s, and the replica started at 0.
fn settle(mut set: Object, second: i64, edit: impl Fn(&mut SleepView)) -> Object {
    for _ in 0..5 {
        let mut view = SleepView {
            set: &set,
            after_idle: Some(SignedDuration::from_secs(100)),
            last_used: None,
            started: at(0),
            has_caller: false,
            is_serving: true,
            has_pods: &|| true,
            has_stopping_pods: &|| false,
            is_held: &|| Some(false),
            now: at(second),
        };
        edit(&mut view);
        match decide(&view) {
            SleepStep::Wait(_) => return set,
            SleepStep::Patch(patch) | SleepStep::Stop(patch) | SleepStep::GiveUp(patch) => {
                set = merged(&set, &patch);
            }
        }
    }
    panic!("it never settles");
}

fn asleep_set() -> Object {
    settle(awake_set(), 100, |view| view.has_pods = &|| false)
}

#[test]
fn idle_tenant_falls_asleep_unless_it_is_held_or_broken() {
    let state = |second, edit: fn(&mut SleepView)| State::of(&settle(awake_set(), second, edit));
    assert_eq!(state(99, |_| {}), State::Awake);
    assert_eq!(state(100, |_| {}), State::FallingAsleep);
    assert_eq!(
        state(100, |view| view.is_held = &|| Some(true)),
        State::Awake
    );
    assert_eq!(state(100, |view| view.is_serving = false), State::Awake);
    assert_eq!(state(100, |view| view.after_idle = None), State::Awake);
    assert_eq!(
        (
            State::of(&asleep_set()),
            asleep_set().spec["replicas"].as_u64()
        ),
        (State::Asleep, Some(0))
    );
}

#[test]
fn use_that_one_replica_saw_counts_for_the_other() {
    let recorded = settle(awake_set(), 50, |view| view.last_used = Some(at(50)));
    let unrecorded = settle(recorded.clone(), 60, |view| view.last_used = Some(at(60)));
    assert_eq!(unrecorded, recorded);
    assert_eq!(
        [159, 160].map(|now| State::of(&settle(recorded.clone(), now, |_| {}))),
        [State::Awake, State::FallingAsleep]
    );
}

#[test]
fn request_calls_off_an_automatic_sleep_but_not_an_operators() {
    let automatic = settle(awake_set(), 100, |_| {});
    let asked = merged(&automatic, &ask_to_sleep(&automatic, at(100)).unwrap());
    let after_request = |set| State::of(&settle(set, 101, |view| view.last_used = Some(at(99))));
    assert_eq!(
        [after_request(automatic), after_request(asked)],
        [State::Awake, State::FallingAsleep]
    );
}

#[test]
fn sleep_is_called_off_if_a_pod_cannot_be_stopped_or_a_job_has_begun() {
    let state = |second, edit: fn(&mut SleepView)| {
        State::of(&settle(settle(awake_set(), 100, |_| {}), second, edit))
    };
    assert_eq!(state(400, |_| {}), State::FallingAsleep);
    assert_eq!(state(401, |_| {}), State::Awake);
    assert_eq!(
        state(401, |view| view.has_stopping_pods = &|| true),
        State::FallingAsleep
    );
    assert_eq!(
        state(101, |view| (view.has_pods, view.is_held) =
            (&|| false, &|| Some(true))),
        State::Awake
    );
    assert_eq!(
        state(101, |view| view.is_held = &|| Some(true)),
        State::Awake,
        "the other pods should run on"
    );
}

#[test]
fn caller_or_anyone_who_scales_it_up_wakes_it() {
    assert_eq!(settle(asleep_set(), 500, |_| {}), asleep_set());
    let called = settle(asleep_set(), 500, |view| {
        view.has_caller = true;
        view.is_serving = false;
    });
    assert_eq!(called.spec["replicas"], 2);
    for set in [
        called,
        merged(&asleep_set(), &json!({"spec": {"replicas": 1}})),
    ] {
        assert_eq!(State::of(&set), State::Waking);
        assert_eq!(ask_to_wake(&set, at(500)), None);
        assert_eq!(
            State::of(&settle(settle(set, 510, |_| {}), 600, |_| {})),
            State::Awake
        );
    }
}

#[test]
fn work_that_would_be_lost_holds_sleep_off() {
    let owned =
        |kind| json!({"ownerReferences": [{"kind": kind, "name": "x", "controller": true}]});
    let running = json!({"phase": "Running"});
    let debugger = json!({"name": "dbg", "state": {"running": {}}});
    let with_debugger = json!({"phase": "Running", "ephemeralContainerStatuses": [debugger]});
    for (metadata, status, wanted) in [
        (
            json!({}),
            &running,
            "the pod shop/web runs, and has no controller",
        ),
        (owned("Job"), &running, "the Job shop/x runs"),
        (
            owned("ReplicaSet"),
            &with_debugger,
            "the debug container dbg runs in the pod shop/web",
        ),
        (
            json!({"annotations": {crate::marks::KEEP_AWAKE: "True"}}),
            &json!({}),
            "the pod shop/web has the annotation podsyncer.dev/keep-awake",
        ),
        (
            json!({"annotations": {crate::marks::KEEP_AWAKE: "false"}}),
            &json!({}),
            "",
        ),
        (owned("Job"), &json!({}), "the Job shop/x runs"),
        (owned("ReplicaSet"), &running, ""),
        (owned("Job"), &json!({"phase": "Succeeded"}), ""),
    ] {
        let hold = Hold::of_pod(&pod(&json!({"metadata": metadata, "status": status})));
        assert_eq!(
            hold.map(|hold| hold.to_string()).unwrap_or_default(),
            wanted
        );
    }
}

#[test]
fn way_in_from_outside_holds_sleep_off_unless_it_says_otherwise() {
    let [service, ingress, http_route, grpc_route] = ENTRANCES;
    for (resource, spec, is_open) in [
        (service, json!({"type": "LoadBalancer"}), true),
        (service, json!({"type": "NodePort"}), true),
        (
            service,
            json!({"type": "ClusterIP", "externalIPs": ["192.0.2.1"]}),
            true,
        ),
        (service, json!({"type": "ClusterIP"}), false),
        (ingress, json!({}), true),
        (http_route, json!({}), true),
        (grpc_route, json!({}), true),
    ] {
        let holds = |annotations: Value| {
            let entrance = object(json!({"metadata": {"annotations": annotations}, "spec": spec}));
            Hold::of_entrance(resource, &entrance).is_some()
        };
        let annotations = [
            json!({}),
            json!({crate::marks::KEEP_AWAKE: "false"}),
            json!({crate::marks::KEEP_AWAKE: "true"}),
        ];
        assert_eq!(
            annotations.map(holds),
            [is_open, false, true],
            "{resource} {spec}"
        );
    }
}

fn expiring(set: &Object, time: &str) -> Object {
    merged(
        set,
        &json!({"metadata": {"annotations": {marks::TENANT_EXPIRES: time}}}),
    )
}

#[test]
fn expired_tenant_sleeps_whatever_holds_it_until_it_is_extended() {
    let busy = |view: &mut SleepView| {
        view.is_held = &|| Some(true);
        view.has_caller = true;
        view.last_used = Some(view.now);
    };
    let set = expiring(&awake_set(), &at(50).to_string());
    assert_eq!(State::of(&settle(set.clone(), 49, busy)), State::Awake);
    let falling = settle(set, 50, busy);
    assert_eq!(State::of(&falling), State::FallingAsleep);
    // Its pods never stop.
    let asleep = settle(falling, 400, busy);
    assert_eq!(State::of(&asleep), State::Asleep);
    let scaled_up = merged(&asleep, &json!({"spec": {"replicas": 1}}));
    let again = settle(scaled_up, 401, |view| view.has_pods = &|| false);
    assert_eq!(State::of(&again), State::Asleep);

    for time in [&at(500).to_string(), "tomorrow"] {
        let extended = expiring(&asleep, time);
        assert_eq!(State::of(&settle(extended, 402, busy)), State::Awake);
    }
}
