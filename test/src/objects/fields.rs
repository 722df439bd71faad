//! Short ways to read and edit JSON. The in-memory tests use this file too.

use serde_json::Value;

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
        self.items()
            .iter()
            .find(|item| item[key] == value)
            .unwrap_or(&Value::Null)
    }

    fn names(&self) -> Vec<&str> {
        self.items()
            .iter()
            .map(|item| item["name"].text())
            .collect()
    }

    fn condition(&self, kind: &str) -> &Value {
        self["status"]["conditions"].item("type", kind)
    }

    fn container_status(&self, name: &str) -> &Value {
        [
            "containerStatuses",
            "initContainerStatuses",
            "ephemeralContainerStatuses",
        ]
        .iter()
        .map(|list| self["status"][list].item("name", name))
        .find(|status| !status.is_null())
        .unwrap_or(&Value::Null)
    }
}
