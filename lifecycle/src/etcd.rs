//! The virtual cluster's etcd, through its JSON gateway and a forwarded port.
//!
//! Keys are read and written one by one, and never as a snapshot. That works on an outside etcd
//! which others share, needs no tool in etcd's image, and never sets the revision back, which
//! clients could not notice.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::Config;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use syncer::etcd::{Gateway, Stored, below, own_keys, sign_in};
use translate::json::Json;
use translate::store::Quota;

use crate::error::{During, Error, Result, unmet};
use crate::objects::parsed;
use crate::tenant::{Tenant, api_server_flag};
use crate::tunnel::{Destination, Tunnel};

/// In the control plane's pod. With an outside etcd, that container is a gateway to it.
pub const LIVE: Destination = Destination {
    component: "control-plane",
    container: "etcd",
    port: 2379,
    wakes: false,
};

/// Within etcd's default limits of 128 operations and 1.5 MiB in a request.
const BATCH_OPERATIONS: usize = 100;
const BATCH_BYTES: usize = 1 << 20;

/// One object as the API server stored it.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Entry {
    /// Without the API server's `--etcd-prefix`.
    pub key: String,
    /// In base64.
    pub value: String,
}

pub struct Etcd {
    pub gateway: Gateway,
    prefix: String,
    /// Writes that wait for [`Self::flush`], and their size.
    batch: (Vec<Value>, usize),
    _tunnel: Tunnel,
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
        let mut config = Config::new(
            outside
                .unwrap_or("https://127.0.0.1:2379")
                .parse()
                .during("read etcd's address")?,
        );
        config.tls_server_name = config
            .cluster_url
            .host()
            .map(|host| host.trim_matches(['[', ']']).to_owned());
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
        sign_in(&mut config, credentials);

        destination.dial(&tenant.place).await?;
        let tunnel = Tunnel::open(&tenant.place, destination).await?;
        Ok(Self {
            gateway: Gateway(tunnel.client(config)?),
            prefix: prefix(control_plane).into(),
            batch: Default::default(),
            _tunnel: tunnel,
        })
    }

    /// Visits every object as of one moment. Those that expire by themselves, which are events and
    /// the API servers' own addresses, are left out.
    pub async fn visit(&self, mut visitor: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let mut pages = self.gateway.pages(&self.prefix);
        while let Some(page) = pages.next().await? {
            for Stored { key, value, .. } in page.into_iter().filter(|it| !it.expires) {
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
        Ok(self.gateway.count(&self.prefix).await? == 0)
    }

    pub async fn put(&mut self, Entry { key, value }: &Entry) -> Result<()> {
        self.queue(
            json!({"request_put": {"key": self.encode(key), "value": value}}),
            key.len() + value.len(),
        )
        .await
    }

    pub async fn delete(&mut self, key: &str) -> Result<()> {
        self.queue(
            json!({"request_delete_range": {"key": self.encode(key)}}),
            key.len(),
        )
        .await
    }

    /// Sends the writes that wait.
    pub async fn flush(&mut self) -> Result<()> {
        let (operations, _) = std::mem::take(&mut self.batch);
        if !operations.is_empty() {
            self.gateway
                .call("kv/txn", &json!({"success": operations}))
                .await?;
        }
        Ok(())
    }

    /// Deletes all of this virtual cluster's keys.
    pub async fn clear(&self) -> Result<()> {
        Ok(self
            .gateway
            .call("kv/deleterange", &below(&self.prefix))
            .await
            .map(drop)?)
    }

    async fn queue(&mut self, operation: Value, size: usize) -> Result<()> {
        if self.batch.0.len() == BATCH_OPERATIONS || self.batch.1 + size > BATCH_BYTES {
            self.flush().await?;
        }
        self.batch.0.push(operation);
        self.batch.1 += size;
        Ok(())
    }

    fn encode(&self, key: &str) -> String {
        STANDARD.encode(format!("{}{key}", self.prefix))
    }
}
