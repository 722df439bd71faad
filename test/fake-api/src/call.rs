//! What an HTTP request asks for.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::request::Parts;
use serde_json::Value;

use crate::{Resource, Status, patch};

/// What a call does, as RBAC names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the names are Kubernetes' own")]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
}

impl Verb {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
        }
    }
}

/// One call on a resource. Parts that it lacks are empty.
#[derive(Clone)]
pub(crate) struct Call {
    /// Set once it is carried out.
    pub user: Arc<str>,
    pub verb: Verb,
    pub resource: Resource,
    pub namespace: String,
    pub name: String,
    pub subresource: String,
    pub query: BTreeMap<String, String>,
    pub patch_type: Option<patch::Type>,
    /// The caller asked for `PartialObjectMetadata`.
    pub metadata_only: bool,
    pub body: Value,
}

/// Cuts a path into its API version and the segments after that.
pub(crate) fn split(path: &str) -> Option<(String, Vec<&str>)> {
    let segments: Vec<&str> = path
        .split('/')
        .filter(|segment| !segment.is_empty())
        .collect();
    match segments.as_slice() {
        ["api", version, rest @ ..] => Some(((*version).to_owned(), rest.to_vec())),
        ["apis", group, version, rest @ ..] => Some((format!("{group}/{version}"), rest.to_vec())),
        _ => None,
    }
}

impl Call {
    pub fn new(verb: Verb, resource: Resource, namespace: &str, name: &str) -> Self {
        Self {
            user: Arc::default(),
            verb,
            resource,
            namespace: if resource.namespaced {
                namespace.into()
            } else {
                String::new()
            },
            name: name.into(),
            subresource: String::new(),
            query: BTreeMap::new(),
            patch_type: None,
            metadata_only: false,
            body: Value::Null,
        }
    }

    /// Reads a request. `find` looks a resource up by its plural.
    pub fn parse(
        request: &Parts,
        body: &[u8],
        find: impl Fn(&str) -> Option<Resource>,
    ) -> Result<Self, Status> {
        let (api_version, segments) = split(request.uri.path()).ok_or_else(Status::no_such_api)?;
        let (namespace, rest) = match segments.as_slice() {
            ["namespaces", namespace, rest @ ..] if !matches!(rest, [] | ["status"]) => {
                (*namespace, rest)
            }
            rest => ("", rest),
        };
        let [plural, name, subresource] =
            [0, 1, 2].map(|at| rest.get(at).copied().unwrap_or_default());
        let resource = find(plural)
            .filter(|it| it.api_version == api_version && (it.namespaced || namespace.is_empty()))
            .filter(|it| subresource.is_empty() || it.subresources.contains(&subresource))
            .ok_or_else(Status::no_such_api)?;

        let pairs = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        let query: BTreeMap<String, String> = pairs
            .into_owned()
            .filter(|(_, value)| !value.is_empty())
            .collect();
        let is_watch = query
            .get("watch")
            .is_some_and(|value| value == "true" || value == "1");
        let is_action = matches!(subresource, "binding" | "token");
        let verb = match (request.method.as_str(), name.is_empty(), is_action) {
            ("GET", true, _) if is_watch => Verb::Watch,
            ("GET", true, _) => Verb::List,
            ("GET", false, false) => Verb::Get,
            ("POST", true, _) | ("POST", false, true) => Verb::Create,
            ("PUT", false, false) => Verb::Update,
            ("PATCH", false, false) => Verb::Patch,
            ("DELETE", false, _) if subresource.is_empty() => Verb::Delete,
            _ => return Err(Status::method_not_allowed()),
        };
        let header = |name| {
            request
                .headers
                .get(name)
                .and_then(|value| value.to_str().ok())
                .unwrap_or_default()
        };
        let body = match body {
            [] => Value::Null,
            json => serde_json::from_slice(json)
                .map_err(|error| Status::bad_request(error.to_string()))?,
        };
        Ok(Self {
            subresource: subresource.into(),
            query,
            patch_type: patch::Type::of(header(CONTENT_TYPE)),
            metadata_only: header(ACCEPT).contains("as=PartialObjectMetadata"),
            body,
            ..Self::new(verb, resource, namespace, name)
        })
    }

    pub fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub fn number(&self, name: &str) -> Result<Option<u64>, Status> {
        let parse = |value: &String| {
            value
                .parse()
                .map_err(|_| Status::bad_request(format!("invalid {name}: {value}")))
        };
        self.query.get(name).map(parse).transpose()
    }

    pub fn is_dry_run(&self) -> bool {
        self.query.contains_key("dryRun")
            || (self.verb == Verb::Delete && self.body["dryRun"][0] == "All")
    }

    /// The resource as an RBAC rule names it, such as `pods/status`.
    pub fn rbac_resource(&self) -> String {
        format!("{}/{}", self.resource.plural, self.subresource)
            .trim_end_matches('/')
            .to_owned()
    }
}
