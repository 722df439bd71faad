//! Notices a second writer, which the syncer can't hold back if it is in another cluster or on a
//! node that is cut off.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::restic::Snapshot;

/// In the scratch directory: the snapshots that the restore saw, one to a line. The application
/// starts without waiting for the sidecar, whose own first look may therefore come too late.
const SEEN: &str = "seen";

#[derive(Default)]
pub struct Writers {
    /// The original ids of the snapshots that are accounted for; none before the first look.
    known: Option<BTreeSet<String>>,
    /// Another has saved a snapshot since the last scheduled backup began.
    pub has_rival: bool,
}

fn whole(snapshots: &[Snapshot]) -> BTreeSet<String> {
    let complete = snapshots.iter().filter(|it| it.is_complete);
    complete.map(|it| it.original.clone()).collect()
}

/// Leaves what the restore saw for [`Writers::after_restore`].
pub fn hand_over(scratch: &Path, snapshots: &[Snapshot]) -> Result<(), String> {
    let file = scratch.join(SEEN);
    fs::write(&file, Vec::from_iter(whole(snapshots)).join("\n"))
        .map_err(|error| format!("write {}: {error}", file.display()))
}

impl Writers {
    /// Starts from what the restore saw. That serves once, or a sidecar that restarts would take
    /// its own snapshots for a rival's.
    pub fn after_restore(scratch: &Path) -> Self {
        let file = scratch.join(SEEN);
        let seen = fs::read_to_string(&file).and_then(|ids| fs::remove_file(&file).map(|()| ids));
        Self {
            known: seen.ok().map(|ids| ids.lines().map(Into::into).collect()),
            has_rival: false,
        }
    }

    /// Starts from these, if no restore has seen the repository.
    pub fn begin(&mut self, snapshots: &[Snapshot]) {
        self.known.get_or_insert_with(|| whole(snapshots));
    }

    pub fn look(&mut self, snapshots: &[Snapshot]) {
        let whole = whole(snapshots);
        self.has_rival |= self
            .known
            .as_ref()
            .is_some_and(|known| !whole.is_subset(known));
        self.known = Some(whole);
    }

    pub fn made(&mut self, id: &str) {
        self.known.get_or_insert_default().insert(id.to_owned());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn snapshots(originals: &[(&str, bool)]) -> Vec<Snapshot> {
        let snapshot = |&(original, is_complete): &(&str, bool)| Snapshot {
            id: format!("retagged-{original}"),
            original: original.into(),
            is_complete,
            has_files: true,
        };
        originals.iter().map(snapshot).collect()
    }

    fn has_rival(writers: &mut Writers, originals: &[(&str, bool)]) -> bool {
        writers.look(&snapshots(originals));
        std::mem::take(&mut writers.has_rival)
    }

    #[test]
    fn only_a_new_whole_snapshot_of_anothers_is_a_rival() {
        let writers = &mut Writers::default();
        assert!(!has_rival(writers, &[("old", true)]));
        writers.made("mine");
        assert!(!has_rival(writers, &[("mine", true), ("theirs", false)]));
        assert!(has_rival(writers, &[("mine", true), ("theirs", true)]));
        assert!(!has_rival(writers, &[("mine", true), ("theirs", true)]));
    }

    #[test]
    fn snapshot_between_the_restore_and_the_sidecars_start_is_a_rivals() {
        for restored in [&[][..], &[("old", true)]] {
            let scratch = tempfile::tempdir().unwrap();
            hand_over(scratch.path(), &snapshots(restored)).unwrap();
            let later = [restored, &[("theirs", true)]].concat();
            let start = || {
                let mut writers = Writers::after_restore(scratch.path());
                writers.begin(&snapshots(&later));
                has_rival(&mut writers, &later)
            };
            assert!(start());
            assert!(!start(), "a restart must not use what the restore saw");
        }
    }
}
