use serde_json::json;

use super::*;
use crate::pod::{PodStep, PodView, plan};
use crate::testing::{config, host_pod, merged, object, pod, surroundings};

const NOW: i64 = 10_000;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// A pod name whose pod runs on `n1` and has a current checkpoint, until a test changes that.
struct State {
    config: Config,
    /// None for unknown.
    #[expect(clippy::option_option)]
    pod: Option<Option<Object>>,
    siblings: Vec<Object>,
    host: Option<Object>,
    saved: Option<Meta>,
    token: Option<Meta>,
    awake: bool,
    count: usize,
    losses: Losses,
    observed: Observed,
}

type Edit = fn(&mut State);

impl State {
    fn settled() -> Self {
        let running = json!({"spec": {"nodeName": "n1"}, "status": {"phase": "Running"}});
        let created = pod(&json!({"metadata": {"annotations": {marks::CHECKPOINT: "true"}}}));
        let pod = merged(&created, &running);
        let host = host_pod(&created, &running);
        let saved = Meta {
            uid: "c1".into(),
            ..saved::save(&config(), &surroundings(), &pod, &host)
                .unwrap()
                .metadata
        };
        let pod = Some(Some(pod));
        let host = Some(host);
        let saved = Some(saved);
        Self {
            config: config(),
            pod,
            siblings: Vec::new(),
            host,
            saved,
            token: None,
            awake: true,
            count: 1,
            losses: Losses::default(),
            observed: Observed::default(),
        }
    }

    fn pod(&mut self, patch: &Value) {
        self.pod = Some(self.pod.take().flatten().map(|pod| merged(&pod, patch)));
    }

    fn host(&mut self, patch: &Value) {
        self.host = self.host.take().map(|host| merged(&host, patch));
    }

    fn stand_in_on(&mut self, node: Option<&str>, mark: &Value) {
        self.host(
            &json!({"metadata": {"annotations": {marks::STAND_IN: mark.to_string()}}, "spec": {"nodeName": node}}),
        );
    }

    /// The host pod's deletion begins while it is in one phase, and it vanishes as Succeeded.
    fn lose(&mut self, before: &str) {
        self.host(&phase(before));
        self.observed
            .host_deletion_began(self.host.as_ref().unwrap());
        self.host(&phase("Succeeded"));
        self.observed.host_vanished(self.host.take().unwrap());
    }

    fn decide(&self, contact: LiveRead) -> CheckpointStep {
        let original = self.pod.as_ref().map_or(Original::Unknown, |pod| {
            pod.as_ref().map_or(Original::Absent, Original::Present)
        });
        let Self {
            config,
            siblings,
            observed,
            ..
        } = self;
        let host = self.host.as_ref();
        let saved = self.saved.as_ref();
        let token = self.token.as_ref();
        let count = self.count;
        let losses = self.losses;
        decide(&CheckpointView {
            config,
            original,
            contact,
            siblings,
            host,
            saved,
            token,
            awake: self.awake,
            count,
            losses,
            observed,
            now: at(NOW),
        })
    }

    /// The step; or if that is to ask, the steps after an answer and after none.
    fn outcome(&self) -> String {
        let brief = |contact| match self.decide(contact) {
            CheckpointStep::Settled => "rest".to_owned(),
            CheckpointStep::RequeueAt(_) => "revisit".to_owned(),
            CheckpointStep::Confirm => "ask".to_owned(),
            CheckpointStep::DeleteHost(_) => "retire".to_owned(),
            other => format!("{other:?}")
                .split('(')
                .next()
                .unwrap()
                .to_lowercase(),
        };
        match brief(LiveRead::Untried) {
            ask if ask == "ask" => format!(
                "{} or {}",
                brief(LiveRead::Answered),
                brief(LiveRead::Failed)
            ),
            step => step,
        }
    }
}

fn phase(phase: &str) -> Value {
    json!({"status": {"phase": phase}})
}

fn deleting() -> Value {
    json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z", "deletionGracePeriodSeconds": 30}})
}

fn owned_by(kind: &str) -> Value {
    json!({"metadata": {"ownerReferences": [{"kind": kind, "uid": "o1", "controller": true}]}})
}

fn sibling(ready: &str) -> Object {
    object(
        json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]}}),
    )
}

fn check(start: Edit, table: &[(&str, Edit, &str)]) {
    for (case, edit, wanted) in table {
        let mut state = State::settled();
        start(&mut state);
        edit(&mut state);
        assert_eq!(state.outcome(), *wanted, "{case}");
    }
}

fn stop_for_sleep(state: &mut State) {
    state.pod(&json!({"status": {"conditions": [{"type": marks::ASLEEP, "status": "True"}]}}));
    state.lose("Running");
}

#[test]
fn sleep_keeps_a_checkpoint_only_for_as_long_as_its_pod() {
    check(
        |it| it.awake = false,
        &[
            ("still running", |_| {}, "rest"),
            ("not saved yet", |it| it.saved = None, "rest"),
            ("stopped for sleep", stop_for_sleep, "rest"),
            (
                "no API server since the start",
                |it| (it.pod, it.host) = (None, None),
                "rest",
            ),
            ("being deleted", |it| it.pod(&deleting()), "discard"),
            ("finished", |it| it.pod(&phase("Failed")), "discard"),
            (
                "deleted by force",
                |it| it.pod = Some(None),
                "discard or revisit",
            ),
            ("lost", |it| it.lose("Running"), "discard or revisit"),
        ],
    );
    check(
        stop_for_sleep,
        &[
            ("waking", |_| {}, "rest"),
            ("deleted as it wakes", |it| it.pod(&deleting()), "discard"),
        ],
    );
}

#[test]
fn checkpoint_is_saved_once_the_pod_has_run() {
    check(
        |it| it.saved = None,
        &[
            ("running", |_| {}, "save"),
            ("pending", |it| it.pod(&phase("Pending")), "rest"),
            (
                "not asked for",
                |it| it.pod(&json!({"metadata": {"annotations": null}})),
                "rest",
            ),
            ("terminating", |it| it.pod(&deleting()), "rest"),
            ("being evicted", |it| it.host(&deleting()), "rest"),
            (
                "finished on the host",
                |it| it.host(&phase("Failed")),
                "rest",
            ),
            ("lost", |it| it.host = None, "rest"),
            (
                "predecessor on the host",
                |it| it.pod(&json!({"metadata": {"uid": "u2"}})),
                "rest",
            ),
            (
                "switched off",
                |it| it.config.checkpoints.count = 0,
                "refuse",
            ),
            ("at the cap", |it| it.count = 100, "refuse"),
        ],
    );
}

#[test]
fn checkpoint_follows_its_pod() {
    check(
        |_| {},
        &[
            ("settled", |_| {}, "rest"),
            ("original unknown", |it| it.pod = None, "rest"),
            (
                "debugged",
                |it| it.pod(&json!({"spec": {"ephemeralContainers": [{"name": "debug"}]}})),
                "rest",
            ),
            ("being evicted", |it| it.host(&deleting()), "rest"),
            (
                "relabelled",
                |it| it.pod(&json!({"metadata": {"labels": {"a": "b"}}})),
                "save",
            ),
            (
                "changed at the cap",
                |it| {
                    it.count = 100;
                    it.pod(&json!({"spec": {"activeDeadlineSeconds": 9}}));
                },
                "save",
            ),
            (
                "token is the pod's alone",
                |it| it.token = Some(Meta::default()),
                "keeptoken",
            ),
            (
                "new helper image",
                |it| it.config.helper_image = Some("helper:2".into()),
                "save",
            ),
            ("cap lowered", |it| it.count = 101, "discard"),
            (
                "opted out",
                |it| it.pod(&json!({"metadata": {"annotations": {marks::CHECKPOINT: "false"}}})),
                "discard",
            ),
            (
                "switched off",
                |it| it.config.checkpoints.count = 0,
                "discard",
            ),
            ("terminating", |it| it.pod(&deleting()), "discard"),
            ("finished", |it| it.pod(&phase("Succeeded")), "discard"),
            (
                "finished unheard",
                |it| {
                    it.pod = None;
                    it.host(&phase("Succeeded"));
                },
                "discard",
            ),
            (
                "original gone",
                |it| it.pod = Some(None),
                "discard or revisit",
            ),
            (
                "original replaced",
                |it| it.pod(&json!({"metadata": {"uid": "u2"}})),
                "discard or revisit",
            ),
        ],
    );
}

#[test]
fn stand_in_starts_only_for_a_live_pod_that_is_lost_in_an_outage() {
    check(
        |_| {},
        &[
            ("evicted", |it| it.lose("Running"), "discard or start"),
            (
                "stopped by its kubelet",
                |it| {
                    it.host(&json!({"spec": {"restartPolicy": "Always"}, "status": {"phase": "Failed"}}));
                },
                "discard or retire",
            ),
            (
                "stopped and removed",
                |it| {
                    it.host(&json!({"spec": {"restartPolicy": "Always"}}));
                    it.lose("Failed");
                },
                "discard or start",
            ),
            ("lost unseen", |it| it.host = None, "discard or start"),
            (
                "syncer started in the outage",
                |it| (it.pod, it.host) = (None, None),
                "discard or start",
            ),
            (
                "finished, then collected",
                |it| it.lose("Succeeded"),
                "discard",
            ),
            (
                "terminating",
                |it| {
                    it.pod(&deleting());
                    it.lose("Running");
                },
                "discard",
            ),
            (
                "original gone",
                |it| (it.pod, it.host) = (Some(None), None),
                "discard or revisit",
            ),
            (
                "switched off",
                |it| (it.config.checkpoints.count, it.host) = (0, None),
                "discard",
            ),
            (
                "lost again at once",
                |it| {
                    it.host = None;
                    it.losses.note(at(NOW - 4));
                },
                "discard or revisit",
            ),
            (
                "lost again later",
                |it| {
                    it.host = None;
                    it.losses.note(at(NOW - 5));
                },
                "discard or start",
            ),
        ],
    );
}

#[test]
fn repeated_losses_back_off_until_there_is_calm() {
    let mut losses = Losses::default();
    let waits = [0; 8].map(|_| {
        losses.note(at(NOW));
        losses.due().as_second() - NOW
    });
    assert_eq!(waits, [5, 10, 20, 40, 80, 160, 300, 300]);
    losses.note(at(NOW + 600));
    assert_eq!(losses.due(), at(NOW + 605));
}

#[test]
fn stand_in_meets_its_parent() {
    check(
        |it| it.stand_in_on(Some("n2"), &json!({"since": NOW})),
        &[
            (
                "same node",
                |it| it.host(&json!({"spec": {"nodeName": "n1"}})),
                "adopt or revisit",
            ),
            (
                "ran to its end",
                |it| {
                    it.saved = None;
                    it.host(&phase("Succeeded"));
                },
                "adopt or revisit",
            ),
            ("another node", |_| {}, "handover or revisit"),
            (
                "a ReplicaSet's",
                |it| it.pod(&owned_by("ReplicaSet")),
                "handover or revisit",
            ),
            (
                "a StatefulSet's",
                |it| it.pod(&owned_by("StatefulSet")),
                "retire or revisit",
            ),
            (
                "about to be scheduled",
                |it| it.stand_in_on(None, &json!({"since": NOW - 29})),
                "revisit or revisit",
            ),
            (
                "unschedulable",
                |it| it.stand_in_on(None, &json!({"since": NOW - 30})),
                "retire or revisit",
            ),
            (
                "original terminating",
                |it| {
                    it.saved = None;
                    it.pod(&deleting());
                },
                "retire or revisit",
            ),
            (
                "original gone",
                |it| (it.saved, it.pod) = (None, Some(None)),
                "rest or revisit",
            ),
            ("being evicted", |it| it.host(&deleting()), "rest"),
        ],
    );
}

#[test]
fn stand_in_elsewhere_serves_until_it_is_replaced() {
    fn handing_over(it: &mut State, until: i64) {
        it.stand_in_on(
            Some("n2"),
            &json!({"handOver": {"until": until, "controller": "o1", "others": 1}}),
        );
    }
    check(
        |it| handing_over(it, NOW + 1),
        &[("checkpoint is of no more use", |_| {}, "discard")],
    );
    check(
        |it| {
            handing_over(it, NOW + 1);
            it.saved = None;
            it.pod = Some(None);
            it.siblings = vec![sibling("True")];
        },
        &[
            ("no replacement yet", |_| {}, "revisit"),
            (
                "replacement starting",
                |it| it.siblings.push(sibling("False")),
                "revisit",
            ),
            (
                "replacement ready",
                |it| it.siblings.push(sibling("True")),
                "retire or revisit",
            ),
            (
                "another's replacement ready",
                |it| it.siblings.extend([sibling("True"), sibling("False")]),
                "revisit",
            ),
            (
                "grace over",
                |it| handing_over(it, NOW),
                "retire or revisit",
            ),
            (
                "name needed",
                |it| it.pod = Some(Some(pod(&json!({"metadata": {"uid": "u2"}})))),
                "retire or revisit",
            ),
        ],
    );
}

#[test]
fn adopted_stand_in_carries_the_pods_history_on() {
    let mut state = State::settled();
    let statuses = |count: u32| json!([{"name": "app", "restartCount": count}]);
    let debug = json!([{"name": "debug", "state": {"running": {}}}]);
    state.pod(&json!({
        "spec": {"ephemeralContainers": [{"name": "debug"}]},
        "status": {"containerStatuses": statuses(2), "ephemeralContainerStatuses": debug},
    }));
    state.stand_in_on(Some("n1"), &json!({}));
    state.host(&json!({"status": {"phase": "Pending", "containerStatuses": statuses(1)}}));
    let plan = |state: &State| {
        let State {
            config, observed, ..
        } = state;
        let pod = state.pod.as_ref().unwrap().as_ref();
        let host = state.host.as_ref();
        let namespace_labels = &crate::Strings::new();
        let token = None;
        let live = false;
        let recent = true;
        let now = at(NOW);
        plan(&PodView {
            config,
            pod,
            host,
            token,
            namespace_labels,
            observed,
            live,
            recent,
            now,
            node: crate::node::NodeOwner::Podsyncer,
            withdrawal: None,
            features: crate::Features::PLAIN,
            asleep: false,
        })
    };
    assert_eq!(plan(&state), []);

    let CheckpointStep::Adopt(patch) = state.decide(LiveRead::Answered) else {
        panic!("not adopted")
    };
    state.host(&patch);
    assert_eq!(state.outcome(), "rest");
    let [PodStep::Status(patch)] = &plan(&state)[..] else {
        panic!("{:?}", plan(&state))
    };
    let status = &patch.body["status"];
    assert_eq!(
        (&status["phase"], &status["containerStatuses"]),
        (&Value::Null, &statuses(4))
    );
    assert_eq!(
        status["ephemeralContainerStatuses"][0]["state"]["terminated"]["exitCode"],
        137
    );
}
