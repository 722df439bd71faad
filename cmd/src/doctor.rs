//! `podsyncer doctor`.

use anyhow::{Result, ensure};
use clap::Args;
use lifecycle::Tenant;
use syncer::inspect::{self, Access, Finding, Verdict};
use translate::Config;

use crate::output::printable;
use crate::run;
use crate::tenant::{self, Cluster};

#[derive(Args)]
#[group(id = "doctor")]
pub struct Flags {
    /// A tenant that the chart installed. The settings are then read from its release
    #[arg(value_name = "NAME", value_parser = tenant::name, conflicts_with_all = ["virtual_kubeconfig", "host_kubeconfig"])]
    tenant: Option<String>,

    /// That tenant's host namespace [default: its name]
    #[arg(short, long, requires = "tenant", value_parser = translate::name::label)]
    namespace: Option<String>,

    #[command(flatten)]
    cluster: Cluster,

    #[command(flatten)]
    config: run::Flags,
}

pub fn run(flags: Flags, config: Config) -> Result<()> {
    let options = flags.config.options(config)?;
    let mut failures = 0;
    let report = |Finding {
                      check,
                      seen,
                      verdict,
                  }| {
        let (word, fix) = match verdict {
            Verdict::Ok => ("ok", None),
            Verdict::Warning(advice) => ("warn", Some(advice)),
            Verdict::Failure(fix) => {
                failures += 1;
                ("FAIL", Some(fix))
            }
        };
        println!("{word:<5} {check}: {}", printable(&seen));
        if let Some(fix) = fix {
            println!("      fix: {}", printable(&fix));
        }
    };
    crate::block_on(async {
        if let Some(name) = &flags.tenant {
            let tenant = Tenant::get(
                &flags
                    .cluster
                    .place(name, flags.namespace.as_deref())
                    .await?,
            )
            .await?;
            return Ok(lifecycle::doctor::run(&tenant, &options, report).await?);
        }
        flags.cluster.refuse()?;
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
