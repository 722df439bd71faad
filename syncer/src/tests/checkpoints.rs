//! Checkpoints, and the stand-ins that are started from them while the virtual API server is away.

use fake_api::Verb;
use serde_json::{Value, json};

use super::fixture::{Case, Fields, container, pod};
use crate::Options;

fn vital(name: &str) -> Value {
    let token = json!({"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}});
    pod(name)
        .annotated(json!({"podsyncer.dev/checkpoint": "true"}))
        .with_spec(json!({"volumes": [token]}))
}

/// The names of the pods that have a checkpoint which already keeps their token.
fn saved(case: &Case) -> Vec<String> {
    let secrets = case.host.list("secrets");
    let metadata = || secrets.iter().map(|secret| &secret["metadata"]);
    let is_owner =
        |uid: &Value| metadata().any(|it| !it["ownerReferences"].item("uid", uid.text()).is_null());
    let checkpoints =
        metadata().filter(|it| it["name"].text().contains(".checkpoint-") && is_owner(&it["uid"]));
    checkpoints
        .map(|it| it["annotations"]["podsyncer.dev/name"].text().into())
        .collect()
}

#[track_caller]
fn until_saved(case: &Case, names: &[&str]) {
    case.clock.until(|| saved(case), |saved| saved == names);
}

#[test]
fn operator_caps_and_switches_off_checkpoints() {
    let caps = |options: &mut Options| {
        options.config.checkpoints.count = 1;
        options.config.checkpoints.bytes = 10_000;
    };
    let mut case = Case::with(caps);
    case.run(&vital("large").annotated(json!({"ballast": "x".repeat(10_000)})));
    case.until_event("large", "bytes, and the operator allows 10000");
    case.run(&vital("first"));
    until_saved(&case, &["first"]);
    case.run(&vital("second"));
    case.until_event("second", "the operator allows only 1 checkpoints");
    assert_eq!(case.metric("podsyncer_checkpoints", &[]), 1);

    let before = case.writes("secrets").len();
    case.start_with(caps);
    case.clock
        .stays("a restart writes no checkpoint again", || {
            case.writes("secrets").len() == before
        });

    case.start_with(|options| options.config.checkpoints.count = 0);
    until_saved(&case, &[]);
    case.until_event("first", "switched checkpoints off");
}

#[test]
fn pod_lost_while_the_api_answers_is_replaced_as_usual() {
    let case = Case::new();
    case.run(&vital("web"));
    until_saved(&case, &["web"]);
    case.node.remove("web");
    case.until_gone("pods/web");
    until_saved(&case, &[]);
}

#[test]
fn change_that_the_host_refused_is_not_in_the_stand_in() {
    let case = Case::new();
    let before = case.run(&vital("web"));
    until_saved(&case, &["web"]);
    case.host.server.set_allowed(Verb::Patch, "pods", false);
    let changed = container("app").with(json!({"image": "refused:2"}));
    case.tenant.patch(
        "pods/web",
        &json!({"spec": {"containers": [changed]}}).labelled(json!({"a": "b"})),
    );
    case.tenant.until("pods/web", |pod| {
        pod.condition("podsyncer.dev/Synced")["status"] == "False"
    });

    case.tenant.server.stop();
    case.node.remove("web");
    let stand_in = case.copies.until("pods/web", |it| {
        it["metadata"]["annotations"]["podsyncer.dev/stand-in"].is_string()
    });
    assert_eq!(
        stand_in["spec"]["containers"][0]["image"],
        before["spec"]["containers"][0]["image"]
    );
    assert_eq!(stand_in["metadata"]["labels"]["a"], Value::Null);
}
