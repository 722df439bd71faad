//! Each kind's refusals and renamings, through the preview.

use serde_json::{Value, json};

use super::*;
use crate::json::Json;
use crate::marks;
use crate::testing::{config, object};

fn configured() -> Config {
    let mut config = config();
    config.deny_annotations.push("*/router.entrypoints".into());
    let sync = json!({
        "ingresses": {"enabled": true, "classes": ["public", "gce"], "hosts": ["*.demo.example"], "allowAnnotations": ["cert-manager.io/cluster-issuer"]},
        "httpRoutes": {"enabled": true, "gateways": ["infra/public"], "hosts": ["*.demo.example"]},
        "customResources": [{
            "resource": "caches.example.com", "fields": ["spec.size", "spec.users.role", "spec.peer", "spec.auth"],
            "allowedValues": {"spec.domains": ["*.demo.example"]},
            "references": [
                {"path": "spec.users[].secretRef.name", "kind": "Secret"}, {"path": "spec.peer", "kind": "Cache"},
                {"path": "spec.mounts.*", "kind": "ConfigMap"},
                {"path": "spec.auth.secret", "kind": "Secret"}, {"path": "spec.auth.authority", "kind": "ConfigMap"},
            ],
        }],
    });
    config.sync = serde_json::from_value(sync).unwrap();
    assert_eq!(config.fault(), None);
    config
}

/// The copy, or the refusal's message.
fn preview(
    plural: &str,
    mut original: Value,
    others: &[(Resource, Object)],
) -> Result<Value, String> {
    let config = &configured();
    original["metadata"]["name"] = "web".into();
    original["metadata"]["namespace"] = "shop".into();
    let kind = all(config)
        .find(|kind| kind.descriptor.resource.plural == plural)
        .unwrap();
    match kind.preview(
        &Manifest {
            config,
            objects: others,
        },
        &object(original),
    ) {
        Outcome::Copied(copy, _) => Ok(json!(copy)),
        Outcome::Stays(_) => Ok(Value::Null),
        Outcome::Refused(refusal) => Err(refusal.message),
    }
}

fn with(mut base: Value, pointer: &str, value: Value) -> Value {
    let (parent, field) = pointer.rsplit_once('/').unwrap();
    base.pointer_mut(parent).unwrap()[field.replace('~', "/")] = value;
    base
}

fn assert_refused(
    plural: &str,
    base: &Value,
    cases: impl IntoIterator<Item = (&'static str, Value, &'static str)>,
) {
    let alias = object(
        json!({"metadata": {"name": "alias", "namespace": "shop"}, "spec": {"type": "ExternalName"}}),
    );
    for (pointer, value, cause) in cases {
        let outcome = preview(
            plural,
            with(base.clone(), pointer, value),
            &[(resources::SERVICE, alias.clone())],
        );
        assert!(
            outcome
                .as_ref()
                .is_err_and(|message| message.contains(cause)),
            "{pointer}: {outcome:?}"
        );
    }
}

#[test]
fn ingress_keeps_to_its_hosts_backends_and_annotations() {
    let path = json!({"path": "/", "backend": {"service": {"name": "web"}}});
    let base = json!({
        "metadata": {"annotations": {"note": "hi", "nginx.ingress.kubernetes.io/proxy-body-size": "8m"}},
        "spec": {"rules": [{"host": "a.demo.example", "http": {"paths": [path]}}], "tls": [{"hosts": ["*.demo.example"], "secretName": "tls"}]},
    });
    let copy = preview("ingresses", base.clone(), &[]).unwrap();
    assert_eq!(
        [
            &copy["spec"]["ingressClassName"],
            &copy["spec"]["tls"][0]["secretName"]
        ],
        ["public", "tls-x-shop-x-demo"]
    );
    assert_eq!(
        copy["metadata"]["annotations"][marks::SENT_ANNOTATIONS],
        "nginx.ingress.kubernetes.io/proxy-body-size,note"
    );
    assert_refused(
        "ingresses",
        &base,
        [
            ("/spec/rules/0/host", Value::Null, "a host name is required"),
            (
                "/spec/rules/0/host",
                json!("evildemo.example"),
                "does not allow",
            ),
            ("/spec/rules/0/host", json!("*.example"), "does not allow"),
            ("/spec/rules", json!([]), "a host name is required"),
            ("/spec/tls/0/hosts", json!([]), "a host name is required"),
            (
                "/spec/tls/0/hosts",
                json!(["bank.example"]),
                "does not allow",
            ),
            (
                "/spec/ingressClassName",
                json!("internal"),
                "choose from public",
            ),
            (
                "/metadata/annotations/kubernetes.io~ingress.class",
                json!("internal"),
                "choose from public",
            ),
            (
                "/spec/defaultBackend",
                json!({"service": {"name": "web"}}),
                "defaultBackend",
            ),
            (
                "/spec/rules/0/http/paths/0/backend",
                json!({"resource": {"name": "bucket"}}),
                "backend.resource",
            ),
            (
                "/spec/rules/0/http/paths/0/backend/service/name",
                json!("alias"),
                "is an ExternalName",
            ),
            (
                "/spec/rules/0/http/paths/0/path",
                json!("/`)||Host(`bank.example"),
                "character",
            ),
            (
                "/metadata/annotations/nginx.ingress.kubernetes.io~auth-secret",
                json!("ns/key"),
                "auth-secret",
            ),
            (
                "/metadata/annotations/nginx.ingress.kubernetes.io~rewrite-target",
                json!("/;\nalias /var"),
                "character",
            ),
        ],
    );
}

#[test]
fn route_needs_a_grant_to_cross_namespaces_and_names_nothing_of_the_hosts() {
    let base = json!({"spec": {
        "parentRefs": [{"namespace": "infra", "name": "public"}, {"name": "own"}], "hostnames": ["a.demo.example"],
        "rules": [{"backendRefs": [{"name": "api", "namespace": "bank", "port": 80}]}],
    }});
    let backend = |plural, from: &str, to: Value| {
        let from =
            json!([{"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "namespace": from}]);
        let grant = json!({"metadata": {"name": "g", "namespace": "bank"}, "spec": {"from": from, "to": [{"group": "", "kind": "Service", "name": to}]}});
        let copy = preview(
            plural,
            base.clone(),
            &[(resources::REFERENCE_GRANT, object(grant))],
        )
        .unwrap();
        assert_eq!(copy["spec"]["parentRefs"].items().len(), 1);
        copy["spec"]["rules"][0]["backendRefs"][0]
            == json!({"name": "api-x-bank-x-demo", "port": 80})
    };
    assert!(
        backend("httproutes", "shop", Value::Null) && backend("httproutes", "shop", json!("api"))
    );
    assert!(
        !backend("httproutes", "mall", Value::Null)
            && !backend("httproutes", "shop", json!("db"))
            && !backend("grpcroutes", "shop", Value::Null)
    );
    assert_eq!(
        preview(
            "httproutes",
            with(
                base.clone(),
                "/spec/parentRefs",
                json!([{"name": "public"}])
            ),
            &[]
        ),
        Ok(Value::Null)
    );
    let extension = json!([{"type": "ExtensionRef", "extensionRef": {"name": "auth"}}]);
    assert_refused(
        "httproutes",
        &base,
        [
            ("/spec/hostnames", json!([]), "a host name is required"),
            (
                "/spec/hostnames",
                json!("a.demo.example"),
                "a host name is required",
            ),
            ("/spec/rules/0/filters", extension.clone(), "extensionRef"),
            (
                "/spec/rules/0/backendRefs/0/filters",
                extension,
                "extensionRef",
            ),
            (
                "/spec/rules/0/backendRefs/0/kind",
                json!("TraefikService"),
                "must be a Service",
            ),
            (
                "/spec/rules/0/filters",
                json!([{"requestMirror": {"backendRef": {"name": "alias"}}}]),
                "is an ExternalName",
            ),
            (
                "/spec/rules/0/matches",
                json!([{"headers": [{"value": "`)||Host(`bank"}]}]),
                "character",
            ),
        ],
    );
}

#[test]
fn custom_resource_has_its_references_renamed_and_only_the_allowed_fields() {
    let base = json!({"spec": {
        "auth": {"secret": {"Name": "key"}, "authority": "ca", "namespace": "shop"},
        "size": 1, "peer": "other", "mounts": {"a": "conf"}, "domains": ["a.demo.example"],
        "users": [{"role": "admin", "secretRef": {"name": "one"}}, {"secretRef": {"name": "two"}}],
    }});
    let spec = preview("caches", base.clone(), &[]).unwrap()["spec"].take();
    let names = [
        &spec["peer"],
        &spec["mounts"]["a"],
        &spec["users"][1]["secretRef"]["name"],
    ];
    assert_eq!(
        names,
        [
            "other-x-shop-x-demo",
            "conf-x-shop-x-demo",
            "two-x-shop-x-demo"
        ]
    );
    let namespace = config().host_namespace.clone();
    let auth = json!({"secret": {"Name": "key-x-shop-x-demo"}, "authority": "ca-x-shop-x-demo", "namespace": namespace});
    assert_eq!(spec["auth"], auth);
    assert_refused(
        "caches",
        &base,
        [
            (
                "/spec/backupSecret",
                json!("demo-authority"),
                "spec.backupSecret",
            ),
            ("/spec/users/1/token", json!("t"), "spec.users.token"),
            (
                "/spec/peer",
                json!({"name": "db", "namespace": "kube-system"}),
                "can't leave its namespace",
            ),
            (
                "/spec/auth/Namespace",
                json!("kube-system"),
                "can't leave its namespace",
            ),
            ("/spec/peer", json!(7), "must be the name"),
            (
                "/spec/domains",
                json!(["a.demo.example", "bank.example"]),
                "must match",
            ),
        ],
    );
}

#[test]
fn likely_references_are_those_that_are_open_and_undeclared() {
    let mut custom = configured().sync.custom_resources.remove(0);
    let user = json!({"properties": {"secretRef": {"properties": {"name": {}}}, "tokenRef": {"properties": {"namespace": {}}}}});
    let schema = json!({"properties": {"spec": {"properties": {"size": {}, "backupSecret": {}, "users": {"items": user}}}}});
    assert!(custom::likely_references(&custom, &schema).is_empty());
    custom.fields = Some(vec!["spec.backupSecret".into(), "spec.users".into()]);
    assert_eq!(
        custom::likely_references(&custom, &schema),
        ["spec.backupSecret", "spec.users.tokenRef"]
    );
}

#[test]
fn setting_that_could_not_work_is_named() {
    for (sync, cause) in [
        (
            json!({"ingresses": {"enabled": true, "classes": ["a"]}}),
            "ingresses.hosts is empty",
        ),
        (
            json!({"httpRoutes": {"hosts": ["*example.com"]}}),
            "not a host name",
        ),
        (
            json!({"httpRoutes": {"gateways": ["public"]}}),
            "namespace/name",
        ),
        (
            json!({"networkPolicies": {"bounds": {"egress": [{"from": [{"podSelector": {}}]}]}}}),
            "under egress `to`",
        ),
        (
            json!({"fromHost": {"secrets": [{"from": "pull", "to": "pull"}]}}),
            "`to` namespace/name",
        ),
        (
            json!({"customResources": [{"resource": "a.b.c", "references": [{"path": "spec.a", "kind": "secret"}]}]}),
            "not a synced kind",
        ),
        (
            json!({"customResources": [{"resource": "a.b.c", "fields": ["size"]}]}),
            "must begin with `spec.`",
        ),
        (
            json!({"customResources": [{"resource": "a.b.c"}]}),
            "list the `fields`",
        ),
        (
            json!({"customResources": [{"resource": "roles.rbac.authorization.k8s.io"}]}),
            "part of Kubernetes",
        ),
    ] {
        let fault = serde_json::from_value::<crate::Config>(json!({"sync": sync}));
        let fault = fault.map_or_else(
            |error| error.to_string(),
            |config| config.fault().unwrap().1,
        );
        assert!(fault.contains(cause), "{fault}");
    }
}

#[test]
fn no_kind_of_the_list_can_be_configured_as_a_custom_resource() {
    for name in super::KINDS
        .iter()
        .map(|kind| kind.descriptor.resource.qualified_name())
    {
        assert!(
            crate::config::sync::Definition::try_from(name.clone()).is_err(),
            "{name}"
        );
    }
}

#[test]
fn ingress_for_the_tenants_own_cert_manager_refers_to_the_tenants_secret() {
    let ingress = json!({
        "metadata": {"annotations": {"cert-manager.io/issuer": "mine"}},
        "spec": {"rules": [{"host": "a.demo.example"}], "tls": [{"hosts": ["a.demo.example"], "secretName": "tls"}]},
    });
    let copy = preview("ingresses", ingress, &[]).unwrap();
    assert!(copy["metadata"]["annotations"]["cert-manager.io/issuer"].is_null());
    assert_eq!(copy["spec"]["tls"][0]["secretName"], "tls-x-shop-x-demo");
}

#[test]
fn ingress_for_gke_names_its_class_only_in_the_annotation() {
    let ingress =
        json!({"spec": {"ingressClassName": "gce", "rules": [{"host": "a.demo.example"}]}});
    let copy = preview("ingresses", ingress, &[]).unwrap();
    assert_eq!(
        copy["metadata"]["annotations"]["kubernetes.io/ingress.class"],
        "gce"
    );
    assert!(copy["spec"]["ingressClassName"].is_null());
}

#[test]
fn operator_can_deny_a_safe_ingress_annotation() {
    let annotations = json!({"traefik.ingress.kubernetes.io/router.entrypoints": "internal"});
    let ingress = json!({"metadata": {"annotations": annotations}, "spec": {"rules": [{"host": "a.demo.example"}]}});
    assert!(
        preview("ingresses", ingress, &[])
            .unwrap_err()
            .contains("does not allow the annotation")
    );
}

#[test]
fn copy_that_a_refusal_left_behind_is_forbidden_only_for_what_it_has_itself() {
    let path = json!({"path": "/", "backend": {"service": {"name": "web"}}});
    let ingress = json!({
        "metadata": {"annotations": {"cert-manager.io/cluster-issuer": "public"}},
        "spec": {"rules": [{"host": "a.demo.example", "http": {"paths": [path]}}]},
    });
    let route = json!({"spec": {
        "parentRefs": [{"namespace": "infra", "name": "public"}], "hostnames": ["a.demo.example"],
        "rules": [{"backendRefs": [{"name": "web"}]}],
    }});
    let alias = object(
        json!({"metadata": {"name": "web", "namespace": "shop"}, "spec": {"type": "ExternalName"}}),
    );
    let forbids = |plural: &str,
                   was: &Value,
                   edit: fn(&mut Config),
                   objects: &[(Resource, Object)]| {
        let copy = object(preview(plural, was.clone(), &[]).unwrap());
        let mut config = configured();
        edit(&mut config);
        let kind = all(&config)
            .find(|kind| kind.descriptor.resource.plural == plural)
            .unwrap();
        let original = object(
            json!({"metadata": {"name": "web", "namespace": "shop"}, "spec": {"refused": true}}),
        );
        let world = Manifest {
            config: &config,
            objects,
        };
        let resource = kind.descriptor.resource;
        let input = Input {
            config: &config,
            world: &world,
            resource,
            original: &original,
            existing: None,
        };
        (kind.translator().unwrap().permitted)(&input, copy).is_none()
    };
    for (plural, was) in [("ingresses", &ingress), ("httproutes", &route)] {
        assert!(!forbids(plural, was, |_| {}, &[]), "{plural}");
        assert!(
            forbids(plural, was, |_| {}, &[(resources::SERVICE, alias.clone())]),
            "{plural}"
        );
    }
    assert!(forbids(
        "ingresses",
        &ingress,
        |it| it.sync.ingresses.hosts.clear(),
        &[]
    ));
    assert!(forbids(
        "ingresses",
        &ingress,
        |it| it.sync.ingresses.classes.clear(),
        &[]
    ));
    assert!(forbids(
        "ingresses",
        &ingress,
        |it| it.sync.ingresses.allow_annotations.clear(),
        &[]
    ));
    assert!(forbids(
        "httproutes",
        &route,
        |it| it.sync.http_routes.hosts.clear(),
        &[]
    ));
    assert!(forbids(
        "httproutes",
        &route,
        |it| it.sync.http_routes.gateways.clear(),
        &[]
    ));
}
