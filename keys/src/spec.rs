//! What the chart's values ask of the certificates.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

/// The chart gives this to its hook, which stores it beside the keys for the syncer. It is part of
/// the stored format.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// The Helm release's name.
    pub release: String,
    /// The virtual cluster's name.
    pub cluster: String,
    /// The server in the tenant's kubeconfig.
    pub url: String,
    /// The API server's URL for the host's pods.
    pub internal_url: String,
    /// The names and addresses on the API server's certificate.
    pub server_names: Vec<String>,
    /// The names and addresses on the syncer's certificate.
    pub syncer_names: Vec<String>,
    /// How long each certificate lasts.
    #[serde(deserialize_with = "translate::duration::deserialize")]
    pub lifetime: SignedDuration,
    /// A Secret that holds the operator's own CA for the API server's certificate; or empty.
    pub ca_secret: String,
}
