//! What a host pod gets from the tenant's, and what the tenant is told if it gets none.

use fake_api::Denial;
use serde_json::{Value, json};

use super::fixture::{
    CLUSTER, Case, Fields, NAMESPACE, container, controlled_pod, debuggers, host_name, pod,
};

/// The same entries as labels and as annotations.
fn both(entries: &Value) -> Value {
    json!({"metadata": {"labels": entries, "annotations": entries}})
}

#[test]
fn host_pod_records_its_origin_whatever_the_tenant_claims() {
    let case = Case::new();
    let forged = pod("web")
        .labelled(json!({"podsyncer.dev/cluster": "other", "podsyncer.dev/namespace": "other"}))
        .annotated(json!({"podsyncer.dev/name": "other", "podsyncer.dev/uid": "other"}));
    let web = case.run(&forged);
    let on_host = &case.copies.get("pods/web")["metadata"];
    assert_eq!(on_host["labels"]["podsyncer.dev/cluster"], CLUSTER);
    assert_eq!(on_host["labels"]["podsyncer.dev/namespace"], NAMESPACE);
    assert_eq!(on_host["annotations"]["podsyncer.dev/name"], "web");
    assert_eq!(
        on_host["annotations"]["podsyncer.dev/uid"],
        web["metadata"]["uid"]
    );
}

#[test]
fn owners_and_finalizers_stay_with_the_tenant() {
    let case = Case::new();
    let owner =
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "name": "default", "uid": "1"});
    case.run(&pod("web").with(
        json!({"metadata": {"ownerReferences": [owner], "finalizers": ["example.com/hold"]}}),
    ));

    let on_host = &case.copies.get("pods/web")["metadata"];
    assert!(on_host["finalizers"].is_null(), "{on_host}");
    let [owner, second] = on_host["ownerReferences"].items() else {
        panic!("not two owners: {on_host}")
    };
    assert_eq!([&owner["kind"], &second["kind"]], ["ConfigMap", "Service"]);
    assert!(
        owner["name"]
            .text()
            .starts_with(&format!("podsyncer-{CLUSTER}.")),
        "{owner}"
    );
}

#[test]
fn autoscaler_may_move_only_a_pod_with_a_controller() {
    let case = Case::new();
    case.tenant.create("pods", &pod("bare"));
    case.tenant
        .create("pods", &controlled_pod("db-0", "StatefulSet"));
    for (pod, wanted) in [("pods/bare", ""), ("pods/db-0", "true")] {
        let copy = case.copies.until_exists(pod);
        assert_eq!(
            copy["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"]
                .text(),
            wanted
        );
    }
}

#[test]
fn labels_and_annotations_are_added_changed_and_removed() {
    let case = Case::new();
    case.run(&pod("web").with(both(&json!({"kept": "1", "changed": "1", "removed": "1"}))));
    let host_has = |wanted: Value| {
        case.copies.until("pods/web", |pod| {
            ["labels", "annotations"].iter().all(|map| {
                let found = &pod["metadata"][map];
                json!(["kept", "changed", "removed", "added"].map(|key| &found[key])) == wanted
            })
        })
    };
    host_has(json!(["1", "1", "1", null]));

    case.tenant.patch(
        "pods/web",
        &both(&json!({"changed": "2", "removed": null, "added": "2"})),
    );
    host_has(json!(["1", "2", null, "2"]));

    case.tenant.patch("pods/web", &both(&Value::Null));
    host_has(json!([null, null, null, null]));
}

#[test]
fn what_the_host_adds_stays_there_unseen() {
    const CONDITION: &str = "node.kubernetes.io/disk-pressure";
    const TOLERATIONS: [&str; 2] = ["spec", "tolerations"];
    let toleration = |key: &str| json!({"key": key, "operator": "Exists"});
    let tolerates = |pod: &Value, key: &str| !pod["spec"]["tolerations"].item("key", key).is_null();
    let case = Case::new();
    case.run(&pod("web"));
    case.copies
        .patch("pods/web", &both(&json!({"host.example/mark": "yes"})));
    case.copies
        .append("pods/web", TOLERATIONS, toleration("host.example/pool"));

    case.tenant
        .patch("pods/web", &both(&json!({"tenant": "yes"})));
    case.tenant
        .append("pods/web", TOLERATIONS, toleration(CONDITION));
    let has_both =
        |pod: &Value| pod["metadata"]["labels"]["tenant"] == "yes" && tolerates(pod, CONDITION);
    let on_host = case.copies.until("pods/web", has_both);
    assert_eq!(on_host["metadata"]["labels"]["host.example/mark"], "yes");
    assert_eq!(
        on_host["metadata"]["annotations"]["host.example/mark"],
        "yes"
    );
    assert!(tolerates(&on_host, "host.example/pool"), "{on_host}");
    case.clock.stays("the tenant sees none of it", || {
        !case
            .tenant
            .get("pods/web")
            .to_string()
            .contains("host.example")
    });
}

#[test]
fn debug_container_added_before_the_host_pod_exists_arrives_too() {
    let case = Case::new();
    // A pod cannot be created with ephemeral containers, and this one will have to be created
    // again.
    case.tenant.create("pods", &pod("web"));
    case.tenant.debug("web", container("early"));
    let first = case
        .copies
        .until("pods/web", |pod| debuggers(pod) == ["early"]);
    case.copies.delete("pods/web");
    let is_new = |pod: &Value| pod["metadata"]["uid"] != first["metadata"]["uid"];
    case.copies
        .until("pods/web", |pod| is_new(pod) && debuggers(pod) == ["early"]);
}

#[test]
fn pod_that_the_host_refuses_says_why_and_runs_once_it_may() {
    const CAUSE: &str = "violates PodSecurity";
    let case = Case::new();
    let errors = case.metric("podsyncer_errors_total", &[]);
    case.host.server.set_policy(|it| {
        if it.resource == "pods" {
            Err(Denial::Forbidden(CAUSE))
        } else {
            Ok(())
        }
    });
    case.tenant.create("pods", &pod("web"));

    let web = case
        .tenant
        .until("pods/web", |pod| pod["status"].to_string().contains(CAUSE));
    case.until_event("web", CAUSE);
    for told in [web["status"].to_string(), case.events("web").concat()] {
        assert!(!told.contains(&host_name("web")), "{told}");
    }
    assert!(case.metric("podsyncer_errors_total", &[]) > errors);

    case.host.server.set_policy(|_| Ok(()));
    case.node.start("web");
    let web = case.until_ready("web");
    assert!(!web["status"].to_string().contains("PodSecurity"), "{web}");
}

#[test]
fn pod_refused_for_a_dropped_field_runs_once_the_host_keeps_it() {
    let mut case = Case::new();
    case.host.server.set_policy(|it| {
        if let Some(Value::Object(spec)) = it.object.get_mut("spec") {
            spec.remove("hostnameOverride");
        }
        Ok(())
    });
    let named = pod("web").with_spec(json!({"hostnameOverride": "db.example"}));
    // The webhook would refuse it.
    case.crash();
    case.tenant.create("pods", &named);
    case.start();
    case.tenant.until("pods/web", |pod| {
        pod["status"].to_string().contains("hostnameOverride")
    });
    assert_eq!(case.copies.find("pods/web"), None);

    case.host.server.set_policy(|_| Ok(()));
    case.node.start("web");
    let web = case.until_ready("web");
    assert!(!web["status"].to_string().contains("Unsupported"), "{web}");
}

#[test]
fn pod_with_a_subdomain_is_warned_when_there_is_no_helper() {
    let case = Case::new();
    case.run(&pod("db").with_spec(json!({"subdomain": "peers"})));
    let said = case.until_event("db", "--helper-image");
    assert!(said.starts_with("Warning"), "{said}");
    let spec = &case.copies.get("pods/db")["spec"];
    assert_eq!(
        json!([spec["hostname"], spec["subdomain"], spec["initContainers"]]),
        json!(["db", null, null])
    );
}

#[test]
fn bad_request_is_refused_with_its_cause() {
    const WAIT: &str = "podsyncer.dev/wait-for-api";
    let case = Case::new();
    for (name, annotations, cause) in [
        (
            "name",
            json!({WAIT: "ap"}),
            "the pod has no container \"ap\"",
        ),
        (
            "time",
            json!({WAIT: "app", "podsyncer.dev/wait-timeout": "soon"}),
            "\"soon\" is not a duration",
        ),
        ("image", json!({WAIT: "app"}), "no --helper-image"),
    ] {
        case.tenant
            .unreviewed()
            .create("pods", &pod(name).annotated(annotations));
        case.tenant.until(&format!("pods/{name}"), |pod| {
            pod["status"]["message"].text().contains(cause)
        });
        case.until_event(name, cause);
    }
    case.tenant
        .patch("pods/name", &json!({"metadata": {"annotations": null}}));
    case.copies.until_exists("pods/name");
}
