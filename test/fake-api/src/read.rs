//! Lists, and the form in which an object is shown. Nothing is cloned on its way out, since a
//! simulation spends much of its time here.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::Status;
use crate::call::Call;
use crate::selector::Selector;
use crate::state::State;

const META: &str = "meta.k8s.io/v1";
static PARTIAL: LazyLock<Value> =
    LazyLock::new(|| json!({"apiVersion": META, "kind": "PartialObjectMetadata"}));

/// The top-level fields of an object, ready to be serialized.
type Fields<'a> = BTreeMap<&'a str, &'a Value>;

fn fields(object: &Value) -> Fields<'_> {
    object
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, value)| (name.as_str(), value))
        .collect()
}

fn shown(object: &Value, metadata_only: bool) -> Fields<'_> {
    if !metadata_only || object["kind"] == "Status" {
        return fields(object);
    }
    let mut partial = fields(&PARTIAL);
    partial.insert("metadata", &object["metadata"]);
    partial
}

/// An object whole, or as `PartialObjectMetadata`.
pub(crate) fn show(object: &Value, metadata_only: bool) -> String {
    // Only a map with keys that aren't strings can fail to serialize, and JSON has none.
    serde_json::to_string(&shown(object, metadata_only)).unwrap_or_default()
}

/// One page of a list. Every page shows the store as it was at the first. A page may hold fewer
/// objects than were asked for, and `longest_page` makes it so.
pub(crate) fn list(state: &State, call: &Call, longest_page: usize) -> Result<String, Status> {
    let selector = Selector::of(call)?;
    let (version, resume_after) = match call.parameter("continue") {
        "" => (state.store.version(), None),
        token => serde_json::from_str(token)
            .map_err(|_| Status::bad_request("continue key is not valid"))?,
    };
    let limit = call
        .number("limit")?
        .filter(|limit| *limit > 0)
        .and_then(|limit| usize::try_from(limit).ok());
    let limit = limit.map_or(usize::MAX, |limit| limit.min(longest_page));

    let objects = state.store.as_of(call.resource.plural, version)?;
    let mut rest = objects
        .iter()
        .filter(|(key, object)| Some(*key) > resume_after.as_ref() && selector.matches(object));
    let page: Vec<_> = rest.by_ref().take(limit).collect();

    let mut metadata = json!({"resourceVersion": version.to_string()});
    if let Some(((key, _), _)) = page.last().zip(rest.next()) {
        metadata["continue"] = json!([version, key]).to_string().into();
    }
    let mut items: Vec<_> = page
        .iter()
        .map(|(_, object)| shown(object, call.metadata_only))
        .collect();
    for item in items.iter_mut().filter(|_| !call.metadata_only) {
        item.remove("apiVersion");
        item.remove("kind");
    }
    let items = serde_json::to_string(&items).unwrap_or_default();
    let api_version = if call.metadata_only {
        META
    } else {
        call.resource.api_version
    };
    let kind = if call.metadata_only {
        "PartialObjectMetadata"
    } else {
        call.resource.kind
    };
    Ok(format!(
        r#"{{"apiVersion":"{api_version}","kind":"{kind}List","metadata":{metadata},"items":{items}}}"#
    ))
}
