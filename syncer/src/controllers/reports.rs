//! Carries what one pod's restores and backups report on the host into the status of their
//! VolumeSyncs.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use engine::cache::{Cache, Change};
use engine::{
    Builder, Controller, Error, Handle, Host, Memo, Metrics, Priority, Queue, Reconcile, Recorder,
    Virtual, clock,
};
use jiff::Timestamp;
use model::Side;
use parking_lot::Mutex;
use translate::pod::Task;
use translate::resources::{POD, VOLUME_SYNC};
use translate::volume_sync::progress::{self, Mark};
use translate::volume_sync::protocol::Report;
use translate::volume_sync::{self, Direction, late, status};
use translate::{Config, HostName, Key, Object, marks};

use super::pods::Pods;
use super::volume_syncs::VolumeSyncs;
use crate::watches;

/// A restore holds its pod, so its log is read more often than a sidecar's.
const RESTORE_POLL: Duration = Duration::from_secs(3);

pub struct Reports {
    config: Arc<Config>,
    recorder: Arc<Recorder>,
    metrics: Arc<Metrics>,
    pods: Handle<Pods>,
    volume_syncs: Handle<VolumeSyncs>,
    virtual_pods: Arc<Cache<Virtual>>,
    host_pods: Arc<Cache<Host>>,
    /// Host pods with synced volumes that have vanished, and when, until their last reports are
    /// recorded.
    departed: Mutex<HashMap<Key, VecDeque<(Object, Timestamp)>>>,
    /// A fingerprint of the reports that were last recorded.
    recorded: Memo<u64>,
}

impl Reports {
    pub fn add(
        builder: &mut Builder,
        config: &Arc<Config>,
        pods: &Handle<Pods>,
        volume_syncs: &Handle<VolumeSyncs>,
    ) -> Handle<Self> {
        let this = builder.add(VOLUME_SYNC, |builder, _| Self {
            config: config.clone(),
            recorder: builder.recorder.clone(),
            metrics: builder.metrics.clone(),
            pods: builder.depends_on(pods),
            volume_syncs: builder.depends_on(volume_syncs),
            virtual_pods: builder.watch(watches::PODS),
            host_pods: builder.watch(watches::HOST_PODS),
            departed: Mutex::default(),
            recorded: Memo::default(),
        });
        this.on(&this.host_pods, Self::host_pod_changed);
        this.on(&this.virtual_pods, |this, queue, change| {
            if change
                .present()
                .is_some_and(|pod| !this.late_reports(&pod.shared()).is_empty())
            {
                queue.add(&change.name, change.priority());
            }
        });
        volume_syncs.enqueue_pods(&this.queue);
        this
    }

    fn host_pod_changed(&self, queue: &Queue<Key>, change: &Change<HostName>) {
        if change
            .new
            .metadata()
            .annotation(marks::VOLUME_SYNCS)
            .is_some()
            && let Some(key) = change
                .versions()
                .find_map(|pod| marks::original_key(&self.config, POD, &pod.metadata()))
        {
            if change.gone {
                self.departed
                    .lock()
                    .entry(key.clone())
                    .or_default()
                    .push_back((change.new.open(), clock::now()));
            }
            queue.add(&key, change.priority());
        }
    }

    /// For each definition that came too late for a pod: its name, the location and the report.
    fn late_reports(&self, pod: &Object) -> Vec<(String, String, Report)> {
        let host = volume_sync::may_apply(pod).then(|| {
            self.host_pods
                .shared(&self.config.host_name(POD, &pod.metadata.key()))
        });
        let Some(host) = host
            .flatten()
            .filter(|it| marks::is_copy_of(&self.config, &it.metadata, &pod.metadata.uid))
        else {
            return Vec::new();
        };
        let report = |definition: Arc<Object>| {
            let (repository, report) = late::report(&definition, pod, &host)?;
            Some((definition.metadata.name.clone(), repository, report))
        };
        self.volume_syncs
            .missed(pod, &host)
            .into_iter()
            .filter_map(report)
            .collect()
    }

    async fn record_departed(&self, run: &Reconcile) -> Result<(), Error> {
        let next = || self.departed.lock().get(&run.key)?.front().cloned();
        while let Some((host, time)) = next() {
            for mark in progress::marks(&host.metadata) {
                let reports = [
                    mark.reports(&host),
                    Vec::from_iter(mark.unheard(&host, time)),
                ]
                .concat();
                self.record(run, &mark.name, &mark.repository, &reports)
                    .await?;
            }
            self.departed
                .lock()
                .get_mut(&run.key)
                .map(VecDeque::pop_front);
        }
        self.departed.lock().remove(&run.key);
        Ok(())
    }

    /// The reports of the container that is running. A log that can't be read now is read at the
    /// next poll.
    async fn logged(
        &self,
        run: &Reconcile,
        name: &HostName,
        host: &Object,
        mark: &Mark,
    ) -> Vec<Report> {
        let restoring = mark.running(host, Direction::Restore);
        let Some(container) = restoring.or(mark.running(host, Direction::Backup)) else {
            return Vec::new();
        };
        run.requeue_after(if restoring.is_some() {
            RESTORE_POLL
        } else {
            Duration::from_secs(mark.poll_seconds.max(1))
        });
        let path = format!(
            "{}?container={container}&tailLines=20&limitBytes=65536",
            self.host_pods.path(name, "log")
        );
        let log = self.host_pods.cluster.get(&path).await.unwrap_or_default();
        let reports: Vec<Report> = Report::all_in(&String::from_utf8_lossy(&log)).collect();

        if let Some(failure) = restoring.and(reports.last()).and_then(Report::failure) {
            let refusal = volume_sync::refusal(&mark.name, &failure);
            if self.pods.observations.of(&run.key, |observed| {
                observed.refused(Task::Restore, refusal, false)
            }) {
                self.pods.queue.add(&run.key, Priority::Normal);
            }
        }
        reports
    }

    async fn record(
        &self,
        run: &Reconcile,
        name: &str,
        repository: &str,
        reports: &[Report],
    ) -> Result<(), Error> {
        let pod = &run.key;
        let key = run.key.sibling(name);
        let api = &self.volume_syncs.api;
        if reports.is_empty() {
            return Ok(());
        }
        let definition = match api.fetch(&key).await {
            Err(error) if self.volume_syncs.is_uninstalled(&error).await? => None,
            found => found?,
        };
        let Some(definition) = definition else {
            return Ok(());
        };
        let Some((change, failures)) = status::update(&definition, repository, pod.name(), reports)
        else {
            return Ok(());
        };
        api.merge(&key, "status", &change).await?;
        run.wrote_to(Side::Virtual);
        for failure in failures {
            self.metrics.error("volume_sync");
            let of_pod = volume_sync::refusal(name, &format!("pod {}: {failure}", pod.name()));
            self.recorder
                .warn(VOLUME_SYNC, &definition.metadata, &of_pod);
            if let Some(pod) = self.virtual_pods.record(pod) {
                self.recorder
                    .warn(POD, &pod.metadata(), &volume_sync::refusal(name, &failure));
            }
        }
        Ok(())
    }
}

impl Controller for Reports {
    /// The pod's.
    type Key = Key;

    async fn reconcile(&self, key: &Key, run: &Reconcile) -> Result<(), Error> {
        self.record_departed(run).await?;
        let late = self
            .virtual_pods
            .shared(key)
            .map(|pod| self.late_reports(&pod));
        for (name, repository, report) in late.into_iter().flatten() {
            self.record(run, &name, &repository, &[report]).await?;
        }
        let name = self.config.host_name(POD, key);
        let Some(host) = self.host_pods.get(&name) else {
            self.recorded.set(key, None);
            return Ok(());
        };
        let mut all = Vec::new();
        for mark in progress::marks(&host.metadata) {
            all.push((
                [
                    mark.reports(&host),
                    self.logged(run, &name, &host, &mark).await,
                ]
                .concat(),
                mark,
            ));
        }
        let times: Vec<Timestamp> = all
            .iter()
            .flat_map(|(reports, _)| reports)
            .map(|report| report.record.time)
            .collect();
        let seen = Some(translate::fingerprint(&times));
        if !self.recorded.is(key, seen) {
            for (reports, mark) in &all {
                self.record(run, &mark.name, &mark.repository, reports)
                    .await?;
            }
            self.recorded.set(key, seen);
        }
        Ok(())
    }

    fn started(&self, queue: &Queue<Key>) {
        self.departed
            .lock()
            .keys()
            .for_each(|pod| queue.add(pod, Priority::Bulk));
    }

    fn forget(&self, key: &Key) {
        self.departed.lock().remove(key);
        self.recorded.set(key, None);
    }
}
