//! Keeps a location to one writer. Any number of pods may restore from it.

use jiff::Timestamp;

use super::progress;
use super::progress::Mark;
use crate::pod::is_finished;
use crate::volume_sync::{self, Direction};
use crate::{Key, Object, Refusal};

/// A host pod that exists, as a new one sees it.
pub struct Other<'a> {
    /// Its original's key.
    pub key: &'a Key,
    /// The host pod.
    pub host: &'a Object,
    /// Whether it, or its original, is being deleted.
    pub is_leaving: bool,
}

/// Why a new pod can't use the location of `wanted` beside another.
pub fn conflict(wanted: &Mark, other: &Other, now: Timestamp) -> Option<Refusal> {
    let host = other.host;
    let marks = progress::marks(&host.metadata);
    let theirs = marks
        .iter()
        .find(|mark| mark.backs_up() && mark.place() == wanted.place())?;
    // A pod on a node that is down never goes.
    if is_finished(host)
        || host
            .metadata
            .deletion_deadline()
            .is_some_and(|deadline| deadline <= now)
    {
        return None;
    }
    if !other.is_leaving {
        return wanted.backs_up().then(|| taken(wanted, other.key));
    }
    let cause = format!(
        "waiting for the last backup of the pod {}, which has the same repository",
        other.key
    );
    let must_wait = wanted.backs_up() || theirs.running(host, Direction::Backup).is_some();
    must_wait.then(|| volume_sync::refusal(&wanted.name, &cause))
}

/// Says that the pod `holder` backs up to the location.
pub fn taken(wanted: &Mark, holder: &Key) -> Refusal {
    let cause = format!(
        "the pod {holder} backs up to the same repository, so this one waits until that has stopped. Put {{pod}} in the \
         repository, or give a Deployment one replica and the Recreate strategy"
    );
    volume_sync::refusal(&wanted.name, &cause)
}
