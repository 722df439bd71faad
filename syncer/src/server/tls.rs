//! The listener's TLS. A client certificate is asked for here and judged in `auth`, so a bad one
//! gets a 401.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::ResolvesServerCert;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme};
use tokio_rustls::TlsAcceptor;
use x509_cert::Version;
use x509_cert::der::Decode;

use crate::certificate::provider;

pub fn acceptor(certificate: Arc<dyn ResolvesServerCert>) -> Result<TlsAcceptor, Error> {
    let provider = provider();
    let verifier = Arc::new(KeyHolder(provider.signature_verification_algorithms));
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let mut config = builder
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(certificate);
    // Upgrades exist only in HTTP/1.1.
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

/// Whether a certificate is of X.509 version 1, which rustls can't read.
/// <https://github.com/rustls/rustls/issues/2364>
pub fn is_version_1(certificate: &CertificateDer) -> bool {
    x509_cert::Certificate::from_der(certificate)
        .is_ok_and(|it| it.tbs_certificate.version == Version::V1)
}

/// Lets the handshake pass unchecked for such a certificate, so that its holder can be told what is
/// wrong with it. `auth` never takes it for anyone's.
fn unless_version_1(
    certificate: &CertificateDer,
    verify: impl FnOnce() -> Result<HandshakeSignatureValid, Error>,
) -> Result<HandshakeSignatureValid, Error> {
    if is_version_1(certificate) {
        Ok(HandshakeSignatureValid::assertion())
    } else {
        verify()
    }
}

/// Proves only that the client holds the key of the certificate that it shows.
#[derive(Debug)]
struct KeyHolder(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for KeyHolder {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        unless_version_1(certificate, || {
            verify_tls12_signature(message, certificate, signature, &self.0)
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        unless_version_1(certificate, || {
            verify_tls13_signature(message, certificate, signature, &self.0)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
