//! The ConfigMaps and Secrets that pods refer to.

use serde_json::{Value, json};

use super::fixture::{Case, Fields, container, host_name, is_deleting, named, pod, pod_of};

const KINDS: [&str; 2] = ["configmaps", "secrets"];

/// A pod that takes its variables from the ConfigMap and the Secret called `source`.
fn user_of(source: &str, name: &str) -> Value {
    let sources = json!([{"configMapRef": {"name": source}}, {"secretRef": {"name": source}}]);
    pod_of(name, container("app").with(json!({"envFrom": sources})))
}

/// Creates a ConfigMap and a Secret called `name`, and returns them as objects.
fn create_pair(case: &Case, name: &str) -> [String; 2] {
    KINDS.map(|kind| {
        case.tenant
            .create(kind, &named(name, json!({"data": {"KEY": "MQ=="}})));
        format!("{kind}/{name}")
    })
}

#[test]
fn pull_secret_is_copied_with_its_type() {
    let case = Case::new();
    let secret =
        json!({"type": "kubernetes.io/dockerconfigjson", "data": {".dockerconfigjson": "e30="}});
    let original = case.tenant.create("secrets", &named("pull", secret));
    case.run(&pod("web").with_spec(json!({"imagePullSecrets": [{"name": "pull"}]})));

    let copy = case.copies.until_exists("secrets/pull");
    assert_eq!(copy["type"], original["type"]);
    assert_eq!(copy["data"], original["data"]);
    assert_eq!(
        case.copies.get("pods/web")["spec"]["imagePullSecrets"].names(),
        [copy["metadata"]["name"].text()]
    );
}

#[test]
fn deleted_original_takes_its_copy_with_it() {
    let case = Case::new();
    let pair = create_pair(&case, "settings");
    case.run(&user_of("settings", "web"));
    for object in &pair {
        case.copies.until_exists(object);
        case.tenant.delete(object);
        case.until_gone(object);
    }
}

#[test]
fn copies_last_as_long_as_a_pod_uses_them() {
    let case = Case::new();
    let pair = create_pair(&case, "shared");
    for name in ["first", "second"] {
        case.run(&user_of("shared", name));
    }
    let end = |name: &str| {
        let pod = format!("pods/{name}");
        case.tenant.delete(&pod);
        case.copies.until(&pod, is_deleting);
        case.node.remove(name);
        case.until_gone(&pod);
    };
    end("first");
    case.clock.stays("both copies are kept", || {
        pair.iter().all(|object| case.copies.find(object).is_some())
    });

    end("second");
    for object in &pair {
        case.copies.until_gone(object);
        assert!(case.tenant.find(object).is_some());
    }
}

#[test]
fn unreferenced_objects_never_reach_the_host() {
    let case = Case::new();
    create_pair(&case, "private");
    let used = create_pair(&case, "used");
    case.run(&user_of("used", "web"));
    for object in &used {
        case.copies.until_exists(object);
    }
    let private = host_name("private");
    case.clock.stays("neither is sent", || {
        case.host
            .server
            .writes()
            .iter()
            .all(|write| write.name != private)
    });
}
