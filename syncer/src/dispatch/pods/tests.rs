use std::sync::Arc;

use serde_json::json;
use translate::Settings;

use super::*;
use crate::metrics::Metrics;
use crate::queue::Next;
use crate::recorder::Recorder;
use crate::tracker::Tracker;

/// A dispatcher, and the one pod that it has heard of.
struct Listener {
    dispatcher: Dispatcher,
    last: Option<Arc<Record>>,
}

impl Listener {
    fn new() -> Self {
        let tracker = Arc::new(Tracker::new(Recorder::new(Arc::new(Metrics::new().unwrap()))));
        let settings = Arc::new(Settings::new("demo".parse().unwrap(), "tenant".into()));
        Self { dispatcher: Dispatcher { tracker, settings, kind: Kind::Pod }, last: None }
    }

    /// The change to the next version; to a deletion if that is null.
    fn change<N>(&mut self, name: N, pod: &Value) -> Change<N> {
        let (old, mut pod) = (self.last.take(), pod.clone());
        if !pod.is_null() {
            pod["metadata"]["resourceVersion"] = "1".into();
            self.last = Some(Record::of(&serde_json::from_value(pod).unwrap()));
        }
        let (new, gone) = (self.last.clone().or(old.clone()).unwrap(), self.last.is_none());
        Change { name, old, new, gone, source: Source::Watch }
    }

    fn hear_virtual(&mut self, pod: &Value) {
        let change = self.change(key("web"), pod);
        self.dispatcher.virtual_pod(&change);
    }
}

fn key(name: &str) -> Key {
    Key::new("shop", name)
}

#[tokio::test]
async fn new_pod_waits_behind_changes_and_a_debug_container_goes_first() {
    let mut listener = Listener::new();
    let debugged = json!({"nodeName": "a", "ephemeralContainers": [{"name": "debug"}]});
    for (pod, priority) in [
        (json!({"spec": {}}), Priority::Bulk),
        (json!({"spec": {"nodeName": "a"}}), Priority::Normal),
        (json!({"spec": debugged}), Priority::Interactive),
        (json!({"spec": debugged, "status": {"phase": "Running"}}), Priority::Normal),
        (Value::Null, Priority::Normal),
    ] {
        listener.hear_virtual(&pod);
        let queue = &listener.dispatcher.tracker.queue;
        let mut found = Vec::new();
        while queue.depths().iter().any(|(_, depth)| *depth > 0) {
            let turn = queue.next().await;
            found.extend((turn.job.kind == Kind::Pod).then_some(turn.priority));
            queue.done(turn, Next::default());
        }
        assert_eq!(found, [priority], "{pod}");
    }
}

#[test]
fn virtual_pod_needs_what_its_last_version_says_whatever_came_before() {
    let owned = |kind: &str| json!({"ownerReferences": [{"kind": kind, "uid": kind, "controller": true}]});
    let (pull, debug) = (json!([{"name": "pull"}]), json!([{"envFrom": [{"secretRef": {"name": "debug"}}]}]));
    // Whether it needs: the pull Secret, the debug container's Secret, the Node, its links. Then its controller.
    let versions = [
        (json!({"spec": {"imagePullSecrets": pull}}), [true, false, false, true], ""),
        (json!({"spec": {"imagePullSecrets": pull, "nodeName": "a"}}), [true, false, true, true], ""),
        (json!({"spec": {"nodeName": "a", "ephemeralContainers": debug}}), [false, true, true, true], ""),
        (json!({"metadata": owned("Job"), "spec": {"nodeName": "a"}}), [false, false, true, true], "Job"),
        (json!({"metadata": owned("DaemonSet"), "spec": {"nodeName": "a"}}), [false, false, false, true], "DaemonSet"),
        (json!({"spec": {"enableServiceLinks": false}}), [false; 4], ""),
        (Value::Null, [false; 4], ""),
    ];
    let secret = |name| Job::new(Kind::Secret, key(name));
    for (first, ..) in &versions[..6] {
        for (second, needs, controller) in &versions {
            let mut listener = Listener::new();
            listener.hear_virtual(first);
            listener.hear_virtual(second);
            let tracker = &listener.dispatcher.tracker;
            let jobs = [secret("pull"), secret("debug"), Job::node("a"), Job::links("shop")];
            assert_eq!(jobs.map(|job| tracker.needed.has(&job)), *needs, "{first} then {second}");
            for uid in ["Job", "DaemonSet"] {
                assert_eq!(tracker.controlled.find(&uid.into()) == [key("web")], uid == *controller);
            }
        }
    }
}

#[test]
fn host_pod_is_found_by_its_addresses_and_repository_until_it_is_gone() {
    let (mut listener, name) = (Listener::new(), HostName::reported("web"));
    let metadata = json!({"annotations": {progress::MARKS: r#"[{"repository":"s3:vault"}]"#}});
    let status = json!({"podIP": "10.0.0.1", "podIPs": [{"ip": "10.0.0.1"}, {"ip": "fd00:0::1"}]});
    for (pod, found) in [
        (json!({"metadata": metadata}), [false, false, true]),
        (json!({"metadata": metadata, "status": status}), [true, true, true]),
        (json!({"status": {"podIP": "10.0.0.1"}}), [true, false, false]),
        (Value::Null, [false; 3]),
    ] {
        let change = listener.change(name.clone(), &pod);
        listener.dispatcher.host_pod(&change);
        let tracker = &listener.dispatcher.tracker;
        let at = |address: &str| tracker.addresses.find(&address.parse().unwrap());
        let names = [at("10.0.0.1"), at("fd00::1"), tracker.repositories.find(&"s3:vault".into())];
        assert_eq!(names.map(|names| names.contains(&name)), found, "{pod}");
    }
}
