//! Paths into a custom resource's spec. One passes through any list on its way, and `*` stands for
//! every key of a map.

use serde_json::Value;

use crate::Refusal;
use crate::json::Json;

/// The steps after `spec`. A list may be marked as `users[]` or `users[*]`, and need not be.
pub fn steps(path: &str) -> Vec<&str> {
    path.split('.')
        .skip(1)
        .map(|step| step.trim_end_matches("[]").trim_end_matches("[*]"))
        .collect()
}

/// Calls `visitor` on each value at a path that is neither null nor a list.
pub fn visit(
    value: &mut Value,
    steps: &[&str],
    visitor: &mut impl FnMut(&mut Value) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    match (value, steps) {
        (Value::Null, _) => Ok(()),
        (Value::Array(items), _) => {
            let steps = steps.strip_prefix(&["*"]).unwrap_or(steps);
            items
                .iter_mut()
                .try_for_each(|item| visit(item, steps, visitor))
        }
        (value, []) => visitor(value),
        (Value::Object(fields), [step, rest @ ..]) => {
            // Many operators parse JSON without regard to case, where the schema keeps unknown
            // fields.
            let mut chosen = fields
                .iter_mut()
                .filter(|(name, _)| *step == "*" || name.eq_ignore_ascii_case(step));
            chosen.try_for_each(|(_, field)| visit(field, rest, visitor))
        }
        _ => Ok(()),
    }
}

/// The path of the first value that is set and lies under none of the `allowed` paths.
pub fn first_outside(value: &Value, at: &str, allowed: &[Vec<&str>]) -> Option<String> {
    if value.is_null() || allowed.iter().any(Vec::is_empty) {
        return None;
    } else if let Value::Array(items) = value {
        let allowed: Vec<_> = allowed
            .iter()
            .map(|path| path.strip_prefix(&["*"]).unwrap_or(path).to_vec())
            .collect();
        return items
            .iter()
            .find_map(|item| first_outside(item, at, &allowed));
    } else if !value.is_object() {
        return Some(at.into());
    }
    value
        .entries()
        .filter(|(_, field)| !field.is_null())
        .find_map(|(name, field)| {
            let inner: Vec<_> = allowed
                .iter()
                .filter(|path| path[0] == name || path[0] == "*")
                .map(|path| path[1..].to_vec())
                .collect();
            let at = format!("{at}.{name}");
            if inner.is_empty() {
                Some(at)
            } else {
                first_outside(field, &at, &inner)
            }
        })
}

/// Whether one path leads through the other.
pub fn overlap(one: &[&str], other: &[&str]) -> bool {
    let named = |path: &[&str]| {
        path.iter()
            .filter(|step| **step != "*")
            .map(|step| (*step).to_owned())
            .collect::<Vec<_>>()
    };
    named(one).iter().zip(named(other)).all(|(a, b)| *a == b)
}

/// The path of every field in an OpenAPI schema, each before those inside it.
pub fn in_schema(schema: &Value, at: &str) -> Vec<String> {
    let mut paths = Vec::new();
    for (name, field) in schema["properties"].entries() {
        paths.push(format!("{at}.{name}"));
        paths.extend(in_schema(field, &format!("{at}.{name}")));
    }
    paths.extend(
        schema
            .lookup("items")
            .into_iter()
            .flat_map(|items| in_schema(items, at)),
    );
    paths.extend(
        schema
            .lookup("additionalProperties")
            .into_iter()
            .flat_map(|values| in_schema(values, &format!("{at}.*"))),
    );
    paths
}
