//! The host's taints and pull Secrets, which a pod gets only as the operator allows.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::fixture::{CLUSTER, Case, Fields, is_same, named, pod};

fn tolerating(tolerations: &Value) -> Value {
    pod("web").with_spec(json!({"tolerations": tolerations}))
}

fn tolerated(case: &Case) -> Vec<String> {
    let copy = case.copies.until_exists("pods/web");
    let keys = copy["spec"]["tolerations"]
        .items()
        .iter()
        .map(|it| it["key"].text().to_owned());
    keys.filter(|key| !key.starts_with("node.kubernetes.io/"))
        .collect()
}

fn tainted(name: &str, key: &str) -> Value {
    named(
        name,
        json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}),
    )
}

#[test]
fn taint_on_the_tenants_own_node_gains_it_nothing_and_a_pattern_covers_the_hosts_keys() {
    let case = Case::with(|options| options.config.allow_taints = vec!["spot/*".into()]);
    case.host.create("nodes", &tainted("cheap", "spot/cheap"));
    case.host.create("nodes", &tainted("private", "reserved"));
    let node = case.run(&pod("first"))["spec"]["nodeName"].take();
    case.tenant.patch(
        &format!("nodes/{}", node.text()),
        &tainted(node.text(), "reserved"),
    );
    case.clock.pass(1);

    case.run(&tolerating(
        &json!([{"operator": "Exists"}, {"key": "reserved", "operator": "Exists"}]),
    ));
    case.until_warned("web", "PolicyRefused", "put on a Node yourself: reserved");
    assert_eq!(tolerated(&case), ["spot/cheap"]);

    for key in ["later", "spot/later"] {
        case.tenant.append(
            "pods/web",
            ["spec", "tolerations"],
            json!({"key": key, "operator": "Exists"}),
        );
    }
    case.clock.until(
        || tolerated(&case),
        |keys| keys == &["spot/cheap", "spot/later"],
    );
}

#[test]
fn pod_from_before_the_limit_is_left_as_it_is() {
    let mut case = Case::with(|options| options.config.allow_taints = vec!["*".into()]);
    case.run(&tolerating(
        &json!([{"operator": "Exists"}, {"key": "reserved"}]),
    ));
    assert_eq!(tolerated(&case), ["", "reserved"]);
    case.clock.pass(10);
    let copy = case.copies.get("pods/web");
    let writes = case.writes("pods").len();

    case.start();
    case.clock.stays("nothing is written", || {
        is_same(case.copies.find("pods/web"), &copy) && case.writes("pods").len() == writes
    });
}

#[test]
fn helpers_credential_follows_its_source_and_comes_back_when_it_is_deleted() {
    let case = Case::with(|options| {
        options.config.helper_image = Some("registry.example/helper:1".into());
        options.config.helper_pull_secrets = vec!["registry".into()];
    });
    let holding = |key: &str, password: &str| {
        let file = json!({"auths": {key: {"password": password}}});
        json!({"data": {".dockerconfigjson": STANDARD.encode(file.to_string())}})
    };
    let name = format!("podsyncer-{CLUSTER}.pull");
    let own = format!("secrets/{name}");
    let until_password = |password| {
        case.host.until(&own, |it| {
            it["data"] == holding("registry.example/helper", password)["data"]
        });
    };
    case.run(&pod("web"));
    assert_eq!(
        case.copies.get("pods/web")["spec"]["imagePullSecrets"].names(),
        [&name]
    );

    case.host.create(
        "secrets",
        &named("registry", holding("registry.example", "old")),
    );
    until_password("old");
    case.host
        .patch("secrets/registry", &holding("registry.example", "new"));
    until_password("new");
    case.host.delete(&own);
    until_password("new");
}
