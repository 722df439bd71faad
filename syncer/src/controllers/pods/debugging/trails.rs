//! Follows each debug container for the audit log: added, started, and ended or failed.

use std::collections::BTreeMap;
use std::sync::Arc;

use engine::Recorder;
use parking_lot::Mutex;
use serde_json::Value;
use translate::debug::copy;
use translate::debug::progress::{self, Progress};
use translate::{Key, Object, pod};

use crate::audit::{Activity, Audit, Entry, Trail};

pub struct Trails {
    audit: Arc<Audit>,
    recorder: Arc<Recorder>,
    pods: Mutex<BTreeMap<Key, Followed>>,
}

/// The debug containers of one host pod, by their names.
struct Followed {
    uid: String,
    containers: BTreeMap<String, (Trail, Progress)>,
}

impl Followed {
    /// Notes that the host pod is gone.
    fn close(self) {
        for (trail, progress) in self.containers.into_values() {
            match progress {
                Progress::Waiting => trail.note(Entry::because("failed", "the pod is gone")),
                Progress::Running => trail.note(Entry::because("ended", "the pod is gone")),
                Progress::Failed(_) | Progress::Ended(_) => {}
            }
        }
    }
}

fn activity(pod: &Object, host: &Object, name: &str) -> Activity {
    let action = if copy::marked(host) == Some(name) {
        "copy"
    } else {
        "debug"
    };
    let container = pod::container(pod, name).unwrap_or(&Value::Null);
    Activity {
        container: name.into(),
        ..Activity::of_container(action, pod.metadata.key(), container)
    }
}

impl Trails {
    pub fn new(audit: &Arc<Audit>, recorder: &Arc<Recorder>) -> Self {
        Self {
            audit: audit.clone(),
            recorder: recorder.clone(),
            pods: Mutex::default(),
        }
    }

    fn with<T>(&self, pod: &Object, host: &Object, work: impl FnOnce(&mut Followed) -> T) -> T {
        let mut pods = self.pods.lock();
        work(pods.entry(pod.metadata.key()).or_insert_with(|| Followed {
            uid: host.metadata.uid.clone(),
            containers: BTreeMap::new(),
        }))
    }

    /// This replica has just put the container on the host.
    pub fn added(&self, pod: &Object, host: &Object, name: &str) {
        let trail = self.audit.added(activity(pod, host, name));
        let event = trail.event(pod.metadata.clone());
        let recorder = self.recorder.clone();
        tokio::spawn(async move {
            let event = event.await;
            recorder.relay(|| Some(event));
        });
        self.with(pod, host, |it| {
            it.containers
                .insert(name.into(), (trail, Progress::Waiting))
        });
    }

    /// The container will never reach the host.
    pub fn refused(&self, pod: &Object, name: &str, reason: &str) {
        self.audit
            .not_done(activity(pod, &Object::default(), name), None, reason);
    }

    /// Logs what has changed since the last look at this pod name.
    pub fn observe(&self, key: &Key, pod: Option<&Object>, host: Option<&Object>) {
        let mut pods = self.pods.lock();
        let is_gone = |it: &Followed| host.is_none_or(|host| host.metadata.uid != it.uid);
        if pods.get(key).is_some_and(is_gone) {
            pods.remove(key).into_iter().for_each(Followed::close);
        }
        drop(pods);

        let Some((pod, host)) = pod.zip(host) else {
            return;
        };
        for (name, now) in progress::of(pod, host) {
            self.with(pod, host, |followed| {
                let found = || (self.audit.found(activity(pod, host, name)), now.clone());
                let (trail, before) = followed.containers.entry(name.into()).or_insert_with(found);
                let entries = match (&*before, &now) {
                    (Progress::Waiting, Progress::Running) => vec![Entry::new("started")],
                    (Progress::Waiting, Progress::Failed(cause)) => {
                        vec![Entry::because("failed", cause)]
                    }
                    (Progress::Waiting, Progress::Ended(None)) => {
                        vec![Entry::because("failed", "the pod has stopped")]
                    }
                    (Progress::Waiting, Progress::Ended(code)) => {
                        vec![Entry::new("started"), Entry::ended(*code, None)]
                    }
                    (Progress::Running, Progress::Ended(code)) => vec![Entry::ended(*code, None)],
                    _ => return,
                };
                for entry in entries {
                    trail.note(entry);
                }
                *before = now;
            });
        }
    }
}
