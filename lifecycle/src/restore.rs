//! Sets a tenant back to a backup.
//!
//! The syncer and the control plane are stopped while etcd is rewritten, so that nothing acts on
//! half of each state. The tenant's pods run on. Every step can be repeated, and the syncer starts
//! last.

mod check;
mod claims;
mod maintenance;
mod reconnect;
mod separate;
mod settle;
mod values;
mod volumes;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use keys::{Authority, Change};
use sha2::{Digest, Sha256};
use translate::Key;

pub use self::check::Backup;
pub(crate) use self::maintenance::{Maintenance, scale_syncer};
use self::volumes::Filling;
use crate::archive::Reader;
use crate::error::{Result, require};
use crate::etcd::{Entry, Etcd};
use crate::ready::until_usable;
use crate::revoke::renew_tokens;
use crate::tenant::Tenant;
use crate::wait::Wait;
use crate::{etcd_pod, setup};

/// Where etcd holds what would get in the way while the syncer is stopped. A tenant's webhook whose
/// pod is gone would refuse the very writes that let that pod start again, and an API server that
/// starts would wait 5 s for the metrics API.
const HELD_BACK: [&str; 5] = [
    "/apiregistration.k8s.io/apiservices/v1beta1.metrics.k8s.io",
    "/mutatingadmissionpolicybindings/",
    "/mutatingwebhookconfigurations/",
    "/validatingadmissionpolicybindings/",
    "/validatingwebhookconfigurations/",
];

/// What the operator asks of a restore.
pub struct Options {
    /// Whether another cluster than the backup's takes over its keys.
    pub keep_keys: bool,
    /// Whether a volume that exists gets the backup's data too.
    pub overwrite_volumes: bool,
    /// How long each step may take, apart from copying.
    pub limit: Duration,
}

/// What a restore left.
pub struct Restored {
    /// The tenant as it is now.
    pub tenant: Tenant,
    /// The claims whose data is nowhere. Their pods are held.
    pub lost_claims: Vec<Key>,
    /// The tenant's own admission webhooks that have no ready pod yet.
    pub webhooks_down: Vec<String>,
}

impl Backup {
    /// Restores it.
    pub async fn restore(&self, tenant: &Tenant, options: &Options) -> Result<Restored> {
        let place = &tenant.place;
        crate::sleep::require_not_expired(tenant).await?;
        let is_same_cluster = self.check_tenant(tenant).await?;
        let is_copy = self.is_elsewhere(place).await;
        if !options.overwrite_volumes {
            volumes::require_none_in_last_use(tenant, &self.volumes).await?;
        }
        let mut wait = Wait::new(place, options.limit);
        place.say("Stopping the syncer and the control plane");
        let maintenance = Maintenance::begin(tenant, &mut wait).await?;
        place.say(format!("Restoring {} objects", self.objects));
        let held = self
            .rewrite(maintenance.etcd(&mut wait).await?, &HELD_BACK)
            .await?;
        if options.keep_keys {
            // The same cluster keeps its own, or the restore would undo a revocation.
            let saved = Authority(self.header.authority.clone());
            let change = if is_same_cluster {
                Change::None
            } else {
                Change::Adopt(&saved)
            };
            tenant.keys().renew(change, Timestamp::now()).await?;
        }

        place.say("Starting the control plane");
        maintenance.start_control_plane(&mut wait).await?;
        let session = tenant.as_administrator().await?;
        reconnect::run(tenant, &session.client, &mut wait).await?;
        if !is_same_cluster && !options.keep_keys {
            separate::from_old_keys(tenant, &session.client).await?;
        }
        if is_copy {
            // An API server may answer the first list of a custom resource with 429.
            let separated = async || separate::from_repositories(tenant, &session.client).await;
            wait.until("the VolumeSyncs", separated).await?;
        }
        let overwrite = options.overwrite_volumes;
        let filling =
            Filling::prepare(tenant, &session.client, &self.volumes, overwrite, &mut wait).await?;
        reconnect::save_stopped_pods(tenant, &session.client).await?;
        put_back(tenant, held).await?;

        let lost_claims = filling.run(self.open()?.volumes()?, &wait).await?;
        renew_tokens(tenant).await?;
        maintenance.end().await?;
        let tenant = Tenant::get(place).await?;
        until_usable(&tenant, &mut wait).await?;
        let webhooks_down = settle::run(&tenant, &mut wait).await?;
        if let Err(error) = setup::until_applied(&tenant, &mut wait).await {
            place.say(format!("The data is restored, but {error}"));
        }
        Ok(Restored {
            tenant,
            lost_claims,
            webhooks_down,
        })
    }

    /// If a restore was cut off, makes etcd's content whole, so that Helm may start the control
    /// plane on it.
    pub async fn make_whole(&self, tenant: &Tenant, limit: Duration) -> Result<()> {
        if tenant.is_restoring() && !tenant.lacks_claim().await? {
            let mut wait = Wait::new(&tenant.place, limit);
            let maintenance = Maintenance::begin(tenant, &mut wait).await?;
            self.rewrite(maintenance.etcd(&mut wait).await?, &[])
                .await?;
            etcd_pod::stop(tenant, &mut wait).await?;
        }
        Ok(())
    }

    fn open(&self) -> Result<Reader> {
        let (header, reader) = Reader::open(&self.path)?;
        require!(
            header == self.header,
            "{} was replaced during the restore",
            self.path.display()
        );
        Ok(reader)
    }

    /// Writes only what differs, and deletes last. The objects under the prefixes `held_back` are
    /// returned instead.
    async fn rewrite(&self, mut etcd: Etcd, held_back: &[&str]) -> Result<Vec<Entry>> {
        let mut present = BTreeMap::new();
        let note = |Entry { key, value }| {
            present.insert(key, Sha256::digest(value));
            Ok(())
        };
        etcd.visit(note).await?;
        let mut reader = self.open()?;
        let mut held = Vec::new();
        while let Some(entry) = reader.entry()? {
            if held_back.iter().any(|prefix| entry.key.starts_with(prefix)) {
                held.push(entry);
            } else if present.remove(&entry.key) != Some(Sha256::digest(&entry.value)) {
                etcd.put(entry).await?;
            }
        }
        for key in present.keys() {
            etcd.delete(key).await?;
        }
        etcd.flush().await.map(|()| held)
    }
}

/// Adds objects to a running control plane, which sees them through its watches.
async fn put_back(tenant: &Tenant, entries: Vec<Entry>) -> Result<()> {
    let mut etcd = Etcd::live(tenant).await?;
    for entry in entries {
        etcd.put(entry).await?;
    }
    etcd.flush().await
}
