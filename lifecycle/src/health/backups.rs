//! Whether the scheduled backups succeed.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use translate::json::Json;
use translate::marks::COMPONENT;

use super::survey::{Release, created, time};
use super::{Problem, Severity};
use crate::objects::Metadata;
use crate::trouble;

/// How long a Job may be without a pod.
const START: SignedDuration = SignedDuration::from_mins(5);

pub fn judge(release: &Release, now: Timestamp) -> Option<Problem> {
    let cron_job = release.cron_job.as_ref()?;
    let name = cron_job.object_name();
    let kubectl = format!("kubectl -n {}", release.namespace);
    if let Some(message) = failure(release, cron_job, now) {
        return Some(Problem {
            check: "backups",
            severity: Severity::Failure,
            summary: "backups failing".into(),
            message,
            fix: format!(
                "read `{kubectl} describe jobs,pods -l {COMPONENT}=backup`, and check the Secret in backup.secretName; \
                 `{kubectl} create job --from=cronjob/{name} NAME` tries again"
            ),
        });
    }
    (cron_job["spec"]["suspend"] == true).then(|| Problem {
        check: "backups",
        severity: Severity::Warning,
        summary: "backups suspended".into(),
        message: format!("the CronJob {name} is suspended"),
        fix: "set its spec.suspend to false".into(),
    })
}

/// The latest attempt decides, whether the schedule began it or somebody did.
fn failure(release: &Release, cron_job: &Value, now: Timestamp) -> Option<String> {
    let succeeded = time(&cron_job["status"]["lastSuccessfulTime"]);
    let latest = release
        .own_pods
        .iter()
        .filter(|pod| pod.label(COMPONENT) == "backup" && created(pod) > succeeded)
        .max_by_key(|pod| created(pod));
    if let Some(pod) = latest {
        let trouble = trouble::of(pod);
        if pod["status"]["phase"] == "Failed" {
            let failed = || format!("the pod {} failed", pod.object_name());
            return Some(trouble.map_or_else(failed, |it| it.text));
        }
        let is_late = created(pod).is_some_and(|time| now.duration_since(time) > START);
        return trouble
            .filter(|it| it.is_lasting || is_late)
            .map(|it| it.text);
    }
    // The host refuses the pod, or the pod is gone. A backup that still runs has one.
    let scheduled = time(&cron_job["status"]["lastScheduleTime"])?;
    let is_active = !cron_job["status"]["active"].is_blank();
    let may_run = is_active && release.pods.is_none();
    (Some(scheduled) > succeeded && now.duration_since(scheduled) > START && !may_run)
        .then(|| format!("the backup of {scheduled} has not succeeded, and has no pod"))
}
