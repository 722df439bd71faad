//! Placement rules that mean on the host what they meant in the virtual cluster.

use serde_json::{Value, json};

use crate::fields::{Json, NodeTerm, Path, PodSpec, PodTerm, Requirement, each_mut};
use crate::marks::{NAMESPACE_NAME, namespace_label};
use crate::pod::feature::Inputs;
use crate::selector::{self, in_namespaces, requirement};
use crate::{Config, Meta, Strings};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const POD_TERMS: [&[&str]; 4] = [
    &["affinity", "podAffinity", REQUIRED, "*"],
    &["affinity", "podAffinity", PREFERRED, "*", "podAffinityTerm"],
    &["affinity", "podAntiAffinity", REQUIRED, "*"],
    &[
        "affinity",
        "podAntiAffinity",
        PREFERRED,
        "*",
        "podAffinityTerm",
    ],
];
const REQUIRED_NODES: Path = Path(&["affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms"]);
const PREFERRED_NODES: Path = Path(&["affinity", "nodeAffinity", PREFERRED]);

pub(crate) fn translate(config: &Config, inputs: &Inputs, pod: &Meta, spec: &mut Value) {
    for path in POD_TERMS {
        each_mut(spec, path, &mut |term| {
            let namespaces = namespaces(inputs, pod, term);
            scope(config, pod, term, namespaces);
        });
    }
    for constraint in spec.items_mut(PodSpec::topologySpreadConstraints) {
        scope(
            config,
            pod,
            constraint,
            vec![in_namespaces(&[&pod.namespace])],
        );
    }
    let node = spec.remove(PodSpec::nodeName);
    if !node.is_blank() {
        pin(spec, node.text());
    }
}

/// Has the terms of a pod that an earlier release saved select by today's keys.
pub(crate) fn renew(spec: &mut Value) {
    let spread: &[&str] = &[PodSpec::topologySpreadConstraints.0, "*"];
    for path in POD_TERMS.into_iter().chain([spread]) {
        each_mut(spec, path, &mut |term| {
            if let Some(selector) = term.lookup_mut(PodTerm::labelSelector) {
                selector::rename(selector);
            }
        });
    }
}

/// Puts a namespace's labels on its host pods, where a namespace selector can find them as they
/// change.
pub(crate) fn label_with_namespace(namespace: &Strings, host: &mut Meta) {
    let labels = namespace.iter().filter(|(key, _)| *key != NAMESPACE_NAME);
    host.labels
        .extend(labels.map(|(key, value)| (namespace_label(key), value.clone())));
}

/// Takes a term's choice of namespaces out of it, as conditions on pod labels.
fn namespaces(inputs: &Inputs, pod: &Meta, term: &mut Value) -> Vec<Value> {
    let listed = term.remove(PodTerm::namespaces);
    let selected = term.remove(PodTerm::namespaceSelector);
    let mut names: Vec<String> = listed
        .elements()
        .map(|name| name.text().to_owned())
        .collect();
    if selected.is_null() {
        return vec![if names.is_empty() {
            in_namespaces(&[&pod.namespace])
        } else {
            in_namespaces(&names)
        }];
    }
    let mut conditions: Vec<Value> = selector::requirements(&selected).collect();
    if names.is_empty() || conditions.is_empty() {
        for condition in &mut conditions {
            condition[Requirement::key] =
                namespace_label(condition[Requirement::key].text()).into();
        }
        return conditions;
    }
    // One selector can't say "listed or selected", so the selected ones are those of this moment.
    names.extend((inputs.select_namespaces)(&selected));
    vec![in_namespaces(&names)]
}

/// Merges a term's label keys into its selector and scopes it. The keys go, or the host would merge
/// them again.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/registry/core/pod/strategy.go>
fn scope(config: &Config, pod: &Meta, term: &mut Value, mut conditions: Vec<Value>) {
    for (field, operator) in [
        (PodTerm::matchLabelKeys, "In"),
        (PodTerm::mismatchLabelKeys, "NotIn"),
    ] {
        for key in term.remove(field).elements().map(Json::text) {
            let mut merged = term[PodTerm::expressions].elements();
            let is_merged = merged
                .any(|old| old[Requirement::key] == key && old[Requirement::operator] == operator);
            conditions.extend(
                pod.label(key)
                    .filter(|_| !is_merged)
                    .map(|value| requirement(key, operator, &[value])),
            );
        }
    }
    if let Some(selector) = term.lookup_mut(PodTerm::labelSelector) {
        selector::scope(config, selector, conditions);
    }
}

/// Asks the host's scheduler to favour one node.
pub(crate) fn prefer(spec: &mut Value, node: &str) {
    let term = json!({"weight": 100, "preference": {"matchFields": [requirement("metadata.name", "In", &[node])]}});
    spec[PREFERRED_NODES].list().push(term);
}

/// Whether a host pod can run on this node only.
pub(crate) fn is_pinned(spec: &Value, node: &str) -> bool {
    let terms = spec[REQUIRED_NODES].items();
    let named = requirement("metadata.name", "In", &[node]);
    !terms.is_empty()
        && terms
            .iter()
            .all(|term| term[NodeTerm::matchFields].items().contains(&named))
}

/// Asks the host's scheduler for one node, so that its taints and capacity still count.
fn pin(spec: &mut Value, node: &str) {
    let terms = spec[REQUIRED_NODES].list();
    if terms.is_empty() {
        terms.push(json!({}));
    }
    for term in terms {
        term[NodeTerm::matchFields]
            .list()
            .push(requirement("metadata.name", "In", &[node]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{host_pod, pod};
    use crate::{Object, marks};

    fn with_term(term: &Value) -> Object {
        let spec = json!({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}});
        host_pod(
            &pod(&json!({"metadata": {"labels": {"hash": "1"}}, "spec": spec})),
            &json!({}),
        )
    }

    fn host_labels(cluster: &str, namespace: &str, team: &str) -> Strings {
        let mut meta = Meta::default();
        meta.labels.extend([
            (marks::CLUSTER.into(), cluster.into()),
            (marks::NAMESPACE.into(), namespace.into()),
        ]);
        label_with_namespace(&Strings::from([("team".into(), team.into())]), &mut meta);
        meta.labels
    }

    #[test]
    fn term_selects_the_namespaces_that_it_meant_and_no_other_cluster() {
        let others = [
            ("demo", "shop", "a"),
            ("demo", "bank", "b"),
            ("demo", "selected", "c"),
            ("other", "shop", "b"),
        ];
        for (mut term, wanted) in [
            (json!({}), [true, false, false, false]),
            (json!({"namespaces": ["bank"]}), [false, true, false, false]),
            (json!({"namespaceSelector": {}}), [true, true, true, false]),
            (
                json!({"namespaceSelector": {"matchLabels": {"team": "b"}}}),
                [false, true, false, false],
            ),
            (
                json!({"namespaceSelector": {"matchLabels": {NAMESPACE_NAME: "bank"}}}),
                [false, true, false, false],
            ),
            (
                json!({"namespaces": ["shop"], "namespaceSelector": {"matchLabels": {"team": "c"}}}),
                [true, false, true, false],
            ),
        ] {
            term["labelSelector"] = json!({});
            let translated = &with_term(&term).spec["affinity"]["podAntiAffinity"][REQUIRED][0];
            let matched = others.map(|(c, n, t)| {
                selector::matches(&translated["labelSelector"], &host_labels(c, n, t))
            });
            assert_eq!(
                (matched, translated.entries().count()),
                (wanted, 1),
                "{term}"
            );
        }
    }

    #[test]
    fn label_keys_are_merged_once() {
        let merged = requirement("hash", "In", &["1"]);
        for selector in [json!({}), json!({"matchExpressions": [merged]})] {
            let host = with_term(
                &json!({"labelSelector": selector, "matchLabelKeys": ["hash", "absent"]}),
            );
            let term = &host.spec["affinity"]["podAntiAffinity"][REQUIRED][0];
            let own = selector::requirements(&term["labelSelector"])
                .filter(|r| !marks::is_reserved(r["key"].text()));
            assert_eq!(
                (own.collect::<Value>(), &term["matchLabelKeys"]),
                (json!([merged]), &Value::Null)
            );
        }
    }

    #[test]
    fn affinity_and_spread_find_a_pod_by_a_label_that_stays_behind() {
        let term = json!({"labelSelector": {"matchLabels": {"a.test/app": "web"}}, "matchLabelKeys": ["a.test/hash"]});
        let spec = json!({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}, "topologySpreadConstraints": [term]});
        let copy = |hash: &str| {
            let labels = json!({"a.test/app": "web", "a.test/hash": hash});
            let original = pod(&json!({"metadata": {"labels": labels}, "spec": spec}));
            host_pod(&original, &json!({}))
        };
        let host = copy("1");
        assert_eq!(host.metadata.label("a.test/app"), None);
        for term in [
            &host.spec["affinity"]["podAntiAffinity"][REQUIRED][0],
            &host.spec["topologySpreadConstraints"][0],
        ] {
            let selects =
                |hash| selector::matches(&term["labelSelector"], &copy(hash).metadata.labels);
            assert!(selects("1") && !selects("2"), "{term}");
        }
    }

    #[test]
    fn preset_node_narrows_every_alternative() {
        let affinity = json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{}, {}]}}});
        let host = host_pod(
            &pod(&json!({"spec": {"nodeName": "n1", "affinity": affinity}})),
            &json!({}),
        );
        let pinned = json!({"matchFields": [requirement("metadata.name", "In", &["n1"])]});
        assert_eq!(host.spec[REQUIRED_NODES], json!([pinned, pinned]));
        assert!(host.spec["nodeName"].is_null());
    }

    #[test]
    fn every_path_is_in_the_schema() {
        use crate::tests::schema::assert_exist;
        assert_exist("PodSpec", POD_TERMS);
        assert_exist("PodSpec", [REQUIRED_NODES.0, PREFERRED_NODES.0]);
    }
}
