//! What the operator changes in everything that a tenant runs. These types are keys of the configuration file.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::json::Json;
use crate::{Strings, name, quantity};

/// Defines a part of the configuration file. Its doc comments are the reference and the schema's descriptions.
macro_rules! configuration {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Deserialize, Serialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        $item
    )*};
}

pub mod debug;
pub mod sync;

configuration! {
    /// The keys that have no flag.
    #[derive(Default)]
    #[serde(default, rename_all = "camelCase")]
    pub struct Shaping {
        /// Node labels that every pod selects. A pod that asks for another value of one is refused
        #[serde(deserialize_with = "or_empty")]
        pub node_selector: Strings,
        /// Tolerations that every pod gets
        #[serde(deserialize_with = "or_empty")]
        pub tolerations: Vec<Toleration>,
        /// The host priority class for each virtual one
        #[serde(deserialize_with = "or_empty")]
        pub priority_class_map: Strings,
        /// The host storage class for each virtual one
        #[serde(deserialize_with = "or_empty")]
        pub storage_class_map: Strings,
        /// Prefixes of images to replace, in debug containers and image volumes too. The first that matches applies
        #[serde(deserialize_with = "or_empty")]
        pub image_rewrites: Vec<ImageRewrite>,
        /// Host service accounts for pods to run as, for cloud identity. Their tokens are not mounted
        #[serde(deserialize_with = "or_empty")]
        pub service_accounts: Vec<Account>,
        /// Patches for new host pods, applied in order, before pod security is checked
        #[serde(deserialize_with = "or_empty")]
        pub patches: Vec<Patch>,
        /// What a virtual Node shows if podsyncer may not read the host's
        #[serde(deserialize_with = "or_empty")]
        pub assumed_nodes: AssumedNodes,
        /// The policy for debug containers
        #[serde(deserialize_with = "or_empty")]
        pub debug: debug::DebugPolicy,
        /// The kinds that are synced only if they are switched on here; see [More kinds](more-kinds.md)
        #[serde(deserialize_with = "or_empty")]
        pub sync: sync::Synced,
    }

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

/// A key whose entries are all commented out is null.
fn or_empty<'a, D: Deserializer<'a>, T: Deserialize<'a> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// A URL or a pattern would match no image, and nothing would say so.
fn image_prefix<'a, D: Deserializer<'a>>(from: D) -> Result<String, D::Error> {
    let text = String::deserialize(from)?;
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-:/@[]".contains(c);
    if text.is_empty() || text.contains("//") || !text.chars().all(is_allowed) {
        let cause = "must be the start of an image's name, such as docker.io, with no scheme or wildcard";
        return Err(D::Error::custom(format!("bad value {text:?}: {cause}")));
    }
    Ok(text)
}

fn is_label_value(text: &str) -> bool {
    let is_inner = |c: char| "-_.".contains(c);
    text.len() <= 63
        && text.chars().all(|c| c.is_ascii_alphanumeric() || is_inner(c))
        && text.trim_matches(is_inner) == text
}

impl Shaping {
    /// The first key with a value that the host would refuse or that could match nothing, and what is wrong with it.
    pub fn fault(&self) -> Option<(&'static str, String)> {
        if let Some(cause) = self.debug.fault() {
            return Some(("debug", cause));
        }
        if let Some(cause) = self.sync.fault() {
            return Some(("sync", cause));
        }
        let is_key = |key: &str| {
            key.split('/').count() <= 2
                && key.rsplit('/').next().is_some_and(|name| !name.is_empty() && is_label_value(name))
        };
        for (name, labels) in [("nodeSelector", &self.node_selector), ("assumedNodes", &self.assumed_nodes.labels)] {
            if let Some((key, value)) = labels.iter().find(|(key, value)| !is_key(key) || !is_label_value(value)) {
                return Some((name, format!("{key:?}: {value:?} is not a valid label")));
            }
        }
        let mut capacity = self.assumed_nodes.capacity.iter();
        if let Some((key, value)) = capacity.find(|(key, value)| !is_key(key) || !quantity::is_positive(value)) {
            return Some((
                "assumedNodes",
                format!("{key:?}: {value:?} is not an amount of a resource, such as 8 or 32Gi"),
            ));
        }
        for (key, map) in [("priorityClassMap", &self.priority_class_map), ("storageClassMap", &self.storage_class_map)]
        {
            if let Some(class) = map.values().find(|class| class.split('.').any(|part| name::label(part).is_err())) {
                return Some((key, format!("{class:?} is not a valid name of a class")));
            }
        }
        let is_unsound = |it: &Toleration| match it.operator {
            Some(TolerationOperator::Exists) => it.value.as_ref().is_some_and(|value| !value.is_empty()),
            _ => it.key.as_ref().is_none_or(String::is_empty),
        };
        if self.tolerations.iter().any(is_unsound) {
            let cause = "one with the operator Exists takes no value, and any other needs a key";
            return Some(("tolerations", cause.into()));
        }
        let is_unsound = |it: &Requirement| {
            it.values.is_empty() == matches!(it.operator, SelectorOperator::In | SelectorOperator::NotIn)
        };
        let mut requirements = self.patches.iter().flat_map(|patch| &patch.selector.match_expressions);
        requirements
            .any(is_unsound)
            .then(|| ("patches", "In and NotIn need values, and the other operators take none".into()))
    }

    /// The names of its fields in the file.
    pub fn keys() -> Vec<String> {
        serde_json::json!(Self::default()).entries().map(|(key, _)| key.clone()).collect()
    }
}
