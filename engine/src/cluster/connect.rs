//! Builds the kube clients for a kubeconfig.
//!
//! kube's default stack leaves Nagle's algorithm on, can't notice a dead watch, and retries inside
//! one call for minutes. This one keeps kube's TLS and credentials, and none of that.
//! <https://github.com/kube-rs/kube/blob/5.0.0/kube-client/src/client/builder.rs>
//!
//! Calls use HTTP/1.1 with a deadline, and watches use HTTP/2 with pings.

use std::path::Path;
use std::time::Duration;

use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client as HttpClient;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tower::{BoxError, ServiceBuilder};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// What to say of a client certificate that Go takes and rustls does not.
/// <https://github.com/rustls/rustls/issues/2364>
pub const VERSION_1_ADVICE: &str = "the client certificate is of X.509 version 1, and podsyncer needs version 3; sign it \
    again with an extension, as by `openssl x509 -req -extfile <(echo extendedKeyUsage=clientAuth)`";

/// Whether that is why kube could not build a client. It reports an invalid private key, and gives
/// no type to test.
pub fn is_version_1(error: &kube::Error) -> bool {
    format!("{error:?}").contains("UnsupportedCertVersion")
}

/// Why a kubeconfig is of no use.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says it")]
pub enum ConnectError {
    #[error("{}", first_line(.0))]
    Read(#[source] Box<kube::config::KubeconfigError>),
    #[error("no kubeconfig was found and this is not a pod; name one with --host-kubeconfig")]
    NotFound,
    #[error("{}", first_line(.0))]
    Credentials(#[source] Box<kube::Error>),
    #[error("{VERSION_1_ADVICE}")]
    OldCertificate,
    #[error("tls-server-name is not a DNS name or IP address")]
    ServerName,
    #[error("proxy-url is not supported")]
    Proxy,
}

/// A parser's error goes on to quote the file, which holds credentials.
fn first_line(error: &impl ToString) -> String {
    error
        .to_string()
        .lines()
        .next()
        .unwrap_or_default()
        .to_owned()
}

/// The two ways to one server.
pub(super) struct Clients {
    /// HTTP/1.1, which upgrades need, and on which a call that times out takes only its own
    /// connection with it.
    pub calls: Client,
    /// HTTP/2: one connection for all watches, and pings that notice when it dies.
    pub watches: Client,
    /// The server, as `host:port`.
    pub authority: String,
    /// The [`fingerprint`] from just before they were built.
    pub fingerprint: u64,
}

impl Clients {
    pub async fn load(kubeconfig: Option<&Path>) -> Result<Self, ConnectError> {
        let fingerprint = fingerprint(kubeconfig);
        let config = read(kubeconfig).await?;
        let url = &config.cluster_url;
        let authority = format!(
            "{}:{}",
            url.host().unwrap_or_default(),
            url.port_u16().unwrap_or(443)
        );
        Ok(Self {
            authority,
            fingerprint,
            calls: build(&config, false)?,
            watches: build(&config, true)?,
        })
    }
}

/// Changes when the kubeconfig, or a file that it names, does. In a pod, kube itself follows the
/// account's files.
pub(super) fn fingerprint(path: Option<&Path>) -> u64 {
    let file = path
        .map_or_else(Kubeconfig::read, Kubeconfig::read_from)
        .unwrap_or_default();
    let users = file
        .auth_infos
        .iter()
        .filter_map(|user| user.auth_info.as_ref());
    let authorities = file
        .clusters
        .iter()
        .filter_map(|named| named.cluster.as_ref())
        .map(|it| &it.certificate_authority);
    let named = users
        .flat_map(|user| [&user.client_certificate, &user.client_key, &user.token_file])
        .chain(authorities);
    let contents: Vec<_> = named
        .flatten()
        .map(|path| std::fs::read(path).ok())
        .collect();
    model::fingerprint(&(serde_json::to_value(&file).ok(), contents))
}

async fn read(path: Option<&Path>) -> Result<Config, ConnectError> {
    let unreadable = |error| ConnectError::Read(Box::new(error));
    let file = match path.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
        Ok(file) => file,
        Err(
            kube::config::KubeconfigError::ReadConfig(..) | kube::config::KubeconfigError::FindPath,
        ) if path.is_none() => {
            return Config::incluster().map_err(|_| ConnectError::NotFound);
        }
        Err(error) => return Err(unreadable(error)),
    };
    let context = file
        .contexts
        .iter()
        .find(|context| Some(&context.name) == file.current_context.as_ref());
    let name = context
        .and_then(|context| context.context.as_ref())
        .map(|context| &context.cluster);
    let cluster = file
        .clusters
        .iter()
        .find(|cluster| Some(&cluster.name) == name)
        .and_then(|c| c.cluster.as_ref());
    if cluster.is_some_and(|cluster| {
        cluster
            .proxy_url
            .as_ref()
            .is_some_and(|url| !url.is_empty())
    }) {
        return Err(ConnectError::Proxy);
    }
    Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
        .await
        .map_err(unreadable)
}

fn build(config: &Config, http2: bool) -> Result<Client, ConnectError> {
    let unusable = |error| {
        if is_version_1(&error) {
            ConnectError::OldCertificate
        } else {
            ConnectError::Credentials(Box::new(error))
        }
    };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(PING_INTERVAL * 3));

    let mut tls = HttpsConnectorBuilder::new()
        .with_tls_config(config.rustls_client_config().map_err(unusable)?)
        .https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = name.try_into().map_err(|_| ConnectError::ServerName)?;
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let tls = tls.enable_http1();
    let connector = if http2 {
        tls.enable_http2().wrap_connector(tcp)
    } else {
        tls.wrap_connector(tcp)
    };

    let http: HttpClient<_, Body> = HttpClient::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(Duration::from_secs(30))
        .http1_max_buf_size(64 * 1024)
        .http2_initial_stream_window_size(256 * 1024)
        .http2_keep_alive_interval(PING_INTERVAL)
        .http2_keep_alive_timeout(PING_TIMEOUT)
        .build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().map_err(unusable)?)
        .layer(config.extra_headers_layer().map_err(unusable)?)
        .map_request(|mut request: http::Request<Body>| {
            let agent =
                http::HeaderValue::from_static(concat!("podsyncer/", env!("CARGO_PKG_VERSION")));
            request
                .headers_mut()
                .insert(http::header::USER_AGENT, agent);
            request
        })
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}
