//! `podsyncer doctor`.

pub mod fleet;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use syncer::inspect::{self, Access, Finding, Verdict};
use translate::Config;

use self::fleet::Choice;
use crate::output::printable;
use crate::{run, tenant};

#[derive(Args)]
#[group(id = "doctor")]
#[command(group = ArgGroup::new("tenants").args(["tenant", "all", "selector"]).multiple(true))]
pub struct Flags {
    /// A tenant that the chart installed. The settings are then read from its release
    #[arg(value_name = "NAME", value_parser = tenant::name)]
    #[arg(conflicts_with_all = ["virtual_kubeconfig", "host_kubeconfig", "all", "selector"])]
    tenant: Option<String>,

    #[command(flatten)]
    choice: Choice,

    #[command(flatten)]
    config: run::Flags,
}

pub fn run(flags: Flags, config: Config) -> Result<()> {
    let options = flags.config.options(config)?;
    let Choice {
        namespace, cluster, ..
    } = flags.choice;
    let mut failures = 0;
    let report = |finding| {
        failures += usize::from(is_failure(&finding));
        print(&finding, "");
    };
    crate::block_on(async {
        if let Some(name) = &flags.tenant {
            let place = cluster.place(name, namespace.as_deref()).await?;
            return Ok(lifecycle::doctor::run(&place, &options, report).await?);
        }
        cluster.refuse()?;
        let virtual_cluster = Access::Kubeconfig(Some(&options.virtual_kubeconfig));
        inspect::doctor(
            &options,
            &virtual_cluster,
            &Access::Kubeconfig(options.host_kubeconfig.as_deref()),
            report,
        )
        .await;
        Ok(())
    })?;
    ensure!(failures == 0, "{failures} of the checks failed");
    Ok(())
}

fn is_failure(finding: &Finding) -> bool {
    matches!(finding.verdict, Verdict::Failure(_))
}

fn print(finding: &Finding, indent: &str) {
    let (word, fix) = match &finding.verdict {
        Verdict::Ok => ("ok", None),
        Verdict::Warning(advice) => ("warn", Some(advice)),
        Verdict::Failure(fix) => ("FAIL", Some(fix)),
    };
    let seen = printable(&finding.seen);
    println!("{indent}{word:<5} {}: {seen}", finding.check);
    if let Some(fix) = fix {
        println!("{indent}      fix: {}", printable(fix));
    }
}
