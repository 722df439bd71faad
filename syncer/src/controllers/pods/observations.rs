//! What was seen of each pod that a later read could no longer tell.

use std::collections::HashMap;

use engine::cache::{Change, Record, Source};
use parking_lot::Mutex;
use translate::pod::{self, Observed};
use translate::{HostName, Key};

#[derive(Default)]
pub struct Observations(Mutex<HashMap<Key, Observed>>);

impl Observations {
    /// Reads or edits those of one pod.
    pub fn of<T>(&self, pod: &Key, edit: impl FnOnce(&mut Observed) -> T) -> T {
        edit(self.0.lock().entry(pod.clone()).or_default())
    }

    pub fn forget(&self, pod: &Key) {
        self.0.lock().remove(pod);
    }

    pub fn lead_began(&self) {
        self.0.lock().values_mut().for_each(Observed::lead_began);
    }
}

pub fn note_host_pod(observed: &mut Observed, change: &Change<HostName>) {
    // A watch reports each deletion, so only a list or a reply can put one pod in another's place.
    let is_same = |old: &&Record| change.source == Source::Watch || old.uid() == change.new.uid();
    match change.old.as_deref().filter(is_same) {
        None if !change.gone => observed.host_appeared(),
        Some(old) if !old.deleting && (change.new.deleting || change.gone) => {
            // Anything but the watch may have skipped the version in which the pod finished.
            let before = old.open();
            if change.source == Source::Watch
                || pod::is_finished(&before) == pod::is_finished(&change.new.open())
            {
                observed.host_deletion_began(&before);
            }
        }
        _ => {}
    }
    if change.new.deleting {
        observed.host_deleting(&change.new.metadata());
    }
    if change.gone {
        observed.host_vanished(change.new.open());
    }
    if change.source != Source::Load {
        observed.host_changed();
    }
}
