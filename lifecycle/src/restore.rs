//! Sets a tenant's control plane back to a backup.
//!
//! The syncer and the control plane are stopped while etcd is rewritten, so that nothing acts on half of each state.
//! The tenant's pods run on. Every step can be repeated, and the syncer starts last.

mod maintenance;
mod reconnect;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use keys::{Authority, Change};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use translate::json::Json;

pub(crate) use self::maintenance::{Maintenance, scale_syncer};
use crate::archive::{Header, Reader};
use crate::error::{During, Result, require};
use crate::etcd::{Entry, Etcd};
use crate::etcd_pod;
use crate::helm::Values;
use crate::host::Place;
use crate::install::Install;
use crate::ready::until_usable;
use crate::revoke::renew_tokens;
use crate::tenant::{Tenant, api_server_flag, container};
use crate::tunnel::API_SERVER;
use crate::wait::Wait;

/// The values that lead to one release, or from it, and so must not be copied to another.
const OF_ONE_RELEASE: [(&str, &[&str]); 6] = [
    ("", &["backup"]),
    ("/config", &["name", "advertiseAddress", "apiEndpoint", "restoredCluster", "newPairing"]),
    ("/controlPlane", &["url", "ingress", "tlsRoute"]),
    ("/controlPlane/externalEtcd", &["prefix"]),
    ("/controlPlane/service", &["nodePort"]),
    ("/syncer/service", &["nodePort"]),
];

/// A backup that has been read to its end.
pub struct Backup {
    path: PathBuf,
    header: Header,
    objects: usize,
    is_encrypted: bool,
}

impl Backup {
    /// Checks the whole file.
    pub fn check(path: &Path) -> Result<Self> {
        let is_file = path.metadata().during(format!("open {}", path.display()))?.is_file();
        require!(is_file, "{} is not a regular file, and a restore reads its backup twice", path.display());
        let (header, mut reader) = Reader::open(path)?;
        Authority::default().adopt(&Authority(header.authority.clone()))?;
        let (mut objects, mut is_encrypted, mut is_cluster) = (0, false, false);
        while let Some(Entry { key, value }) = reader.entry()? {
            objects += 1;
            is_encrypted |=
                STANDARD.decode(value).during(format!("read {key} in the backup"))?.starts_with(b"k8s:enc:");
            is_cluster |= key == "/namespaces/kube-system";
        }
        require!(is_cluster, "{} holds no cluster: it lacks the namespace kube-system", path.display());
        Ok(Self { path: path.into(), header, objects, is_encrypted })
    }

    /// Prepares the release to restore into. A new one gets the backup's values under the operator's.
    pub async fn prepare_release(&self, place: &Place, values: &Values, is_new: bool) -> Result<Install> {
        let mut own = if is_new { self.header.values.clone() } else { Value::Null };
        let (host, saved) = (place.host_id().await, &self.header);
        if is_new && (&place.name, &place.namespace, &host) != (&saved.name, &saved.namespace, &saved.host) {
            place.say(
                "This is not where the backup was made, so its URL, routes and backup schedule are not taken over",
            );
            for (path, keys) in OF_ONE_RELEASE {
                own.pointer_mut(path)
                    .and_then(Value::as_object_mut)
                    .into_iter()
                    .for_each(|it| it.retain(|key, _| !keys.contains(&key.as_str())));
            }
        }
        // The default would be the original's own prefix, in an etcd that both hosts reach.
        if host != saved.host && own["controlPlane"]["externalEtcd"].is_object() {
            own["controlPlane"]["externalEtcd"]["prefix"] =
                format!("/podsyncer/{}/{}-{host}", place.namespace, place.name).into();
        }
        let range = json!({"controlPlane": {"serviceCIDR": self.header.service_range}});
        let install = Install::prepare_for_restore(place, &values.over(&own).over(&range)).await?;
        self.check_fit(install.rendered("StatefulSet")).map(|()| install)
    }

    /// Checks that the backup can go into a tenant, and says whether that is the cluster which it came from.
    pub async fn check_tenant(&self, tenant: &Tenant) -> Result<bool> {
        tenant.require_own_keys()?;
        self.check_fit(tenant.control_plane()?)?;
        Ok(tenant.keys().authority().await?.is_same_cluster(&Authority(self.header.authority.clone())))
    }

    fn check_fit(&self, control_plane: &Value) -> Result<()> {
        let (saved, image) = (&self.header, container(control_plane, API_SERVER.container)["image"].text());
        let range = api_server_flag(control_plane, "--service-cluster-ip-range").unwrap_or_default();
        require!(
            range.split(',').next() == saved.service_range.split(',').next(),
            "the backup's Services have addresses in {}, and this tenant's range is {range}",
            saved.service_range
        );
        require!(
            minor(image).zip(minor(&saved.api_server_image)).is_none_or(|(now, then)| now >= then),
            "the backup is from {}, whose data the older {image} may not read; upgrade the tenant first",
            saved.api_server_image
        );
        let mut arguments = container(control_plane, API_SERVER.container)["args"].items().iter();
        require!(
            !self.is_encrypted || arguments.any(|it| it.text().starts_with("--encryption-provider-config")),
            "the backup is encrypted at rest; first give this tenant the same --encryption-provider-config"
        );
        Ok(())
    }

    /// Restores it. `limit` is for each step.
    pub async fn restore(&self, tenant: &Tenant, limit: Duration) -> Result<Tenant> {
        let (place, is_same_cluster) = (&tenant.place, self.check_tenant(tenant).await?);
        let mut wait = Wait::new(place, limit);
        place.say("Stopping the syncer and the control plane");
        let maintenance = Maintenance::begin(tenant, &mut wait).await?;
        place.say(format!("Restoring {} objects", self.objects));
        self.rewrite(maintenance.etcd(&mut wait).await?).await?;
        // The same cluster keeps its keys, or the restore would undo a revocation.
        if !is_same_cluster {
            tenant.keys().renew(Change::Adopt(&Authority(self.header.authority.clone())), Timestamp::now()).await?;
        }

        place.say("Starting the control plane");
        maintenance.start_control_plane(&mut wait).await?;
        reconnect::run(tenant, &mut wait).await?;
        renew_tokens(tenant).await?;
        maintenance.end().await?;
        let tenant = Tenant::get(place).await?;
        until_usable(&tenant, &mut wait).await.map(|()| tenant)
    }

    /// If a restore was cut off, makes etcd's content whole, so that Helm may start the control plane on it.
    pub async fn make_whole(&self, tenant: &Tenant, limit: Duration) -> Result<()> {
        if tenant.is_restoring() && !tenant.lacks_claim().await? {
            let mut wait = Wait::new(&tenant.place, limit);
            let maintenance = Maintenance::begin(tenant, &mut wait).await?;
            self.rewrite(maintenance.etcd(&mut wait).await?).await?;
            etcd_pod::stop(tenant, &mut wait).await?;
        }
        Ok(())
    }

    /// Writes only what differs, and deletes last.
    async fn rewrite(&self, mut etcd: Etcd) -> Result<()> {
        let mut present = BTreeMap::new();
        let note = |Entry { key, value }| {
            present.insert(key, Sha256::digest(value));
            Ok(())
        };
        etcd.visit(note).await?;
        let (header, mut reader) = Reader::open(&self.path)?;
        require!(header == self.header, "{} was replaced during the restore", self.path.display());
        while let Some(entry) = reader.entry()? {
            if present.remove(&entry.key) != Some(Sha256::digest(&entry.value)) {
                etcd.put(&entry).await?;
            }
        }
        for key in present.keys() {
            etcd.delete(key).await?;
        }
        etcd.flush().await
    }
}

impl std::fmt::Display for Backup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Header { name, namespace, taken, .. } = &self.header;
        write!(f, "{} objects of {name} in the namespace {namespace}, as of {taken:.0}", self.objects)
    }
}

/// From a tag such as `v1.34.3`.
fn minor(image: &str) -> Option<u32> {
    image.split_once(":v1.")?.1.split('.').next()?.parse().ok()
}
