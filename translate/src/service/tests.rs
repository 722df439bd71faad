use super::*;
use crate::descriptor::CopyStep;
use crate::testing::{config, service};

fn is_replaced_by(wanted: &Object, found: &Object) -> bool {
    matches!(
        DESCRIPTOR.plan(&config(), Some(wanted), Some(found)),
        CopyStep::Delete(_)
    )
}

#[test]
fn selector_is_scoped_even_against_forged_marks_and_none_stays_none() {
    let selector = |selector: Value| {
        host_service(&config(), &service(json!({"selector": selector})))
            .spec
            .remove("selector")
    };
    assert_eq!(
        selector(json!({"app": "web", marks::CLUSTER: "other"})),
        json!({"app": "web", marks::CLUSTER: "demo", marks::NAMESPACE: "shop"})
    );
    assert_eq!(selector(Value::Null), Value::Null);
}

#[test]
fn external_addresses_need_the_operators_leave() {
    let original = service(json!({"externalIPs": ["192.0.2.1"]}));
    let mut config = config();
    assert!(host_service(&config, &original).spec["externalIPs"].is_null());
    assert!(
        omissions(&config, &original, None)
            .next()
            .unwrap()
            .message
            .contains("spec.externalIPs")
    );
    config.allow_external_ips = true;
    assert_eq!(
        host_service(&config, &original).spec["externalIPs"][0],
        "192.0.2.1"
    );
}

#[test]
fn only_a_change_of_address_class_or_a_lost_selector_replaces_the_copy() {
    let copy = |spec| host_service(&config(), &service(spec));
    let found = DESCRIPTOR.to_create(&copy(json!({"clusterIP": "10.96.0.7"})));
    let plan = |spec| DESCRIPTOR.plan(&config(), Some(&copy(spec)), Some(&found));
    assert_eq!(plan(json!({"clusterIP": "10.96.0.8"})), CopyStep::Settled);
    assert!(matches!(
        plan(json!({"type": "NodePort"})),
        CopyStep::Patch(_)
    ));
    assert!(matches!(
        plan(json!({"type": "ExternalName"})),
        CopyStep::Delete(_)
    ));
    assert!(matches!(
        plan(json!({"clusterIP": "None"})),
        CopyStep::Delete(_)
    ));
    let selecting = copy(json!({"selector": {"app": "web"}}));
    let unselecting = keep_selecting(copy(json!({})), Some(&selecting));
    assert_eq!(
        unselecting.spec["selector"],
        json!({"podsyncer.dev/no-pod": "true"})
    );
    assert!(matches!(
        DESCRIPTOR.plan(&config(), Some(&unselecting), Some(&selecting)),
        CopyStep::Patch(_)
    ));
}

#[test]
fn new_load_balancer_is_created_as_one_unless_it_is_the_dns() {
    for (namespace, name, is_replaced) in
        [("shop", "web", true), ("kube-system", "kube-dns", false)]
    {
        let copy = |uid: &str, kind: &str| {
            let meta = Meta {
                namespace: namespace.into(),
                name: name.into(),
                uid: uid.into(),
                ..Meta::default()
            };
            host_service(&config(), &Object::new(meta, json!({"type": kind})))
        };
        let replaces = |uid| is_replaced_by(&copy("new", "LoadBalancer"), &copy(uid, "NodePort"));
        assert_eq!(
            ["", "old", "new"].map(replaces),
            [is_replaced, is_replaced, false],
            "{name}"
        );
    }
}

#[test]
fn load_balancer_that_is_made_again_is_replaced_only_for_another_class() {
    let copy = |uid: &str, class: Option<&str>| {
        let mut original = service(json!({"type": "LoadBalancer"}));
        original.spec.set(ServiceSpec::loadBalancerClass, class);
        original.metadata.uid = uid.into();
        host_service(&config(), &original)
    };
    let found = copy("old", Some("inner"));
    let replaces = |class| is_replaced_by(&keep_class(copy("new", class), Some(&found)), &found);
    assert_eq!(
        [Some("outer"), Some("inner"), None].map(replaces),
        [true, false, false]
    );
}

#[test]
fn tenant_cannot_redirect_the_api_service_or_take_away_the_dns_address() {
    let chosen = service(json!({"clusterIP": "10.96.0.7", "selector": {"app": "mine"}}));
    assert!(Reserved::Api.host_service(&config(), Some(&chosen)).spec["selector"].is_null());
    assert!(has_address(
        &Reserved::Dns
            .host_service(&config(), Some(&service(json!({"clusterIP": "None"}))))
            .spec
    ));
}
