use super::*;
use crate::config::Level;
use crate::testing::{config, host_pod, merged, pod};

fn request(resource: &str, old: Option<&Object>, new: &Object) -> Option<Request> {
    Request::take(
        &mut json!({"resource": {"resource": resource}, "namespace": "shop", "object": new, "oldObject": old}),
    )
}

#[test]
fn deletion_and_finalizers_are_never_reviewed() {
    let old = pod(&json!({"spec": {"hostPID": true}}));
    let disowned = merged(
        &old,
        &json!({"metadata": {"ownerReferences": [{"uid": "o1"}]}}),
    );
    let leaving = merged(
        &old,
        &json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z", "labels": {"a": "b"}}}),
    );
    assert!(
        [&old, &disowned, &leaving]
            .iter()
            .all(|new| request("pods", Some(&old), new).is_none())
    );
    assert!(
        RULES
            .iter()
            .all(|(_, _, operations)| !operations.contains(&"DELETE"))
    );
}

#[test]
fn pod_from_before_a_stricter_level_can_be_relabelled_but_gets_no_new_code() {
    let old = pod(&json!({"spec": {"hostPID": true}}));
    let host = host_pod(&old, &json!({}));
    let review = |patch: Value, host| {
        let request = request("pods", Some(&old), &merged(&old, &patch)).unwrap();
        changed_pod(&config(), &request, &old, host).map_err(|refusal| refusal.message)
    };
    let image = json!({"spec": {"containers": [{"name": "app", "image": "app:2"}]}});
    let profile = json!({"metadata": {"annotations": {"seccomp.security.alpha.kubernetes.io/pod": "unconfined"}}});
    assert_eq!(
        review(json!({"metadata": {"labels": {"a": "b"}}}), Some(&host)),
        Ok(Vec::new())
    );
    assert!(
        review(image.clone(), Some(&host))
            .unwrap_err()
            .contains("spec.hostPID")
    );
    assert!(
        review(profile, Some(&host))
            .unwrap_err()
            .contains("unconfined")
    );
    assert_eq!(review(image, None), Ok(Vec::new()));
}

#[test]
fn refused_debug_container_is_told_the_profile_that_works() {
    let net = json!({"name": "net", "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}});
    let hardened = json!({"name": "app", "securityContext": {
        "runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    }});
    for (level, spec, wanted) in [
        (
            Level::Baseline,
            json!({}),
            Some("general or --profile=baseline"),
        ),
        (
            Level::Restricted,
            json!({"containers": [hardened]}),
            Some("restricted"),
        ),
        (Level::Baseline, json!({"hostPID": true}), None),
    ] {
        let mut config = config();
        config.pod_security = level;
        let refusal =
            new_containers(&config, &pod(&json!({"spec": spec})), None, &[&net]).unwrap_err();
        assert_eq!(
            refusal
                .message
                .split_once("use --profile=")
                .map(|(_, profile)| profile),
            wanted
        );
    }
}

#[test]
fn only_added_containers_are_reviewed_in_either_api() {
    let lists = [
        json!([{"name": "one"}]),
        json!([{"name": "two"}, {"name": "one"}]),
    ];
    let as_pod = lists
        .clone()
        .map(|list| pod(&json!({"spec": {"ephemeralContainers": list}})));
    let legacy = lists.map(|list| pod(&json!({"spec": null, "ephemeralContainers": list})));
    for [old, new] in [as_pod, legacy] {
        assert_eq!(
            request("pods", Some(&old), &new).unwrap().new_containers(),
            [&json!({"name": "two"})]
        );
    }
}

#[test]
fn warning_is_given_once() {
    let old = pod(&json!({"spec": {"priorityClassName": "high"}}));
    assert!(
        new_pod(
            &config(),
            &old,
            &crate::pod::Inputs::example(crate::Features::PLAIN)
        )
        .unwrap()
        .1[0]
            .message
            .contains("\"high\"")
    );
    let new = merged(
        &old,
        &json!({"metadata": {"annotations": {"iam.gke.io/account": "x"}}}),
    );
    let warnings = changed_pod(
        &config(),
        &request("pods", Some(&old), &new).unwrap(),
        &old,
        None,
    )
    .unwrap();
    assert!(
        matches!(&warnings[..], [one] if one.message.ends_with("iam.gke.io/account")),
        "{warnings:?}"
    );
}
