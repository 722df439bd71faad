//! Which objects a list or a watch is about: its namespace, label selector and field selector.

use serde_json::Value;

use crate::call::Call;
use crate::{Status, text};

/// One term of a selector.
struct Requirement {
    key: String,
    /// None asks only that the key exists.
    values: Option<Vec<String>>,
    is_negated: bool,
}

impl Requirement {
    fn parse(term: &str) -> Self {
        let new = |key: &str, values: Option<&str>, is_negated| {
            let split = |list: &str| {
                list.trim_matches(['(', ')', ' '])
                    .split(',')
                    .map(|it| it.trim().into())
                    .collect()
            };
            Self {
                key: key.trim().into(),
                values: values.map(split),
                is_negated,
            }
        };
        let operators = [
            ("!=", true),
            ("==", false),
            ("=", false),
            (" notin ", true),
            (" in ", false),
        ];
        let binary = operators.into_iter().find_map(|(operator, is_negated)| {
            term.split_once(operator)
                .map(|(key, values)| new(key, Some(values), is_negated))
        });
        binary.unwrap_or_else(|| new(term.trim_start_matches('!'), None, term.starts_with('!')))
    }

    fn accepts(&self, found: Option<&str>) -> bool {
        let is_listed = |found| {
            self.values
                .as_ref()
                .is_none_or(|values| values.iter().any(|value| value == found))
        };
        found.is_some_and(is_listed) != self.is_negated
    }
}

fn requirements(selector: &str) -> Vec<Requirement> {
    let mut in_set = false;
    let ends_term = |character| {
        in_set = (in_set || character == '(') && character != ')';
        character == ',' && !in_set
    };
    selector
        .split(ends_term)
        .map(str::trim)
        .filter(|term| !term.is_empty())
        .map(Requirement::parse)
        .collect()
}

/// A real server indexes only a few fields, and refuses the others.
fn is_selectable(kind: &str, field: &str) -> bool {
    matches!(
        (kind, field),
        (_, "metadata.name" | "metadata.namespace")
            | (
                "Pod",
                "spec.nodeName" | "status.phase" | "status.podIP" | "spec.serviceAccountName"
            )
            | ("Secret" | "Event", "type")
            | (
                "Event",
                "reason" | "involvedObject.kind" | "involvedObject.name" | "involvedObject.uid"
            )
    )
}

pub(crate) struct Selector {
    namespace: String,
    labels: Vec<Requirement>,
    fields: Vec<Requirement>,
}

impl Selector {
    pub fn of(call: &Call) -> Result<Self, Status> {
        let fields = requirements(call.parameter("fieldSelector"));
        if let Some(unknown) = fields
            .iter()
            .find(|field| !is_selectable(call.resource.kind, &field.key))
        {
            return Err(Status::bad_request(format!(
                "field label not supported: {}",
                unknown.key
            )));
        }
        Ok(Self {
            namespace: call.namespace.clone(),
            labels: requirements(call.parameter("labelSelector")),
            fields,
        })
    }

    pub fn matches(&self, object: &Value) -> bool {
        let metadata = &object["metadata"];
        let field = |path: &str| text(path.split('.').fold(object, |value, name| &value[name]));
        (self.namespace.is_empty() || metadata["namespace"] == self.namespace)
            && self
                .labels
                .iter()
                .all(|it| it.accepts(metadata["labels"][&it.key].as_str()))
            && self
                .fields
                .iter()
                .all(|it| it.accepts(Some(field(&it.key))))
    }
}
