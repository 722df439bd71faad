//! Why keys could not be made or stored.

/// A failure. No message holds a key.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says it")]
pub enum Error {
    #[error("{verb} the {kind} {name}: {source}")]
    Api {
        verb: &'static str,
        kind: &'static str,
        name: String,
        source: Box<kube::Error>,
    },
    #[error("the Secret {0} does not exist; `podsyncer upgrade` or `helm upgrade` creates it")]
    Missing(String),
    #[error("the Secret {0} is from an older chart; upgrade the release first")]
    NoSpec(String),
    #[error("the Secret {name} belongs to another release, or was not made for one")]
    Foreign { name: String },
    #[error("the CA in the Secret {name} is unusable: {cause}")]
    OwnAuthority { name: String, cause: String },
    #[error(
        "{0} people hold certificates, which is the limit; revoke some with `podsyncer revoke --user`, or use OIDC"
    )]
    TooManyPeople(usize),
    #[error(
        "people.json among the release's keys is damaged; a full `podsyncer revoke` starts a new list"
    )]
    DamagedPeople,
    #[error("{0} is missing from the release's keys")]
    NoFile(String),
    #[error("not a certificate in PEM form, or a name that does not fit in one: {0}")]
    Encoding(#[from] x509_cert::der::Error),
    #[error("no certificate or key in PEM form: {0}")]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error("sign: {0}")]
    Sign(#[from] rustls::Error),
    #[error("generate a key: {0}")]
    Generate(#[from] rcgen::Error),
    #[error("{0}")]
    Unusable(&'static str),
    #[error("write a kubeconfig: {0}")]
    Kubeconfig(#[from] serde_saphyr::ser::Error),
}

impl Error {
    /// Whether somebody else wrote a Secret first.
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Api { source, .. } if matches!(&**source, kube::Error::Api(status) if status.code == 409))
    }
}
