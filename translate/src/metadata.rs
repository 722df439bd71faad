//! The metadata of a copy: the marks that tie it to its original, and what the operator lets
//! through of the rest.

mod keys;

use std::collections::BTreeSet;

use serde_json::Value;

pub use self::keys::selector_key;
pub(crate) use self::keys::{
    LAST_APPLIED, SAFE_TO_EVICT, is_of_balancer, is_plain_annotation, passes_annotation,
};
use self::keys::{is_request, passes_label};
use crate::fields::{Json, Requirement, Selector};
use crate::marks::{
    SENT_ANNOTATIONS, SENT_LABELS, UID, is_reserved, is_tenant_label, join, listed, own_for,
    record_keys,
};
use crate::{Config, Meta, Object, Refusal, Resource, Strings, resources};

pub(crate) const OF_DAEMON_SET: &str = "cluster-autoscaler.kubernetes.io/daemonset-pod";

/// With these, Argo CD leaves alone an object that has the label of one of its Applications.
/// <https://argo-cd.readthedocs.io/en/stable/user-guide/compare-options/>
const GUARDS: [(&str, &str); 2] = [
    ("argocd.argoproj.io/compare-options", "IgnoreExtraneous"),
    (
        "argocd.argoproj.io/sync-options",
        "Prune=false,Delete=false",
    ),
];

/// The metadata of an object's copy. Owner references and finalizers stay behind.
pub fn copy(config: &Config, kind: Resource, original: &Meta) -> Meta {
    let mut meta = own_for(config, &config.host_name(kind, &original.key()), original);
    for (key, value) in &original.labels {
        if passes_label(config, key) {
            meta.labels.insert(key.clone(), value.clone());
        }
        if kind == resources::POD && !is_reserved(key) && !config.denies_label(key) {
            meta.labels.insert(selector_key(key), value.clone());
        }
    }
    for (key, value) in &original.annotations {
        if passes_annotation(config, key) {
            meta.annotate(key, value);
        }
    }
    guard(&mut meta);
    record_keys(&mut meta);
    if !original.uid.is_empty() {
        meta.annotate(UID, &original.uid);
    }
    meta
}

fn guard(copy: &mut Meta) {
    if copy.label(keys::INSTANCE).is_some() {
        for (key, value) in GUARDS {
            copy.annotate(key, value);
        }
    }
}

/// Whether podsyncer itself gives copies this annotation, for a tool on the host.
pub(crate) fn is_own_annotation(key: &str, value: &str) -> bool {
    GUARDS.contains(&(key, value))
        || ([SAFE_TO_EVICT, OF_DAEMON_SET].contains(&key) && value == "true")
}

/// Brings a saved pod's metadata under today's policy. `labels` are its original's.
pub(crate) fn renew(config: &Config, labels: &Strings, pod: &mut Meta) {
    let saved = std::mem::take(&mut pod.labels);
    let denied: Vec<String> = labels
        .keys()
        .chain(saved.keys().filter(|key| !is_tenant_label(key)))
        .filter(|key| !is_reserved(key) && config.denies_label(key))
        .map(|key| selector_key(key))
        .collect();
    for (key, value) in saved {
        if passes_label(config, &key) {
            pod.labels.insert(key.clone(), value.clone());
        }
        pod.labels.insert(selector_key(&key), value);
    }
    pod.labels.retain(|key, _| !denied.contains(key));
    pod.annotations.retain(|key, value| {
        is_reserved(key)
            || passes_annotation(config, key)
            || (is_own_annotation(key, value) && !config.denies_annotation(key))
    });
    guard(pod);
    record_keys(pod);
}

/// Whether a label stays off the host, and somebody will miss it there.
fn is_label_refused(config: &Config, key: &str, value: &str) -> bool {
    config.denies_label(key) || (is_request(key, value) && !passes_label(config, key))
}

/// The same for an annotation.
fn is_annotation_refused(config: &Config, key: &str, value: &str) -> bool {
    config.denies_annotation(key) || (is_request(key, value) && !passes_annotation(config, key))
}

/// A copy without the tenant's labels and annotations that policy has since refused. It is deleted
/// if the host won't take that change, so a key that asks for nothing may stay.
pub fn without_denied(config: &Config, mut copy: Object) -> Object {
    let mut annotations = copy.metadata.annotations.clone();
    let left = drop_sent(
        listed(&copy.metadata, SENT_ANNOTATIONS),
        &mut annotations,
        |key, value| !GUARDS.contains(&(key, value)) && is_annotation_refused(config, key, value),
    );
    if let Some(left) = left {
        copy.metadata.annotations = annotations;
        copy.metadata.annotate(SENT_ANNOTATIONS, left);
    }
    without_denied_labels(config, copy)
}

/// The same for labels alone.
pub(crate) fn without_denied_labels(config: &Config, mut copy: Object) -> Object {
    let mut labels = copy.metadata.labels.clone();
    let left = drop_sent(
        listed(&copy.metadata, SENT_LABELS),
        &mut labels,
        |key, value| is_label_refused(config, key, value),
    );
    if let Some(left) = left {
        copy.metadata.labels = labels;
        copy.metadata.annotate(SENT_LABELS, left);
    }
    copy
}

/// Removes the `sent` keys that are refused. If there were any, it returns a record of the others.
fn drop_sent<'a>(
    sent: impl Iterator<Item = &'a str>,
    strings: &mut Strings,
    is_refused: impl Fn(&str, &str) -> bool,
) -> Option<String> {
    let (refused, left): (Vec<_>, Vec<_>) =
        sent.partition(|key| is_refused(key, strings.get(*key).map_or("", String::as_str)));
    strings.retain(|key, _| !refused.contains(&key.as_str()));
    (!refused.is_empty()).then(|| join(left.into_iter()))
}

/// The tenant's keys on a copy that this configuration takes off it. Those that a load balancer
/// keeps, and an Ingress's annotations, which have a list of their own, are left out.
pub fn withheld(config: &Config, kind: Resource, copy: &Meta) -> Vec<String> {
    let selects =
        |key: &str| kind == resources::POD && selector_key(key) == key && !config.denies_label(key);
    let labels =
        listed(copy, SENT_LABELS).filter(|key| !passes_label(config, key) && !selects(key));
    let is_kept = |key: &str| {
        passes_annotation(config, key)
            || is_own_annotation(key, copy.annotation(key).unwrap_or_default())
            || (kind == resources::SERVICE && outlasts_allowance(config, key))
            || kind.plural == "ingresses"
    };
    let annotations = listed(copy, SENT_ANNOTATIONS).filter(|key| !is_kept(key));
    let keys: BTreeSet<&str> = labels.chain(annotations).collect();
    keys.into_iter().map(String::from).collect()
}

/// Whether an annotation that no longer passes stays on a load balancer that has it. Without it, a
/// cloud may make the balancer public, or replace it.
pub(crate) fn outlasts_allowance(config: &Config, key: &str) -> bool {
    is_of_balancer(key) && !passes_annotation(config, key) && !config.denies_annotation(key)
}

/// Tells the tenant of the labels and annotations that ask for something and stay off a copy.
pub(crate) fn omission(config: &Config, original: &Meta) -> Option<Refusal> {
    let labels = original.labels.iter();
    let labels = labels.filter(|(key, value)| is_label_refused(config, key, value));
    let annotations = original.annotations.iter();
    let annotations = annotations.filter(|(key, value)| is_annotation_refused(config, key, value));
    let refused = join(labels.chain(annotations).map(|(key, _)| key.as_str()));
    let message = || {
        format!(
            "the operator keeps these labels and annotations off the host, where they have no effect: {refused}"
        )
    };
    (!refused.is_empty()).then(|| Refusal::policy(message()))
}

/// Tells the tenant of the selectors in a custom resource that name a label which copies lack. They
/// are not rewritten, since they may as well mean what the host's controller makes.
pub(crate) fn unmatched_selectors(config: &Config, spec: &Value) -> Option<Refusal> {
    fn collect<'a>(value: &'a Value, keys: &mut BTreeSet<&'a str>) {
        let labels = value[Selector::matchLabels].entries();
        keys.extend(labels.map(|(key, _)| key.as_str()));
        let expressions = value[Selector::matchExpressions].elements();
        keys.extend(expressions.map(|it| it[Requirement::key].text()));
        let fields = value
            .entries()
            .filter(|(name, _)| !name.starts_with("node") && !name.starts_with("namespace"));
        for inner in fields.map(|(_, inner)| inner).chain(value.elements()) {
            collect(inner, keys);
        }
    }
    let mut keys = BTreeSet::new();
    collect(spec, &mut keys);
    let lacking = join(keys.into_iter().filter(|key| !passes_label(config, key)));
    let message = || {
        format!(
            "the operator keeps these labels off the host, so a selector there may not find your objects by them: {lacking}"
        )
    };
    (!lacking.is_empty()).then(|| Refusal::policy(message()))
}

#[cfg(test)]
mod diff_tests;
#[cfg(test)]
mod tests;
