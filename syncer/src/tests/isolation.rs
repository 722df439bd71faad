//! What a tenant can't reach on the host unless the operator allows it, and host objects that are
//! not the syncer's.

use fake_api::Resource;
use serde_json::{Value, json};

use super::fixture::{Case, Fields, POD_IP, claim, named, pod, service, slice};
use crate::simulation::world::CLAIMS;

/// A Secret, a ConfigMap and a claim called `data`, each with its resource and the volume source
/// that names it.
fn mountable(owner: &str) -> [(&'static str, Value, Value); 3] {
    let data = named("data", json!({"data": {"owner": owner}}));
    [
        (
            "secrets",
            data.clone(),
            json!({"secret": {"secretName": "data"}}),
        ),
        ("configmaps", data, json!({"configMap": {"name": "data"}})),
        (
            CLAIMS,
            claim("data", owner),
            json!({"persistentVolumeClaim": {"claimName": "data"}}),
        ),
    ]
}

#[test]
fn foreign_objects_are_left_alone_and_hold_the_pod_until_they_go() {
    let case = Case::new();
    let foreign =
        mountable("host").map(|(kind, theirs, _)| (kind, case.copies.create(kind, &theirs)));
    // One pod for each kind, so that none is held for the sake of another.
    for (kind, ours, source) in mountable("ours") {
        case.tenant.create(kind, &ours);
        case.tenant.create(
            "pods",
            &pod(kind).with_spec(json!({"volumes": [source.with(json!({"name": "data"}))]})),
        );
    }
    let foreign_service = case.copies.create(
        "services",
        &service("db", json!({"selector": {"owner": "host"}})),
    );
    case.tenant.create(
        "services",
        &service("db", json!({"selector": {"owner": "tenant"}})),
    );

    for (kind, _) in &foreign {
        case.until_told(kind, "NameTaken", "\"data\"");
    }
    case.until_warned("db", "NameTaken", "\"db\"");
    case.clock.stays("no pod reaches the host", || {
        case.host.list("pods").is_empty()
    });
    for (kind, before) in &foreign {
        let object = format!("{kind}/data");
        assert_eq!(&case.copies.get(&object), before);
        case.copies.finalize(&object);
        case.copies.delete(&object);
    }
    assert_eq!(case.copies.get("services/db"), foreign_service);
    case.copies.delete("services/db");

    for (kind, _) in &foreign {
        case.copies.until_exists(&format!("pods/{kind}"));
        assert_eq!(
            case.copies.get(&format!("{kind}/data"))["metadata"]["annotations"]["podsyncer.dev/name"],
            "data"
        );
    }
    case.copies.until("services/db", |it| {
        it["spec"]["selector"]["owner"] == "tenant"
    });
}

#[test]
fn foreign_pod_is_left_alone() {
    let case = Case::new();
    case.copies.create("pods", &pod("web"));
    case.node.start("web");
    let before = case.copies.get("pods/web");
    case.tenant.create("pods", &pod("web"));
    case.until_told("web", "NameTaken", "name");

    // Deleting the tenant's pod must not take the other with it.
    case.tenant.force_delete("pods/web");
    case.clock.stays("the foreign pod is untouched", || {
        case.copies.get("pods/web") == before
    });
    let second = case.tenant.create("pods", &pod("web"));
    case.until_told("web", "NameTaken", "name");
    assert_eq!(case.copies.get("pods/web"), before);
    case.node.remove("web");
    case.copies.until("pods/web", |pod| {
        pod["metadata"]["annotations"]["podsyncer.dev/uid"] == second["metadata"]["uid"]
    });
}

#[test]
fn endpoints_avoid_denied_ranges_and_when_exposed_lead_only_to_own_pods() {
    let outside = "192.0.2.10";
    let denied = "198.51.100.10";
    let ranges = ["198.51.100.0/24", &format!("{POD_IP}/32")].map(|range| range.parse().unwrap());
    let case = Case::with(|options| options.config.deny_endpoint_ranges = ranges.into());
    case.run(&pod("web"));
    // The tenant can write any address in a pod's status, which must not make that address its own.
    case.tenant.create("pods", &pod("pretender"));
    case.tenant.patch(
        "pods/pretender/status",
        &json!({"status": {"podIP": denied, "podIPs": [{"ip": denied}]}}),
    );

    case.tenant.create("services", &service("db", json!({})));
    case.tenant
        .create("endpointslices", &slice("db", &[outside, denied, POD_IP]));
    let until_routed_to = |wanted: &[&str]| {
        case.copies.until("endpointslices/manual", |slice| {
            slice["endpoints"]
                .items()
                .iter()
                .map(|one| one["addresses"][0].text())
                .eq(wanted.iter().copied())
        })
    };
    until_routed_to(&[outside, POD_IP]);
    case.until_warned("db", "PolicyRefused", denied);

    let table: [(_, &[_]); 3] = [
        ("NodePort", &[POD_IP]),
        ("ClusterIP", &[outside, POD_IP]),
        ("LoadBalancer", &[POD_IP]),
    ];
    for (kind, wanted) in table {
        case.tenant
            .patch("services/db", &json!({"spec": {"type": kind}}));
        case.copies
            .until("services/db", |it| it["spec"]["type"] == kind);
        until_routed_to(wanted);
    }
    case.until_warned("db", "PolicyRefused", "only to your own pods");

    // The host may give the address to anyone now.
    case.node.finish("web");
    until_routed_to(&[]);
}

#[test]
fn own_runtime_class_works_if_its_handler_is_allowed() {
    const CLASSES: Resource =
        Resource::cluster_wide("node.k8s.io/v1", "RuntimeClass", "runtimeclasses");
    let mut case = Case::unstarted();
    case.tenant.server.add_resource(CLASSES);
    case.host.server.add_resource(CLASSES);
    case.host.create(
        CLASSES.plural,
        &named(
            "sandboxed",
            json!({"handler": "runsc", "overhead": {"podFixed": {"cpu": "1"}}}),
        ),
    );
    case.start_with(|options| options.config.allow_runtime_classes = vec!["sandboxed".into()]);
    case.tenant
        .create(CLASSES.plural, &named("mine", json!({"handler": "runsc"})));
    case.tenant
        .create(CLASSES.plural, &named("bare", json!({"handler": "runc"})));
    case.clock.pass(1);
    let using = |class: &str| pod(class).with_spec(json!({"runtimeClassName": class}));

    case.tenant.create("pods", &using("mine"));
    assert_eq!(
        case.copies.until_exists("pods/mine")["spec"]["runtimeClassName"],
        "sandboxed"
    );
    let refusal = case
        .tenant
        .try_create("pods", &using("bare"))
        .unwrap_err()
        .message;
    assert!(refusal.contains("runtimeClassName"), "{refusal}");

    // The refusal lasts only as long as its cause.
    case.tenant.unreviewed().create("pods", &using("bare"));
    case.copies.stays_absent("pods/bare");
    case.tenant.delete("runtimeclasses/bare");
    case.tenant
        .create(CLASSES.plural, &named("bare", json!({"handler": "runsc"})));
    case.copies.until_exists("pods/bare");

    let listed = "runtimeclasses/sandboxed";
    assert_eq!(case.tenant.get(listed)["overhead"]["podFixed"]["cpu"], "1");
    case.host.patch(listed, &json!({"overhead": null}));
    case.tenant
        .until(listed, |class| class["overhead"].is_null());
}
