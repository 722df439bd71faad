//! The serving certificate: from the operator's files, or from a host Secret that restarts and
//! replicas share.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use engine::cache::Cache;
use engine::{Builder, Host, Metrics, clock, cluster};
use keys::{Bundle, KeyPair};
use parking_lot::Mutex;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{self, kx_group};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use serde_json::{Value, json};
use tracing::{info, warn};
use translate::fields::{ConfigData, Json};
use translate::{HostName, Object, Tenancy, marks};

use crate::options::{Options, TlsFiles};
use crate::watches;

const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// The keys of the Secret's data, for the certificate and then its CA. Part of the stored format.
const KEYS: [&str; 4] = ["tls.crt", "tls.key", "ca.crt", "ca.key"];

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("read {path}: {source}")]
    Read {
        path: String,
        source: std::io::Error,
    },
    #[error("no usable {0} in PEM form was found")]
    Pem(&'static str, #[source] pem::Error),
    #[error("the key does not suit the certificate: {0}")]
    Key(#[from] rustls::Error),
    #[error("issue a certificate: {0}")]
    Issue(#[from] keys::Error),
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
pub struct Certificate {
    files: Option<TlsFiles>,
    address: String,
    tenancy: Tenancy,
    secrets: Arc<Cache<Host>>,
    metrics: Arc<Metrics>,
    loaded: Mutex<Option<Loaded>>,
}

impl Certificate {
    /// Reads the operator's files, if any, so that a mistake in them stops the start.
    pub fn new(builder: &mut Builder, options: &Options) -> Result<Arc<Self>, CertificateError> {
        let certificate = Arc::new(Self {
            files: options.tls.clone(),
            address: options.endpoint.address.clone(),
            tenancy: builder.tenancy.clone(),
            secrets: builder.watch(watches::HOST_SECRETS),
            metrics: builder.metrics.clone(),
            loaded: Mutex::default(),
        });
        options
            .tls
            .iter()
            .try_for_each(|files| certificate.read(files))
            .map(|()| certificate)
    }

    /// Picks up new files or a changed Secret, and renews the Secret when it is due.
    pub async fn refresh(&self) -> Result<(), CertificateError> {
        if let Some(files) = &self.files {
            return self.read(files);
        }
        let name = HostName::own(&self.tenancy.cluster, "serving");
        let address = &self.address;
        let secrets = &self.secrets;
        let now = clock::now();
        let is_current = |loaded: &Loaded| {
            loaded.version == secrets.version(&name) && loaded.bundle.serves(address, now)
        };
        if self.loaded.lock().as_ref().is_some_and(is_current) {
            return Ok(());
        }

        let found = secrets.fetch(&name).await?;
        if found
            .as_ref()
            .is_some_and(|found| !marks::is_ours(&self.tenancy, &found.metadata))
        {
            return Err(CertificateError::Foreign(name));
        }
        let old = found.as_ref().map(decode).unwrap_or_default();
        let secret = match found {
            Some(found)
                if old.serves(address, now)
                    && certified_key(&old.leaf.certificate, &old.leaf.key).is_ok() =>
            {
                found
            }
            found => {
                let metadata = marks::own(&self.tenancy, &name);
                let data = encode(&old.renew(address, now)?);
                let secret =
                    json!({"metadata": metadata, "type": "kubernetes.io/tls", "data": data});
                info!(secret = %name, address, "issuing a serving certificate");
                // This fails if another replica got there first, and the next try takes its
                // certificate.
                secrets
                    .upsert(&name, &secret, found.as_ref().map(|found| &found.metadata))
                    .await?
            }
        };
        self.load(decode(&secret), secret.metadata.version())
    }

    /// The PEM by which the certificate can be verified.
    pub fn authority(&self) -> String {
        self.loaded
            .lock()
            .as_ref()
            .map(|loaded| loaded.bundle.authority.certificate.clone())
            .unwrap_or_default()
    }

    /// Refreshes for ever, and tells of each new CA. While that fails, the certificate in use
    /// stays.
    pub async fn keep_fresh(&self, authority_changed: impl Fn()) -> Infallible {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let before = self.authority();
            if let Err(error) = self.refresh().await {
                self.metrics.error("certificate");
                warn!(%error, "could not refresh the serving certificate");
            }
            if self.authority() != before {
                authority_changed();
            }
        }
    }

    fn read(&self, files: &TlsFiles) -> Result<(), CertificateError> {
        let read = |path: &std::path::Path| {
            std::fs::read_to_string(path).map_err(|source| CertificateError::Read {
                path: path.display().to_string(),
                source,
            })
        };
        let certificate = read(&files.certificate)?;
        let key = read(&files.key)?;
        // Whoever must verify us can trust the chain itself.
        let authority = KeyPair {
            certificate: certificate.clone(),
            key: String::new(),
        };
        self.load(
            Bundle {
                leaf: KeyPair { certificate, key },
                authority,
            },
            None,
        )
    }

    fn load(&self, bundle: Bundle, version: Option<u64>) -> Result<(), CertificateError> {
        let key = Arc::new(certified_key(&bundle.leaf.certificate, &bundle.leaf.key)?);
        *self.loaded.lock() = Some(Loaded {
            key,
            bundle,
            version,
        });
        Ok(())
    }
}

/// ring's own order puts P-384 first, whose handshakes are by far the slowest. A burst opens dozens
/// of connections.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is far smaller than the provider that has"
)]
pub fn provider() -> Arc<CryptoProvider> {
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    Arc::new(CryptoProvider {
        kx_groups,
        ..ring::default_provider()
    })
}

/// Both are in PEM form.
pub fn certified_key(certificate: &str, key: &str) -> Result<CertifiedKey, CertificateError> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(certificate.as_bytes()).collect();
    let chain = chain.and_then(|chain| {
        if chain.is_empty() {
            Err(pem::Error::NoItemsFound)
        } else {
            Ok(chain)
        }
    });
    let chain = chain.map_err(|error| CertificateError::Pem("certificate", error))?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|error| CertificateError::Pem("key", error))?;
    Ok(CertifiedKey::from_der(chain, key, &provider())?)
}

fn decode(secret: &Object) -> Bundle {
    let text = |key: &str| {
        String::from_utf8(
            STANDARD
                .decode(secret.field(ConfigData::data)[key].text())
                .ok()?,
        )
        .ok()
    };
    let [certificate, key, ca, ca_key] = KEYS.map(|key| text(key).unwrap_or_default());
    Bundle {
        leaf: KeyPair { certificate, key },
        authority: KeyPair {
            certificate: ca,
            key: ca_key,
        },
    }
}

fn encode(Bundle { leaf, authority }: &Bundle) -> Value {
    KEYS.into_iter()
        .zip(
            [
                &leaf.certificate,
                &leaf.key,
                &authority.certificate,
                &authority.key,
            ]
            .map(|text| STANDARD.encode(text)),
        )
        .collect()
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.loaded.lock().as_ref().map(|loaded| loaded.key.clone())
    }
}

impl std::fmt::Debug for Certificate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Certificate").finish_non_exhaustive()
    }
}
