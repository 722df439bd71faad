//! Carries what one pod's restores and backups report on the host into the status of their definitions.

use std::time::Duration;

use jiff::Timestamp;
use translate::pod::Task;
use translate::pod::backup::progress::{self, Mark};
use translate::volume_sync::protocol::Report;
use translate::volume_sync::{self, Direction, status};
use translate::{HostName, Kind, Object};

use crate::cache::collection;
use crate::cluster::Write;
use crate::job::Job;
use crate::queue::Priority;
use crate::reconcile::{self, Error, Pass};

/// A restore holds its pod, so its log is read more often than a sidecar's.
const RESTORE_POLL: Duration = Duration::from_secs(3);

/// The job's key is the pod's.
pub async fn collect(pass: &Pass<'_>) -> Result<(), Error> {
    let (key, tracker) = (&pass.job.key, &pass.tracker);
    while let Some((host, time)) = tracker.next_departed(key) {
        for mark in progress::marks(&host.metadata) {
            let reports = [mark.reports(&host), Vec::from_iter(mark.unheard(&host, time))].concat();
            record(pass, &mark, &reports).await?;
        }
        tracker.drop_departed(key);
    }

    let name = pass.settings.host_name(Kind::Pod, key);
    let Some(host) = pass.host.pods.get(&name) else {
        tracker.set_settled(pass.job, None);
        return Ok(());
    };
    let mut all = Vec::new();
    for mark in progress::marks(&host.metadata) {
        let logged = logged(pass, &name, &host, &mark).await;
        all.push(([mark.reports(&host), logged].concat(), mark));
    }
    let seen: Vec<Timestamp> = all.iter().flat_map(|(reports, _)| reports).map(|report| report.record.time).collect();
    let seen = Some((translate::fingerprint(&seen), 0));
    if !tracker.is_settled(pass.job, seen) {
        for (reports, mark) in &all {
            record(pass, mark, reports).await?;
        }
        tracker.set_settled(pass.job, seen);
    }
    Ok(())
}

/// The reports of the container that is running. A log that can't be read now is read at the next poll.
async fn logged(pass: &Pass<'_>, name: &HostName, host: &Object, mark: &Mark) -> Vec<Report> {
    let restoring = mark.running(host, Direction::Restore);
    let Some(container) = restoring.or(mark.running(host, Direction::Backup)) else { return Vec::new() };
    pass.again_in(if restoring.is_some() { RESTORE_POLL } else { Duration::from_secs(mark.poll_seconds.max(1)) });
    let path = format!("{}?container={container}&tailLines=20&limitBytes=65536", pass.host.pods.path(name, "log"));
    let log = pass.host.cluster.read("get", &path, "*/*").await.unwrap_or_default();
    let reports: Vec<Report> = Report::all_in(&String::from_utf8_lossy(&log)).collect();

    if let Some(failure) = restoring.and(reports.last()).and_then(Report::failure) {
        let (key, refusal) = (&pass.job.key, volume_sync::refusal(&mark.name, &failure));
        if pass.tracker.remember(key, |memory| memory.refused(Task::Restore, refusal, false)) {
            pass.tracker.queue.add(Job::new(Kind::Pod, key.clone()), Priority::Normal);
        }
    }
    reports
}

async fn record(pass: &Pass<'_>, mark: &Mark, reports: &[Report]) -> Result<(), Error> {
    let (key, recorder) = (&pass.job.key, &pass.tracker.recorder);
    let path = format!("{}/{}", collection(Kind::VolumeSync, key.namespace()), mark.name);
    if reports.is_empty() {
        return Ok(());
    }
    let definition = match pass.tenant.cluster.find(&path).await {
        Ok(Some(definition)) => definition,
        Err(error)
            if error.code() != Some(404) || pass.tenant.cluster.find(&super::resource_path()).await?.is_some() =>
        {
            return Err(error.into());
        }
        _ => return Ok(()),
    };
    let Some((change, failures)) = status::update(&definition, &mark.repository, key.name(), reports) else {
        return Ok(());
    };
    pass.tenant.cluster.write(&format!("{path}/status"), Write::merge_patch(&change)).await?;
    pass.wrote(reconcile::Direction::Up);
    for failure in failures {
        pass.metrics.error("volume_sync");
        recorder.warn(
            Kind::VolumeSync,
            &definition.metadata,
            &volume_sync::refusal(&mark.name, &format!("pod {}: {failure}", key.name())),
        );
        if let Some(pod) = pass.tenant.pods.record(key) {
            recorder.warn(Kind::Pod, &pod.metadata(), &volume_sync::refusal(&mark.name, &failure));
        }
    }
    Ok(())
}
