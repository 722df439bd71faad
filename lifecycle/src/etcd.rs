//! The virtual cluster's etcd, through a forwarded port.
//!
//! Keys are read and written one by one, and never as a snapshot. That works on an outside etcd
//! which others share, needs no tool in etcd's image, and never sets the revision back, which
//! clients could not notice.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::Api;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use syncer::etcd::{Client, KeyValue, OWN_ENDPOINT, PORT, Route, own_keys};
use translate::json::Json;
use translate::store::Quota;

use crate::error::{Error, Result, unmet};
use crate::host::Place;
use crate::objects::parsed;
use crate::tenant::{Tenant, api_server_flag};
use crate::tunnel::{Destination, Stream};
use crate::wait::Wait;

/// In the control plane's pod. With an outside etcd, that container is a gateway to it.
pub const LIVE: Destination = Destination {
    component: "control-plane",
    container: "etcd",
    port: PORT,
    wakes: false,
};
/// Shorter than a step's limit, because wrong credentials take this long to show.
const LISTEN_LIMIT: Duration = Duration::from_secs(60);

/// One object as the API server stored it.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Entry {
    /// Without the API server's `--etcd-prefix`.
    pub key: String,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub value: Vec<u8>,
}

fn to_base64<S: Serializer>(value: &[u8], to: S) -> std::result::Result<S::Ok, S::Error> {
    to.serialize_str(&STANDARD.encode(value))
}

fn from_base64<'de, D: Deserializer<'de>>(from: D) -> std::result::Result<Vec<u8>, D::Error> {
    let text = String::deserialize(from)?;
    STANDARD.decode(text).map_err(serde::de::Error::custom)
}

pub struct Etcd {
    pub client: Client,
    prefix: String,
}

impl From<syncer::etcd::Error> for Error {
    fn from(error: syncer::etcd::Error) -> Self {
        unmet!("{error}")
    }
}

/// The first endpoint, if the control plane's etcd is outside the release.
pub fn outside_endpoint(control_plane: &Value) -> Option<&str> {
    let first = api_server_flag(control_plane, "--etcd-servers")?
        .split(',')
        .next();
    first.filter(|_| {
        control_plane["spec"]["template"]["spec"]["volumes"]
            .named("data")
            .is_none()
    })
}

/// What the control plane's keys begin with.
pub fn prefix(control_plane: &Value) -> &str {
    let flag = api_server_flag(control_plane, "--etcd-prefix");
    flag.unwrap_or("/registry").trim_end_matches('/')
}

/// The quota of the chart's own etcd.
pub fn quota(control_plane: &Value) -> Option<Quota> {
    Quota::of(&parsed(&control_plane["spec"]["template"]).metadata)
}

impl Etcd {
    pub async fn open(tenant: &Tenant, destination: Destination) -> Result<Self> {
        let control_plane = tenant.control_plane()?;
        let outside = outside_endpoint(control_plane);
        let credentials =
            if let Some(volume) = Tenant::volume_secret(control_plane, "external-etcd") {
                let mut files = tenant.secret(volume["secretName"].text()).await?;
                ["ca.crt", "tls.crt", "tls.key"].map(|name| files.remove(name))
            } else if outside.is_some() {
                // The release's own keys mean nothing to an outside etcd, and may be gone.
                [None, None, None]
            } else {
                own_keys(&tenant.keys()).await?
            };

        let place = &tenant.place;
        let pod = destination.pod(place).await?;
        // A call would fail as well, but not say that the host is the cause.
        Stream::open(place, &pod, destination.port).await?;
        let pods = Api::namespaced(place.host.client.clone(), &place.namespace);
        let endpoint = outside.unwrap_or(OWN_ENDPOINT);
        let route = Route::new(pods, pod, endpoint, credentials)
            .map_err(|error| unmet!("prepare to call etcd at {endpoint}: {error}"))?;
        Ok(Self {
            client: Client::new(route),
            prefix: prefix(control_plane).into(),
        })
    }

    /// The running control plane's.
    pub async fn live(tenant: &Tenant) -> Result<Self> {
        let etcd = Self::open(tenant, LIVE).await?;
        etcd.once_it_answers(&tenant.place).await
    }

    /// A gateway is ready before it listens, since no probe can reach its loopback address.
    pub async fn once_it_answers(self, place: &Place) -> Result<Self> {
        Wait::new(place, LISTEN_LIMIT)
            .until("etcd to answer", async || self.is_empty().await)
            .await?;
        Ok(self)
    }

    /// Visits every object as of one moment. Those that expire by themselves, which are events and
    /// the API servers' own addresses, are left out.
    pub async fn visit(&self, mut visitor: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let mut pages = self.client.pages(&self.prefix);
        while let Some(page) = pages.next().await? {
            for KeyValue { key, value, .. } in page.into_iter().filter(|it| !it.expires()) {
                visitor(Entry {
                    key: key.strip_prefix(&self.prefix).unwrap_or(&key).into(),
                    value,
                })?;
            }
        }
        Ok(())
    }

    /// Whether the virtual cluster has no key at all.
    pub async fn is_empty(&self) -> Result<bool> {
        Ok(self.client.count(&self.prefix).await? == 0)
    }

    pub async fn put(&mut self, Entry { key, value }: Entry) -> Result<()> {
        let key = format!("{}{key}", self.prefix);
        Ok(self.client.put(key, value).await?)
    }

    pub async fn delete(&mut self, key: &str) -> Result<()> {
        let key = format!("{}{key}", self.prefix);
        Ok(self.client.delete(key).await?)
    }

    /// Sends the writes that wait.
    pub async fn flush(&mut self) -> Result<()> {
        Ok(self.client.flush().await?)
    }

    /// Deletes all of this virtual cluster's keys.
    pub async fn clear(&self) -> Result<()> {
        Ok(self.client.clear(&self.prefix).await?)
    }
}
