//! The marks that tie a host object to its original: writing them, and reading whose copy it is.

use super::keys::{
    CLUSTER, HOST_NAME, NAME, NAMESPACE, SENT_ANNOTATIONS, SENT_LABELS, UID, is_reserved,
};
use crate::{HostName, Key, Meta, Resource, Strings, Tenancy};

/// The metadata of one of the syncer's own objects.
pub fn own(tenancy: &Tenancy, name: &HostName) -> Meta {
    let labels = Strings::from([(CLUSTER.into(), tenancy.cluster.to_string())]);
    Meta {
        name: name.to_string(),
        labels,
        ..Meta::default()
    }
}

/// The metadata of one of the syncer's own objects that serves one virtual object.
pub fn own_for(tenancy: &Tenancy, name: &HostName, original: &Meta) -> Meta {
    let mut meta = own(tenancy, name);
    meta.labels
        .insert(NAMESPACE.into(), original.namespace.clone());
    meta.annotate(NAME, &original.name);
    meta
}

/// The key that a host object's marks give, whatever its name.
pub fn recorded_key(host: &Meta) -> Option<Key> {
    Some(Key::new(host.label(NAMESPACE)?, host.annotation(NAME)?))
}

/// Notes which of the labels and annotations in `meta` were sent.
pub fn record_keys(meta: &mut Meta) {
    let keys = |strings: &Strings| {
        join(
            strings
                .keys()
                .map(String::as_str)
                .filter(|key| !is_reserved(key)),
        )
    };
    for (record, keys) in [
        (SENT_LABELS, keys(&meta.labels)),
        (SENT_ANNOTATIONS, keys(&meta.annotations)),
    ] {
        if keys.is_empty() {
            meta.annotations.remove(record);
        } else {
            meta.annotate(record, keys);
        }
    }
}

/// The key of a host object's original. A look-alike under another name has none.
pub fn original_key(tenancy: &Tenancy, resource: Resource, host: &Meta) -> Option<Key> {
    let has_own_name = host.annotation(HOST_NAME) == Some(&host.name);
    recorded_key(host)
        .filter(|key| has_own_name || tenancy.host_name(resource, key).as_str() == host.name)
}

/// What a host object is to the original whose copy's name it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// It is that original's copy.
    Own,
    /// It is the copy of an earlier original with the same name.
    Predecessor,
    /// This virtual cluster's syncer did not make it.
    Foreign,
}

/// Decides that, given the original's UID. Either of the two marks may be edited away: the UID
/// alone proves a copy, and so does our label while no other UID is on record. A matching name
/// never does.
pub fn relation(tenancy: &Tenancy, host: &Meta, uid: &str) -> Relation {
    match original_uid(host) {
        Some(recorded) if recorded == uid => Relation::Own,
        _ if !is_ours(tenancy, host) => Relation::Foreign,
        Some(_) => Relation::Predecessor,
        None => Relation::Own,
    }
}

/// Whether the [`relation`] is [`Relation::Own`].
pub fn is_copy_of(tenancy: &Tenancy, host: &Meta, uid: &str) -> bool {
    relation(tenancy, host, uid) == Relation::Own
}

/// Whether an object has this virtual cluster's label.
pub fn is_ours(tenancy: &Tenancy, object: &Meta) -> bool {
    object.label(CLUSTER) == Some(tenancy.cluster.as_str())
}

/// The UID on a host object's record, for names and indexes. To compare it with an original's, use
/// [`relation`].
pub fn original_uid(host: &Meta) -> Option<&str> {
    host.annotation(UID)
}

/// Writes a list of keys as one annotation value. No key can hold a comma.
pub fn join<'a>(keys: impl Iterator<Item = &'a str>) -> String {
    keys.collect::<Vec<_>>().join(",")
}

/// Reads a list that [`join`] wrote.
pub fn listed<'a>(meta: &'a Meta, annotation: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    meta.annotation(annotation)
        .unwrap_or_default()
        .split(',')
        .filter(|key| !key.is_empty())
}
