//! A definition's status: for each location, the newest that its pods have reported.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Direction;
use super::protocol::{Outcome, Record, Report};
use crate::Object;
use crate::fields::{Json, SyncStatus};

/// Each pod of a Job may have a location of its own, so those with the oldest reports are dropped.
const MOST_LOCATIONS: usize = 200;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Location {
    repository: String,
    pod: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_restore: Option<Record>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_backup: Option<Record>,
    #[serde(skip_serializing_if = "Option::is_none")]
    restore_failure: Option<Record>,
    #[serde(skip_serializing_if = "Option::is_none")]
    backup_failure: Option<Record>,
}

impl Location {
    /// Returns whether the report changed anything. Reports come more than once, and in any order.
    fn note(&mut self, report: &Report) -> bool {
        let (success, failure) = match report.direction {
            Direction::Restore => (&mut self.last_restore, &mut self.restore_failure),
            Direction::Backup => (&mut self.last_backup, &mut self.backup_failure),
        };
        let is_later = |known: &Option<Record>| {
            known
                .as_ref()
                .is_none_or(|known| known.time < report.record.time)
        };
        if !is_later(success) {
            return false;
        }
        match report.failure() {
            // A failure that goes on keeps the time at which it began.
            Some(message)
                if is_later(failure)
                    && (report.last
                        || failure
                            .as_ref()
                            .is_none_or(|known| known.message != message)) =>
            {
                *failure = Some(Record {
                    message,
                    ..report.record.clone()
                });
            }
            None if report.direction == Direction::Restore
                || report.record.outcome == Outcome::Done =>
            {
                *success = Some(report.record.clone());
                if is_later(failure) {
                    *failure = None;
                }
            }
            _ => return false,
        }
        true
    }

    fn failures(&self) -> impl Iterator<Item = &Record> {
        self.restore_failure.iter().chain(&self.backup_failure)
    }

    fn newest(&self) -> Option<Timestamp> {
        self.failures()
            .chain(&self.last_restore)
            .chain(&self.last_backup)
            .map(|record| record.time)
            .max()
    }
}

fn locations(definition: &Object) -> Vec<Location> {
    definition.status[SyncStatus::locations]
        .elements()
        .filter_map(|entry| Location::deserialize(entry).ok())
        .collect()
}

/// Whether a pod has got as far as running with this location.
pub(crate) fn has_run(definition: &Object, repository: &str) -> bool {
    let mut all = locations(definition).into_iter();
    all.any(|it| {
        it.repository == repository && (it.last_restore.is_some() || it.last_backup.is_some())
    })
}

/// The merge patch that adds what `pod` reported of one location, and the failures that it is the
/// first to show.
pub fn update(
    definition: &Object,
    repository: &str,
    pod: &str,
    reports: &[Report],
) -> Option<(Value, Vec<String>)> {
    let mut all = locations(definition);
    let before = all
        .iter()
        .position(|it| it.repository == repository)
        .map(|at| all.remove(at))
        .unwrap_or_default();
    let mut location = Location {
        repository: repository.into(),
        pod: pod.into(),
        ..before.clone()
    };
    if reports
        .iter()
        .filter(|report| location.note(report))
        .count()
        == 0
    {
        return None;
    }
    let is_new = |failure: &&Record| !before.failures().any(|known| known == *failure);
    let news = location
        .failures()
        .filter(is_new)
        .map(|failure| failure.message.clone())
        .collect();

    all.push(location);
    all.sort_by_key(|it| std::cmp::Reverse(it.newest()));
    all.truncate(MOST_LOCATIONS);
    all.sort_by(|a, b| a.repository.cmp(&b.repository));
    let newest = |of: fn(&Location) -> &Option<Record>| {
        all.iter()
            .flat_map(of)
            .filter(|record| record.outcome == Outcome::Done)
            .map(|record| record.time)
            .max()
    };
    let status = json!({
        "lastRestoreTime": newest(|it| &it.last_restore),
        "lastBackupTime": newest(|it| &it.last_backup),
        "failing": all.iter().filter(|it| it.failures().next().is_some()).count(),
        "message": all.iter().flat_map(Location::failures).max_by_key(|it| it.time).map(|it| &it.message),
        "locations": all,
    });
    Some((
        json!({"metadata": {"resourceVersion": definition.metadata.resource_version}, "status": status}),
        news,
    ))
}

#[cfg(test)]
mod tests {
    use Direction::{Backup, Restore};
    use Outcome::{Done, Empty, Failed};

    use super::*;
    use crate::testing::merged;

    fn report((direction, outcome, second): (Direction, Outcome, i64)) -> Report {
        let time = Timestamp::from_second(second).unwrap();
        Report {
            direction,
            last: false,
            record: Record {
                time,
                outcome,
                snapshot: String::new(),
                message: "why".into(),
            },
        }
    }

    /// The second of the last backup, and the failure that is shown.
    fn after(history: &[(Direction, Outcome, i64)]) -> (Option<i64>, String) {
        let apply =
            |definition: Object, &event| match update(&definition, "s3:a", "web", &[report(event)])
            {
                Some((patch, _)) => merged(&definition, &patch),
                None => definition,
            };
        let definition = history.iter().fold(Object::default(), apply);
        let again: Vec<Report> = history.iter().copied().map(report).collect();
        assert_eq!(update(&definition, "s3:a", "web", &again), None);
        let time = definition.status["lastBackupTime"]
            .text()
            .parse::<Timestamp>()
            .ok();
        (
            time.map(Timestamp::as_second),
            definition.status["message"].text().into(),
        )
    }

    #[test]
    fn status_shows_only_what_happened_and_keeps_a_failure_until_it_is_made_good() {
        let failed = "a backup failed: why";
        assert_eq!(
            after(&[(Restore, Empty, 1), (Backup, Empty, 2)]),
            (None, String::new())
        );
        assert_eq!(
            after(&[(Backup, Done, 1), (Backup, Failed, 2), (Backup, Failed, 3)]),
            (Some(1), failed.into())
        );
        assert_eq!(
            after(&[(Backup, Failed, 2), (Backup, Done, 1)]),
            (Some(1), failed.into())
        );
        assert_eq!(
            after(&[(Backup, Failed, 1), (Restore, Done, 2)]),
            (None, failed.into())
        );
        assert_eq!(
            after(&[(Backup, Failed, 1), (Backup, Done, 2)]),
            (Some(2), String::new())
        );
        assert_eq!(
            after(&[(Backup, Done, 3), (Backup, Failed, 2), (Backup, Done, 1)]),
            (Some(3), String::new())
        );
    }

    #[test]
    fn quietest_location_makes_room() {
        let mut definition = Object::default();
        for second in 0..=200 {
            let (patch, _) = update(
                &definition,
                &format!("s3:{second}"),
                "web",
                &[report((Backup, Done, second))],
            )
            .unwrap();
            definition = merged(&definition, &patch);
        }
        assert_eq!(
            ["s3:0", "s3:1", "s3:200"].map(|repository| has_run(&definition, repository)),
            [false, true, true]
        );
    }
}
