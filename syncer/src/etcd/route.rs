//! The way to an etcd. It takes calls only on its pod's loopback address, so they go through a
//! forwarded port.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::BoxFuture;
use http::Uri;
use k8s_openapi::api::core::v1::Pod;
use kube::client::ConfigExt;
use kube::{Api, Config};
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;
use tower::BoxError;

use super::grpc::{Dial, Sender, handshake};

/// The pod's port.
pub const PORT: u16 = 2379;
/// The endpoint of the chart's own etcd.
pub const OWN_ENDPOINT: &str = "https://127.0.0.1:2379";

/// A CA, a client certificate and its key, in PEM.
pub type Credentials = [Option<String>; 3];

/// Those for the chart's own etcd.
pub async fn own_keys(store: &keys::Store) -> Result<Credentials, keys::Error> {
    let mut files = store.credentials().await?;
    Ok([
        Some(store.authority().await?.etcd_ca()?),
        files.remove("etcd-client.crt"),
        files.remove("etcd-client.key"),
    ])
}

/// A pod that runs etcd, or relays to one.
pub struct Route {
    pods: Api<Pod>,
    pod: String,
    origin: String,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl Route {
    /// `endpoint` is etcd's URL as the API server has it. It says whether to use TLS, and which
    /// name etcd's certificate must have.
    pub fn new(
        pods: Api<Pod>,
        pod: String,
        endpoint: &str,
        credentials: Credentials,
    ) -> Result<Self, BoxError> {
        let url: Uri = endpoint.parse()?;
        let scheme = url.scheme_str().unwrap_or("https");
        let authority = url.authority().ok_or("the endpoint names no host")?;
        let tls = if scheme == "http" {
            None
        } else {
            let name = authority.host().trim_matches(['[', ']']).to_owned();
            Some((connector(url.clone(), credentials)?, name.try_into()?))
        };
        Ok(Self {
            pods,
            pod,
            origin: format!("{scheme}://{authority}"),
            tls,
        })
    }

    async fn connect(&self) -> Result<Sender, BoxError> {
        let mut forwarder = self.pods.portforward(&self.pod, &[PORT]).await?;
        let stream = forwarder
            .take_stream(PORT)
            .ok_or("the host opened no stream to etcd")?;
        let on_close = move || forwarder.abort();
        match &self.tls {
            Some((tls, name)) => {
                handshake(tls.connect(name.clone(), stream).await?, on_close).await
            }
            None => handshake(stream, on_close).await,
        }
    }
}

impl Dial for Route {
    fn origin(&self) -> &str {
        &self.origin
    }

    fn dial(&self) -> BoxFuture<'_, Result<Sender, BoxError>> {
        Box::pin(self.connect())
    }
}

fn connector(url: Uri, [authority, certificate, key]: Credentials) -> kube::Result<TlsConnector> {
    let mut config = Config::new(url);
    config.root_cert = Some(keys::certificates(&authority.unwrap_or_default()));
    config.auth_info.client_certificate_data = certificate.map(|pem| STANDARD.encode(pem));
    config.auth_info.client_key_data = key.map(|pem| STANDARD.encode(pem).into());
    let mut tls = config.rustls_client_config()?;
    tls.alpn_protocols = vec![b"h2".into()];
    Ok(Arc::new(tls).into())
}
