//! HTTPRoutes and GRPCRoutes. The Gateway API's own definitions can't be installed, so the host's
//! have no schema.

use anyhow::Result;
use podsyncer_lab::api::namespaced;
use podsyncer_lab::objects::{Fields, server, service};
use podsyncer_lab::{Case, wait};
use serde_json::{Value, json};

use super::traefik::Traefik;
use super::{define, host_name, typed, until_refused};
use crate::daemon::settles;
use crate::shaping::restart_with;

const GROUP: &str = "gateway.networking.k8s.io";
const V1: &str = "gateway.networking.k8s.io/v1";
const V1BETA1: &str = "gateway.networking.k8s.io/v1beta1";
const CONFIGURATION: &str =
    "sync: {httpRoutes: {enabled: true, gateways: [infra/public], hosts: ['*.demo.example']}}";

fn route(kind: &str, name: &str, rule: &Value) -> Value {
    let parents = json!([{"namespace": "infra", "name": "public"}]);
    typed(
        V1,
        kind,
        name,
        json!({"parentRefs": parents, "hostnames": [format!("{name}.demo.example")], "rules": [rule]}),
    )
}

fn install_gateway(case: &Case) -> Result<Traefik> {
    let host = &case.host;
    let tenant = case.tenant()?;
    define(host, V1, "GatewayClass", "gatewayclasses", "Cluster")?;
    define(
        host,
        V1BETA1,
        "ReferenceGrant",
        "referencegrants",
        "Namespaced",
    )?;
    for (kind, plural) in [
        ("Gateway", "gateways"),
        ("HTTPRoute", "httproutes"),
        ("GRPCRoute", "grpcroutes"),
        ("TLSRoute", "tlsroutes"),
        ("BackendTLSPolicy", "backendtlspolicies"),
    ] {
        define(host, V1, kind, plural, "Namespaced")?;
    }
    host.create_namespace("infra")?;
    let traefik = Traefik::start(
        case,
        &[format!(
            "--providers.kubernetesGateway.namespaces=infra,{}",
            tenant.host_namespace
        )],
    )?;
    let class = typed(
        V1,
        "GatewayClass",
        "traefik",
        json!({"controllerName": "traefik.io/gateway-controller"}),
    );
    host.post(&format!("/apis/{V1}/gatewayclasses"), &class)?;
    let listener = json!({"name": "web", "protocol": "HTTP", "port": traefik.http, "allowedRoutes": {"namespaces": {"from": "All"}}});
    host.post(
        &namespaced("infra", "gateways"),
        &typed(
            V1,
            "Gateway",
            "public",
            json!({"gatewayClassName": "traefik", "listeners": [listener]}),
        ),
    )?;
    let reader = json!([{"apiGroups": [GROUP], "resources": ["gateways"], "resourceNames": ["public"], "verbs": ["get", "list", "watch"]}]);
    host.grant_everywhere(
        "gateway-reader",
        &json!({"kind": "User", "name": format!("podsyncer-{}", tenant.name)}),
        &reader,
    )?;
    Ok(traefik)
}

pub fn traefik_serves_a_route_that_keeps_to_its_grants(case: &Case) -> Result<()> {
    let traefik = install_gateway(case)?;
    restart_with(case, CONFIGURATION)?;
    let bank = case.neighbour(&format!("{}-bank", case.namespace))?;
    bank.run(&server("web"))?;
    bank.create(
        "services",
        &service("front", json!({"selector": {"app": "web"}})),
    )?;
    let shown = || {
        Ok(
            case.api.get(&namespaced("infra", "gateways/public"))?["spec"]["listeners"][0]["port"]
                .take(),
        )
    };
    wait::until_eq("the Gateway", &json!(traefik.http), shown)?;

    let backend = json!({"group": "", "kind": "Service", "namespace": bank.namespace, "name": "front", "port": 80});
    let rule = json!({"matches": [{"path": {"type": "PathPrefix", "value": "/"}}], "backendRefs": [backend]});
    let hostile = json!({"filters": [{"type": "ExtensionRef", "extensionRef": {"group": "traefik.io", "kind": "Middleware", "name": "m"}}]});
    for (kind, plural) in [("HTTPRoute", "httproutes"), ("GRPCRoute", "grpcroutes")] {
        until_refused(
            case,
            plural,
            &route(kind, "hostile", &hostile),
            "extensionRef",
        )?;
        until_refused(
            case,
            plural,
            &route(kind, "hostile", &rule).with_spec(json!({"hostnames": ["bank.example"]})),
            "must match",
        )?;
    }

    case.create("httproutes", &route("HTTPRoute", "shop", &rule))?;
    case.create(
        "grpcroutes",
        &route("GRPCRoute", "calls", &json!({"backendRefs": [backend]})),
    )?;
    let resolved = |route: &Value| {
        json!({"status": route["status"]["parents"][0]})
            .condition("ResolvedRefs")
            .clone()
    };
    case.until("httproutes/shop", |route| {
        resolved(route)["reason"] == "RefNotPermitted"
    })?;
    traefik.until_answer("shop.demo.example", None, "500")?;

    let from = json!({"group": GROUP, "kind": "HTTPRoute", "namespace": case.namespace});
    let grant = typed(
        V1BETA1,
        "ReferenceGrant",
        "shop",
        json!({"from": [from], "to": [{"group": "", "kind": "Service"}]}),
    );
    bank.create("referencegrants", &grant)?;
    traefik.until_answer("shop.demo.example", None, "web\n200")?;
    let shown = case.until("httproutes/shop", |route| {
        resolved(route)["status"] == "True"
    })?;
    assert_eq!(
        shown["status"]["parents"][0]["parentRef"],
        shown["spec"]["parentRefs"][0]
    );
    case.until("httproutes/shop", |route| {
        resolved(route)["observedGeneration"] == route["metadata"]["generation"]
    })?;
    // The grant is for one kind.
    let front = host_name(&bank, "front")?;
    let backend_of = |route: &Value| route["spec"]["rules"][0]["backendRefs"][0]["name"].clone();
    case.until_on_host("grpcroutes/calls", |route| backend_of(route) != front)?;
    settles(case)?;

    bank.patch(
        "referencegrants/shop",
        &json!({"spec": {"from": [from.with(json!({"kind": "GRPCRoute"}))]}}),
    )?;
    traefik.until_answer("shop.demo.example", None, "500")?;
    case.until_on_host("grpcroutes/calls", |route| backend_of(route) == front)?;
    case.patch(
        "httproutes/shop",
        &json!({"spec": {"parentRefs": [{"name": "own"}]}}),
    )?;
    case.until_gone_from_host("httproutes/shop")?;
    case.until("httproutes/shop", |route| {
        route["status"]["parents"].items().is_empty()
    })?;
    bank.clear()
}
