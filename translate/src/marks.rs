//! The labels and annotations that tie a host object to its original. They are part of the stored format.

use crate::{HostName, Key, Kind, Meta, Refusal, Settings, Strings};

/// Label: the virtual cluster's name.
pub const CLUSTER: &str = "podsyncer.dev/cluster";
/// Label: the original's namespace.
pub const NAMESPACE: &str = "podsyncer.dev/namespace";
/// Annotation: the original's name.
pub const NAME: &str = "podsyncer.dev/name";
/// Annotation: the original's UID.
pub const UID: &str = "podsyncer.dev/uid";
/// Annotation: a host claim's own name, where that does not follow from its original's.
pub(crate) const HOST_NAME: &str = "podsyncer.dev/host-name";
/// Annotation: which labels are the tenant's, so that one it removes can be told from one the host added.
pub(crate) const SENT_LABELS: &str = "podsyncer.dev/sent-labels";
/// Annotation: the same for annotations.
pub(crate) const SENT_ANNOTATIONS: &str = "podsyncer.dev/sent-annotations";

/// The condition, always False, that shows a refused change on a virtual object.
pub(crate) const SYNCED: &str = "podsyncer.dev/Synced";

/// It would repeat a Secret's data in the open, and describes an object that the host never saw.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Whether only the syncer may set this label or annotation on the host.
pub fn is_reserved(key: &str) -> bool {
    key.starts_with("podsyncer.dev/")
}

/// The metadata of one of the syncer's own objects.
pub fn own(settings: &Settings, name: &HostName) -> Meta {
    Meta {
        name: name.to_string(),
        labels: Strings::from([(CLUSTER.into(), settings.cluster.to_string())]),
        ..Meta::default()
    }
}

/// The metadata of an object's copy. Owner references and finalizers stay behind.
pub fn copy(settings: &Settings, kind: Kind, original: &Meta) -> Meta {
    let passed = |strings: &Strings, keep: &dyn Fn(&str) -> bool| -> Strings {
        strings.iter().filter(|(key, _)| !is_reserved(key) && keep(key)).map(|(k, v)| (k.clone(), v.clone())).collect()
    };
    let mut meta = Meta {
        name: settings.host_name(kind, &original.key()).to_string(),
        labels: passed(&original.labels, &|key| !settings.policy.denies_label(key)),
        annotations: passed(&original.annotations, &|key| {
            key != LAST_APPLIED && !settings.policy.denies_annotation(key)
        }),
        ..Meta::default()
    };
    record_keys(&mut meta);
    meta.labels.insert(CLUSTER.into(), settings.cluster.to_string());
    meta.labels.insert(NAMESPACE.into(), original.namespace.clone());
    meta.annotate(NAME, &original.name);
    if !original.uid.is_empty() {
        meta.annotate(UID, &original.uid);
    }
    meta
}

/// Tells the tenant of the labels and annotations that policy kept off a copy.
pub(crate) fn omission(settings: &Settings, original: &Meta) -> Option<Refusal> {
    let labels = original.labels.keys().filter(|key| settings.policy.denies_label(key));
    let annotations = original.annotations.keys().filter(|key| settings.policy.denies_annotation(key));
    let denied = join(labels.chain(annotations).map(String::as_str));
    let message =
        || format!("the operator keeps these labels and annotations off the host, where they have no effect: {denied}");
    (!denied.is_empty()).then(|| Refusal::new(Refusal::POLICY, message()))
}

/// Notes which of the labels and annotations in `meta` were sent.
pub(crate) fn record_keys(meta: &mut Meta) {
    let keys = |strings: &Strings| join(strings.keys().map(String::as_str).filter(|key| !is_reserved(key)));
    for (record, keys) in [(SENT_LABELS, keys(&meta.labels)), (SENT_ANNOTATIONS, keys(&meta.annotations))] {
        if keys.is_empty() {
            meta.annotations.remove(record);
        } else {
            meta.annotate(record, keys);
        }
    }
}

/// The key of a host object's original. A look-alike under another name has none.
pub fn original_key(settings: &Settings, kind: Kind, host: &Meta) -> Option<Key> {
    let key = Key::new(host.label(NAMESPACE)?, host.annotation(NAME)?);
    let is_named = settings.host_name(kind, &key).as_str() == host.name
        || (kind == Kind::PersistentVolumeClaim && host.annotation(HOST_NAME) == Some(&host.name));
    is_named.then_some(key)
}

/// Whether this cluster's syncer made a host object. If its labels were stripped, the UID of the original
/// still proves it; a matching name never does.
pub fn is_ours(settings: &Settings, host: &Meta, original_uid: Option<&str>) -> bool {
    host.label(CLUSTER) == Some(settings.cluster.as_str())
        || original_uid.is_some_and(|uid| host.annotation(UID) == Some(uid))
}

/// Writes a list of keys as one annotation value. No key can hold a comma.
pub(crate) fn join<'a>(keys: impl Iterator<Item = &'a str>) -> String {
    keys.collect::<Vec<_>>().join(",")
}

/// Reads a list that [`join`] wrote.
pub(crate) fn listed<'a>(meta: &'a Meta, annotation: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    meta.annotation(annotation).unwrap_or_default().split(',').filter(|key| !key.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{object, settings};

    #[test]
    fn copy_records_its_original_and_takes_no_forged_marks() {
        let original = object(json!({"metadata": {
            "name": "web", "namespace": "shop", "uid": "u1",
            "labels": {"app": "web", CLUSTER: "other"},
            "annotations": {"note": "hi", UID: "forged", LAST_APPLIED: "{}"},
            "ownerReferences": [{"kind": "ReplicaSet", "name": "web", "uid": "u0"}],
        }}));
        assert_eq!(
            json!(copy(&settings(), Kind::Pod, &original.metadata)),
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
        let original = object(json!({"metadata": {"name": "web", "namespace": "shop", "uid": "u1"}}));
        let mut host = copy(&settings(), Kind::Pod, &original.metadata);
        assert_eq!(original_key(&settings(), Kind::Pod, &host), Some(Key::new("shop", "web")));
        host.name = "operators-copy".into();
        assert_eq!(original_key(&settings(), Kind::Pod, &host), None);
    }
}
