//! What a host pod shows of its restores and backups.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::fields::{Condition, ContainerStatus, Ended, Json, PodStatus, State};
use crate::pod::facts::is_stopping;
use crate::pod::helper;
use crate::volume_sync::protocol::{Outcome, Record, Report};
use crate::volume_sync::{self, Direction};
use crate::{Meta, Object, Refusal, marks};

/// One synced volume of a host pod. It is part of the stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mark {
    /// The name of the definition.
    pub name: String,
    /// Ends the names of its containers.
    pub(super) index: usize,
    /// The location.
    pub repository: String,
    /// The name of the password Secret, if the syncer is to make it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generated_password: Option<String>,
    /// How often the sidecar's log is worth reading.
    pub poll_seconds: u64,
    pub(super) grace_seconds: u16,
}

/// The synced volumes of a host pod.
pub fn marks(host: &Meta) -> Vec<Mark> {
    host.annotation(marks::VOLUME_SYNCS)
        .and_then(|json| serde_json::from_str(json).ok())
        .unwrap_or_default()
}

/// How much longer than its original a host pod gets to stop. Its last backups run one after
/// another.
pub(crate) fn extra_grace(host: &Meta) -> i64 {
    marks(host)
        .iter()
        .map(|mark| i64::from(mark.grace_seconds))
        .sum()
}

/// Whether a restore is going on.
pub(crate) fn is_restoring(host: &Object) -> bool {
    marks(&host.metadata)
        .iter()
        .any(|mark| mark.running(host, Direction::Restore).is_some())
}

/// Why a stopped pod's last backup failed, if one did.
pub(crate) fn failure_cause(host: &Object) -> Option<Refusal> {
    marks(&host.metadata).iter().find_map(|mark| {
        let failure = mark
            .reports(host)
            .iter()
            .rfind(|report| report.last && is_stopping(host))?
            .failure()?;
        Some(volume_sync::refusal(&mark.name, &failure))
    })
}

/// A kubelet gives no time for a container that it lost track of, nor says whether that one had
/// started.
fn lost_at(host: &Object) -> Option<Timestamp> {
    let time = |condition: &Value| condition[Condition::lastTransitionTime].text().parse().ok();
    host.status[PodStatus::conditions]
        .elements()
        .filter_map(time)
        .max()
        .filter(|_| host.status.is_true("Initialized"))
}

impl Mark {
    /// Whether the pod backs up to the location.
    pub fn backs_up(&self) -> bool {
        self.grace_seconds > 0
    }

    /// The location without what may differ between two spellings of it: protocol, user, the host's
    /// case, and slashes.
    pub fn place(&self) -> String {
        let (back_end, rest) = self.repository.split_once(':').unwrap_or_default();
        let rest = rest.split_once("://").map_or(rest, |(_, address)| address);
        let mut parts = rest.split('/').filter(|part| !matches!(*part, "" | "."));
        let host = parts
            .next()
            .and_then(|authority| authority.rsplit('@').next())
            .unwrap_or_default();
        parts.fold(
            format!("{back_end}:{}", host.to_lowercase()),
            |place, part| place + "/" + part,
        )
    }

    pub(super) fn role(&self, direction: Direction) -> String {
        format!(
            "{}-{}",
            if direction == Direction::Restore {
                "restore"
            } else {
                "backup"
            },
            self.index
        )
    }

    fn entry<'a>(&self, host: &'a Object, direction: Direction) -> &'a Value {
        let name = helper::name(&self.role(direction));
        host.status[PodStatus::initContainerStatuses]
            .named(&name)
            .unwrap_or(&Value::Null)
    }

    /// The name of a container, if it is running. Its log then has its reports so far.
    pub fn running<'a>(&self, host: &'a Object, direction: Direction) -> Option<&'a str> {
        let entry = self.entry(host, direction);
        entry[ContainerStatus::state]
            .lookup(State::running)
            .map(|_| entry.name())
    }

    /// The reports of the containers that have ended. One that was killed could not say so itself.
    pub fn reports(&self, host: &Object) -> Vec<Report> {
        let mut reports = Vec::new();
        for direction in [Direction::Restore, Direction::Backup] {
            let entry = self.entry(host, direction);
            for (state, is_latest) in [
                (ContainerStatus::lastState, false),
                (ContainerStatus::state, true),
            ] {
                let end = &entry[state][State::terminated];
                let said: Vec<_> = Report::all_in(end[Ended::message].text()).collect();
                let last = is_latest && is_stopping(host);
                let is_cut_short =
                    end[Ended::exitCode] != 0 && !said.iter().any(|report| report.last);
                reports.extend(said);
                let time = end[Ended::finishedAt].text().parse().ok();
                // A restore that is stopped along with its pod has lost nothing.
                if let Some(time) =
                    time.or_else(|| lost_at(host).filter(|_| last && end.is_object()))
                    && is_cut_short
                    && !(last && direction == Direction::Restore)
                {
                    let reason = end[Ended::reason].text();
                    let code = &end[Ended::exitCode];
                    let cause = format!("its container was killed ({reason}, exit code {code})");
                    reports.push(failure(direction, last, time, cause));
                }
            }
        }
        reports
    }

    /// The report for a host pod that vanished at `time` with its sidecar still running.
    pub fn unheard(&self, host: &Object, time: Timestamp) -> Option<Report> {
        self.running(host, Direction::Backup)?;
        Some(failure(
            Direction::Backup,
            true,
            time,
            "the pod was removed from the host before it reported".into(),
        ))
    }
}

fn failure(direction: Direction, last: bool, time: Timestamp, message: String) -> Report {
    Report {
        direction,
        last,
        record: Record {
            time,
            outcome: Outcome::Failed,
            snapshot: String::new(),
            message,
        },
    }
}
