//! The changes of claims and volumes.

use translate::claim::volume;
use translate::{HostName, Key, Kind};

use super::{Dispatcher, host_priority, virtual_priority};
use crate::cache::{Change, Source};
use crate::job::Job;
use crate::queue::Priority;
use crate::tracker::claims::Term;

impl Dispatcher {
    pub fn claim(&self, change: &Change<Key>) {
        let (deleted, uid) = (&self.tracker.claims.deleted, change.new.uid().to_owned());
        // A claim that a list lacks may never have been deleted, and a restore may undo a deletion that we saw.
        if change.new.deleting || (change.gone && change.source == Source::Watch) {
            deleted.replace(&uid, None, Some(change.name.clone()));
        } else {
            deleted.replace(&uid, Some(change.name.clone()), None);
        }
        self.add(Job::new(self.kind, change.name.clone()), virtual_priority(change));
        self.users_of(&change.name, change.source);
        if let Some(old) = change.old.as_ref().filter(|old| change.gone || old.uid() != uid) {
            let name = old.open().spec["volumeName"].as_str().map(|name| Key::new("", name));
            name.inspect(|name| self.add(Job::new(Kind::PersistentVolume, name.clone()), Priority::Normal));
        }
    }

    pub fn volume(&self, change: &Change<Key>) {
        self.synced(change);
        for key in change.versions().filter_map(|record| volume::claim_key(&record.open())) {
            self.add(Job::new(Kind::PersistentVolumeClaim, key), Priority::Normal);
        }
    }

    pub fn host_claim(&self, change: &Change<HostName>) {
        let [old, new] = change
            .records()
            .map(|record| record.map(|it| Term::all_of(&self.settings, &it.metadata())).unwrap_or_default());
        for term in old.iter().chain(&new) {
            match term {
                Term::Original(key) => {
                    self.add(Job::new(self.kind, key.clone()), host_priority(change));
                    self.users_of(key, change.source);
                }
                Term::Volume(name) => {
                    self.add(Job::new(Kind::PersistentVolume, Key::new("", name)), host_priority(change));
                }
                Term::Kept => {}
            }
        }
        self.tracker.claims.on_host.replace(&change.name, old, new);
    }

    /// A pod that is not scheduled yet may have to wait for the claim, or need no longer.
    fn users_of(&self, claim: &Key, source: Source) {
        for pod in self.tracker.claims.users.find(claim).into_iter().filter(|_| source != Source::Load) {
            self.add(Job::new(Kind::Pod, pod), Priority::Normal);
        }
    }
}
