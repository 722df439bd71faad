//! Who is calling, and whether they may: decided by the virtual cluster, as a kubelet has it
//! decided.
//!
//! A caller shows a client certificate or a bearer token, and needs `nodes/proxy`: `get` for logs,
//! and `create` for the rest.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use engine::cache::{Cache, State};
use engine::cluster::VERSION_1_ADVICE;
use engine::{Builder, Metrics, Virtual};
use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use k8s_openapi::api::authentication::v1::{TokenReview, UserInfo};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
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
use translate::fields::{ConfigData, Json, PodSpec};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::{COMMON_NAME, ORGANIZATION_NAME};

use super::{Denial, Route, tls};
use crate::{certificate, watches};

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
        let client_ca = builder.watch(watches::AUTHENTICATION);
        let pods = builder.watch(watches::PODS);
        let metrics = builder.metrics.clone();
        Self {
            client_ca,
            pods,
            metrics,
            users: Mutex::default(),
            decisions: Mutex::default(),
        }
    }

    pub(super) async fn authenticate(
        &self,
        chain: &[CertificateDer<'_>],
        headers: &HeaderMap,
    ) -> Result<UserInfo, Denial> {
        let published = self.client_ca.get(&watches::authentication_key());
        if let Some(user) = published.and_then(|it| {
            certified_user(it.field(ConfigData::data)["client-ca-file"].text(), chain)
        }) {
            return Ok(user);
        }
        let credentials = headers
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        if let Some((_, token)) =
            credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        {
            let mut review = TokenReview::default();
            review.spec.token = token.trim().into();
            let user = |reply: TokenReview| {
                reply
                    .status
                    .filter(|status| status.authenticated == Some(true))?
                    .user
            };
            if let Some(user) = self.review(&self.users, &review, user).await? {
                return Ok(user);
            }
        }
        if !chain.is_empty() && self.client_ca.state() != State::Loaded {
            return Err(Denial::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "the client CA is not loaded yet",
            ));
        }
        self.metrics.error("unauthenticated");
        if chain.first().is_some_and(tls::is_version_1) {
            return Err(Denial::new(
                StatusCode::UNAUTHORIZED,
                format!("Unauthorized: {VERSION_1_ADVICE}"),
            ));
        }
        Err(Denial::new(StatusCode::UNAUTHORIZED, "Unauthorized"))
    }

    /// The user that the virtual API server's aggregation layer speaks for, if this is a call from
    /// it.
    pub(super) fn proxied_user(
        &self,
        chain: &[CertificateDer<'_>],
        headers: &HeaderMap,
    ) -> Option<UserInfo> {
        let published = self.client_ca.get(&watches::authentication_key())?;
        let setting =
            |name: &str| published.field(ConfigData::data)[format!("requestheader-{name}")].text();
        let list = |name| serde_json::from_str::<Vec<String>>(setting(name)).unwrap_or_default();
        let proxy = certified_user(setting("client-ca-file"), chain)?.username?;
        let allowed = list("allowed-names");
        (allowed.is_empty() || allowed.contains(&proxy)).then_some(())?;

        let text =
            |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let values = |name| {
            list(name)
                .into_iter()
                .flat_map(|header| headers.get_all(header).iter().map(text).collect::<Vec<_>>())
        };
        let prefixes = list("extra-headers-prefix");
        let mut extra = BTreeMap::<String, Vec<String>>::new();
        for (header, value) in headers {
            if let Some(key) = prefixes
                .iter()
                .find_map(|prefix| header.as_str().strip_prefix(&prefix.to_lowercase()))
            {
                extra
                    .entry(
                        percent_encoding::percent_decode_str(key)
                            .decode_utf8_lossy()
                            .into(),
                    )
                    .or_default()
                    .push(text(value));
            }
        }
        let username = Some(values("username-headers").next()?);
        let uid = values("uid-headers").next();
        Some(UserInfo {
            username,
            uid,
            groups: Some(values("group-headers").collect()),
            extra: Some(extra),
        })
    }

    /// Checks a request for a stream, or for a path that is not served.
    pub(super) async fn authorize_stream(
        &self,
        user: &UserInfo,
        route: Option<&Route>,
    ) -> Result<(), Denial> {
        // A stream into a container is never a read, even when it is opened with GET.
        // https://kubernetes.io/docs/reference/access-authn-authz/kubelet-authn-authz/#get-nodes-proxy-warning
        let verb = if route.is_none_or(Route::is_log) {
            "get"
        } else {
            "create"
        };
        let node = route
            .and_then(|route| self.pods.get(&route.pod))
            .map(|pod| pod.spec[PodSpec::nodeName].text().into());
        self.authorize(user, on_node(verb, "proxy", node)).await
    }

    /// Checks a request for one of a Node's pages.
    pub(super) async fn authorize_page(
        &self,
        user: &UserInfo,
        subresource: &str,
        node: Option<String>,
    ) -> Result<(), Denial> {
        if self
            .allows(user, on_node("get", "proxy", node.clone()))
            .await?
        {
            return Ok(());
        }
        self.authorize(user, on_node("get", subresource, node))
            .await
    }

    pub(super) async fn authorize(
        &self,
        user: &UserInfo,
        asked: ResourceAttributes,
    ) -> Result<(), Denial> {
        let [name, verb, resource, subresource] = [
            &user.username,
            &asked.verb,
            &asked.resource,
            &asked.subresource,
        ]
        .map(|it| it.as_deref().unwrap_or_default());
        let denial = format!(
            "Forbidden (user={name}, verb={verb}, resource={resource}, subresource={subresource})"
        );
        if self.allows(user, asked).await? {
            return Ok(());
        }
        self.metrics.error("unauthorized");
        Err(Denial::new(StatusCode::FORBIDDEN, denial))
    }

    async fn allows(&self, user: &UserInfo, asked: ResourceAttributes) -> Result<bool, Denial> {
        let UserInfo {
            username: user,
            uid,
            groups,
            extra,
        } = user.clone();
        let resource_attributes = Some(asked);
        let spec = SubjectAccessReviewSpec {
            user,
            uid,
            groups,
            extra,
            resource_attributes,
            non_resource_attributes: None,
        };
        let is_allowed =
            |reply: SubjectAccessReview| reply.status.is_some_and(|status| status.allowed);
        self.review(
            &self.decisions,
            &SubjectAccessReview {
                spec,
                ..SubjectAccessReview::default()
            },
            is_allowed,
        )
        .await
    }

    async fn review<K, A: Clone>(
        &self,
        answers: &Answers<A>,
        review: &K,
        read: fn(K) -> A,
    ) -> Result<A, Denial>
    where
        K: kube::Resource<DynamicType = ()> + Serialize + DeserializeOwned,
    {
        let question: [u8; 32] = Sha256::digest(json!(review).to_string()).into();
        let is_fresh = |asked: &Instant| asked.elapsed() < REVIEW_LIFE;
        if let Some((_, answer)) = answers
            .lock()
            .get(&question)
            .filter(|(asked, _)| is_fresh(asked))
        {
            return Ok(answer.clone());
        }
        let answer = read(
            self.pods
                .cluster
                .review(review)
                .await
                .map_err(|error| Denial::unavailable(&error))?,
        );
        let mut answers = answers.lock();
        answers.retain(|_, (asked, _)| is_fresh(asked));
        if answers.len() < MAX_REVIEWS {
            answers.insert(question, (Instant::now(), answer.clone()));
        }
        Ok(answer)
    }
}

fn on_node(verb: &str, subresource: &str, name: Option<String>) -> ResourceAttributes {
    let [verb, version, resource, subresource] =
        [verb, "v1", "nodes", subresource].map(|it| Some(it.into()));
    ResourceAttributes {
        name,
        resource,
        subresource,
        verb,
        version,
        ..ResourceAttributes::default()
    }
}

/// The certificates in a PEM text.
pub fn roots(pem: &str) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
    roots
}

/// The subject of a chain that one of these CAs signed. Checking on each request makes a rotation
/// apply at once.
pub fn certified_user(authorities: &str, chain: &[CertificateDer<'_>]) -> Option<UserInfo> {
    let (leaf, intermediates) = chain
        .split_first()
        .filter(|(leaf, _)| !tls::is_version_1(leaf))?;
    let verifier = WebPkiClientVerifier::builder_with_provider(
        Arc::new(roots(authorities)),
        certificate::provider(),
    )
    .build()
    .ok()?;
    verifier
        .verify_client_cert(leaf, intermediates, UnixTime::now())
        .ok()?;

    let subject = x509_cert::Certificate::from_der(leaf)
        .ok()?
        .tbs_certificate
        .subject;
    let values = |oid| {
        let attributes = subject
            .0
            .iter()
            .flat_map(|name| name.0.iter())
            .filter(move |attribute| attribute.oid == oid);
        attributes.filter_map(|attribute| std::str::from_utf8(attribute.value.value()).ok())
    };
    let groups = Some(
        values(ORGANIZATION_NAME)
            .chain(["system:authenticated"])
            .map(String::from)
            .collect(),
    );
    let name = values(COMMON_NAME)
        .next_back()
        .filter(|name| !name.is_empty())?;
    Some(UserInfo {
        username: Some(name.into()),
        groups,
        ..UserInfo::default()
    })
}
