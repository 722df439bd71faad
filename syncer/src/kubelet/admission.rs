//! The HTTP side of the admission webhooks. A call has no credentials: knowing the path is the proof.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::StatusCode;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tracing::debug;
use translate::Refusal;
use translate::admission::Request;
use translate::json::Json;

use super::{Denial, MAX_BODY_BYTES};
use crate::cluster::JSON;
use crate::context::Context;
use crate::reconcile::{self, Error, Webhook};
use crate::server::{self, Response};

const BODY_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);

/// The webhook that has this path, if either does.
pub fn webhook_at(cx: &Context, path: &str) -> Option<Webhook> {
    cx.loaded.get()?;
    // Digests are compared, so that the time taken tells nothing of the path.
    let is_at = |webhook: &Webhook| webhook.path(cx).is_some_and(|its| Sha256::digest(its) == Sha256::digest(path));
    [Webhook::Addresses, Webhook::Policy].into_iter().find(is_at)
}

pub async fn answer(cx: &Arc<Context>, webhook: Webhook, body: Incoming) -> Result<Response, Denial> {
    let body = tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await;
    let body = body.map_err(|_| Denial::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time"))?;
    let mut review: Value = serde_json::from_slice(&body.map_err(|_| Denial::too_large())?.to_bytes())
        .map_err(|error| Denial::new(StatusCode::BAD_REQUEST, format!("the body is not JSON: {error}")))?;
    let request = review.remove("request");
    let mut response = json!({"uid": request["uid"], "allowed": true});
    let warnings = match webhook {
        Webhook::Addresses => reserve(cx.clone(), request, &mut response).await,
        Webhook::Policy => validate(cx, &request, &mut response).await,
    };
    // An API server drops a warning that has a control character.
    response.set("warnings", warnings.iter().map(|it| it.message.replace(char::is_control, " ")).collect::<Vec<_>>());
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    Ok(server::full(StatusCode::OK, JSON, review.to_string()))
}

async fn reserve(cx: Arc<Context>, request: Value, response: &mut Value) -> Vec<Refusal> {
    // A task of its own, so that a caller who hangs up does not cut a reservation short.
    match tokio::spawn(async move { reconcile::admit(&cx, &request).await }).await {
        Ok(Ok(Some(patch))) => {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = STANDARD.encode(patch.to_string()).into();
            Vec::new()
        }
        Ok(Err(obstacle)) => vec![obstacle],
        _ => Vec::new(),
    }
}

async fn validate(cx: &Context, request: &Value, response: &mut Value) -> Vec<Refusal> {
    let Some(request) = Request::read(request) else { return Vec::new() };
    match reconcile::review(cx, &request).await {
        Ok(warnings) => return warnings,
        Err(Error::Refused(refusal)) => {
            cx.metrics.error("policy");
            response["allowed"] = false.into();
            response["status"] = json!({"code": 403, "reason": "Forbidden", "message": refusal.message});
        }
        Err(error) => debug!(%error, "could not review a request, and let it pass"),
    }
    Vec::new()
}
