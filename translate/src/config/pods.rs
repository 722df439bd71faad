//! The parts of the configuration file by which the operator changes what a tenant runs.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::or_empty;
use crate::Strings;

configuration! {
    /// What is true of every host Node.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct AssumedNodes {
        /// Labels, besides the hostname, the operating system and podsyncer's own architecture, which this can override
        #[serde(deserialize_with = "or_empty")]
        pub labels: Strings,
        /// Capacity, over the default of 64 CPUs, 256Gi of memory, 500Gi of ephemeral storage and 110 pods
        #[serde(deserialize_with = "or_empty")]
        #[cfg_attr(feature = "schema", schemars(with = "Map<String, Value>"))]
        pub capacity: Strings,
    }

    /// A toleration, as in a pod.
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    pub struct Toleration {
        #[serde(skip_serializing_if = "Option::is_none")]
        key: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        operator: Option<TolerationOperator>,
        #[serde(skip_serializing_if = "Option::is_none")]
        value: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        effect: Option<Effect>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[expect(clippy::struct_field_names, reason = "it is the name in a pod")]
        toleration_seconds: Option<i64>,
    }

    enum TolerationOperator { Equal, Exists }

    enum Effect { NoSchedule, PreferNoSchedule, NoExecute }

    /// One prefix of images and its replacement.
    #[serde(deny_unknown_fields)]
    pub struct ImageRewrite {
        /// A registry, repository or image, such as docker.io. `nginx` counts as `docker.io/library/nginx`
        #[serde(deserialize_with = "image_prefix")]
        pub from: String,
        /// What takes its place
        #[serde(deserialize_with = "image_prefix")]
        pub to: String,
    }

    /// A virtual service account and the host's that stands for it.
    #[serde(deny_unknown_fields)]
    pub struct Account {
        /// The virtual namespace
        pub namespace: String,
        /// The virtual service account
        pub name: String,
        /// The service account in the host namespace
        pub host: String,
    }

    /// A change to some host pods.
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    pub struct Patch {
        /// The virtual namespaces whose pods it applies to; all if empty
        #[serde(default)]
        pub namespaces: Vec<String>,
        /// The labels of the virtual pods that it applies to
        #[serde(default)]
        pub selector: Selector,
        /// A JSON Merge Patch (RFC 7386), which replaces lists whole
        #[serde(default)]
        pub merge: Map<String, Value>,
        /// A JSON Patch (RFC 6902), applied after `merge`
        #[serde(default)]
        #[cfg_attr(feature = "schema", schemars(with = "Vec<Map<String, Value>>"))]
        pub json_patch: json_patch::Patch,
    }

    /// A label selector, as in a Deployment.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
    pub struct Selector {
        match_labels: Strings,
        match_expressions: Vec<Requirement>,
    }

    #[serde(deny_unknown_fields)]
    struct Requirement {
        key: String,
        operator: SelectorOperator,
        #[serde(default)]
        values: Vec<String>,
    }

    enum SelectorOperator { In, NotIn, Exists, DoesNotExist }
}

impl Toleration {
    pub(crate) fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    pub(super) fn is_sound(&self) -> bool {
        match self.operator {
            Some(TolerationOperator::Exists) => self.value.as_ref().is_none_or(String::is_empty),
            _ => self.key.as_ref().is_some_and(|key| !key.is_empty()),
        }
    }
}

impl Selector {
    pub(super) fn is_sound(&self) -> bool {
        self.match_expressions.iter().all(|requirement| {
            let needs_values = matches!(
                requirement.operator,
                SelectorOperator::In | SelectorOperator::NotIn
            );
            requirement.values.is_empty() != needs_values
        })
    }
}

/// A URL or a pattern would match no image, and nothing would say so.
fn image_prefix<'a, D: Deserializer<'a>>(from: D) -> Result<String, D::Error> {
    let text = String::deserialize(from)?;
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-:/@[]".contains(c);
    if text.is_empty() || text.contains("//") || !text.chars().all(is_allowed) {
        let cause =
            "must be the start of an image's name, such as docker.io, with no scheme or wildcard";
        return Err(D::Error::custom(format!("bad value {text:?}: {cause}")));
    }
    Ok(text)
}
