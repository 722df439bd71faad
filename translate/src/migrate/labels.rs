//! Before format 3, pods had every label of the tenant's under its own key, and were selected by
//! that.
//!
//! A selector must choose the same pods at every moment, or a Service loses its endpoints and a
//! policy opens. So first the pods get the new keys too, and then the selectors change. Only after
//! that may any controller run, which takes the old keys off.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::diff::Diff;
use crate::fields::{Json, Requirement, Selector};
use crate::marks::{self, CLUSTER, SENT_FIELDS, SENT_LABELS};
use crate::metadata::selector_key;
use crate::{Meta, Object, selector};

/// Label keys as they were before.
pub type OldKeys = BTreeSet<String>;

/// Renames the keys in each selector of the tenant's pods, and notes the old ones. Such a selector
/// names the cluster. Any other is the operator's.
fn rename(value: &mut Value, old: &mut OldKeys) {
    let mut expressions = value[Selector::matchExpressions].elements();
    let mut note = |key: &str| old.extend((selector_key(key) != key).then(|| key.to_owned()));
    if expressions.any(|it| it[Requirement::key] == CLUSTER) {
        selector::requirements(value).for_each(|it| note(it[Requirement::key].text()));
        selector::rename(value);
    } else if value.lookup(CLUSTER).is_some() {
        value.entries().for_each(|(key, _)| note(key));
        selector::rename_labels(value);
    } else if let Value::Object(fields) = value {
        fields.values_mut().for_each(|inner| rename(inner, old));
    } else if let Value::Array(items) = value {
        for inner in items {
            rename(inner, old);
        }
    }
}

/// The old keys by which a host object selects pods.
pub fn selected_by(host: &Object) -> OldKeys {
    let mut old = OldKeys::new();
    rename(&mut host.spec.clone(), &mut old);
    old
}

/// The change to a Service, budget or policy that has it select by today's keys.
pub fn selectors(host: &Object) -> Diff {
    let mut diff = Diff::default();
    let mut spec = host.spec.clone();
    rename(&mut spec, &mut OldKeys::new());
    for (field, renamed) in spec.entries() {
        diff.compare(format_args!("/spec/{field}"), renamed, &host.spec[field]);
    }
    // Or the new keys would count as the host's additions, which the tenant can't remove.
    if let Some(record) = host.metadata.annotation(SENT_FIELDS)
        && let Ok(mut outline) = serde_json::from_str(record)
        && !diff.is_empty()
    {
        rename(&mut outline, &mut OldKeys::new());
        diff.compare(
            format_args!("/metadata/annotations/{}", SENT_FIELDS.replace('/', "~1")),
            &outline.to_string().into(),
            &record.into(),
        );
    }
    diff
}

/// The merge patch that gives a host pod the new key beside each old one that is `selected`.
///
/// Some selectors can't change, such as another pod's anti-affinity. The keys that are `kept` for
/// those go off the record of what was sent, so they stay as if the host had added them.
pub fn pod(host: &Meta, selected: &OldKeys, kept: &OldKeys) -> Option<Value> {
    let before: BTreeSet<String> = marks::listed(host, SENT_LABELS).map(String::from).collect();
    let mut sent: BTreeSet<String> = before.difference(kept).cloned().collect();
    let mut labels = json!({});
    for key in before.intersection(selected) {
        if let Some(value) = host.label(key) {
            labels[selector_key(key)] = value.into();
            sent.insert(selector_key(key));
        }
    }
    let record = marks::join(sent.iter().map(String::as_str));
    (sent != before).then(
        || json!({"metadata": {"uid": host.uid, "labels": labels, "annotations": {SENT_LABELS: record}}}),
    )
}

#[test]
fn only_selectors_of_the_tenants_pods_are_renamed() {
    use crate::testing::{apply, object};
    let policy = |key: &str| {
        let ours = json!({"matchExpressions": [
            selector::requirement(key, "NotIn", &["a"]), selector::requirement(CLUSTER, "In", &["demo"]),
        ]});
        let operators = json!({"matchLabels": {"example.com/app": "proxy"}});
        let peers = json!([{"podSelector": ours}, {"podSelector": operators}]);
        object(json!({"spec": {"podSelector": ours, "ingress": [{"from": peers}]}}))
    };
    let old = policy("example.com/app");
    let new = policy(&selector_key("example.com/app"));
    assert_eq!(selected_by(&old), OldKeys::from(["example.com/app".into()]));
    assert_eq!(apply(&old, &selectors(&old)).spec, new.spec);
    assert!(selected_by(&new).is_empty() && selectors(&new).is_empty());
}
