//! The three kinds of patch.

use serde_json::{Map, Value};

use crate::{Status, items};

#[derive(Clone, Copy)]
pub(crate) enum Type {
    Json,
    Merge,
    Strategic,
}

impl Type {
    pub fn of(content_type: &str) -> Option<Self> {
        match content_type {
            "application/json-patch+json" => Some(Self::Json),
            "application/merge-patch+json" => Some(Self::Merge),
            "application/strategic-merge-patch+json" => Some(Self::Strategic),
            _ => None,
        }
    }

    pub fn apply(self, object: &mut Value, patch: &Value) -> Result<(), Status> {
        match self {
            Self::Json => {
                let operations: json_patch::Patch = serde_json::from_value(patch.clone())
                    .map_err(|error| Status::bad_request(error.to_string()))?;
                json_patch::patch(object, &operations).map_err(|_| Status::failed_json_patch())?;
            }
            Self::Merge => json_patch::merge(object, patch),
            Self::Strategic => merge(object, patch),
        }
        Ok(())
    }
}

/// The key by which a list of this name is merged. Other lists are replaced.
fn merge_key(list: &str) -> Option<&'static str> {
    match list {
        "conditions" => Some("type"),
        "ownerReferences" => Some("uid"),
        "podIPs" | "hostIPs" => Some("ip"),
        "containers" | "initContainers" | "ephemeralContainers" | "volumes" | "env" => Some("name"),
        _ => None,
    }
}

fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else {
        return target.clone_from(patch);
    };
    let mut fields = match target.take() {
        Value::Object(fields) if patch["$patch"] != "replace" => fields,
        _ => Map::new(),
    };
    for (name, change) in changes.iter().filter(|(name, _)| !name.starts_with('$')) {
        let field = fields.entry(name).or_insert(Value::Null);
        match (change, merge_key(name)) {
            (Value::Null, _) => drop(fields.remove(name)),
            (Value::Array(elements), Some(key)) => {
                let order = items(&patch[format!("$setElementOrder/{name}")]);
                *field = merge_list(items(field), elements, key, order).into();
            }
            _ => merge(field, change),
        }
    }
    *target = fields.into();
}

fn merge_list(found: &[Value], changes: &[Value], key: &str, order: &[Value]) -> Vec<Value> {
    let is_replaced = changes.iter().any(|change| change["$patch"] == "replace");
    let mut list = if is_replaced {
        Vec::new()
    } else {
        found.to_vec()
    };
    let mut added = 0;
    for change in changes
        .iter()
        .filter(|change| change["$patch"] != "replace")
    {
        if change["$patch"] == "delete" {
            list.retain(|element| element[key] != change[key]);
        } else if let Some(element) = list.iter_mut().find(|element| element[key] == change[key]) {
            merge(element, change);
        } else {
            // Unless it is given an order, a real server puts new elements first.
            list.insert(added.min(list.len()), change.clone());
            added += 1;
        }
    }
    list.sort_by_key(|element| order.iter().position(|listed| listed[key] == element[key]));
    list
}
