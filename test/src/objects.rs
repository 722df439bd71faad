//! Short ways to write and read Kubernetes objects as JSON.

use serde_json::{Value, json};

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
    named(name, json!({"spec": {"containers": Value::Array(vec![container])}}))
}

/// A pod that answers HTTP on port 8080 with its name, and has that name as its label `app`.
pub fn server(name: &str) -> Value {
    let script = format!("echo {name} > /tmp/index.html; httpd -p 8080 -h /tmp; {IDLE}");
    pod(name, container("app", &script)).labelled(json!({"app": name}))
}

/// A Service from port 80 to port 8080, with `more` merged into its spec.
pub fn service(name: &str, more: Value) -> Value {
    named(name, json!({"spec": {"ports": [{"name": "http", "port": 80, "targetPort": 8080}]}})).with_spec(more)
}

/// A claim for 1 GiB of a storage class.
pub fn claim(name: &str, class: &str) -> Value {
    let resources = json!({"requests": {"storage": "1Gi"}});
    named(name, json!({"spec": {"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": resources}}))
}

/// A workload, such as a Deployment, of pods like `pod`. It selects them by all their labels.
pub fn workload(name: &str, pod: &Value) -> Value {
    let labels = &pod["metadata"]["labels"];
    let template = json!({"metadata": {"labels": labels}, "spec": pod["spec"]});
    named(name, json!({"spec": {"selector": {"matchLabels": labels}, "template": template}}))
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

/// Reading and extending JSON. As with indexing, whatever is absent reads as empty.
pub trait Fields {
    /// This value with `more` merged in: objects are merged, and anything else is replaced.
    #[must_use]
    fn with(self, more: Value) -> Value;

    /// This object with more labels.
    #[must_use]
    fn labelled(self, labels: Value) -> Value;

    /// This object with more annotations.
    #[must_use]
    fn annotated(self, annotations: Value) -> Value;

    /// This object with `more` merged into its spec.
    #[must_use]
    fn with_spec(self, more: Value) -> Value;

    /// The string that this value is.
    fn text(&self) -> &str;

    /// The array that this value is.
    fn items(&self) -> &[Value];

    /// The item of this array whose field `key` is `value`.
    fn item(&self, key: &str, value: &str) -> &Value;

    /// The names of the items of this array.
    fn names(&self) -> Vec<&str>;

    /// This object's condition of type `kind`.
    fn condition(&self, kind: &str) -> &Value;

    /// The status of this pod's container `name`, of whichever type it is.
    fn container_status(&self, name: &str) -> &Value;
}

impl Fields for Value {
    fn with(self, more: Value) -> Value {
        match (self, more) {
            (Value::Object(mut fields), Value::Object(more)) => {
                for (key, value) in more {
                    let merged = fields.remove(&key).unwrap_or_default().with(value);
                    fields.insert(key, merged);
                }
                Value::Object(fields)
            }
            (_, more) => more,
        }
    }

    fn labelled(mut self, labels: Value) -> Value {
        self["metadata"]["labels"] = self["metadata"]["labels"].take().with(labels);
        self
    }

    fn annotated(mut self, annotations: Value) -> Value {
        self["metadata"]["annotations"] = self["metadata"]["annotations"].take().with(annotations);
        self
    }

    fn with_spec(mut self, more: Value) -> Value {
        self["spec"] = self["spec"].take().with(more);
        self
    }

    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn item(&self, key: &str, value: &str) -> &Value {
        self.items().iter().find(|item| item[key] == value).unwrap_or(&Value::Null)
    }

    fn names(&self) -> Vec<&str> {
        self.items().iter().map(|item| item["name"].text()).collect()
    }

    fn condition(&self, kind: &str) -> &Value {
        self["status"]["conditions"].item("type", kind)
    }

    fn container_status(&self, name: &str) -> &Value {
        ["containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"]
            .iter()
            .map(|list| self["status"][list].item("name", name))
            .find(|status| !status.is_null())
            .unwrap_or(&Value::Null)
    }
}
