//! `podsyncer pods`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use lifecycle::Tenant;
use syncer::inspect::{self, Access};
use translate::Config;
use translate::summary::{Debugger, Summary};

use crate::flags::Host;
use crate::output::{self, Format};
use crate::tenant::Cluster;

#[derive(Args)]
pub struct Flags {
    /// A tenant that the chart installed. Leave it out with --config or --virtual-kubeconfig
    #[arg(value_name = "NAME")]
    tenant: Option<String>,

    /// Only this pod: its NAME or NAMESPACE/NAME in either cluster
    pod: Option<String>,

    /// The tenant's host namespace [default: its name]. With no tenant: only this virtual namespace
    #[arg(short, long)]
    namespace: Option<String>,

    /// List the running debug containers instead
    #[arg(long)]
    debugging: bool,

    /// How to print them
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,

    /// The kubeconfig of the virtual cluster
    #[arg(long, env = "PODSYNCER_VIRTUAL_KUBECONFIG", value_name = "FILE")]
    virtual_kubeconfig: PathBuf,

    #[command(flatten)]
    cluster: Cluster,

    #[command(flatten)]
    host: Host,
}

fn is_named(line: &Summary, pod: &str, host_namespace: &str) -> bool {
    match pod.split_once('/') {
        Some(key) => {
            key == (&line.namespace, &line.name) || key == (host_namespace, &line.host_name)
        }
        None => pod == line.name || pod == line.host_name,
    }
}

async fn of_tenant(flags: &Flags, config: &Config) -> Result<Vec<Summary>> {
    ensure!(
        flags.host.host_kubeconfig.is_none(),
        "with a tenant's name, the host's kubeconfig is --kubeconfig"
    );
    let place = flags
        .cluster
        .place(
            flags.tenant.as_deref().unwrap_or_default(),
            flags.namespace.as_deref(),
        )
        .await?;
    let clients = Tenant::get(&place).await?.ready_clients().await?;
    Ok(inspect::pods(config, &clients.virtual_cluster, &clients.host).await?)
}

async fn of_kubeconfigs(flags: &Flags, config: &Config) -> Result<Vec<Summary>> {
    flags.cluster.refuse()?;
    ensure!(
        flags.pod.is_none(),
        "with --config or --virtual-kubeconfig, the only argument is a pod"
    );
    let virtual_cluster = Some(&*flags.virtual_kubeconfig);
    let host = flags.host.host_kubeconfig.as_deref();
    let mut lines = inspect::pods(
        config,
        &Access::Kubeconfig(virtual_cluster),
        &Access::Kubeconfig(host),
    )
    .await?;
    lines.retain(|line| {
        flags
            .namespace
            .as_ref()
            .is_none_or(|namespace| *namespace == line.namespace)
    });
    Ok(lines)
}

pub fn run(flags: &Flags, config: Config, names_tenant: bool) -> Result<()> {
    let config = flags.host.apply(config);
    let (mut lines, pod) = if names_tenant {
        (crate::block_on(of_tenant(flags, &config))?, &flags.pod)
    } else {
        (
            crate::block_on(of_kubeconfigs(flags, &config))?,
            &flags.tenant,
        )
    };
    if let Some(pod) = pod {
        lines.retain(|line| is_named(line, pod, &config.host_namespace));
        if lines.is_empty() {
            bail!("neither cluster has a pod {pod:?}");
        }
    }
    if flags.debugging {
        let header = [
            "NAMESPACE",
            "NAME",
            "CONTAINER",
            "IMAGE",
            "TARGET",
            "AGE",
            "ENDS IN",
            "HOST POD",
        ];
        return output::print(
            flags.output,
            header,
            lines.into_iter().flat_map(|line| line.debuggers).collect(),
            debugger_row,
        );
    }
    output::print(
        flags.output,
        [
            "NAMESPACE",
            "NAME",
            "PHASE",
            "HOST POD",
            "HOST PHASE",
            "NODE",
            "STATE",
            "MESSAGE",
        ],
        lines,
        row,
    )
}

fn debugger_row(line: Debugger) -> [String; 8] {
    let now = Timestamp::now().as_second();
    let span =
        |seconds: i64| format!("{:#}", SignedDuration::from_secs(seconds.max(0))).replace(' ', "");
    let ends_in = line.ends_at.map(|end| {
        if end.as_second() < now {
            "overdue".into()
        } else {
            span(end.as_second() - now)
        }
    });
    let [target, ends_in] = [line.target, ends_in].map(|cell| cell.unwrap_or_else(|| "-".into()));
    let age = span(now - line.started_at.as_second());
    [
        line.namespace,
        line.name,
        line.container,
        line.image,
        target,
        age,
        ends_in,
        line.host_name,
    ]
}

fn row(line: Summary) -> [String; 8] {
    let [phase, host_phase, node] =
        [line.phase, line.host_phase, line.node].map(|cell| cell.unwrap_or_else(|| "-".into()));
    let state = format!("{:?}", line.state);
    let message = line.message.unwrap_or_default();
    [
        line.namespace,
        line.name,
        phase,
        line.host_name,
        host_phase,
        node,
        state,
        message,
    ]
}
