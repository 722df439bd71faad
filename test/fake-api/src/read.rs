//! Lists, and the form in which an object is shown.

use serde_json::{Value, json};

use crate::call::Call;
use crate::selector::Selector;
use crate::state::State;
use crate::{Status, remove};

const META: &str = "meta.k8s.io/v1";

/// An object whole, or as `PartialObjectMetadata`.
pub(crate) fn show(object: &Value, metadata_only: bool) -> Value {
    if metadata_only && object["kind"] != "Status" {
        json!({"apiVersion": META, "kind": "PartialObjectMetadata", "metadata": object["metadata"]})
    } else {
        object.clone()
    }
}

/// One page of a list. Every page shows the store as it was at the first. A page may hold fewer objects than were
/// asked for, and `longest_page` makes it so.
pub(crate) fn list(state: &State, call: &Call, longest_page: usize) -> Result<Value, Status> {
    let selector = Selector::of(call)?;
    let (version, resume_after) = match call.parameter("continue") {
        "" => (state.store.version(), None),
        token => serde_json::from_str(token).map_err(|_| Status::bad_request("continue key is not valid"))?,
    };
    let limit = call.number("limit")?.filter(|limit| *limit > 0).and_then(|limit| usize::try_from(limit).ok());
    let limit = limit.map_or(usize::MAX, |limit| limit.min(longest_page));

    let objects = state.store.as_of(call.resource.plural, version)?;
    let mut rest =
        objects.iter().filter(|(key, object)| Some(*key) > resume_after.as_ref() && selector.matches(object));
    let page: Vec<_> = rest.by_ref().take(limit).collect();

    let mut list = if call.metadata_only {
        json!({"apiVersion": META, "kind": "PartialObjectMetadataList"})
    } else {
        json!({"apiVersion": call.resource.api_version, "kind": format!("{}List", call.resource.kind)})
    };
    list["metadata"]["resourceVersion"] = version.to_string().into();
    if let Some(((key, _), _)) = page.last().zip(rest.next()) {
        list["metadata"]["continue"] = json!([version, key]).to_string().into();
    }
    let item = |object: &Value| {
        let mut item = show(object, call.metadata_only);
        if !call.metadata_only {
            remove(&mut item, "apiVersion");
            remove(&mut item, "kind");
        }
        item
    };
    list["items"] = page.into_iter().map(|(_, object)| item(object)).collect();
    Ok(list)
}
