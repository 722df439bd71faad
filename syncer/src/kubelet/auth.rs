//! Who is calling, and whether they may: decided by the virtual cluster, as a kubelet has it decided.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use translate::Key;
use translate::json::Json;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::{COMMON_NAME, ORGANIZATION_NAME};

use super::{Denial, Route, proxy};
use crate::context::Context;

const TOKEN_REVIEWS: &str = "/apis/authentication.k8s.io/v1/tokenreviews";
const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
/// How long an answer is reused, and so how long a revoked right lasts.
const REVIEW_LIFE: Duration = Duration::from_secs(10);
const MAX_REVIEWS: usize = 1024;

/// A caller, in the fields of a `UserInfo`.
pub struct User(Value);

#[derive(Default)]
pub struct Gate {
    /// The status of recent reviews, by a hash of the question, which may hold a token.
    reviews: Mutex<HashMap<[u8; 32], (Instant, Value)>>,
}

impl Gate {
    pub async fn authenticate(
        &self,
        cx: &Context,
        chain: &[CertificateDer<'_>],
        headers: &HeaderMap,
    ) -> Result<User, Denial> {
        if let Some(user) = certified_user(cx, chain) {
            return Ok(user);
        }
        let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        if let Some((_, token)) = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            let mut status = self.review(cx, TOKEN_REVIEWS, json!({"token": token.trim()})).await?;
            if status["authenticated"] == true {
                return Ok(User(status.remove("user")));
            }
        }
        cx.metrics.error("unauthenticated");
        Err(Denial::new(StatusCode::UNAUTHORIZED, "Unauthorized"))
    }

    pub async fn authorize(&self, cx: &Context, User(user): &User, route: Option<&Route>) -> Result<(), Denial> {
        // A stream into a container is never a read, even when it is opened with GET.
        let verb = if route.is_none_or(Route::is_log) { "get" } else { "create" };
        let pod = route.and_then(|route| cx.tenant.pods.get(&route.pod)).unwrap_or_default();
        let mut spec = user.pick(&["uid", "groups", "extra"]);
        spec["user"] = user["username"].clone();
        spec["resourceAttributes"] = json!({"verb": verb, "version": "v1", "resource": "nodes", "subresource": "proxy", "name": pod.spec["nodeName"]});
        if self.review(cx, ACCESS_REVIEWS, spec).await?["allowed"] == true {
            return Ok(());
        }
        cx.metrics.error("unauthorized");
        let name = user["username"].text();
        let text = format!("Forbidden (user={name}, verb={verb}, resource=nodes, subresource=proxy)");
        Err(Denial::new(StatusCode::FORBIDDEN, text))
    }

    async fn review(&self, cx: &Context, path: &str, spec: Value) -> Result<Value, Denial> {
        let question: [u8; 32] = Sha256::digest(spec.to_string()).into();
        let is_fresh = |asked: &Instant| asked.elapsed() < REVIEW_LIFE;
        if let Some((_, status)) = self.reviews.lock().get(&question).filter(|(asked, _)| is_fresh(asked)) {
            return Ok(status.clone());
        }
        let review = cx.tenant.cluster.ask(path, &json!({"spec": spec})).await;
        let status = review.map_err(|error| proxy::unavailable(&error))?.remove("status");
        let mut reviews = self.reviews.lock();
        reviews.retain(|_, (asked, _)| is_fresh(asked));
        if reviews.len() < MAX_REVIEWS {
            reviews.insert(question, (Instant::now(), status.clone()));
        }
        Ok(status)
    }
}

/// The subject of a chain that the client CA signed. Checking on each request makes a rotation apply at once.
fn certified_user(cx: &Context, chain: &[CertificateDer<'_>]) -> Option<User> {
    let (leaf, intermediates) = chain.split_first()?;
    let published = cx.tenant.authentication.get(&Key::new("kube-system", "extension-apiserver-authentication"))?;
    let mut roots = RootCertStore::empty();
    let bundle = published.field("data")["client-ca-file"].text();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle.as_bytes()).flatten());
    let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), super::tls::provider()).build().ok()?;
    verifier.verify_client_cert(leaf, intermediates, UnixTime::now()).ok()?;

    let subject = x509_cert::Certificate::from_der(leaf).ok()?.tbs_certificate.subject;
    let values = |oid| {
        let attributes = subject.0.iter().flat_map(|name| name.0.iter()).filter(move |attribute| attribute.oid == oid);
        attributes.filter_map(|attribute| std::str::from_utf8(attribute.value.value()).ok())
    };
    let groups: Vec<&str> = values(ORGANIZATION_NAME).chain(["system:authenticated"]).collect();
    Some(User(json!({"username": values(COMMON_NAME).next_back().filter(|name| !name.is_empty())?, "groups": groups})))
}
