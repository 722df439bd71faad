//! `podsyncer run`: its flags, and the signals around the daemon.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Arg, ArgAction, Args, Command};
use syncer::{LeaseDurations, Options, TlsFiles};
use tokio::signal::unix::{SignalKind, signal};
use translate::config::CheckpointLimits;
use translate::node::Endpoint;
use translate::pairing::Consent;
use translate::{ApiPods, Config, Strings, marks, name};

use crate::flags::{Host, Translation, address, duration};
use crate::logging;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    host: Host,

    /// The kubeconfig of the virtual cluster
    #[arg(long, env = "PODSYNCER_VIRTUAL_KUBECONFIG", value_name = "FILE")]
    virtual_kubeconfig: PathBuf,

    /// Where the virtual API server reaches this program
    #[arg(long, env = "PODSYNCER_ADVERTISE_ADDRESS", value_name = "IP_OR_NAME", value_parser = address)]
    advertise_address: String,

    /// The port on which logs, exec, attach and port-forward are served
    #[arg(
        long,
        env = "PODSYNCER_KUBELET_PORT",
        value_name = "PORT",
        default_value_t = 10250
    )]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    kubelet_port: u16,

    /// Where /metrics, /healthz and /readyz are served. [::] stands for every address of both
    /// families
    #[arg(
        long,
        env = "PODSYNCER_METRICS_ADDRESS",
        value_name = "IP:PORT",
        default_value = "[::]:8080"
    )]
    metrics_address: SocketAddr,

    /// The serving certificate, read again when it changes [default: one is issued and kept in a
    /// host Secret]
    #[arg(long, env = "PODSYNCER_TLS_CERT_FILE", value_name = "FILE")]
    tls_cert_file: Option<PathBuf>,

    /// The key of the serving certificate
    #[arg(long, env = "PODSYNCER_TLS_KEY_FILE", value_name = "FILE")]
    tls_key_file: Option<PathBuf>,

    /// The CA of the client certificate with which the virtual API server posts audit events to
    /// /audit. The audit log then takes users' names from those [default: names come from admission
    /// requests]
    #[arg(long, env = "PODSYNCER_AUDIT_CLIENT_CA_FILE", value_name = "FILE")]
    audit_client_ca_file: Option<PathBuf>,

    /// Where pods reach the virtual API server itself: not loopback, nor a cluster IP of the host
    /// [default: the server in the virtual kubeconfig]
    #[arg(long, env = "PODSYNCER_API_ENDPOINT", value_name = "HOST:PORT", value_parser = endpoint)]
    api_endpoint: Option<String>,

    /// The labels of the virtual API server's pods, if they are in the host namespace. The host's
    /// Service for the API then selects them, on the port of --api-endpoint. The keys are
    /// podsyncer.dev/release or podsyncer.dev/component
    #[arg(long, env = "PODSYNCER_API_SELECTOR", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = own_label)]
    api_selector: Vec<(String, String)>,

    /// Show every host Node that nodeSelector allows, with or without the tenant's pods. It needs
    /// permission to read them
    #[arg(long, env = "PODSYNCER_ALL_NODES")]
    all_nodes: bool,

    /// Don't register metrics.k8s.io in the virtual cluster, even if the host has it
    #[arg(long, env = "PODSYNCER_DISABLE_METRICS_API")]
    disable_metrics_api: bool,

    /// Share the work with other replicas: one syncs, and all serve the kubelet endpoint
    #[arg(long, env = "PODSYNCER_LEADER_ELECT")]
    leader_elect: bool,

    /// How long a standby waits for a leader that has crashed [default: 15, or 60 while the leader
    /// has no standby]
    #[arg(long, env = "PODSYNCER_LEASE_SECONDS", value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u64).range(3..=3600))]
    lease_seconds: Option<u64>,

    /// The most calls to the host's API server in a second [default: no cap]
    #[arg(long, env = "PODSYNCER_HOST_QPS", value_name = "CALLS")]
    host_qps: Option<NonZeroU32>,

    /// The most ConfigMaps, EndpointSlices, pods, Secrets or Services to make on the host, as in
    /// secrets=500. Unlike a ResourceQuota, it leaves room for others in the namespace, and lets DNS
    /// go 5 over [default: no limit]
    #[arg(long, env = "PODSYNCER_MAX_HOST_OBJECTS", value_name = "RESOURCE=COUNT", value_delimiter = ',', value_parser = object_limit)]
    max_host_objects: Vec<(String, usize)>,

    /// This process's memory limit. Objects that would not fit in it are refused, and not synced
    /// [default: no limit]
    #[arg(long, env = "PODSYNCER_MEMORY_LIMIT", value_name = "BYTES", value_parser = clap::value_parser!(u64).range(1 << 20..))]
    memory_limit: Option<u64>,

    /// What the names of the chart's objects begin with, if it installed the control plane.
    /// podsyncer then renews that control plane's certificates, and lets it sleep
    #[arg(long, env = "PODSYNCER_CHART_PREFIX", value_name = "NAME", value_parser = name::label)]
    chart_prefix: Option<String>,

    /// Put the tenant to sleep when it has been idle for this long, such as 30m. It needs the
    /// chart's control plane [default: never]
    #[arg(long, env = "PODSYNCER_SLEEP_AFTER_IDLE", value_name = "DURATION", value_parser = duration)]
    sleep_after_idle: Option<Duration>,

    /// Accept the virtual cluster with this UID in place of the one on record, after a restore.
    /// Host pods that it lacks are deleted
    #[arg(long, env = "PODSYNCER_RESTORED_CLUSTER", value_name = "UID")]
    restored_cluster: Option<String>,

    /// Go on with a name, host namespace or host other than the one on record, with the code that
    /// the refusal gave. Pods that ran under the old pairing are deleted, and claims wait for their
    /// data
    #[arg(long, env = "PODSYNCER_NEW_PAIRING", value_name = "CODE")]
    new_pairing: Option<String>,

    /// The most pods that may have a checkpoint; 0 switches checkpoints off
    #[arg(long, env = "PODSYNCER_MAX_CHECKPOINTS", value_name = "COUNT", default_value_t = CheckpointLimits::default().count)]
    max_checkpoints: usize,

    /// The largest that one checkpoint may be
    #[arg(long, env = "PODSYNCER_MAX_CHECKPOINT_BYTES", value_name = "BYTES", default_value_t = CheckpointLimits::default().bytes)]
    max_checkpoint_bytes: usize,

    /// How long a stand-in on another node serves while it waits for its replacement
    #[arg(long, env = "PODSYNCER_STAND_IN_GRACE_SECONDS", value_name = "SECONDS")]
    #[arg(default_value_t = CheckpointLimits::default().grace_seconds)]
    stand_in_grace_seconds: u32,

    #[command(flatten)]
    translation: Translation,

    #[command(flatten)]
    logging: logging::Flags,
}

/// `--leader-elect=false` lets a flag undo what the environment or the file switched on.
pub fn negatable(flag: Arg) -> Arg {
    match (flag.get_action(), flag.get_env()) {
        (ArgAction::SetTrue, Some(_)) => {
            let flag = flag
                .action(ArgAction::Set)
                .num_args(0..=1)
                .require_equals(true)
                .value_name("BOOL");
            flag.default_value("false")
                .default_missing_value("true")
                .hide_possible_values(true)
        }
        _ => flag,
    }
}

/// These flags are also the keys of the configuration file.
pub fn keys() -> Vec<Arg> {
    Flags::augment_args(Command::new("run"))
        .mut_args(negatable)
        .get_arguments()
        .cloned()
        .collect()
}

fn endpoint(text: &str) -> Result<String, &'static str> {
    let (host, _) = text
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .ok_or("must end with a port")?;
    address(host.trim_matches(['[', ']'])).map(|_| text.to_owned())
}

/// A tenant's pod could have any other label, and would then get the API's traffic.
fn own_label(text: &str) -> Result<(String, String), &'static str> {
    let label = text
        .split_once('=')
        .filter(|(key, _)| matches!(*key, marks::RELEASE | marks::COMPONENT));
    let (key, value) =
        label.ok_or("must begin with podsyncer.dev/release= or podsyncer.dev/component=")?;
    Ok((key.into(), value.into()))
}

fn object_limit(text: &str) -> Result<(String, usize), &'static str> {
    match text.split_once('=') {
        Some((
            resource @ ("configmaps" | "endpointslices" | "pods" | "secrets" | "services"),
            count,
        )) => Ok((
            resource.into(),
            count.parse().map_err(|_| "must end with a whole number")?,
        )),
        _ => Err("must begin with configmaps=, endpointslices=, pods=, secrets= or services="),
    }
}

impl Flags {
    pub fn options(self, config: Config) -> Result<Options> {
        ensure!(
            self.tls_cert_file.is_some() == self.tls_key_file.is_some(),
            "--tls-cert-file and --tls-key-file go together"
        );
        ensure!(
            self.sleep_after_idle.is_none()
                || (self.chart_prefix.is_some() && self.audit_client_ca_file.is_some()),
            "--sleep-after-idle needs the chart's control plane and its audit events; set the chart's sleep.afterIdle"
        );
        let port = self
            .api_endpoint
            .as_ref()
            .and_then(|endpoint| endpoint.rsplit_once(':')?.1.parse().ok());
        ensure!(
            self.api_selector.is_empty() || port.is_some(),
            "--api-selector needs --api-endpoint, for its port"
        );
        let selector: Strings = self.api_selector.into_iter().collect();
        let api_pods = port
            .filter(|_| !selector.is_empty())
            .map(|port| ApiPods { selector, port });
        let [shared, alone] =
            [15, 60].map(|usual| Duration::from_secs(self.lease_seconds.unwrap_or(usual)));
        let checkpoints = CheckpointLimits {
            count: self.max_checkpoints,
            bytes: self.max_checkpoint_bytes,
            grace_seconds: self.stand_in_grace_seconds,
        };
        Ok(Options {
            config: Config {
                checkpoints,
                api_pods,
                all_nodes: self.all_nodes,
                ..self.translation.apply(self.host.apply(config))
            },
            audit_client_ca: self.audit_client_ca_file,
            metrics_api: !self.disable_metrics_api,
            api_endpoint: self.api_endpoint,
            lease_duration: self
                .leader_elect
                .then_some(LeaseDurations { shared, alone }),
            host_qps: self.host_qps,
            host_limits: self.max_host_objects.into_iter().collect(),
            memory_limit: self.memory_limit,
            control_plane: self.chart_prefix,
            sleep_after_idle: self.sleep_after_idle.map(TryInto::try_into).transpose()?,
            virtual_kubeconfig: self.virtual_kubeconfig,
            host_kubeconfig: self.host.host_kubeconfig,
            endpoint: Endpoint {
                address: self.advertise_address,
                port: self.kubelet_port,
            },
            metrics_address: self.metrics_address,
            tls: self
                .tls_cert_file
                .zip(self.tls_key_file)
                .map(|(certificate, key)| TlsFiles { certificate, key }),
            consent: Consent {
                restored_cluster: self.restored_cluster,
                new_pairing: self.new_pairing,
            },
        })
    }
}

pub fn run(flags: Flags, config: Config) -> Result<()> {
    logging::init(&flags.logging);
    crate::open_files::raise_limit();
    crate::block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let stop = async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        Ok(Box::pin(syncer::run(flags.options(config)?, stop)).await?)
    })
}
