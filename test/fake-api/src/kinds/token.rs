//! The `token` subresource of a service account.

use std::sync::Arc;

use serde_json::json;

use crate::call::Call;
use crate::state::State;
use crate::write::Outcome;
use crate::{Status, text};

pub(crate) fn issue(state: &mut State, call: &Call) -> Outcome {
    state.find(call)?;
    let spec = &call.body["spec"];
    let bound = &call.body["spec"]["boundObjectRef"];
    if let Some(pods) = state
        .resources
        .get("pods")
        .filter(|_| bound["kind"] == "Pod")
    {
        let name = text(&bound["name"]);
        let uid = text(&bound["uid"]);
        let pod = state
            .store
            .get(pods.plural, &call.namespace, name)
            .ok_or_else(|| Status::not_found(pods, name))?;
        if !uid.is_empty() && pod["metadata"]["uid"] != uid {
            let why = format!(
                "the UID in the bound object reference ({uid}) does not match the UID in record"
            );
            return Err(Status::conflict(pods, name, &why));
        }
    }
    let expires = state.timestamp(spec["expirationSeconds"].as_i64().unwrap_or(3600));
    let status =
        json!({"token": format!("token-{:x}", state.rng.u64(..)), "expirationTimestamp": expires});
    let metadata = json!({"name": call.name, "namespace": call.namespace});
    Ok(Arc::new(json!({
        "apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest",
        "metadata": metadata, "spec": spec, "status": status,
    })))
}
