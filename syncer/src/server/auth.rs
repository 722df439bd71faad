//! Who is calling, and whether they may: decided by the virtual cluster, as a kubelet has it decided.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use engine::cache::{Cache, State, Watch};
use engine::{Builder, Metrics, Virtual};
use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use k8s_openapi::api::authentication::v1::{TokenReview, UserInfo};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use parking_lot::Mutex;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use translate::fields::{Config, Json, PodSpec};
use translate::{Key, resources};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::{COMMON_NAME, ORGANIZATION_NAME};

use super::{Denial, Route, proxy};
use crate::{certificate, watches};

/// The ConfigMap in which the API server publishes its client CA.
const CLIENT_CA: Watch<Virtual> = Watch {
    namespace: "kube-system",
    fields: "metadata.name=extension-apiserver-authentication",
    ..Watch::all(resources::CONFIG_MAP)
};
/// How long an answer is reused, and so how long a revoked right lasts.
const REVIEW_LIFE: Duration = Duration::from_secs(10);
const MAX_REVIEWS: usize = 1024;

/// Recent answers, by a hash of the question, which may hold a token.
type Answers<K> = Mutex<HashMap<[u8; 32], (Instant, K)>>;

pub struct Auth {
    client_ca: Arc<Cache<Virtual>>,
    pods: Arc<Cache<Virtual>>,
    metrics: Arc<Metrics>,
    users: Answers<Option<UserInfo>>,
    decisions: Answers<bool>,
}

impl Auth {
    pub fn new(builder: &mut Builder) -> Self {
        let (client_ca, pods, metrics) =
            (builder.watch(CLIENT_CA), builder.watch(watches::PODS), builder.metrics.clone());
        Self { client_ca, pods, metrics, users: Mutex::default(), decisions: Mutex::default() }
    }

    pub(super) async fn authenticate(
        &self,
        chain: &[CertificateDer<'_>],
        headers: &HeaderMap,
    ) -> Result<UserInfo, Denial> {
        let published = self.client_ca.get(&Key::new("kube-system", "extension-apiserver-authentication"));
        if let Some(user) =
            published.and_then(|it| certified_user(it.field(Config::data)["client-ca-file"].text(), chain))
        {
            return Ok(user);
        }
        let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        if let Some((_, token)) = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            let mut review = TokenReview::default();
            review.spec.token = Some(token.trim().into());
            let user = |reply: TokenReview| reply.status.filter(|status| status.authenticated == Some(true))?.user;
            if let Some(user) = self.review(&self.users, &review, user).await? {
                return Ok(user);
            }
        }
        if !chain.is_empty() && self.client_ca.state() != State::Loaded {
            return Err(Denial::new(StatusCode::SERVICE_UNAVAILABLE, "the client CA is not loaded yet"));
        }
        self.metrics.error("unauthenticated");
        Err(Denial::new(StatusCode::UNAUTHORIZED, "Unauthorized"))
    }

    pub(super) async fn authorize(&self, user: UserInfo, route: Option<&Route>) -> Result<(), Denial> {
        // A stream into a container is never a read, even when it is opened with GET.
        let verb = if route.is_none_or(Route::is_log) { "get" } else { "create" };
        let (UserInfo { username: user, uid, groups, extra }, text) = (user, |text: &str| Some(text.to_owned()));
        let denial = format!(
            "Forbidden (user={}, verb={verb}, resource=nodes, subresource=proxy)",
            user.as_deref().unwrap_or_default()
        );
        let resource_attributes = Some(ResourceAttributes {
            verb: text(verb),
            version: text("v1"),
            resource: text("nodes"),
            subresource: text("proxy"),
            name: route
                .and_then(|route| self.pods.get(&route.pod))
                .and_then(|pod| text(pod.spec[PodSpec::nodeName].text())),
            ..ResourceAttributes::default()
        });
        let spec =
            SubjectAccessReviewSpec { user, uid, groups, extra, resource_attributes, non_resource_attributes: None };
        let is_allowed = |reply: SubjectAccessReview| reply.status.is_some_and(|status| status.allowed);
        if self
            .review(&self.decisions, &SubjectAccessReview { spec, ..SubjectAccessReview::default() }, is_allowed)
            .await?
        {
            return Ok(());
        }
        self.metrics.error("unauthorized");
        Err(Denial::new(StatusCode::FORBIDDEN, denial))
    }

    async fn review<K, A: Clone>(&self, answers: &Answers<A>, review: &K, read: fn(K) -> A) -> Result<A, Denial>
    where
        K: kube::Resource<DynamicType = ()> + Serialize + DeserializeOwned,
    {
        let question: [u8; 32] = Sha256::digest(json!(review).to_string()).into();
        let is_fresh = |asked: &Instant| asked.elapsed() < REVIEW_LIFE;
        if let Some((_, answer)) = answers.lock().get(&question).filter(|(asked, _)| is_fresh(asked)) {
            return Ok(answer.clone());
        }
        let answer = read(self.pods.cluster.review(review).await.map_err(|error| proxy::unavailable(&error))?);
        let mut answers = answers.lock();
        answers.retain(|_, (asked, _)| is_fresh(asked));
        if answers.len() < MAX_REVIEWS {
            answers.insert(question, (Instant::now(), answer.clone()));
        }
        Ok(answer)
    }
}

/// The certificates in a PEM text.
pub fn roots(pem: &str) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
    roots
}

/// The subject of a chain that one of these CAs signed. Checking on each request makes a rotation apply at once.
pub fn certified_user(authorities: &str, chain: &[CertificateDer<'_>]) -> Option<UserInfo> {
    let (leaf, intermediates) = chain.split_first()?;
    let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(roots(authorities)), certificate::provider())
        .build()
        .ok()?;
    verifier.verify_client_cert(leaf, intermediates, UnixTime::now()).ok()?;

    let subject = x509_cert::Certificate::from_der(leaf).ok()?.tbs_certificate.subject;
    let values = |oid| {
        let attributes = subject.0.iter().flat_map(|name| name.0.iter()).filter(move |attribute| attribute.oid == oid);
        attributes.filter_map(|attribute| std::str::from_utf8(attribute.value.value()).ok())
    };
    let groups = Some(values(ORGANIZATION_NAME).chain(["system:authenticated"]).map(String::from).collect());
    let name = values(COMMON_NAME).next_back().filter(|name| !name.is_empty())?;
    Some(UserInfo { username: Some(name.into()), groups, ..UserInfo::default() })
}
