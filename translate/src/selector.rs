//! Label selectors. All of a tenant's namespaces share one on the host, so each selector gains a
//! scope.

use serde_json::{Value, json};

use crate::fields::{Json, Requirement, Selector};
use crate::metadata::selector_key;
use crate::{Config, Strings, marks};

/// Whether a `LabelSelector` matches these labels. Null matches nothing, and `{}` everything.
pub fn matches(selector: &Value, labels: &Strings) -> bool {
    !selector.is_null() && requirements(selector).all(|requirement| holds(&requirement, labels))
}

/// Whether these labels meet one requirement of a label selector or a node selector.
pub(crate) fn holds(requirement: &Value, labels: &Strings) -> bool {
    let found = labels.get(requirement[Requirement::key].text());
    let values = &requirement[Requirement::values];
    let is_listed = found.is_some_and(|found| values.elements().any(|value| value == found));
    let numbers = || {
        found?
            .parse::<i64>()
            .ok()
            .zip(values[0].text().parse::<i64>().ok())
    };
    match requirement[Requirement::operator].text() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => found.is_some(),
        "DoesNotExist" => found.is_none(),
        "Gt" => numbers().is_some_and(|(found, bound)| found > bound),
        "Lt" => numbers().is_some_and(|(found, bound)| found < bound),
        _ => false,
    }
}

/// Reads a selector as a query gives it, such as `app=web,tier in (a, b),!canary`.
pub fn parse(text: &str) -> Result<Value, String> {
    let mut depth = 0;
    let is_separator = |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    };
    let parts = text.split(is_separator).filter(|_| !text.trim().is_empty());
    let invalid = |part: &str| format!("{:?} is not a requirement of a selector", part.trim());
    let expressions: Result<Value, _> = parts
        .map(|part| parse_requirement(part.trim()).ok_or_else(|| invalid(part)))
        .collect();
    Ok(json!({"matchExpressions": expressions?}))
}

fn parse_requirement(text: &str) -> Option<Value> {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    let (is_negated, text) = text
        .strip_prefix('!')
        .map_or((false, text), |rest| (true, rest.trim_start()));
    let (key, rest) = text.split_at(text.find(|c| !is_in_word(c)).unwrap_or(text.len()));
    let rest = rest.trim_start();
    let operators = [
        ("==", "In"),
        ("=", "In"),
        ("!=", "NotIn"),
        (">", "Gt"),
        ("<", "Lt"),
        ("in", "In"),
        ("notin", "NotIn"),
    ];
    let (operator, values) = match operators
        .into_iter()
        .find(|(written, _)| rest.starts_with(written))
    {
        _ if rest.is_empty() => (
            if is_negated { "DoesNotExist" } else { "Exists" },
            Vec::new(),
        ),
        _ if is_negated => return None,
        Some((written @ ("in" | "notin"), operator)) => {
            let list = rest[written.len()..]
                .trim_start()
                .strip_prefix('(')?
                .strip_suffix(')')?;
            (operator, list.split(',').map(str::trim).collect())
        }
        found => {
            found.map(|(written, operator)| (operator, vec![rest[written.len()..].trim_start()]))?
        }
    };
    let is_sound = !key.is_empty() && values.iter().all(|value| value.chars().all(is_in_word));
    is_sound.then(|| requirement(key, operator, &values))
}

/// A selector's conditions, all as expressions.
pub(crate) fn requirements(selector: &Value) -> impl Iterator<Item = Value> {
    let labels = selector[Selector::matchLabels]
        .entries()
        .map(|(key, value)| requirement(key, "In", &[value.text()]));
    labels.chain(selector[Selector::matchExpressions].elements().cloned())
}

pub(crate) fn requirement(key: &str, operator: &str, values: &[impl AsRef<str>]) -> Value {
    json!({"key": key, "operator": operator, "values": values.iter().map(AsRef::as_ref).collect::<Vec<_>>()})
}

/// Has a selector choose host pods by the keys that their labels have there.
pub(crate) fn rename(selector: &mut Value) {
    if let Some(labels) = selector.lookup_mut(Selector::matchLabels) {
        rename_labels(labels);
    }
    for requirement in selector.items_mut(Selector::matchExpressions) {
        let key = selector_key(requirement[Requirement::key].text());
        requirement.set(Requirement::key, key);
    }
}

/// The same for a plain map of labels, as a Service has.
pub(crate) fn rename_labels(labels: &mut Value) {
    if let Value::Object(labels) = labels {
        *labels = std::mem::take(labels)
            .into_iter()
            .map(|(key, value)| (selector_key(&key), value))
            .collect();
    }
}

/// Turns a selector of virtual pods that also meet `more` into one of their copies. One that
/// matches nothing stays so.
pub(crate) fn scope(config: &Config, selector: &mut Value, more: impl IntoIterator<Item = Value>) {
    if !selector.is_null() {
        let expressions = selector[Selector::matchExpressions].list();
        expressions.push(requirement(
            marks::CLUSTER,
            "In",
            &[config.cluster.as_str()],
        ));
        expressions.extend(more);
        rename(selector);
    }
}

/// The condition that a pod is in one of these virtual namespaces.
pub(crate) fn in_namespaces(namespaces: &[impl AsRef<str>]) -> Value {
    requirement(marks::NAMESPACE, "In", namespaces)
}

#[test]
fn every_form_of_a_query_selects_as_in_kubernetes() {
    let labels = Strings::from([
        ("app".into(), "web".into()),
        ("example.com/rank".into(), "3".into()),
    ]);
    let selects = |text| matches(&parse(text).unwrap(), &labels);
    for text in [
        "",
        "app=web",
        "app == web",
        "app!=db",
        "tier!=db",
        "app",
        "! tier",
        "app in (db, web),app notin(db)",
        "example.com/rank>2",
    ] {
        assert!(selects(text), "{text}");
    }
    for text in [
        "app=db",
        "app=",
        "tier",
        "!app",
        "app notin (web,db)",
        "app,tier",
        "example.com/rank<3",
        "app>1",
    ] {
        assert!(!selects(text), "{text}");
    }
    for text in [
        "=web",
        "app in web",
        "app in (web",
        "app,,tier",
        "!app=web",
        "app=a b",
        "app web",
    ] {
        assert!(parse(text).is_err(), "{text}");
    }
}
