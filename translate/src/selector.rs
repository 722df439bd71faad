//! Label selectors. All of a tenant's namespaces share one on the host, so each selector gains a scope.

use serde_json::{Value, json};

use crate::fields::{Json, Requirement, Selector};
use crate::{Settings, Strings, marks};

/// Whether a `LabelSelector` matches these labels. Null matches nothing, and `{}` everything.
pub fn matches(selector: &Value, labels: &Strings) -> bool {
    let holds = |requirement: &Value| {
        let (found, values) = (labels.get(requirement[Requirement::key].text()), &requirement[Requirement::values]);
        let is_listed = found.is_some_and(|found| values.elements().any(|value| value == found));
        match requirement[Requirement::operator].text() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => found.is_some(),
            "DoesNotExist" => found.is_none(),
            _ => false,
        }
    };
    !selector.is_null() && requirements(selector).all(|requirement| holds(&requirement))
}

/// A selector's conditions, all as expressions.
pub(crate) fn requirements(selector: &Value) -> impl Iterator<Item = Value> {
    let labels = selector[Selector::matchLabels].entries().map(|(key, value)| requirement(key, "In", &[value.text()]));
    labels.chain(selector[Selector::matchExpressions].elements().cloned())
}

pub(crate) fn requirement(key: &str, operator: &str, values: &[impl AsRef<str>]) -> Value {
    json!({"key": key, "operator": operator, "values": values.iter().map(AsRef::as_ref).collect::<Vec<_>>()})
}

/// Narrows a selector to this cluster's pods that also meet `more`. One that matches nothing stays so.
pub(crate) fn scope(settings: &Settings, selector: &mut Value, more: impl IntoIterator<Item = Value>) {
    if !selector.is_null() {
        let expressions = selector[Selector::matchExpressions].list();
        expressions.push(requirement(marks::CLUSTER, "In", &[settings.cluster.as_str()]));
        expressions.extend(more);
    }
}

/// The condition that a pod is in one of these virtual namespaces.
pub(crate) fn in_namespaces(namespaces: &[impl AsRef<str>]) -> Value {
    requirement(marks::NAMESPACE, "In", namespaces)
}
