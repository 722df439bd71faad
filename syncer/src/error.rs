//! Why a command could not start, or had to stop.

use std::net::SocketAddr;

use engine::cluster::{self, ConnectError};
use model::Side;
use translate::pairing::Mismatch;

use crate::certificate::CertificateError;

/// A failure whose message is one line that holds its cause.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Fault);

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("cannot use the {side} kubeconfig{path}: {source}")]
    Kubeconfig {
        side: Side,
        path: String,
        source: ConnectError,
    },
    #[error("cannot listen on {address} ({flag}): {source}")]
    Listen {
        flag: &'static str,
        address: SocketAddr,
        source: std::io::Error,
    },
    #[error("cannot use --tls-cert-file and --tls-key-file: {0}")]
    Certificate(#[source] CertificateError),
    #[error("cannot use --audit-client-ca-file {path}: {cause}")]
    AuditAuthority { path: String, cause: String },
    #[error("cannot write to debug.recording.directory {path}: {source}")]
    Recordings {
        path: String,
        source: std::io::Error,
    },
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
    #[error(transparent)]
    Api(#[from] cluster::Error),
}

impl<F: Into<Fault>> From<F> for Error {
    fn from(fault: F) -> Self {
        Self(fault.into())
    }
}
