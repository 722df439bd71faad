//! Asks the virtual API server whether it is ready, and what it serves.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use ureq::Agent;
use ureq::config::Config;
use ureq::http::Uri;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};

/// The name that the server's certificate must have.
const URL: &str = "https://kubernetes.default.svc";
const DEADLINE: Duration = Duration::from_secs(3);

/// The way to the server.
pub struct Server<'a> {
    pub address: &'a str,
    /// The file of its CA.
    pub authority: &'a str,
    /// The file of the pod's token, which need not exist.
    pub token: &'a str,
}

/// Spares a static program the C library's resolver, which would load code from the tenant's image.
#[derive(Debug)]
struct Fixed(IpAddr);

impl Resolver for Fixed {
    fn resolve(
        &self,
        _: &Uri,
        _: &Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let mut addresses = self.empty();
        addresses.push(SocketAddr::new(self.0, 443));
        Ok(addresses)
    }
}

impl Server<'_> {
    /// Looks once. The error is what there is still to wait for.
    pub fn check(&self, resources: &[&str]) -> Result<(), String> {
        // Both files are read each time, since either may be replaced while we wait.
        let agent = self
            .agent()
            .map_err(|cause| format!("the API server ({cause})"))?;
        let client = Client {
            agent,
            token: fs::read_to_string(self.token).ok(),
        };
        // A token that has run out is turned away even where none is needed.
        let anonymously = |cause| {
            Client {
                agent: client.agent.clone(),
                token: None,
            }
            .get("/readyz")
            .map_err(|_| cause)
        };
        client
            .get("/readyz")
            .or_else(|cause| {
                if cause.ends_with("401") {
                    anonymously(cause)
                } else {
                    Err(cause)
                }
            })
            .and_then(|body| body.ok_or("it has no /readyz".into()))
            .map_err(|cause| format!("the API server ({cause})"))?;
        resources
            .iter()
            .try_for_each(|resource| match client.serves(resource) {
                Ok(true) => Ok(()),
                Ok(false) => Err(format!("the resource {resource}")),
                Err(cause) => Err(format!("the resource {resource} ({cause})")),
            })
    }

    fn agent(&self) -> Result<Agent, String> {
        let address = self
            .address
            .parse()
            .map_err(|_| format!("{:?} is not an IP address", self.address))?;
        let pem = fs::read(self.authority)
            .map_err(|error| format!("read {}: {error}", self.authority))?;
        let config = Agent::config_builder()
            .tls_config(trusting(&pem))
            .proxy(None)
            .max_redirects(0);
        Ok(Agent::with_parts(
            config.timeout_global(Some(DEADLINE)).build(),
            DefaultConnector::new(),
            Fixed(address),
        ))
    }
}

/// TLS that trusts these CAs, and no others.
pub fn trusting(pem: &[u8]) -> TlsConfig {
    let roots = parse_pem(pem).filter_map(|item| match item {
        Ok(PemItem::Certificate(root)) => Some(root),
        _ => None,
    });
    let tls = TlsConfig::builder().root_certs(RootCerts::from(roots));
    tls.unversioned_rustls_crypto_provider(provider()).build()
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is far smaller than the provider that has"
)]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

struct Client {
    agent: Agent,
    token: Option<String>,
}

impl Client {
    /// None for a 404.
    fn get(&self, path: &str) -> Result<Option<String>, String> {
        let mut request = self.agent.get(format!("{URL}{path}"));
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {}", token.trim()));
        }
        match request
            .call()
            .and_then(|mut reply| reply.body_mut().read_to_string())
        {
            Ok(body) => Ok(Some(body)),
            Err(ureq::Error::StatusCode(404)) => Ok(None),
            Err(error) => Err(error.to_string()),
        }
    }

    /// One field of each item of a list in a discovery document.
    fn listed(&self, path: &str, list: &str, field: &str) -> Result<Vec<String>, String> {
        let document: Value = self
            .get(path)?
            .and_then(|body| serde_json::from_str(&body).ok())
            .unwrap_or_default();
        let items = document[list].as_array().into_iter().flatten();
        Ok(items
            .filter_map(|item| item[field].as_str().map(str::to_owned))
            .collect())
    }

    /// As in kubectl, a resource is `plural`, `plural.group` or `plural.version.group`.
    fn serves(&self, resource: &str) -> Result<bool, String> {
        let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
        let mut paths = vec!["/api/v1".to_owned()];
        if !group.is_empty() {
            let versions = self.listed(&format!("/apis/{group}"), "versions", "groupVersion")?;
            let exact = group
                .split_once('.')
                .map(|(version, group)| format!("{group}/{version}"));
            paths = versions
                .into_iter()
                .chain(exact)
                .map(|version| format!("/apis/{version}"))
                .collect();
        }
        for path in paths {
            if self
                .listed(&path, "resources", "name")?
                .iter()
                .any(|name| name == plural)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
