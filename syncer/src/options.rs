//! What the operator chose.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;

use engine::lease::Durations;
use jiff::SignedDuration;
use translate::Config;
use translate::node::Endpoint;
use translate::pairing::Consent;

/// Everything that [`crate::run`] needs.
#[derive(Clone, Debug)]
pub struct Options {
    /// How objects are translated.
    pub config: Config,
    /// The virtual cluster's kubeconfig.
    pub virtual_kubeconfig: PathBuf,
    /// The host's kubeconfig; if none, the usual search, then the in-cluster account.
    pub host_kubeconfig: Option<PathBuf>,
    /// Where the virtual API server reaches the syncer.
    pub endpoint: Endpoint,
    /// Where metrics and health are served.
    pub metrics_address: SocketAddr,
    /// The serving certificate; if none, one is kept in a host Secret.
    pub tls: Option<TlsFiles>,
    /// The CA of the client certificate with which the virtual API server sends audit events, if it
    /// does.
    pub audit_client_ca: Option<PathBuf>,
    /// Where pods reach the virtual API server, as `host:port`; if none, the virtual kubeconfig's
    /// server.
    pub api_endpoint: Option<String>,
    /// Whether `metrics.k8s.io` is registered in the virtual cluster when the host has it.
    pub metrics_api: bool,
    /// The duration of the leader's Lease; none for no election.
    pub lease_duration: Option<Durations>,
    /// The most calls to the host in a second.
    pub host_qps: Option<NonZeroU32>,
    /// The most objects that may be made on the host, by the resource's plural name.
    pub host_limits: BTreeMap<String, usize>,
    /// The process's memory limit in bytes, if it has one.
    pub memory_limit: Option<u64>,
    /// What the names of the chart's objects begin with, if the chart installed the control plane.
    pub control_plane: Option<String>,
    /// How long that control plane's tenant may be idle before it is put to sleep; none for ever.
    pub sleep_after_idle: Option<SignedDuration>,
    /// The differences from the pairing on record that the operator intends.
    pub consent: Consent,
}

/// A certificate and its key, in PEM files.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The certificate chain.
    pub certificate: PathBuf,
    /// The private key.
    pub key: PathBuf,
}
