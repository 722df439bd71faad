//! What `list` finds too, with the detail that one tenant's check can afford.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;
use syncer::inspect::{Finding, Verdict};
use translate::json::Json;
use translate::sleep::State;

use super::store;
use crate::error::Result;
use crate::health::reader::unless_refused;
use crate::health::survey::{Release, Survey};
use crate::health::{self, readiness};
use crate::tenant::{Tenant, container, missing};

pub async fn check(tenant: &Tenant) -> Result<Vec<Finding>> {
    let place = &tenant.place;
    let survey = Survey::take(&place.host, &place.namespace).await?;
    let unreadable = survey.unreadable();
    let mut releases = survey.releases(Vec::new()).into_iter();
    let release = releases
        .find(|it| it.name == place.name)
        .ok_or_else(|| missing(place))?;

    // These two look for themselves, and so know more than the judgement does.
    let mut direct = Vec::from_iter(store::check(tenant).await);
    if let Some(cron_job) = &release.cron_job {
        direct.extend(backup_secret(tenant, cron_job).await?);
    }
    let problems = health::judge(&release, Timestamp::now());
    let mut findings: Vec<_> = problems
        .into_iter()
        .filter(|problem| direct.iter().all(|it| it.check != problem.check))
        .map(Finding::from)
        .collect();
    findings.append(&mut direct);
    for (check, seen) in if_well(tenant, &release) {
        if findings.iter().all(|it| it.check != check) {
            findings.push(Finding {
                check: check.into(),
                seen,
                verdict: Verdict::Ok,
            });
        }
    }
    findings.extend(unreadable.map(|resources| Finding {
        check: "your permissions".into(),
        seen: format!("you may not list {resources}, so what they would show is not checked"),
        verdict: Verdict::Warning("run it as an administrator of the namespace".into()),
    }));
    Ok(findings)
}

/// What to say of each check that finds no problem.
fn if_well(tenant: &Tenant, release: &Release) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    if let Some(set) = &tenant.control_plane {
        let later = format!(
            "after `podsyncer wake {}`, the virtual cluster can be checked too",
            tenant.place
        );
        let seen = match tenant.sleep_state() {
            State::Asleep => format!("asleep; {later}"),
            State::Waking => format!("waking; {later}"),
            State::Awake | State::FallingAsleep => readiness(set),
        };
        lines.push(("control plane", seen));
    }
    lines.push(("syncer", readiness(&tenant.syncer)));
    if !release.quotas.is_empty() {
        lines.push(("quota", "it has room".into()));
    }
    if let Some(cron_job) = &release.cron_job {
        let seen = match cron_job["status"]["lastSuccessfulTime"].text() {
            "" => "none has ended yet".into(),
            time => format!("the last one succeeded at {time}"),
        };
        lines.push(("backups", seen));
    }
    lines
}

/// Finds a backup that can't work before its time has come.
async fn backup_secret(tenant: &Tenant, cron_job: &Value) -> Result<Option<Finding>> {
    let backup = container(&cron_job["spec"]["jobTemplate"], "backup");
    let Some(name) = backup["envFrom"][0]["secretRef"]["name"].as_str() else {
        return Ok(None);
    };
    let secret = tenant.place.objects::<Secret>().find(name).await;
    let seen = match unless_refused(secret)? {
        Some(None) => format!("the Secret {name} does not exist"),
        Some(Some(secret)) if !names_repository(&secret) => {
            format!("the Secret {name} has no RESTIC_REPOSITORY")
        }
        _ => return Ok(None),
    };
    Ok(Some(Finding {
        check: "backups".into(),
        seen,
        verdict: Verdict::Failure(
            "give it RESTIC_REPOSITORY and RESTIC_PASSWORD, or set backup.secretName to one that has them".into(),
        ),
    }))
}

/// restic also takes `RESTIC_REPOSITORY_FILE`.
fn names_repository(secret: &Value) -> bool {
    let mut keys = secret["data"].entries().map(|(key, _)| key);
    keys.any(|key| key.starts_with("RESTIC_REPOSITORY"))
}
