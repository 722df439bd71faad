//! `podsyncer run`: its flags, and the runtime and signals around the daemon.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use syncer::{Options, TlsFiles};
use tokio::signal::unix::{SignalKind, signal};
use translate::node::Endpoint;
use translate::{ClusterName, Settings, name};

use crate::{logging, policy};

#[derive(Args)]
pub struct Flags {
    /// The virtual cluster's name: the last part of each name on the host
    #[arg(long, env = "PODSYNCER_NAME")]
    name: ClusterName,

    /// The kubeconfig of the virtual cluster
    #[arg(long, env = "PODSYNCER_VIRTUAL_KUBECONFIG", value_name = "FILE")]
    virtual_kubeconfig: PathBuf,

    /// The kubeconfig of the host [default: the usual search, then the pod's service account]
    #[arg(long, env = "PODSYNCER_HOST_KUBECONFIG", value_name = "FILE")]
    host_kubeconfig: Option<PathBuf>,

    /// The host namespace in which the pods run
    #[arg(long, env = "PODSYNCER_HOST_NAMESPACE", value_name = "NAMESPACE", value_parser = name::label)]
    host_namespace: String,

    /// Where the virtual API server reaches this program
    #[arg(long, env = "PODSYNCER_ADVERTISE_ADDRESS", value_name = "IP_OR_NAME", value_parser = address)]
    advertise_address: String,

    /// The port on which logs, exec, attach and port-forward are served
    #[arg(long, env = "PODSYNCER_KUBELET_PORT", value_name = "PORT", default_value_t = 10250)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    kubelet_port: u16,

    /// Where /metrics, /healthz and /readyz are served
    #[arg(long, env = "PODSYNCER_METRICS_ADDRESS", value_name = "IP:PORT", default_value = "0.0.0.0:8080")]
    metrics_address: SocketAddr,

    /// The serving certificate, read again when it changes [default: one is issued and kept in a host Secret]
    #[arg(long, env = "PODSYNCER_TLS_CERT_FILE", value_name = "FILE", requires = "tls_key_file")]
    tls_cert_file: Option<PathBuf>,

    /// The key of the serving certificate
    #[arg(long, env = "PODSYNCER_TLS_KEY_FILE", value_name = "FILE", requires = "tls_cert_file")]
    tls_key_file: Option<PathBuf>,

    /// The image that holds /podsyncer-helper. Without it, `hostname -f` in a pod gives the short name
    #[arg(long, env = "PODSYNCER_HELPER_IMAGE", value_name = "IMAGE", value_parser = NonEmptyStringValueParser::new())]
    helper_image: Option<String>,

    /// The DNS domain of the virtual cluster
    #[arg(long, env = "PODSYNCER_CLUSTER_DOMAIN", value_name = "DOMAIN", default_value = "cluster.local", value_parser = address)]
    cluster_domain: String,

    /// Where pods reach the virtual API server [default: the server in the virtual kubeconfig]
    #[arg(long, env = "PODSYNCER_API_ENDPOINT", value_name = "HOST:PORT", value_parser = endpoint)]
    api_endpoint: Option<String>,

    /// Copy disruption budgets to the host, so that a drain honours them
    #[arg(long, env = "PODSYNCER_SYNC_DISRUPTION_BUDGETS")]
    sync_disruption_budgets: bool,

    /// Share the work with other replicas: one syncs, and all serve the kubelet endpoint
    #[arg(long, env = "PODSYNCER_LEADER_ELECT")]
    leader_elect: bool,

    /// How long a standby waits for a leader that has crashed
    #[arg(long, env = "PODSYNCER_LEASE_SECONDS", value_name = "SECONDS", default_value_t = 15)]
    #[arg(value_parser = clap::value_parser!(u64).range(3..=3600))]
    lease_seconds: u64,

    /// The most calls to the host's API server in a second [default: no cap]
    #[arg(long, env = "PODSYNCER_HOST_QPS", value_name = "CALLS")]
    host_qps: Option<NonZeroU32>,

    /// Accept the virtual cluster with this UID in place of the one on record, after a restore. Host pods that it
    /// lacks are deleted
    #[arg(long, env = "PODSYNCER_RESTORED_CLUSTER", value_name = "UID")]
    restored_cluster: Option<String>,

    #[command(flatten)]
    policy: policy::Flags,

    #[command(flatten)]
    logging: logging::Flags,
}

fn address(text: &str) -> Result<String, &'static str> {
    match text.parse::<IpAddr>() {
        Ok(ip) if ip.is_unspecified() => Err("must be an address that others can reach"),
        Ok(ip) => Ok(ip.to_string()),
        Err(_) if text.split('.').all(|label| name::label(label).is_ok()) => Ok(text.to_owned()),
        Err(_) => Err("must be an IP address or a DNS name, without a port"),
    }
}

fn endpoint(text: &str) -> Result<String, &'static str> {
    let (host, _) =
        text.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).ok_or("must end with a port")?;
    address(host.trim_matches(['[', ']'])).map(|_| text.to_owned())
}

impl Flags {
    fn options(self) -> Options {
        Options {
            settings: Settings {
                cluster_domain: self.cluster_domain,
                helper_image: self.helper_image,
                policy: self.policy.into(),
                ..Settings::new(self.name, self.host_namespace)
            },
            api_endpoint: self.api_endpoint,
            lease_duration: self.leader_elect.then_some(Duration::from_secs(self.lease_seconds)),
            host_qps: self.host_qps,
            disruption_budgets: self.sync_disruption_budgets,
            virtual_kubeconfig: self.virtual_kubeconfig,
            host_kubeconfig: self.host_kubeconfig,
            endpoint: Endpoint { address: self.advertise_address, port: self.kubelet_port },
            metrics_address: self.metrics_address,
            tls: self.tls_cert_file.zip(self.tls_key_file).map(|(certificate, key)| TlsFiles { certificate, key }),
            restored_cluster: self.restored_cluster,
        }
    }
}

pub fn run(flags: Flags) -> anyhow::Result<()> {
    logging::init(&flags.logging);
    // One thread: the work is waiting on two API servers, and more would only add memory and wake-ups.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let stop = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        Ok(Box::pin(syncer::run(flags.options(), stop)).await?)
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}
