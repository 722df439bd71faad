//! Tells what podsyncer sent in a copy from what the host added, so that an update keeps the
//! additions.
//!
//! A copy carries an outline of what was last sent: the keys of its maps, and its lists in full. It
//! holds no other value, and so none of a Secret's. As with `kubectl apply`, a key that is in the
//! outline and no longer wanted is the tenant's removal, and one that is in neither is the host's.

use serde_json::{Map, Value};

use crate::diff::{self, Diff};
use crate::json::Json;
use crate::{Meta, Object, marks};

/// A copy with a longer outline gets none, and is updated whole.
const LONGEST: usize = 64 * 1024;
/// An API server allows 256 KiB for all of an object's annotations. The rest is left to the host.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/staging/src/k8s.io/apimachinery/pkg/api/validation/objectmeta.go>
const ROOM: usize = 248 * 1024;
/// A longer list is updated whole, since pairing up its elements takes quadratic time.
const MOST_ELEMENTS: usize = 1000;

/// Puts the outline of these fields of `wanted` in `meta`.
pub fn record(fields: &[&str], wanted: &Object, meta: &mut Meta) {
    meta.annotations.remove(marks::SENT_FIELDS);
    let outline = outline_of(
        fields
            .iter()
            .map(|field| (*field, wanted.at(field)))
            .collect(),
    )
    .to_string();
    let used: usize = meta
        .annotations
        .iter()
        .map(|(key, value)| key.len() + value.len())
        .sum();
    if outline.len() <= LONGEST.min(ROOM.saturating_sub(used)) {
        meta.annotate(marks::SENT_FIELDS, outline);
    }
}

/// Whether a change would only put an outline on record.
pub fn is_only_record(diff: &Diff) -> bool {
    diff.pointers()
        .all(|pointer| pointer == diff::pointer("annotations", marks::SENT_FIELDS))
}

fn outline_of(entries: Vec<(&str, &Value)>) -> Value {
    let outline = |value: &Value| match value {
        Value::Object(fields) => outline_of(
            fields
                .iter()
                .map(|(key, value)| (key.as_str(), value))
                .collect(),
        ),
        Value::Array(_) => value.clone(),
        _ => 0.into(),
    };
    entries
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key, outline(value)))
        .collect()
}

/// What was last sent in a copy. If it has no record, all that it has counts as sent.
#[derive(Default)]
pub struct Sent(Option<Value>);

impl Sent {
    /// Reads a copy's record.
    pub fn of(copy: &Meta) -> Self {
        Self(
            copy.annotation(marks::SENT_FIELDS)
                .and_then(|outline| serde_json::from_str(outline).ok()),
        )
    }

    /// The value that a field should have: the `wanted` one, with the host's additions to what was
    /// `found`.
    pub fn merge(&self, field: &str, wanted: &Value, found: &Value) -> Value {
        let Some(outline) = &self.0 else {
            return wanted.clone();
        };
        if !(wanted.is_null() && found.is_object()) {
            return merge(&outline[field], wanted, found);
        }
        // The host's keys in `data` stay when the tenant removes its last one.
        let left = merge(&outline[field], &Map::new().into(), found);
        if left.is_blank() { Value::Null } else { left }
    }

    /// The value that was `found` in a field, without the host's additions.
    pub fn part(&self, field: &str, found: &Value) -> Value {
        self.0
            .as_ref()
            .map_or_else(|| found.clone(), |outline| part(&outline[field], found))
    }
}

fn part(sent: &Value, found: &Value) -> Value {
    match sent {
        Value::Object(fields) => fields
            .iter()
            .map(|(key, sent)| (key, part(sent, &found[key])))
            .collect(),
        Value::Null | Value::Array(_) => sent.clone(),
        _ => found.clone(),
    }
}

fn merge(sent: &Value, wanted: &Value, found: &Value) -> Value {
    match (sent, wanted, found) {
        (Value::Null, Value::Null, _) => found.clone(),
        (_, Value::Object(asked), Value::Object(there)) => {
            let mut merged = asked.clone();
            for (key, found) in there {
                match merge(&sent[key], &wanted[key], found) {
                    Value::Null => {}
                    value => drop(merged.insert(key.clone(), value)),
                }
            }
            merged.into()
        }
        // A list that the tenant begins to set replaces the host's, which is most likely a default.
        (Value::Array(sent), Value::Array(_) | Value::Null, Value::Array(found)) => {
            merge_lists(sent, wanted.items(), found)
                .filter(|merged| !merged.is_empty())
                .map_or(wanted.clone(), Value::from)
        }
        _ => wanted.clone(),
    }
}

/// None if the host has added nothing. None too if it has changed or removed an element, since what
/// it has in that one's place is no addition.
fn merge_lists(sent: &[Value], wanted: &[Value], found: &[Value]) -> Option<Vec<Value>> {
    if sent == found || wanted.len().max(found.len()) > MOST_ELEMENTS {
        return None;
    }
    let places: Vec<usize> = pair_up(sent, found, &[Value::eq, is_within])
        .into_iter()
        .collect::<Option<_>>()?;
    let has_same_name =
        |wanted: &Value, sent: &Value| wanted.is_object() && wanted.name() == sent.name();
    let earlier = pair_up(wanted, sent, &[Value::eq, has_same_name]);
    let update = |(wanted, earlier): (&Value, Option<usize>)| match earlier {
        Some(index) => merge(&sent[index], wanted, &found[places[index]]),
        None => wanted.clone(),
    };
    let mut merged: Vec<Value> = wanted.iter().zip(earlier).map(update).collect();
    for (place, added) in found
        .iter()
        .enumerate()
        .filter(|(place, _)| !places.contains(place))
    {
        // The tenant may have added the same.
        if !wanted.contains(added) || sent.contains(added) {
            merged.insert(place.min(merged.len()), added.clone());
        }
    }
    Some(merged)
}

/// For each of `items`, the index of a different one of `others`: the first that passes the
/// earliest possible test.
fn pair_up(
    items: &[Value],
    others: &[Value],
    tests: &[fn(&Value, &Value) -> bool],
) -> Vec<Option<usize>> {
    let mut pairs = vec![None; items.len()];
    let mut free: Vec<usize> = (0..others.len()).collect();
    for test in tests {
        for (item, pair) in items
            .iter()
            .zip(&mut pairs)
            .filter(|(_, pair)| pair.is_none())
        {
            *pair = free
                .iter()
                .position(|index| test(item, &others[*index]))
                .map(|at| free.remove(at));
        }
    }
    pairs
}

/// Whether `found` is `sent` with only additions.
fn is_within(sent: &Value, found: &Value) -> bool {
    match sent {
        Value::Object(fields) if found.is_object() => fields
            .iter()
            .all(|(key, sent)| is_within(sent, &found[key])),
        Value::Array(items) if found.is_array() => {
            pair_up(items, found.items(), &[Value::eq, is_within])
                .iter()
                .all(Option::is_some)
        }
        _ => sent.is_null() || crate::json::same(sent, found),
    }
}

#[cfg(test)]
mod tests;
