//! What a server says about itself: its version, its resources, and what a client may do.

use serde_json::{Value, json};

use crate::state::State;
use crate::{Resource, Status, call, text};

/// The answer to a path that is about no resource; none for any other path.
pub(crate) fn describe(state: &State, path: &str) -> Option<Result<Value, Status>> {
    if path == "/version" {
        return Some(Ok(json!({
            "major": "1", "minor": "34", "gitVersion": "v1.34.0", "gitCommit": "", "gitTreeState": "clean",
            "buildDate": "", "goVersion": "", "compiler": "gc", "platform": "linux/amd64",
        })));
    }
    if let Some(group) = path
        .strip_prefix("/apis/")
        .filter(|rest| !rest.contains('/'))
    {
        return Some(describe_group(state, group));
    }
    let (api_version, _) = call::split(path).filter(|(_, rest)| rest.is_empty())?;
    let served = state
        .resources
        .values()
        .filter(|resource| resource.api_version == api_version);
    let resources: Vec<Value> = served.flat_map(entries).collect();
    if resources.is_empty() {
        return Some(Err(Status::no_such_api()));
    }
    Some(Ok(
        json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version, "resources": resources}),
    ))
}

/// It shows one version, which is all that a custom resource has here.
fn describe_group(state: &State, group: &str) -> Result<Value, Status> {
    let resource = state
        .resources
        .values()
        .find(|resource| resource.group() == group);
    let api_version = resource.ok_or_else(Status::no_such_api)?.api_version;
    let version = json!({"groupVersion": api_version, "version": api_version.rsplit('/').next()});
    Ok(
        json!({"kind": "APIGroup", "apiVersion": "v1", "name": group, "versions": [version], "preferredVersion": version}),
    )
}

fn entries(resource: &Resource) -> Vec<Value> {
    let entry = |name: &str, kind: &str, verbs: &[&str]| {
        let namespaced = resource.namespaced;
        json!({"name": name, "singularName": "", "namespaced": namespaced, "kind": kind, "verbs": verbs})
    };
    let subresources = resource.subresources.iter().map(|subresource| {
        let name = format!("{}/{subresource}", resource.plural);
        match *subresource {
            "binding" => entry(&name, "Binding", &["create"]),
            "token" => entry(&name, "TokenRequest", &["create"]),
            _ => entry(&name, resource.kind, &["get", "patch", "update"]),
        }
    });
    let verbs = [
        "create", "delete", "get", "list", "patch", "update", "watch",
    ];
    [entry(resource.plural, resource.kind, &verbs)]
        .into_iter()
        .chain(subresources)
        .collect()
}

/// The answer to a `SelfSubjectAccessReview`.
pub(crate) fn review(state: &State, request: &Value) -> Value {
    let asked = &request["spec"]["resourceAttributes"];
    let resource = format!(
        "{}/{}",
        text(&asked["resource"]),
        text(&asked["subresource"])
    );
    let allowed = state.allows(text(&asked["verb"]), resource.trim_end_matches('/'));
    json!({
        "apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview",
        "metadata": {}, "spec": request["spec"], "status": {"allowed": allowed},
    })
}
