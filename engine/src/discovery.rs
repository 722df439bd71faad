//! What a server supports. The answer is kept until a caller has reason to doubt it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use k8s_openapi::apimachinery::pkg::version::Info;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::cluster::{Cluster, Error};

/// One server's release and core API.
pub struct Server {
    /// The minor release, such as 34.
    pub minor: u32,
    /// Such as `v1.34.3`.
    pub version: String,
    core_kinds: BTreeMap<String, String>,
    asked_at: Instant,
}

impl Server {
    /// The kind of a resource or subresource of the core group, such as `pods/log`, if the server
    /// has it.
    pub fn kind_of(&self, resource: &str) -> Option<&str> {
        self.core_kinds.get(resource).map(String::as_str)
    }
}

/// Asks one server.
pub struct Discovery {
    cluster: Arc<Cluster>,
    known: Mutex<Option<Arc<Server>>>,
}

impl Discovery {
    /// Nothing is asked yet.
    pub fn new(cluster: &Arc<Cluster>) -> Self {
        Self {
            cluster: cluster.clone(),
            known: Mutex::default(),
        }
    }

    /// The last answer, or a first one.
    pub async fn known(&self) -> Result<Arc<Server>, Error> {
        self.within(Duration::MAX).await
    }

    /// The last answer if it is no older than this, or a new one.
    pub async fn within(&self, age: Duration) -> Result<Arc<Server>, Error> {
        let known = self.known.lock().clone();
        match known.filter(|known| known.asked_at.elapsed() <= age) {
            Some(known) => Ok(known),
            None => self.refresh().await,
        }
    }

    /// Asks again: the server may have been upgraded.
    pub async fn refresh(&self) -> Result<Arc<Server>, Error> {
        let (core, info): (APIResourceList, Info) = tokio::try_join!(
            self.cluster.get_as("/api/v1"),
            self.cluster.get_as("/version")
        )?;
        let server = Arc::new(Server {
            minor: info.minor.trim_end_matches('+').parse().unwrap_or(u32::MAX),
            version: info.git_version,
            core_kinds: core
                .resources
                .into_iter()
                .map(|resource| (resource.name, resource.kind))
                .collect(),
            asked_at: Instant::now(),
        });
        *self.known.lock() = Some(server.clone());
        Ok(server)
    }
}
