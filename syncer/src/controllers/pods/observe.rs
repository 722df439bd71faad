//! Which changes queue a pod, and how urgently.

use engine::cache::{Change, Record, Source};
use engine::{Handle, Priority, Queue};
use translate::checkpoint::saved;
use translate::fields::{Json, PodSpec};
use translate::pod::{self, Observed, token};
use translate::resources::{POD, SECRET};
use translate::{HostName, Key, Meta, marks};

use super::Pods;
use super::observations::note_host_pod;
use crate::controllers::node_of;
use crate::controllers::node_rules::NodeRules;

pub fn subscribe(pods: &Handle<Pods>) {
    pods.on(&pods.originals, Pods::pod_changed);
    pods.on(&pods.namespaces, Pods::namespace_changed);
    pods.on(&pods.copies.cache, Pods::host_pod_changed);
    pods.on(&pods.tokens.secrets, Pods::host_secret_changed);
    pods.on(&pods.node_rules.shown, |pods, queue, change| {
        if change.source != Source::Load && NodeRules::differ(change) {
            let waiting = pods.copies.cache.select(|_, pod| node_of(pod).is_none());
            let keys = waiting
                .iter()
                .filter_map(|(_, pod)| marks::original_key(&pods.config, POD, &pod.metadata()));
            keys.for_each(|key| queue.add(&key, Priority::Normal));
        }
    });
    let classes = &pods.admission.runtime_classes;
    if let Some(on_host) = &classes.on_host {
        pods.on(on_host, |pods, queue, _| pods.runtime_class_changed(queue));
        pods.on(&classes.shown, |pods, queue, _| {
            pods.runtime_class_changed(queue);
        });
    }
    pods.volume_syncs.enqueue_pods(&pods.queue);
    let claims = &pods.claims;
    pods.on(&claims.originals, |pods, queue, change| {
        pods.claim_changed(queue, &change.name, change.source);
    });
    pods.on(&claims.copies, |pods, queue, change| {
        let claims = change
            .versions()
            .filter_map(|host| pods.claims.original_key(&host.metadata()));
        claims.for_each(|claim| pods.claim_changed(queue, &claim, change.source));
    });
}

impl Pods {
    fn pod_changed(&self, queue: &Queue<Key>, change: &Change<Key>) {
        if change.gone && change.source == Source::Watch {
            self.observations.of(&change.name, |observed| {
                observed.pod_deleted(change.new.uid());
            });
        }
        queue.add(&change.name, priority(change));
    }

    /// A namespace's labels are on each of its host pods.
    fn namespace_changed(&self, queue: &Queue<Key>, change: &Change<Key>) {
        let [old, new] = change
            .records()
            .map(|namespace| namespace.map(|it| it.metadata().labels.clone()));
        // Its pods may have been seen first, so a new namespace counts as a change of labels too.
        if change.source != Source::Load && old != new {
            for (pod, _) in self.originals.in_namespace(change.name.name()) {
                queue.add(&pod, Priority::Bulk);
            }
        }
    }

    /// A pod that was refused for its class may be allowed now.
    fn runtime_class_changed(&self, queue: &Queue<Key>) {
        let waiting = self.originals.select(|key, pod| {
            let copy = self.copies.cache.version(&self.config.host_name(POD, key));
            copy.is_none() && pod.mentions_any([PodSpec::runtimeClassName.0])
        });
        for (pod, _) in waiting {
            queue.add(&pod, Priority::Bulk);
        }
    }

    /// A pod that is not scheduled yet may have to wait for the claim, or need no longer.
    fn claim_changed(&self, queue: &Queue<Key>, claim: &Key, source: Source) {
        if source != Source::Load {
            self.referrers
                .claim_users
                .find(claim)
                .iter()
                .for_each(|pod| queue.add(pod, Priority::Normal));
        }
    }

    fn host_pod_changed(&self, queue: &Queue<Key>, change: &Change<HostName>) {
        if let Some(key) = change
            .versions()
            .find_map(|pod| marks::original_key(&self.config, POD, &pod.metadata()))
        {
            self.observations
                .of(&key, |observed| note_host_pod(observed, change));
            let original = self.originals.find(&key);
            queue.add(&key, by_state(change.priority(), original.as_deref()));
        }
    }

    fn host_secret_changed(&self, queue: &Queue<Key>, change: &Change<HostName>) {
        let versions: Vec<_> = change.versions().map(Record::metadata).collect();
        if versions
            .iter()
            .any(|secret| marks::original_key(&self.config, SECRET, secret).is_some())
        {
            return;
        }
        if let Some(pod) = versions.iter().find_map(|secret| token::pod_key(secret)) {
            // The cache has no data, but each of our own writes also moves the annotations.
            if let [new, old] = &versions[..]
                && new != old
                && **new
                    == (Meta {
                        resource_version: new.resource_version.clone(),
                        ..Meta::clone(old)
                    })
                && change.source != Source::Reply
                && !change.gone
            {
                self.observations.of(&pod, Observed::tokens_edited);
            }
            let priority = match change.priority() {
                Priority::Normal if change.old.is_none() => Priority::Starting,
                other => other,
            };
            queue.add(&pod, priority);
        } else if let Some(pod) = versions
            .iter()
            .find_map(|secret| saved::pod_key(&self.config, secret))
        {
            queue.add(&pod, change.priority());
        }
    }
}

/// Someone at a terminal waits for a new debug container.
fn priority(change: &Change<Key>) -> Priority {
    let count = |pod: &Record| {
        pod.shared().spec[PodSpec::ephemeralContainers]
            .items()
            .len()
    };
    match change.records_if_spec_changed() {
        Some([Some(old), Some(new)]) if count(old) != count(new) => Priority::Interactive,
        _ => by_state(change.priority_as_original(), change.old.as_deref()),
    }
}

/// Until the tenant has seen a pod get its node, changes to it are steps of its start. A burst
/// brings thousands of those, and they must not hold up the pods that run.
fn by_state(priority: Priority, pod: Option<&Record>) -> Priority {
    let is_starting = |pod: &Record| !pod::shows_placement(&pod.status_as());
    if priority == Priority::Normal && pod.is_some_and(is_starting) {
        Priority::Starting
    } else {
        priority
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn priority_follows_the_pods_state() {
        let record = |pod: &Value| {
            let mut pod = pod.clone();
            pod["metadata"]["resourceVersion"] = "1".into();
            Record::of(&pod.to_string()).unwrap()
        };
        let new = json!({});
        let scheduled = json!({"conditions": [{"type": "PodScheduled", "status": "True"}]});
        let bound = json!({"spec": {"nodeName": "a"}, "status": scheduled});
        let mut debugged = bound.clone();
        debugged["spec"]["ephemeralContainers"] = json!([{"name": "debug"}]);
        let deleted = json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}});
        for (old, new, wanted) in [
            (None, &new, Priority::Bulk),
            (None, &debugged, Priority::Bulk),
            (Some(&new), &bound, Priority::Starting),
            (Some(&bound), &debugged, Priority::Interactive),
            (Some(&debugged), &debugged, Priority::Normal),
            (Some(&new), &deleted, Priority::Deletion),
        ] {
            let change = Change {
                name: Key::new("shop", "web"),
                old: old.map(record),
                new: record(new),
                gone: false,
                source: Source::Watch,
            };
            assert_eq!(priority(&change), wanted);
        }
    }
}
