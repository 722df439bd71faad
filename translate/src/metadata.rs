//! The metadata of a copy: the marks that tie it to its original, and what the operator lets
//! through of the rest.

use crate::marks::{
    SENT_ANNOTATIONS, SENT_LABELS, UID, is_reserved, join, listed, own_for, record_keys,
};
use crate::{Config, Meta, Object, Refusal, Resource, Strings};

/// It would repeat a Secret's data in the open, and describes an object that the host never saw.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The metadata of an object's copy. Owner references and finalizers stay behind.
pub fn copy(config: &Config, kind: Resource, original: &Meta) -> Meta {
    let passed = |strings: &Strings, keep: &dyn Fn(&str) -> bool| -> Strings {
        strings
            .iter()
            .filter(|(key, _)| !is_reserved(key) && keep(key))
            .map(|(k, v)| (k.clone(), v.clone()))
            .collect()
    };
    let mut meta = own_for(config, &config.host_name(kind, &original.key()), original);
    meta.labels
        .extend(passed(&original.labels, &|key| !config.denies_label(key)));
    meta.annotations
        .extend(passed(&original.annotations, &|key| {
            key != LAST_APPLIED && !config.denies_annotation(key)
        }));
    record_keys(&mut meta);
    if !original.uid.is_empty() {
        meta.annotate(UID, &original.uid);
    }
    meta
}

/// A copy without the tenant's labels and annotations that policy has since denied.
pub fn without_denied(config: &Config, mut copy: Object) -> Object {
    let denied = drop_sent(&mut copy.metadata, SENT_ANNOTATIONS, |key| {
        config.denies_annotation(key)
    });
    copy.metadata
        .annotations
        .retain(|key, _| !denied.contains(key));
    without_denied_labels(config, copy)
}

/// The same for labels alone.
pub(crate) fn without_denied_labels(config: &Config, mut copy: Object) -> Object {
    let denied = drop_sent(&mut copy.metadata, SENT_LABELS, |key| {
        config.denies_label(key)
    });
    copy.metadata.labels.retain(|key, _| !denied.contains(key));
    copy
}

/// Takes keys off a record of sent ones, and returns them.
fn drop_sent(meta: &mut Meta, record: &str, is_denied: impl Fn(&str) -> bool) -> Vec<String> {
    let (denied, left): (Vec<_>, Vec<_>) = listed(meta, record)
        .map(str::to_owned)
        .partition(|key| is_denied(key));
    if !denied.is_empty() {
        meta.annotate(record, left.join(","));
    }
    denied
}

/// Tells the tenant of the labels and annotations that policy kept off a copy.
pub(crate) fn omission(config: &Config, original: &Meta) -> Option<Refusal> {
    let labels = original
        .labels
        .keys()
        .filter(|key| config.denies_label(key));
    let annotations = original
        .annotations
        .keys()
        .filter(|key| config.denies_annotation(key));
    let denied = join(labels.chain(annotations).map(String::as_str));
    let message = || {
        format!(
            "the operator keeps these labels and annotations off the host, where they have no effect: {denied}"
        )
    };
    (!denied.is_empty()).then(|| Refusal::policy(message()))
}

#[cfg(test)]
mod diff_tests;
#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::marks::{CLUSTER, original_key};
    use crate::testing::{config, object};
    use crate::{Key, resources};

    #[test]
    fn copy_records_its_original_and_takes_no_forged_marks() {
        let original = object(json!({"metadata": {
            "name": "web", "namespace": "shop", "uid": "u1",
            "labels": {"app": "web", CLUSTER: "other"},
            "annotations": {"note": "hi", UID: "forged", LAST_APPLIED: "{}"},
            "ownerReferences": [{"kind": "ReplicaSet", "name": "web", "uid": "u0"}],
        }}));
        assert_eq!(
            json!(copy(&config(), resources::POD, &original.metadata)),
            json!({
                "name": "web-x-shop-x-demo",
                "labels": {"app": "web", "podsyncer.dev/cluster": "demo", "podsyncer.dev/namespace": "shop"},
                "annotations": {
                    "note": "hi", "podsyncer.dev/name": "web", "podsyncer.dev/uid": "u1",
                    "podsyncer.dev/sent-labels": "app", "podsyncer.dev/sent-annotations": "note",
                },
            })
        );
    }

    #[test]
    fn clone_under_another_name_has_no_original() {
        let original =
            object(json!({"metadata": {"name": "web", "namespace": "shop", "uid": "u1"}}));
        let mut host = copy(&config(), resources::POD, &original.metadata);
        assert_eq!(
            original_key(&config(), resources::POD, &host),
            Some(Key::new("shop", "web"))
        );
        host.name = "operators-copy".into();
        assert_eq!(original_key(&config(), resources::POD, &host), None);
    }
}
