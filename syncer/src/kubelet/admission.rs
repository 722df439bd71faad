//! The HTTP side of the Service webhook. The call has no credentials: knowing the path is the proof.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::StatusCode;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tracing::debug;

use super::{Denial, MAX_BODY_BYTES};
use crate::cluster::JSON;
use crate::context::Context;
use crate::reconcile;
use crate::server::{self, Response};

const BODY_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);

pub fn is_for_us(cx: &Context, path: &str) -> bool {
    // Digests are compared, so that the time taken tells nothing of the path.
    cx.loaded.get().is_some() && Sha256::digest(path) == Sha256::digest(cx.identity.webhook_path())
}

pub async fn answer(cx: &std::sync::Arc<Context>, body: Incoming) -> Result<Response, Denial> {
    let body = tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await;
    let body = body.map_err(|_| Denial::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time"))?;
    let review: Value = serde_json::from_slice(&body.map_err(|_| Denial::too_large())?.to_bytes())
        .map_err(|error| Denial::new(StatusCode::BAD_REQUEST, format!("the body is not JSON: {error}")))?;

    let mut response = json!({"uid": review["request"]["uid"], "allowed": true});
    // A task of its own, so that a caller who hangs up does not cut a reservation short.
    let cx = cx.clone();
    match tokio::spawn(async move { reconcile::admit(&cx, &review["request"]).await }).await {
        Ok(Ok(Some(patch))) => {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = STANDARD.encode(patch.to_string()).into();
        }
        // The reconciler meets the same obstacle, and has a Service on which to report it.
        Ok(Err(error)) => debug!(%error, "could not reserve an address"),
        _ => {}
    }
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    Ok(server::full(StatusCode::OK, JSON, review.to_string()))
}
