//! Makes sure that the virtual cluster behind an address is still the same one, which is known by
//! the UID of its `kube-system` namespace. Against any other, every host object would look like an
//! orphan.

use std::sync::{Arc, OnceLock};

use model::Key;

use crate::api::{Api, Virtual};
use crate::cache::Cache;
use crate::error::{ClusterChanged, Error};

/// The virtual cluster that this process syncs.
pub struct Identity {
    pub(crate) namespaces: Arc<Cache<Virtual>>,
    uid: OnceLock<String>,
}

fn kube_system() -> Key {
    Key::new("", "kube-system")
}

impl Identity {
    pub(crate) fn new(namespaces: Arc<Cache<Virtual>>) -> Self {
        Self {
            namespaces,
            uid: OnceLock::new(),
        }
    }

    /// Reads the UID of the cluster that has these namespaces.
    pub async fn read(namespaces: &Api<Virtual>) -> Result<String, Error> {
        let too_early = Error::Waiting("the virtual cluster has no kube-system namespace yet");
        Ok(namespaces
            .peek(&kube_system())
            .await?
            .ok_or(too_early)?
            .metadata
            .uid)
    }

    /// Settles which cluster it is, for the life of the process.
    pub fn establish(&self, uid: &str) {
        self.uid.get_or_init(|| uid.into());
    }

    /// The UID, once it is established.
    pub fn uid(&self) -> Option<&str> {
        self.uid.get().map(String::as_str)
    }

    /// Confirms by a live read that the server which just said "not found" is still our cluster's.
    pub async fn confirm(&self) -> Result<(), Error> {
        Ok(self.check(
            &Self::read(&self.namespaces)
                .await
                .map_err(|error| Error::Identity(error.into()))?,
        )?)
    }

    /// Whether the cache has since shown another cluster behind the same address.
    pub(crate) fn check_cached(&self) -> Result<(), ClusterChanged> {
        self.namespaces
            .record(&kube_system())
            .map_or(Ok(()), |record| self.check(record.uid()))
    }

    fn check(&self, found: &str) -> Result<(), ClusterChanged> {
        let other = self.uid().filter(|recorded| *recorded != found);
        other.map_or(Ok(()), |recorded| {
            Err(ClusterChanged {
                recorded: recorded.into(),
                found: found.into(),
            })
        })
    }
}
