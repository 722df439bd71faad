//! The HTTP side of the admission webhooks. A call has no credentials: knowing the path is the
//! proof.

mod room;

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use engine::cluster::{CallPriority, JSON};
use engine::{Api, Error, Metrics, Parts, Virtual};
use http::StatusCode;
use hyper::body::{Body, Incoming};
use kube::api::ListParams;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tracing::debug;
use translate::admission::{self, Request, unserved};
use translate::fields::{self, Json};
use translate::resources::{API_SERVICE, CLAIM, POD};
use translate::usage::metrics_api;
use translate::{Config, Refusal};

use super::Denial;
use super::listener::{self, Response};
use super::requests::Requests;
use crate::controllers::{Controllers, Webhook, reserve};

/// An API server takes no larger a request.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/staging/src/k8s.io/apiserver/pkg/server/config.go>
pub const MAX_REVIEW_BYTES: usize = 3 << 20;

pub struct Admission {
    pub config: Arc<Config>,
    pub controllers: Controllers,
    pub requests: Arc<Requests>,
    pub metrics: Arc<Metrics>,
    pub memory_limit: Option<u64>,
}

enum Verdict {
    /// With these warnings, and perhaps a JSON Patch.
    Allow(Vec<Refusal>, Option<Value>),
    Deny(Refusal),
}

impl Admission {
    /// The webhook that has this path, if either does.
    pub fn webhook_at(&self, path: &str) -> Option<Webhook> {
        let mut webhooks = self
            .controllers
            .webhooks
            .iter()
            .filter(|_| self.controllers.pods.is_loaded());
        // Digests are compared, so that the time taken tells nothing of the path.
        webhooks
            .find(|it| {
                it.path()
                    .is_some_and(|its| Sha256::digest(its) == Sha256::digest(path))
            })
            .map(|it| it.which)
    }

    pub(super) async fn answer(
        &self,
        webhook: Webhook,
        body: Incoming,
    ) -> Result<Response, Denial> {
        let memory = &self.controllers.services.originals.cluster.memory;
        let _reserved = memory.reserve_request(body.size_hint().exact()).await;
        let body = listener::bytes(body, MAX_REVIEW_BYTES).await?;
        let response = match self
            .memory_limit
            .and_then(|_| room::screen(memory, webhook, &body))
        {
            Some((uid, verdict)) => self.response(&uid, verdict),
            None => {
                self.review(webhook, listener::parse::<Value>(&body)?.remove("request"))
                    .await
            }
        };
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
        Ok(listener::full(StatusCode::OK, JSON, review.to_string()))
    }

    /// The `AdmissionResponse` to an `AdmissionRequest`.
    pub async fn review(&self, webhook: Webhook, mut request: Value) -> Value {
        let uid = request[fields::Admission::uid].clone();
        let verdict = match webhook {
            Webhook::Mutating if request[fields::Admission::plural] == POD.plural => {
                self.complete(&mut request).await
            }
            Webhook::Mutating if request[fields::Admission::plural] == API_SERVICE.plural => {
                self.hand_over(&mut request).await
            }
            Webhook::Mutating => self.reserve(request).await,
            Webhook::Validating => self.validate(&mut request).await,
        };
        self.response(&uid, verdict)
    }

    fn response(&self, uid: &Value, verdict: Verdict) -> Value {
        match verdict {
            Verdict::Allow(warnings, patch) => {
                // An API server drops a warning that has a control character.
                // https://github.com/kubernetes/kubernetes/blob/v1.34.3/staging/src/k8s.io/apiserver/pkg/endpoints/filters/warning.go
                let warnings: Vec<_> = warnings
                    .iter()
                    .map(|it| it.message.replace(char::is_control, " "))
                    .collect();
                let mut response = json!({"uid": uid, "allowed": true, "warnings": warnings});
                response.set("patchType", patch.as_ref().map(|_| "JSONPatch"));
                response.set(
                    "patch",
                    patch.map(|patch| STANDARD.encode(patch.to_string())),
                );
                response
            }
            Verdict::Deny(Refusal { message, .. }) => {
                self.metrics.error("policy");
                json!({"uid": uid, "allowed": false, "status": {"code": 403, "reason": "Forbidden", "message": message}})
            }
        }
    }

    async fn reserve(&self, request: Value) -> Verdict {
        let services = self.controllers.services.clone();
        // A task of its own, so that a caller who hangs up does not cut a reservation short.
        match tokio::spawn(
            CallPriority::Interactive.apply(async move { reserve(&services, &request).await }),
        )
        .await
        {
            Ok(Err(obstacle)) => Verdict::Allow(vec![obstacle], None),
            reserved => Verdict::Allow(Vec::new(), reserved.ok().and_then(Result::ok).flatten()),
        }
    }

    async fn complete(&self, review: &mut Value) -> Verdict {
        let Some(request) = Request::take(review) else {
            return Verdict::Allow(Vec::new(), None);
        };
        let is_dry_run = review[fields::Admission::dryRun] == true;
        let admission = &self.controllers.pods.admission;
        let verdict = match admission.complete(&request, is_dry_run).await {
            Ok((patch, warnings)) => {
                Verdict::Allow(warnings, (!patch.is_empty()).then(|| patch.into()))
            }
            Err(error) => error.into(),
        };
        if let Some(refusal) = verdict.refusal() {
            self.requests
                .reviewed(review, Some(&request), Some(refusal));
        }
        verdict
    }

    async fn hand_over(&self, review: &mut Value) -> Verdict {
        let mut warnings = Vec::new();
        let patch = async {
            let managers = review[fields::Admission::object]["metadata"]["managedFields"].clone();
            let Request { old, object, .. } = Request::take(review)?;
            let old = old?;
            let successor = metrics_api::successor(&old, &object)?;
            // Not from the cache: the same install may have created it a moment ago.
            let originals = &self.controllers.services.originals;
            let services = Api::<Virtual>::new(&originals.cluster, originals.resource, "");
            let service = services.fetch(&successor).await.unwrap_or_else(|error| {
                let message = format!(
                    "check spec.service.port, since the Service could not be read: {error}"
                );
                warnings.push(Refusal::new(Refusal::UNAVAILABLE, message));
                None
            });
            let patch = metrics_api::handover(&old, &object, &managers, service.as_ref());
            (!patch.is_empty()).then(|| patch.into())
        };
        let patch = CallPriority::Interactive.apply(patch).await;
        Verdict::Allow(warnings, patch)
    }

    async fn review_other(&self, request: &Request) -> Result<Vec<Refusal>, Error> {
        let mut warnings = admission::other(&self.config, request)?;
        let mut evidence = Vec::new();
        if let Some(resource) = unserved::evidence(request) {
            let api =
                Api::<Virtual>::new(&self.controllers.services.originals.cluster, resource, "");
            match api.list("", ListParams::default(), Parts::Metadata).await {
                Err(error) if error.code() == Some(404) => {}
                listed => evidence.extend(listed?.iter().map(|it| it.metadata.key())),
            }
        }
        warnings.extend(unserved::warning(&self.config, request, &evidence));
        Ok(warnings)
    }

    async fn validate(&self, review: &mut Value) -> Verdict {
        let is_stream = review[fields::Admission::operation] == "CONNECT";
        let request = (!is_stream).then(|| Request::take(review)).flatten();
        let outcome = match &request {
            Some(request) if request.is_for(POD) => {
                self.controllers.pods.admission.review(request).await
            }
            Some(request) if request.is_for(CLAIM) => {
                self.controllers.claims.review(request).map_err(Error::from)
            }
            Some(request) => match self
                .controllers
                .translated
                .iter()
                .find(|it| request.is_for(it.resource()))
            {
                Some(kind) if kind.is_ready() => kind.review(request).map_err(Error::from),
                Some(kind) => kind
                    .unserved()
                    .map(|warning| vec![warning])
                    .ok_or(Error::Waiting("a cache is not loaded yet")),
                None => self.review_other(request).await,
            },
            None => Ok(Vec::new()),
        };
        let verdict = outcome.map_or_else(Verdict::from, |warnings| Verdict::Allow(warnings, None));
        self.requests
            .reviewed(review, request.as_ref(), verdict.refusal());
        verdict
    }
}

impl Verdict {
    fn refusal(&self) -> Option<&str> {
        match self {
            Self::Allow(..) => None,
            Self::Deny(refusal) => Some(&refusal.message),
        }
    }
}

impl From<Error> for Verdict {
    fn from(error: Error) -> Self {
        let Error::Refused(refusal) = error else {
            debug!(%error, "could not review a request, and let it pass");
            return Self::Allow(Vec::new(), None);
        };
        Self::Deny(refusal)
    }
}
