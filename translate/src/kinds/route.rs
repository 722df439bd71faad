//! HTTPRoutes and GRPCRoutes, for Gateways of the host.
//!
//! All copies share one namespace, where every reference is local. So ReferenceGrants are enforced
//! here.

use serde_json::{Value, json};

use super::draft::only_fields;
use super::hosts::{check_host, check_text};
use super::{Draft, Drafted, Input, SyncedKind, Translator};
use crate::descriptor::{Descriptor, Direction, READ, Rule};
use crate::json::Json;
use crate::resources::{GATEWAY, GATEWAY_CLASS, GRPC_ROUTE, HTTP_ROUTE, REFERENCE_GRANT};
use crate::{Config, HostName, Key, Object, Refusal, manifest, metadata, resources};

const GROUP: &str = "gateway.networking.k8s.io";
pub(super) const KEY: &str = "sync.httpRoutes";
/// The reason of the warning, and of the condition, for a backend that no ReferenceGrant allows.
const NOT_PERMITTED: &str = "RefNotPermitted";
/// The filters that name nothing on the host, besides a mirror's backend.
const FILTERS: [&str; 7] = [
    "type",
    "cors",
    "requestHeaderModifier",
    "requestMirror",
    "requestRedirect",
    "responseHeaderModifier",
    "urlRewrite",
];

const WHEN: &str = "If it names a Gateway of the host";
const HTTP_DESCRIPTOR: Descriptor = Descriptor {
    fields: &["spec"],
    extra_rules: &[
        Rule::in_virtual(HTTP_ROUTE, "status", "patch"),
        Rule::in_virtual(GATEWAY_CLASS, "", "list"),
    ],
    ..Descriptor::new::<Value>(HTTP_ROUTE, Direction::Down, WHEN)
};
const GRPC_DESCRIPTOR: Descriptor = Descriptor {
    resource: GRPC_ROUTE,
    extra_rules: &[Rule::in_virtual(GRPC_ROUTE, "status", "patch")],
    ..HTTP_DESCRIPTOR
};
const GRANT_DESCRIPTOR: Descriptor = Descriptor {
    extra_rules: &[Rule::in_virtual(REFERENCE_GRANT, "", READ)],
    ..Descriptor::new::<Value>(REFERENCE_GRANT, Direction::Read, "podsyncer enforces it")
};
const TRANSLATOR: Translator = Translator {
    copy,
    status,
    reads: &[REFERENCE_GRANT, GATEWAY],
    permitted: |input, copy| {
        (!forbids(input, &copy)).then(|| metadata::without_denied(input.config, copy))
    },
};

pub(super) const HTTP: SyncedKind =
    SyncedKind::translated(&HTTP_DESCRIPTOR, &TRANSLATOR).behind(KEY, is_on);
pub(super) const GRPC: SyncedKind =
    SyncedKind::translated(&GRPC_DESCRIPTOR, &TRANSLATOR).behind(KEY, is_on);
pub(super) const GRANTS: SyncedKind =
    SyncedKind::new(&GRANT_DESCRIPTOR, manifest::not_copied).behind(KEY, is_on);

pub(super) fn is_on(config: &Config) -> bool {
    config.sync.http_routes.enabled
}

fn is_gateway(parent: &Value) -> bool {
    parent["group"].as_str().is_none_or(|it| it == GROUP)
        && parent["kind"].as_str().is_none_or(|it| it == "Gateway")
}

/// Whether a route is meant for a controller of the tenant's: it names a Gateway that `exists`, or
/// a parent of another kind, as for a mesh.
pub(crate) fn has_own_parent(route: &Object, exists: impl Fn(&Key) -> bool) -> bool {
    route.spec["parentRefs"].elements().any(|parent| {
        let namespace = parent["namespace"]
            .as_str()
            .unwrap_or(&route.metadata.namespace);
        !is_gateway(parent) || exists(&Key::new(namespace, parent.name()))
    })
}

/// The reference in full, if it is to one of the host's Gateways.
fn host_parent(input: &Input, parent: &Value) -> Option<Value> {
    let namespace = parent["namespace"]
        .as_str()
        .unwrap_or(&input.original.metadata.namespace);
    let is_named = input
        .config
        .sync
        .http_routes
        .gateways
        .contains(&format!("{namespace}/{}", parent.name()));
    let mut full =
        json!({"group": GROUP, "kind": "Gateway", "namespace": namespace, "name": parent.name()});
    full.set("sectionName", parent["sectionName"].clone());
    full.set("port", parent["port"].clone());
    (is_gateway(parent) && is_named).then_some(full)
}

fn copy(input: &Input) -> Result<Draft, Refusal> {
    let allowed = &input.config.sync.http_routes;
    let mut spec = input.original.spec.clone();
    let parents: Vec<Value> = spec["parentRefs"]
        .elements()
        .filter_map(|parent| host_parent(input, parent))
        .collect();
    if parents.is_empty() {
        if has_own_parent(input.original, |key| {
            input.world.get(GATEWAY, key).is_some()
        }) {
            return Ok(Draft::stays_home(None));
        }
        let gateways = allowed.gateways.join(", ");
        return Ok(Draft::stays_home(Some(format!(
            "it names none of the host's Gateways ({gateways}), so only a controller of your own can serve it"
        ))));
    }
    only_fields("spec", &spec, &["parentRefs", "hostnames", "rules"])?;
    let hosts = if spec["hostnames"].items().is_empty() {
        &json!([""])
    } else {
        &spec["hostnames"]
    };
    hosts
        .elements()
        .try_for_each(|host| check_host("spec.hostnames", &allowed.hosts, host.text()))?;
    spec.set("parentRefs", parents);

    let mut draft = Draft::default();
    for rule in spec.items_mut("rules") {
        only_fields(
            "spec.rules",
            rule,
            &[
                "backendRefs",
                "filters",
                "matches",
                "name",
                "retry",
                "sessionPersistence",
                "timeouts",
            ],
        )?;
        check_texts(&rule["matches"])?;
        filters(input, &mut draft, rule)?;
        for reference in rule.items_mut("backendRefs") {
            filters(input, &mut draft, reference)?;
            backend(input, &mut draft, reference)?;
        }
    }
    Ok(draft.finish(input, spec))
}

/// Whether a copy has a Gateway, a host name or a backend that is no longer allowed.
fn forbids(input: &Input, copy: &Object) -> bool {
    let hosts = &input.config.sync.http_routes.hosts;
    let is_reachable = |service: &Key| {
        service.namespace() == input.original.metadata.namespace || is_granted(input, service)
    };
    copy.spec["parentRefs"]
        .elements()
        .any(|parent| host_parent(input, parent).is_none())
        || copy.spec["hostnames"]
            .elements()
            .any(|host| check_host("", hosts, host.text()).is_err())
        || Draft::backends_of(&copy.metadata)
            .any(|service| !is_reachable(&service) || input.leak(&service).is_some())
}

fn check_texts(value: &Value) -> Result<(), Refusal> {
    check_text("spec.rules.matches", value.text(), "`")?;
    value
        .elements()
        .chain(value.entries().map(|(_, field)| field))
        .try_for_each(check_texts)
}

fn filters(input: &Input, draft: &mut Draft, owner: &mut Value) -> Result<(), Refusal> {
    for filter in owner.items_mut("filters") {
        only_fields("spec.rules.filters", filter, &FILTERS)?;
        if let Some(mirror) = filter.lookup_mut("requestMirror") {
            backend(input, draft, mirror.entry("backendRef"))?;
        }
    }
    Ok(())
}

fn backend(input: &Input, draft: &mut Draft, reference: &mut Value) -> Result<(), Refusal> {
    let place = "spec.rules.backendRefs";
    let own = &input.original.metadata.namespace;
    only_fields(
        place,
        reference,
        &[
            "filters",
            "group",
            "kind",
            "name",
            "namespace",
            "port",
            "weight",
        ],
    )?;
    if !reference["group"].is_blank()
        || reference["kind"]
            .as_str()
            .is_some_and(|kind| kind != "Service")
    {
        return Err(Refusal::policy(format!(
            "{place}: a backend must be a Service"
        )));
    }
    let namespace = reference.remove("namespace");
    let service = Key::new(namespace.as_str().unwrap_or(own), reference.name());
    let name = if service.namespace() == own || is_granted(input, &service) {
        draft.backend(input, place, &service)?
    } else {
        // The Gateway API has such a backend's share of the requests fail, and so does a Service
        // that can't exist.
        let message = format!(
            "no ReferenceGrant lets this route use the Service {service}, so its requests fail"
        );
        draft.warnings.push(Refusal::new(NOT_PERMITTED, message));
        HostName::own(&input.config.cluster, "not-permitted")
            .as_str()
            .into()
    };
    reference.set("name", name);
    Ok(())
}

fn is_granted(input: &Input, service: &Key) -> bool {
    let is_from = |it: &Value| {
        it["group"] == GROUP
            && it["kind"] == input.resource.kind
            && it["namespace"] == *input.original.metadata.namespace
    };
    let is_to = |it: &Value| {
        it["group"].is_blank()
            && it["kind"] == resources::SERVICE.kind
            && (it["name"].is_blank() || it.name() == service.name())
    };
    let grants = input.world.list(REFERENCE_GRANT, service.namespace());
    grants.iter().any(|grant| {
        grant.spec["from"].elements().any(is_from) && grant.spec["to"].elements().any(is_to)
    })
}

/// The host's verdict for each of its Gateways, beside those of the tenant's own controllers.
fn status(pair: &Drafted) -> Option<Value> {
    let input = &pair.input;
    let host = pair.translated_status().unwrap_or_default();
    let shown = &input.original.status["parents"];
    let mut parents: Vec<Value> = shown
        .elements()
        .filter(|it| host_parent(input, &it["parentRef"]).is_none())
        .cloned()
        .collect();
    let denial = pair
        .draft
        .iter()
        .flat_map(|draft| &draft.warnings)
        .find(|warning| warning.reason == NOT_PERMITTED);
    for mut verdict in host["parents"].elements().cloned() {
        let is_its = |written: &&Value| {
            host_parent(input, written)
                .is_some_and(|it| Some(it) == host_parent(input, &verdict["parentRef"]))
        };
        let Some(written) = input.original.spec["parentRefs"].elements().find(is_its) else {
            continue;
        };
        verdict.set("parentRef", written.clone());
        if let Some(denial) = denial {
            for condition in verdict
                .items_mut("conditions")
                .iter_mut()
                .filter(|it| it["type"] == "ResolvedRefs")
            {
                for (field, value) in [
                    ("status", "False"),
                    ("reason", NOT_PERMITTED),
                    ("message", &denial.message),
                ] {
                    condition.set(field, value);
                }
            }
        }
        parents.push(verdict);
    }
    (parents != shown.items()).then(|| json!({"parents": parents}))
}
