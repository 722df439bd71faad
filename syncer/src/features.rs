//! What a server supports, from its discovery. The answer is kept until a reply contradicts it.

use std::sync::Arc;

use parking_lot::Mutex;
use translate::json::Json;
use translate::pod::ephemeral;

use crate::cluster::{Cluster, Error};

/// The first release in which scheduling gates are on by default.
const GATES_SINCE: u32 = 27;

pub struct Discovered {
    pub ephemeral: ephemeral::Api,
    pub resize_subresource: bool,
    /// The release, such as 34.
    pub minor: u32,
    /// Such as `v1.34.3`.
    pub version: String,
}

impl Discovered {
    pub fn has_scheduling_gates(&self) -> bool {
        self.minor >= GATES_SINCE
    }
}

/// The host's features.
#[derive(Default)]
pub struct Features(Mutex<Option<Arc<Discovered>>>);

impl Features {
    pub async fn known(&self, host: &Cluster) -> Result<Arc<Discovered>, Error> {
        let known = self.0.lock().clone();
        match known {
            Some(known) => Ok(known),
            None => self.discover(host).await,
        }
    }

    /// Asks again: the host may have been upgraded.
    pub async fn discover(&self, host: &Cluster) -> Result<Arc<Discovered>, Error> {
        let (core, version) = tokio::try_join!(host.read_json("/api/v1"), host.read_json("/version"))?;
        let kind = |name: &str| core["resources"].find("name", name).map(|resource| resource["kind"].text());
        let minor = version["minor"].text().trim_end_matches('+').parse::<u32>().ok();
        let discovered = Arc::new(Discovered {
            ephemeral: ephemeral::Api::of_kind(kind("pods/ephemeralcontainers")),
            resize_subresource: kind("pods/resize").is_some(),
            minor: minor.unwrap_or(u32::MAX),
            version: version["gitVersion"].text().to_owned(),
        });
        *self.0.lock() = Some(discovered.clone());
        Ok(discovered)
    }
}
