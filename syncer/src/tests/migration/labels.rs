//! An upgrade from a release that passed every label and annotation on.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use fake_api::{Denial, Resource, Verb};
use serde_json::{Value, json};
use translate::metadata::selector_key;
use translate::selector;

use crate::Options;
use crate::simulation::world::IDENTITY;
use crate::tests::fixture::{Case, Fields, host_name, is_same, named, pod, service};

const KEY: &str = "example.com/app";
const INTERNAL: &str = "service.beta.kubernetes.io/azure-load-balancer-internal";
const SELECTING: [&str; 3] = ["services", "poddisruptionbudgets", "networkpolicies"];

fn with_policies(options: &mut Options) {
    options.config.sync.network_policies.enabled = Some(true);
}

/// A stopped tenant whose pods `web` and `other` and whose selectors have only the old key.
fn before_upgrade(web: &Value) -> Case {
    let mut case = Case::unstarted();
    let policies = Resource::namespaced("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies");
    case.tenant.server.add_resource(policies);
    case.host.server.add_resource(policies);
    case.start_with(|options| {
        with_policies(options);
        options.config.allow_annotations = vec!["*".into()];
    });
    case.run(&web.clone().labelled(json!({KEY: "web"})));
    case.run(&pod("other").labelled(json!({KEY: "other"})));
    let chosen = json!({"matchLabels": {KEY: "web"}});
    let objects = [
        service(
            "web",
            json!({"type": "LoadBalancer", "selector": {KEY: "web"}}),
        )
        .annotated(json!({INTERNAL: "true"})),
        named(
            "web",
            json!({"spec": {"minAvailable": 1, "selector": chosen}}),
        ),
        named(
            "web",
            json!({"spec": {"podSelector": chosen, "policyTypes": ["Ingress"]}}),
        ),
    ];
    for (plural, object) in SELECTING.into_iter().zip(objects) {
        case.tenant.create(plural, &object);
        case.copies.until_exists(&format!("{plural}/web"));
    }
    case.clock.pass(5);
    case.crash();

    for plural in ["pods"].into_iter().chain(SELECTING) {
        for copy in case.host.list(plural) {
            let today = copy.to_string();
            let old = today.replace(&selector_key(KEY), KEY);
            if old != today {
                replace(&case, plural, serde_json::from_str(&old).unwrap());
            }
        }
    }
    case.host.patch(
        &format!("configmaps/{IDENTITY}"),
        &json!({}).annotated(json!({"podsyncer.dev/migrated": "2"})),
    );
    case
}

fn replace(case: &Case, plural: &str, mut object: Value) {
    let path = format!("{plural}/{}", object["metadata"]["name"].text());
    if plural == "pods" {
        // Its affinity can't change.
        case.host.force_delete(&path);
        let metadata = object["metadata"].as_object_mut().unwrap();
        metadata.retain(|field, _| field != "uid" && field != "resourceVersion");
        case.host.create(plural, &object);
        case.node
            .report_running(object["metadata"]["annotations"]["podsyncer.dev/name"].text());
    } else {
        let entry = format!("\"{KEY}\":");
        let instead = format!("\"{}\":null,{entry}", selector_key(KEY));
        let change = object.to_string().replace(&entry, &instead);
        case.host
            .patch(&path, &serde_json::from_str(&change).unwrap());
    }
}

fn selects(plural: &str, object: &Value, pod: &Value) -> bool {
    let chosen = match plural {
        "services" => &json!({"matchLabels": object["spec"]["selector"]}),
        "networkpolicies" => &object["spec"]["podSelector"],
        _ => &object["spec"]["selector"],
    };
    let labels = serde_json::from_value(pod["metadata"]["labels"].clone()).unwrap();
    selector::matches(chosen, &labels)
}

/// Goes through all that has been written since `from`, and checks each state of the host.
#[track_caller]
fn assert_always_selected(case: &Case, from: usize) {
    let mut host = BTreeMap::new();
    for (at, write) in case.host.server.writes().iter().enumerate() {
        if write.refusal.is_none() {
            let object = write.after.as_deref().cloned().unwrap_or_default();
            host.insert((write.resource, write.name.clone()), object);
        }
        for plural in SELECTING.into_iter().filter(|_| at >= from) {
            let object = &host[&(plural, host_name("web"))];
            let chosen =
                ["web", "other"].map(|it| selects(plural, object, &host[&("pods", host_name(it))]));
            assert_eq!(chosen, [true, false], "{plural} after {write:?}");
            if plural == "services" {
                assert_eq!(object["metadata"]["annotations"][INTERNAL], "true");
            }
        }
    }
}

#[test]
fn selectors_choose_the_same_pods_at_every_moment() {
    let mut case = before_upgrade(&pod("web"));
    let before = case.copies.get("pods/web");
    let from = case.host.server.writes().len();
    case.start_with(with_policies);
    for name in ["pods/web", "pods/other"] {
        case.copies
            .until(name, |it| it["metadata"]["labels"][KEY].is_null());
    }
    case.host.until(&format!("configmaps/{IDENTITY}"), |it| {
        it["metadata"]["annotations"]["podsyncer.dev/migrated"] == "3"
    });

    // Nor does a later allowance change a selector.
    case.start_with(|options| {
        with_policies(options);
        options.config.allow_labels = vec![KEY.into()];
    });
    case.copies
        .until("pods/web", |it| it["metadata"]["labels"][KEY] == "web");
    assert_always_selected(&case, from);
    assert!(is_same(case.copies.find("pods/web"), &before));
    assert_eq!(
        case.events("web").iter().find(|it| it.contains(INTERNAL)),
        None
    );
}

#[test]
fn pods_keep_a_key_that_an_old_pods_anti_affinity_names() {
    let term = json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {KEY: "other"}}});
    let apart =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let mut case = before_upgrade(&pod("web").with_spec(json!({"affinity": apart})));
    case.start_with(with_policies);
    case.clock.stays("the old key beside the new", || {
        let labels = &case.copies.get("pods/other")["metadata"]["labels"];
        labels[KEY] == "other" && labels[selector_key(KEY)] == "other"
    });
}

#[test]
fn selector_that_the_host_will_not_change_keeps_its_pods() {
    let mut case = before_upgrade(&pod("web"));
    let from = case.host.server.writes().len();
    case.host.server.set_allowed(Verb::Patch, "services", false);
    case.start_with(with_policies);
    case.clock.pass(60);
    assert_eq!(
        case.copies.get("services/web")["spec"]["selector"][KEY],
        "web"
    );
    assert_always_selected(&case, from);
}

#[test]
fn no_selector_changes_until_every_pod_has_its_new_key() {
    let mut case = before_upgrade(&pod("web"));
    let from = case.host.server.writes().len();
    let attempts = AtomicUsize::new(0);
    case.host.server.set_policy(move |attempt| {
        if attempt.resource == "pods" && attempts.fetch_add(1, Ordering::Relaxed) < 4 {
            Err(Denial::Forbidden("pods are frozen"))
        } else {
            Ok(())
        }
    });
    case.start_with(with_policies);
    case.copies
        .until("pods/web", |it| it["metadata"]["labels"][KEY].is_null());
    assert_always_selected(&case, from);
}

#[test]
fn new_balancer_is_not_made_until_it_may_be_internal() {
    let mut case = Case::new();
    let internal =
        service("web", json!({"type": "LoadBalancer"})).annotated(json!({INTERNAL: "true"}));
    case.tenant.create("services", &internal);
    case.until_warned("web", "PolicyRefused", INTERNAL);
    case.start_with(|options| options.config.allow_annotations = vec![INTERNAL.into()]);
    case.copies
        .until("services/web", |it| it["spec"]["type"] == "LoadBalancer");
    let writes = case.host.server.writes();
    for state in writes.iter().filter_map(|write| write.after.as_deref()) {
        let is_internal = state["metadata"]["annotations"][INTERNAL] == "true";
        assert!(
            state["spec"]["type"] != "LoadBalancer" || is_internal,
            "{state}"
        );
    }
}
