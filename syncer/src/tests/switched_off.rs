//! What becomes of a kind's copies when the operator switches it off.

use fake_api::Verb;
use serde_json::json;

use super::certificates::{ingress, syncing_ingresses, with_more_apis};
use super::fixture::{Fields, is_same, named, pod};

#[test]
fn copies_and_shares_go_but_data_and_the_operators_objects_stay() {
    let mut case = with_more_apis();
    case.start_with(|options| {
        let sync = json!({
            "customResources": [{"resource": "databases.example.com", "fields": ["spec.size"]}],
            "fromHost": {"configMaps": [{"from": "ca", "to": "*/ca"}]},
        });
        options.config.sync = serde_json::from_value(sync).unwrap();
        syncing_ingresses(options);
    });
    case.host.create("configmaps", &named("ca", json!({})));
    case.tenant.create("ingresses", &ingress());
    case.tenant
        .create("databases", &named("db", json!({"spec": {"size": 1}})));
    case.tenant.until_exists("configmaps/ca");
    let database = case.copies.until_exists("databases/db");
    let labels = case.copies.until_exists("ingresses/web")["metadata"]["labels"].take();
    let clone = case
        .host
        .create("ingresses", &named("clone", ingress()).labelled(labels));

    case.start();
    case.copies.until_gone("ingresses/web");
    case.tenant.until_gone("configmaps/ca");
    case.clock.stays("the rest stays", || {
        is_same(case.copies.find("databases/db"), &database)
            && is_same(case.host.find("ingresses/clone"), &clone)
            && case.tenant.find("ingresses/web").is_some()
    });
}

#[test]
fn kind_that_the_role_lacks_is_asked_for_once_and_is_no_error() {
    let mut case = with_more_apis();
    case.host.server.set_allowed(Verb::List, "ingresses", false);
    case.start();
    case.run(&pod("web"));
    case.clock.pass(120);
    assert_eq!(
        case.metric("podsyncer_api_requests_total", &["result=\"forbidden\""]),
        1
    );
    assert_eq!(case.metric("podsyncer_errors_total", &["\"refused\""]), 0);
}
