//! The serving certificate: from the operator's files, or from a host Secret that restarts and replicas share.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use parking_lot::Mutex;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use serde_json::{Value, json};
use tracing::{info, warn};
use translate::json::Json;
use translate::{HostName, Object, marks};

use super::issue::Bundle;
use crate::TlsFiles;
use crate::cluster::{self, Write};
use crate::context::Context;
use crate::job::Job;
use crate::queue::Priority;

const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// The keys of the Secret's data, in the order of [`Bundle`]'s fields. Part of the stored format.
const KEYS: [&str; 4] = ["tls.crt", "tls.key", "ca.crt", "ca.key"];

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("read {path}: {source}")]
    Read { path: String, source: std::io::Error },
    #[error("no usable {0} in PEM form was found")]
    Pem(&'static str, #[source] pem::Error),
    #[error("the key does not suit the certificate: {0}")]
    Key(#[from] rustls::Error),
    #[error("issue a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error(transparent)]
    Api(#[from] cluster::Error),
    #[error("the host Secret {0} was not made by podsyncer")]
    Foreign(HostName),
}

struct Loaded {
    key: Arc<CertifiedKey>,
    bundle: Bundle,
    /// The version of the Secret that it came from.
    version: Option<u64>,
}

/// The certificate in use.
#[derive(Default)]
pub struct Certificate(Mutex<Option<Loaded>>);

impl Certificate {
    /// Reads the operator's files, if any, so that a mistake in them stops the start.
    pub fn new(files: Option<&TlsFiles>) -> Result<Self, CertificateError> {
        let certificate = Self::default();
        files.map_or(Ok(()), |files| certificate.read(files)).map(|()| certificate)
    }

    /// Picks up new files or a changed Secret, and renews the Secret when it is due.
    pub async fn refresh(&self, cx: &Context) -> Result<(), CertificateError> {
        if let Some(files) = &cx.options.tls {
            return self.read(files);
        }
        let (name, address) = (HostName::own(&cx.settings.cluster, "serving"), &cx.options.endpoint.address);
        let (secrets, now) = (&cx.host.secrets, Timestamp::now());
        let is_current =
            |loaded: &Loaded| loaded.version == secrets.version(&name) && loaded.bundle.serves(address, now);
        if self.0.lock().as_ref().is_some_and(is_current) {
            return Ok(());
        }

        let found = secrets.fetch(&name).await?;
        if found.as_ref().is_some_and(|found| !marks::is_ours(&cx.settings, &found.metadata, None)) {
            return Err(CertificateError::Foreign(name));
        }
        let old = found.as_ref().map(decode).unwrap_or_default();
        let secret = match found {
            Some(found) if old.serves(address, now) && certified_key(&old).is_ok() => found,
            found => {
                let mut secret = json!({"metadata": marks::own(&cx.settings, &name), "type": "kubernetes.io/tls"});
                secret["data"] = encode(&old.renew(address, now)?);
                info!(secret = %name, address, "issuing a serving certificate");
                // Either write fails if another replica got there first, and the next try takes its certificate.
                if let Some(found) = found {
                    secret["metadata"]["resourceVersion"] = found.metadata.resource_version.into();
                    secrets.write(&name, "", Write::merge_patch(&secret)).await?
                } else {
                    secrets.create(&name, &secret).await?
                }
            }
        };
        self.load(decode(&secret), secret.metadata.version())
    }

    /// The PEM by which the certificate can be verified.
    pub fn authority(&self) -> String {
        self.0.lock().as_ref().map(|loaded| loaded.bundle.ca.clone()).unwrap_or_default()
    }

    /// Refreshes for ever. While that fails, the certificate in use stays.
    pub async fn keep_fresh(&self, cx: &Context) {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let before = self.authority();
            if let Err(error) = self.refresh(cx).await {
                cx.metrics.error("certificate");
                warn!(%error, "could not refresh the serving certificate");
            }
            if self.authority() != before {
                for job in Job::webhooks() {
                    cx.tracker.queue.add(job, Priority::Normal);
                }
            }
        }
    }

    fn read(&self, files: &TlsFiles) -> Result<(), CertificateError> {
        let read = |path: &std::path::Path| {
            std::fs::read_to_string(path)
                .map_err(|source| CertificateError::Read { path: path.display().to_string(), source })
        };
        let (certificate, key) = (read(&files.certificate)?, read(&files.key)?);
        // Whoever must verify us can trust the chain itself.
        self.load(Bundle { ca: certificate.clone(), certificate, key, ca_key: String::new() }, None)
    }

    fn load(&self, bundle: Bundle, version: Option<u64>) -> Result<(), CertificateError> {
        let key = Arc::new(certified_key(&bundle)?);
        *self.0.lock() = Some(Loaded { key, bundle, version });
        Ok(())
    }
}

fn certified_key(bundle: &Bundle) -> Result<CertifiedKey, CertificateError> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(bundle.certificate.as_bytes()).collect();
    let chain = chain.and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) });
    let chain = chain.map_err(|error| CertificateError::Pem("certificate", error))?;
    let key =
        PrivateKeyDer::from_pem_slice(bundle.key.as_bytes()).map_err(|error| CertificateError::Pem("key", error))?;
    Ok(CertifiedKey::from_der(chain, key, &super::tls::provider())?)
}

fn decode(secret: &Object) -> Bundle {
    let text = |key| String::from_utf8(STANDARD.decode(secret.field("data")[key].text()).ok()?).ok();
    let [certificate, key, ca, ca_key] = KEYS.map(|key| text(key).unwrap_or_default());
    Bundle { certificate, key, ca, ca_key }
}

fn encode(Bundle { certificate, key, ca, ca_key }: &Bundle) -> Value {
    KEYS.into_iter().zip([certificate, key, ca, ca_key].map(|text| STANDARD.encode(text))).collect()
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.lock().as_ref().map(|loaded| loaded.key.clone())
    }
}

impl std::fmt::Debug for Certificate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Certificate").finish_non_exhaustive()
    }
}
