//! Serves `metrics.k8s.io` to the virtual API server, as an aggregated API.
//!
//! Its discovery never depends on the host, since a failing aggregated API stops every namespace's
//! deletion.

use std::sync::Arc;

use engine::cluster::JSON;
use http::{Method, Request, StatusCode};
use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::api::authorization::v1::ResourceAttributes;
use serde_json::{Value, json};
use translate::fields::{Json, Requirement, Selector};
use translate::usage::metrics_api::{self, API_VERSION, GROUP};
use translate::{Meta, Strings, node, selector};

use super::Denial;
use super::auth::Auth;
use super::listener::{self, Response};
use super::samples::Samples;

/// Whether a path is one that an API server asks of an aggregated API.
pub fn serves(path: &str) -> bool {
    matches!(path.split('/').nth(1), Some("apis" | "openapi"))
}

/// A read of pods' or nodes' metrics.
struct Query<'a> {
    resource: &'a str,
    namespace: &'a str,
    name: Option<&'a str>,
    labels: Value,
    fields: Value,
}

impl<'a> Query<'a> {
    fn parse(segments: &[&'a str], query: &str) -> Result<Self, Denial> {
        let (namespace, resource, name) = match *segments {
            [resource @ ("nodes" | "pods")] => ("", resource, None),
            [resource @ "nodes", name] => ("", resource, Some(name)),
            ["namespaces", namespace, resource @ "pods"] => (namespace, resource, None),
            ["namespaces", namespace, resource @ "pods", name] => (namespace, resource, Some(name)),
            _ => return Err(not_found()),
        };
        let parameter = |wanted| {
            form_urlencoded::parse(query.as_bytes())
                .find(|(name, _)| name == wanted)
                .unwrap_or_default()
                .1
        };
        let bad_request = |cause| Denial::new(StatusCode::BAD_REQUEST, cause);
        let [labels, fields] = ["labelSelector", "fieldSelector"]
            .map(|name| selector::parse(&parameter(name)).map_err(bad_request));
        let query = Self {
            resource,
            namespace,
            name,
            labels: labels?,
            fields: fields?,
        };
        let mut keys = query.fields[Selector::matchExpressions]
            .elements()
            .map(|it| it[Requirement::key].text());
        match keys.find(|key| !matches!(*key, "metadata.name" | "metadata.namespace")) {
            Some(key) => Err(bad_request(format!(
                "{key:?} is not a known field selector: only metadata.name and metadata.namespace are"
            ))),
            None if matches!(&*parameter("watch"), "true" | "1") => Err(Denial::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "metrics can't be watched",
            )),
            None => Ok(query),
        }
    }

    fn selects(&self, object: &Meta) -> bool {
        let fields = [
            ("metadata.name", &object.name),
            ("metadata.namespace", &object.namespace),
        ];
        self.name.is_none_or(|name| name == object.name)
            && ["", &object.namespace].contains(&self.namespace)
            && selector::matches(&self.labels, &object.labels)
            && selector::matches(
                &self.fields,
                &Strings::from(fields.map(|(field, value)| (field.into(), value.clone()))),
            )
    }
}

fn not_found() -> Denial {
    Denial::new(
        StatusCode::NOT_FOUND,
        "the server could not find the requested resource",
    )
}

pub(super) async fn answer<B>(
    auth: &Auth,
    samples: &Samples,
    user: UserInfo,
    request: &Request<B>,
) -> Result<Response, Denial> {
    let path = request
        .uri()
        .path()
        .strip_prefix("/apis/")
        .and_then(|rest| rest.strip_prefix(API_VERSION))
        .ok_or_else(not_found)?;
    let segments: Vec<&str> = path
        .split('/')
        .filter(|segment| !segment.is_empty())
        .collect();
    if request.method() != Method::GET {
        return Err(Denial::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "metrics can only be read",
        ));
    } else if segments.is_empty() {
        // It never depends on the host, so that discovery goes on working when the host's metrics
        // don't.
        return Ok(listener::full(
            StatusCode::OK,
            JSON,
            metrics_api::discovery().to_string(),
        ));
    }
    let query = Query::parse(&segments, request.uri().query().unwrap_or_default())?;
    let [group, resource, namespace, name, verb] = [
        GROUP,
        query.resource,
        query.namespace,
        query.name.unwrap_or(""),
        if query.name.is_some() { "get" } else { "list" },
    ]
    .map(|it| Some(it.into()));
    auth.authorize(
        &user,
        ResourceAttributes {
            group,
            resource,
            namespace,
            name,
            verb,
            ..ResourceAttributes::default()
        },
    )
    .await?;

    let snapshot = samples.get().await?;
    let (kind, mut items): (_, Vec<Value>) = if query.resource == "pods" {
        (
            "PodMetricsList",
            snapshot
                .pods
                .iter()
                .filter(|usage| query.selects(&usage.pod))
                .map(metrics_api::pod)
                .collect(),
        )
    } else {
        let nodes = samples
            .nodes
            .select(|_, _| true)
            .into_iter()
            .map(|(_, node)| Arc::unwrap_or_clone(node.metadata()));
        let nodes = nodes.filter(|node| node::is_marked(node) && query.selects(node));
        (
            "NodeMetricsList",
            nodes
                .map(|node| metrics_api::node(&snapshot.node(node)))
                .collect(),
        )
    };
    let body = match query.name {
        Some(name) => items.pop().ok_or_else(|| {
            Denial::new(
                StatusCode::NOT_FOUND,
                format!("{}.{GROUP} {name:?} not found", query.resource),
            )
        })?,
        None => json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {}, "items": items}),
    };
    Ok(listener::full(StatusCode::OK, JSON, body.to_string()))
}
