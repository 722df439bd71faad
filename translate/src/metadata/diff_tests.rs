//! Diffs between real copies.

use serde_json::{Value, json};

use crate::diff::*;
use crate::testing::{apply, config, merged, object};
use crate::{Object, marks, metadata, resources};

fn copy_with(labels: &Value) -> Object {
    let original =
        object(json!({"metadata": {"name": "a", "namespace": "b", "uid": "u", "labels": labels}}));
    Object {
        metadata: metadata::copy(&config(), resources::POD, &original.metadata),
        ..Object::default()
    }
}

#[test]
fn removes_what_the_tenant_removed_and_keeps_what_the_host_added() {
    let mut host = copy_with(&json!({"old/key": "1", "changed": "1"}));
    host.metadata.labels.insert("mesh".into(), "on".into());
    let wanted = copy_with(&json!({"changed": "2", "empty": ""}));

    let patched = apply(&host, &Diff::metadata(&wanted.metadata, &host.metadata)).metadata;
    let labels: Vec<_> = patched
        .labels
        .iter()
        .filter(|(key, _)| !marks::is_reserved(key))
        .collect();
    assert_eq!(
        json!(labels),
        json!([["changed", "2"], ["empty", ""], ["mesh", "on"]])
    );
    assert!(Diff::metadata(&wanted.metadata, &patched).is_empty());
}

#[test]
fn conceded_difference_is_not_sent_again_until_a_side_changes() {
    let wanted = copy_with(&json!({"team": "mine"}));
    let reply = copy_with(&json!({"team": "hosts"}));
    let pending = |wanted: &Object, host: &Object| {
        Diff::metadata(&wanted.metadata, &host.metadata).without_kept(&host.metadata)
    };

    let mut host = merged(
        &reply,
        &pending(&wanted, &reply)
            .record_overrides(None, &reply.metadata)
            .unwrap(),
    );
    assert!(pending(&wanted, &host).is_empty());
    assert!(!pending(&copy_with(&json!({"team": "new"})), &host).is_empty());
    host.metadata.labels.insert("team".into(), "edited".into());
    assert!(!pending(&wanted, &host).is_empty());
}

#[test]
fn what_was_not_sent_is_not_conceded() {
    let wanted = copy_with(&json!({"team": "mine"}));
    let reply = copy_with(&json!({"team": "hosts"}));
    let left = Diff::metadata(&wanted.metadata, &reply.metadata);
    assert_eq!(
        left.record_overrides(Some(&Diff::default()), &reply.metadata),
        None
    );
}
