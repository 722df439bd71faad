//! Which pods use each repository location; [`sharing`] decides who may join them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use engine::cache::{Cache, Change, Record};
use engine::{Host, Index, Virtual, clock};
use parking_lot::Mutex;
use tokio::time::Instant;
use translate::resources::POD;
use translate::volume_sync::progress::{self, Mark};
use translate::volume_sync::sharing::{self, Other};
use translate::{Config, HostName, Key, Meta, Refusal, marks};

/// How long a create that got no answer may take to show in the cache.
const UNANSWERED: Duration = Duration::from_secs(60);

pub struct Locations {
    config: Arc<Config>,
    pods: Arc<Cache<Virtual>>,
    host_pods: Arc<Cache<Host>>,
    users: Index<String, HostName>,
    /// For each location, the writer that is being created, and since when.
    reserved: Mutex<BTreeMap<String, (Key, Instant)>>,
}

impl Locations {
    pub fn new(
        config: &Arc<Config>,
        pods: &Arc<Cache<Virtual>>,
        host_pods: &Arc<Cache<Host>>,
    ) -> Self {
        Self {
            config: config.clone(),
            pods: pods.clone(),
            host_pods: host_pods.clone(),
            users: Index::default(),
            reserved: Mutex::default(),
        }
    }

    pub fn host_pod_changed(&self, change: &Change<HostName>) {
        let places = |pod: &Record| {
            progress::marks(&pod.metadata())
                .iter()
                .map(Mark::place)
                .collect::<Vec<_>>()
        };
        let [old, new] = change
            .records()
            .map(|pod| pod.map(places).unwrap_or_default());
        if old.is_empty()
            && !new.is_empty()
            && let Some(pod) = marks::original_key(&self.config, POD, &change.new.metadata())
        {
            self.release(&pod);
        }
        self.users.replace(&change.name, old, new);
    }

    /// Takes the locations of a host pod that is about to be created for `pod`, until the cache
    /// shows it.
    pub fn reserve(&self, pod: &Key, wanted: &Meta) -> Result<(), Refusal> {
        let wanted = progress::marks(wanted);
        if let Some(conflict) = wanted.iter().find_map(|mark| self.conflict(mark)) {
            return Err(conflict);
        }
        let mut reserved = self.reserved.lock();
        reserved.retain(|_, (holder, since)| holder != pod && since.elapsed() < UNANSWERED);
        let written = || wanted.iter().filter(|mark| mark.backs_up());
        if let Some(taken) =
            written().find_map(|mark| Some(sharing::taken(mark, &reserved.get(&mark.place())?.0)))
        {
            return Err(taken);
        }
        reserved.extend(written().map(|mark| (mark.place(), (pod.clone(), Instant::now()))));
        Ok(())
    }

    /// Gives up what was reserved for a pod.
    pub fn release(&self, pod: &Key) {
        self.reserved.lock().retain(|_, (holder, _)| holder != pod);
    }

    fn conflict(&self, wanted: &Mark) -> Option<Refusal> {
        self.users.find(&wanted.place()).iter().find_map(|name| {
            let host = &self.host_pods.shared(name)?;
            let key = &marks::original_key(&self.config, POD, &host.metadata)?;
            let is_leaving =
                host.metadata.is_deleting() || self.pods.record(key).is_none_or(|pod| pod.deleting);
            sharing::conflict(
                wanted,
                &Other {
                    key,
                    host,
                    is_leaving,
                },
                clock::now(),
            )
        })
    }
}
