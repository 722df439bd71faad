//! The HTTP side of the admission webhooks. A call has no credentials: knowing the path is the proof.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use engine::cluster::JSON;
use engine::{Error, Metrics};
use http::StatusCode;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tracing::debug;
use translate::admission::{self, Request};
use translate::fields::{self, Json};
use translate::resources::{CLAIM, POD};
use translate::{Refusal, Settings};

use super::listener::{self, Response};
use super::{Denial, MAX_BODY_BYTES};
use crate::controllers::{Controllers, Webhook, reserve};

const BODY_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Admission {
    pub settings: Arc<Settings>,
    pub controllers: Controllers,
    pub metrics: Arc<Metrics>,
}

enum Verdict {
    /// With these warnings.
    Allow(Vec<Refusal>),
    /// Allowed, with this JSON Patch.
    Patch(Value),
    Deny(Refusal),
}

impl Admission {
    /// The webhook that has this path, if either does.
    pub fn webhook_at(&self, path: &str) -> Option<Webhook> {
        let mut webhooks = self.controllers.webhooks.iter().filter(|_| self.controllers.pods.is_loaded());
        // Digests are compared, so that the time taken tells nothing of the path.
        webhooks.find(|it| it.path().is_some_and(|its| Sha256::digest(its) == Sha256::digest(path))).map(|it| it.which)
    }

    pub(super) async fn answer(&self, webhook: Webhook, body: Incoming) -> Result<Response, Denial> {
        let body = tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await;
        let body = body.map_err(|_| Denial::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time"))?;
        let mut review: Value = serde_json::from_slice(&body.map_err(|_| Denial::too_large())?.to_bytes())
            .map_err(|error| Denial::new(StatusCode::BAD_REQUEST, format!("the body is not JSON: {error}")))?;
        let request = review.remove("request");
        let uid = request[fields::Admission::uid].clone();
        let verdict = match webhook {
            Webhook::Addresses => self.reserve(request).await,
            Webhook::Policy => self.validate(&request).await,
        };
        let response = match verdict {
            Verdict::Allow(warnings) => {
                // An API server drops a warning that has a control character.
                let warnings: Vec<_> = warnings.iter().map(|it| it.message.replace(char::is_control, " ")).collect();
                json!({"uid": uid, "allowed": true, "warnings": warnings})
            }
            Verdict::Patch(patch) => {
                json!({"uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": STANDARD.encode(patch.to_string())})
            }
            Verdict::Deny(Refusal { message, .. }) => {
                self.metrics.error("policy");
                json!({"uid": uid, "allowed": false, "status": {"code": 403, "reason": "Forbidden", "message": message}})
            }
        };
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
        Ok(listener::full(StatusCode::OK, JSON, review.to_string()))
    }

    async fn reserve(&self, request: Value) -> Verdict {
        let services = self.controllers.services.clone();
        // A task of its own, so that a caller who hangs up does not cut a reservation short.
        match tokio::spawn(async move { reserve(&services, &request).await }).await {
            Ok(Ok(Some(patch))) => Verdict::Patch(patch),
            Ok(Err(obstacle)) => Verdict::Allow(vec![obstacle]),
            _ => Verdict::Allow(Vec::new()),
        }
    }

    async fn validate(&self, request: &Value) -> Verdict {
        let outcome = match Request::read(request) {
            Some(request) if request.resource == POD.plural => self.controllers.pods.review(&request).await,
            Some(request) if request.resource == CLAIM.plural => {
                self.controllers.claims.review(&request).map_err(Error::from)
            }
            Some(request) => Ok(admission::warnings(&self.settings, &request)),
            None => Ok(Vec::new()),
        };
        match outcome {
            Ok(warnings) => Verdict::Allow(warnings),
            Err(Error::Refused(refusal)) => Verdict::Deny(refusal),
            Err(error) => {
                debug!(%error, "could not review a request, and let it pass");
                Verdict::Allow(Vec::new())
            }
        }
    }
}
