//! Fixtures that the unit tests share.

use serde_json::{Value, json};

use crate::diff::Diff;
use crate::json::Json;
use crate::pod::Inputs;
use crate::{Config, Object, Strings};

pub fn config() -> Config {
    Config::new("demo".parse().unwrap(), "tenant".into())
}

/// The same, with these keys of the configuration file.
pub fn configured(keys: Value) -> Config {
    Config {
        tenancy: config().tenancy,
        ..serde_json::from_value(keys).unwrap()
    }
}

pub fn surroundings() -> Inputs<'static> {
    static NO_LABELS: Strings = Strings::new();
    Inputs {
        api_address: "10.96.0.9",
        dns_address: "10.96.0.53",
        namespace_labels: &NO_LABELS,
        select_namespaces: &|_| vec!["selected".into()],
        ..Inputs::example(crate::Features::PLAIN)
    }
}

/// The virtual Service `shop/web`.
pub fn service(spec: Value) -> Object {
    Object {
        spec,
        ..object(json!({"metadata": {"name": "web", "namespace": "shop", "uid": "u1"}}))
    }
}

pub fn object(value: Value) -> Object {
    serde_json::from_value(value).unwrap()
}

/// The virtual pod `shop/web` with one container `app`, and `patch` merged in.
pub fn pod(patch: &Value) -> Object {
    let base = object(json!({
        "metadata": {"name": "web", "namespace": "shop", "uid": "u1"},
        "spec": {"containers": [{"name": "app", "image": "app:1"}]},
        "status": {"phase": "Pending"},
    }));
    merged(&base, patch)
}

/// The host's copy of a pod, with `patch` merged in.
pub fn host_pod(original: &Object, patch: &Value) -> Object {
    let mut config = config();
    config.pod_security = crate::config::Level::Privileged;
    let mut copy = crate::pod::host_pod(&config, &surroundings(), original).unwrap();
    copy.metadata.uid = "h1".into();
    copy.status = json!({"phase": "Pending"});
    merged(&copy, patch)
}

pub fn merged(base: &Object, patch: &Value) -> Object {
    let mut value = json!(base);
    json_patch::merge(&mut value, patch);
    object(value)
}

pub fn apply(found: &Object, diff: &Diff) -> Object {
    patched(found, diff.patch(&found.metadata))
}

pub fn patched(found: &Object, patch: Value) -> Object {
    let mut value = json!(found);
    let patch: json_patch::Patch = serde_json::from_value(patch).unwrap();
    json_patch::patch(&mut value, &patch).unwrap();
    object(value)
}

/// The names of a list's elements.
pub fn names(list: &Value) -> impl Iterator<Item = &str> {
    list.elements().map(Json::name)
}
