use serde_json::{Value, json};

use super::*;
use crate::marks::{CLUSTER, original_key};
use crate::testing::{config, object};
use crate::{Key, resources};

const INJECT: &str = "sidecar.istio.io/inject";

fn original(labels: &Value, annotations: &Value) -> Meta {
    let metadata =
        json!({"name": "web", "namespace": "shop", "labels": labels, "annotations": annotations});
    object(json!({"metadata": metadata})).metadata
}

#[test]
fn copy_records_its_original_and_takes_no_forged_marks() {
    let original = object(json!({"metadata": {
        "name": "web", "namespace": "shop", "uid": "u1",
        "labels": {"app": "web", CLUSTER: "other"},
        "annotations": {"note": "hi", UID: "forged", keys::LAST_APPLIED: "{}"},
        "ownerReferences": [{"kind": "ReplicaSet", "name": "web", "uid": "u0"}],
    }}));
    let mut lenient = config();
    lenient.allow_labels = vec!["*".into()];
    lenient.allow_annotations = vec!["*".into()];
    for config in [config(), lenient] {
        assert_eq!(
            json!(copy(&config, resources::POD, &original.metadata)),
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
}

#[test]
fn clone_under_another_name_has_no_original() {
    let mut host = copy(&config(), resources::POD, &original(&json!({}), &json!({})));
    assert_eq!(
        original_key(&config(), resources::POD, &host),
        Some(Key::new("shop", "web"))
    );
    host.name = "operators-copy".into();
    assert_eq!(original_key(&config(), resources::POD, &host), None);
}

#[test]
fn label_passes_only_if_plain_or_allowed_and_selects_unless_denied() {
    let mut config = config();
    config.allow_labels = vec!["example.com/*".into()];
    config.deny_labels = vec!["*/payer".into()];
    for (key, passes, selects) in [
        ("app", true, true),
        ("app.kubernetes.io/name", true, true),
        ("batch.kubernetes.io/job-name", true, true),
        (INJECT, false, true),
        ("argocd.argoproj.io/instance", false, true),
        ("example.com/team", true, true),
        ("example.com/payer", false, false),
    ] {
        let original = original(&json!({key: "a"}), &json!({}));
        let pod = copy(&config, resources::POD, &original);
        let secret = copy(&config, resources::SECRET, &original);
        assert_eq!(
            [
                pod.label(key),
                secret.label(key),
                pod.label(&selector_key(key))
            ],
            [passes, passes, selects].map(|it| it.then_some("a")),
            "{key}"
        );
        assert_eq!(selector_key(&selector_key(key)), selector_key(key));
    }
}

#[test]
fn annotation_passes_only_if_plain_or_allowed_and_only_a_request_is_missed() {
    let mut config = config();
    config.allow_annotations = vec!["example.com/*".into()];
    for (key, value, passes, is_told) in [
        ("note", "a", true, false),
        ("kubectl.kubernetes.io/default-container", "a", true, false),
        ("example.com/note", "a", true, false),
        ("checksum/config", "a", false, false),
        ("prometheus.io/scrape", "true", false, false),
        ("meta.helm.sh/release-name", "a", false, false),
        ("argocd.argoproj.io/tracking-id", "a", false, false),
        ("dev.gvisor.flag.debug", "true", false, false),
        (INJECT, "false", false, false),
        (INJECT, "true", false, true),
        (SAFE_TO_EVICT, "true", false, false),
        (SAFE_TO_EVICT, "false", false, true),
        ("karpenter.sh/do-not-disrupt", "true", false, true),
        ("haproxy.org/route-acl", "a", false, true),
        ("tailscale.com/expose", "true", false, true),
        ("load-balancer.hetzner.cloud/name", "a", false, true),
    ] {
        let original = original(&json!({}), &json!({key: value}));
        let copy = copy(&config, resources::SERVICE, &original);
        assert_eq!(copy.annotation(key).is_some(), passes, "{key}");
        assert_eq!(omission(&config, &original).is_some(), is_told, "{key}");
    }
}

#[test]
fn no_deployment_tool_takes_a_copy_for_its_own() {
    let labels = json!({keys::INSTANCE: "redis", "app.kubernetes.io/managed-by": "Helm"});
    let original = original(&labels, &json!({}));
    let claim = copy(&config(), resources::CLAIM, &original);
    assert!(claim.labels.keys().all(|key| is_reserved(key)));

    let mut lenient = config();
    lenient.allow_labels = vec![keys::INSTANCE.into()];
    for labelled in [
        copy(&config(), resources::POD, &original),
        copy(&lenient, resources::CLAIM, &original),
    ] {
        assert_eq!(labelled.label(keys::INSTANCE), Some("redis"));
        assert_eq!(
            labelled.annotation("argocd.argoproj.io/sync-options"),
            Some("Prune=false,Delete=false")
        );
    }
}

#[test]
fn copy_of_an_earlier_release_loses_what_no_longer_passes() {
    let mut lenient = config();
    lenient.allow_labels = vec!["*".into()];
    lenient.allow_annotations = vec!["*".into()];
    let original = original(
        &json!({"app": "web", INJECT: "true"}),
        &json!({"note": "a", "example.com/note": "a", "tailscale.com/expose": "true"}),
    );
    let old = copy(&lenient, resources::SERVICE, &original);
    assert_eq!(
        withheld(&config(), resources::SERVICE, &old),
        ["example.com/note", INJECT, "tailscale.com/expose"]
    );
    let left = without_denied(&config(), Object::new(old, Value::Null)).metadata;
    assert_eq!(
        withheld(&config(), resources::SERVICE, &left),
        ["example.com/note"]
    );
}

#[test]
fn saved_pod_of_an_earlier_release_gets_todays_keys() {
    let original = original(
        &json!({"app": "web", INJECT: "true", keys::INSTANCE: "a"}),
        &json!({"note": "a", "karpenter.sh/do-not-disrupt": "true"}),
    );
    let mut saved = own_for(
        &config(),
        &config().host_name(resources::POD, &original.key()),
        &original,
    );
    saved.labels.extend(original.labels.clone());
    saved.annotations.extend(original.annotations.clone());
    let mut denying = config();
    denying.deny_labels = vec![INJECT.into()];
    for config in [config(), config(), denying] {
        renew(&config, &original.labels, &mut saved);
        assert_eq!(saved, copy(&config, resources::POD, &original));
    }
}

#[test]
fn selector_in_a_custom_resource_is_reported_if_no_copy_can_match_it() {
    let spec = json!({"targets": [{"selector": {
        "matchLabels": {"app": "a", "example.com/team": "a"},
    }}], "nodeSelector": {"matchLabels": {"example.com/pool": "a"}}});
    let warning = unmatched_selectors(&config(), &spec).unwrap();
    assert!(warning.message.ends_with(": example.com/team"));
    let mut lenient = config();
    lenient.allow_labels = vec!["example.com/team".into()];
    assert!(unmatched_selectors(&lenient, &spec).is_none());
}
