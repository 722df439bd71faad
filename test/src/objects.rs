//! Short ways to write and read Kubernetes objects as JSON.

mod fields;

use serde_json::{Value, json};

pub use self::fields::Fields;
use crate::image::IMAGE;

/// A script that does nothing, and ends promptly on SIGTERM.
pub const IDLE: &str = "trap 'exit 0' TERM; sleep 86400 & wait";

/// A container of the lab's image that runs a shell script.
pub fn container(name: &str, script: &str) -> Value {
    json!({"name": name, "image": IMAGE, "command": ["sh", "-c", script]})
}

/// The container `app`, which does nothing.
pub fn app() -> Value {
    container("app", IDLE)
}

/// A pod with one container.
pub fn pod(name: &str, container: Value) -> Value {
    named(
        name,
        json!({"spec": {"containers": Value::Array(vec![container])}}),
    )
}

/// A pod that answers HTTP on port 8080 with its name, and has that name as its label `app`.
pub fn server(name: &str) -> Value {
    let script = format!("echo {name} > /tmp/index.html; httpd -p 8080 -h /tmp; {IDLE}");
    pod(name, container("app", &script)).labelled(json!({"app": name}))
}

/// A Service from port 80 to port 8080, with `more` merged into its spec.
pub fn service(name: &str, more: Value) -> Value {
    named(
        name,
        json!({"spec": {"ports": [{"name": "http", "port": 80, "targetPort": 8080}]}}),
    )
    .with_spec(more)
}

/// A claim for 1 GiB of a storage class.
pub fn claim(name: &str, class: &str) -> Value {
    let resources = json!({"requests": {"storage": "1Gi"}});
    named(
        name,
        json!({"spec": {"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": resources}}),
    )
}

/// A workload, such as a Deployment, of pods like `pod`. It selects them by all their labels.
pub fn workload(name: &str, pod: &Value) -> Value {
    let labels = &pod["metadata"]["labels"];
    let template = json!({"metadata": {"labels": labels}, "spec": pod["spec"]});
    named(
        name,
        json!({"spec": {"selector": {"matchLabels": labels}, "template": template}}),
    )
}

/// `object`, with a name.
pub fn named(name: &str, object: Value) -> Value {
    object.with(json!({"metadata": {"name": name}}))
}

/// A container's security context that passes the restricted level.
pub fn restricted(user: u32) -> Value {
    json!({"securityContext": {
        "runAsNonRoot": true, "runAsUser": user, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    }})
}

/// An environment variable from the downward API.
pub fn field_variable(name: &str, path: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}})
}
