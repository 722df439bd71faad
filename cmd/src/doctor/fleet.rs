//! `podsyncer doctor --all`.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, FromArgMatches};
use futures_util::{StreamExt, stream};
use lifecycle::{Place, Tenant};
use syncer::inspect::{Finding, Verdict};
use tokio::time::timeout;

use super::{is_failure, print};
use crate::output::printable;
use crate::tenant::fleet::Fleet;
use crate::tenant::{Cluster, progress};
use crate::{run, settings};

const AT_ONCE: usize = 4;
/// A tenant whose API server hangs must not keep the others from being checked.
const TIME_LIMIT: Duration = Duration::from_secs(180);

/// Which tenants to check.
#[derive(Args)]
pub struct Choice {
    /// The host namespace [default: the tenant's name, or with --all every namespace]
    #[arg(short, long, requires = "tenants", value_parser = translate::name::label)]
    pub(super) namespace: Option<String>,

    #[command(flatten)]
    fleet: Fleet,

    #[command(flatten)]
    pub(super) cluster: Cluster,
}

impl Choice {
    /// None unless the arguments ask for many tenants' checks. Each has settings of its own, so the
    /// flags that `run` requires can't be parsed yet.
    pub fn of_many(arguments: &ArgMatches) -> Result<Option<Self>> {
        let Some(flags) = arguments.subcommand_matches("doctor") else {
            return Ok(None);
        };
        let choice = Self::from_arg_matches(flags)?;
        if !choice.fleet.is_chosen() {
            return Ok(None);
        }
        let keys = run::keys();
        let ids = keys.iter().map(|key| key.get_id().as_str());
        for id in ids.chain(["config"]) {
            ensure!(
                flags.value_source(id) != Some(ValueSource::CommandLine),
                "--{} can't be used with --all or --selector: each tenant's settings come from its release",
                id.replace('_', "-")
            );
        }
        Ok(Some(choice))
    }
}

/// Prints only what is wrong, tenant by tenant.
pub fn run(choice: &Choice) -> Result<()> {
    let namespace = choice.namespace.as_deref();
    let mut tally = Tally::default();
    crate::block_on(async {
        let places = choice.fleet.places(&choice.cluster, namespace).await?;
        let mut checks = stream::iter(&places)
            .map(async |place| (place, check(place).await))
            .buffer_unordered(AT_ONCE);
        while let Some((place, findings)) = checks.next().await {
            tally.add(&place.namespace, &place.name, findings);
        }
        for line in choice.fleet.uninstalled(&choice.cluster, namespace).await? {
            let findings = line.problems.into_iter().map(Finding::from).collect();
            tally.add(&line.namespace, &line.name, findings);
        }
        Ok(())
    })?;
    let Tally {
        checked,
        warned,
        failed,
    } = tally;
    let summary = format!("{checked} checked, {failed} with failures, {warned} with only warnings");
    ensure!(failed == 0, "{summary}");
    progress(&summary);
    Ok(())
}

async fn check(place: &Place) -> Vec<Finding> {
    let failure = |check: &str, error: anyhow::Error, fix| Finding {
        check: check.into(),
        seen: error.to_string(),
        verdict: Verdict::Failure(fix),
    };
    let mut findings = Vec::new();
    let checks = async {
        let (file, mistake) = settings::of(&Tenant::get(place).await?)?;
        let fix = format!("correct it with `podsyncer upgrade {place}`");
        findings.extend(mistake.map(|mistake| failure("settings", mistake, fix)));
        let options = settings::options(&file)?;
        anyhow::Ok(lifecycle::doctor::run(place, &options, |it| findings.push(it)).await?)
    };
    let outcome = timeout(TIME_LIMIT, Box::pin(checks)).await;
    let late = |_| Err(anyhow!("they took over {} s", TIME_LIMIT.as_secs()));
    if let Err(error) = outcome.unwrap_or_else(late) {
        let fix = format!("run `podsyncer doctor {place}`, which shows how far they get");
        findings.push(failure("the other checks", error, fix));
    }
    findings
}

#[derive(Default)]
struct Tally {
    checked: usize,
    warned: usize,
    failed: usize,
}

impl Tally {
    fn add(&mut self, namespace: &str, name: &str, mut findings: Vec<Finding>) {
        self.checked += 1;
        findings.retain(|it| it.verdict != Verdict::Ok);
        if findings.is_empty() {
            return;
        }
        if findings.iter().any(is_failure) {
            self.failed += 1;
        } else {
            self.warned += 1;
        }
        println!("{}", printable(&format!("{namespace}/{name}")));
        for finding in &findings {
            print(finding, "  ");
        }
    }
}
