//! All that is checked before a restore changes anything: the file, and the place that it is to go.

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::ConfigMap;
use keys::Authority;
use serde_json::{Value, json};
use translate::json::Json;
use translate::pairing::HostRecord;

use super::values;
use crate::archive::{Header, Reader};
use crate::backup::Contents;
use crate::error::{During, Result, require, unmet};
use crate::etcd::{self, Entry};
use crate::helm::{Values, overlay};
use crate::host::Place;
use crate::install::{Install, residents};
use crate::objects::parsed;
use crate::tenant::{self, Tenant, api_server_flag, container};
use crate::tunnel::API_SERVER;
use crate::volume::Volume;

/// What a value begins with if it is encrypted at rest.
const ENCRYPTED: &[u8] = b"k8s:enc:";
/// The providers that authenticate a value together with its whole key in etcd.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/staging/src/k8s.io/apiserver/pkg/storage/etcd3/store.go>
const BOUND_TO_KEY: [&[u8]; 2] = [b"k8s:enc:aesgcm:", b"k8s:enc:kms:v2:"];

/// A backup that has been read to its end.
pub struct Backup {
    pub(super) path: PathBuf,
    pub(super) header: Header,
    pub(super) objects: usize,
    pub(super) volumes: Vec<Volume>,
    is_encrypted: bool,
    is_bound_to_prefix: bool,
    /// The namespace `kube-system` as etcd stored it. Its UID is the cluster's.
    system_namespace: Vec<u8>,
}

impl Backup {
    /// Checks the whole file.
    pub fn check(path: &Path) -> Result<Self> {
        let is_file = path
            .metadata()
            .during(format!("open {}", path.display()))?
            .is_file();
        require!(
            is_file,
            "{} is not a regular file, and a restore reads its backup twice",
            path.display()
        );
        let (header, mut reader) = Reader::open(path)?;
        Authority::default().adopt(&Authority(header.authority.clone()))?;
        let mut objects = 0;
        let mut is_encrypted = false;
        let mut is_bound_to_prefix = false;
        let mut system_namespace = None;
        while let Some(Entry { key, value }) = reader.entry()? {
            objects += 1;
            is_encrypted |= value.starts_with(ENCRYPTED);
            is_bound_to_prefix |= BOUND_TO_KEY.iter().any(|it| value.starts_with(it));
            if key == "/namespaces/kube-system" {
                system_namespace = Some(value);
            }
        }
        let system_namespace = system_namespace.ok_or_else(|| {
            unmet!(
                "{} holds no cluster: it lacks the namespace kube-system",
                path.display()
            )
        })?;
        let mut reader = reader.volumes()?;
        let volumes = std::iter::from_fn(|| reader.volume().transpose()).collect::<Result<_>>()?;
        Ok(Self {
            path: path.into(),
            header,
            objects,
            volumes,
            is_encrypted,
            is_bound_to_prefix,
            system_namespace,
        })
    }

    /// Prepares the release to restore into. A new one gets the backup's values under the
    /// operator's.
    pub async fn prepare_release(
        &self,
        place: &Place,
        values: &Values,
        is_new: bool,
    ) -> Result<Install> {
        let mut own = if is_new {
            self.header.values.clone()
        } else {
            Value::Null
        };
        let host = place.host_id().await;
        let saved = &self.header;
        let is_elsewhere = self.is_elsewhere(place).await;
        if is_elsewhere {
            let left_out = values::leave_to_original(&mut own).join(", ");
            if !left_out.is_empty() {
                place.say(format!("This is not where the backup was made, so these values are left out: {left_out}"));
            }
        }
        // The default would be the original's own prefix, in an etcd that both hosts reach.
        if host != saved.host && own["controlPlane"]["externalEtcd"].is_object() {
            own["controlPlane"]["externalEtcd"]["prefix"] =
                format!("/podsyncer/{}/{}-{host}", place.namespace, place.name).into();
        }
        let range = json!({"controlPlane": {"serviceCIDR": self.header.service_range}});
        let saved = if own.is_object() {
            overlay(&range, &own)
        } else {
            range
        };
        let install =
            Install::prepare_for_restore(place, values, &saved, is_new && is_elsewhere).await?;
        if is_new {
            // The tenant that was here may have given its virtual cluster another name.
            for cluster in [install.cluster(), residents::cluster_of(place).await?] {
                self.check_leftovers(place, &cluster).await?;
            }
        }
        self.check_fit(install.rendered("StatefulSet"))
            .map(|()| install)
    }

    /// Refuses the place of another cluster that was deleted. Its etcd would be lost, and its
    /// volumes would go to the backup's claims of the same names.
    async fn check_leftovers(&self, place: &Place, cluster: &str) -> Result<()> {
        let config = tenant::config(place, cluster)?;
        let Some(record) = place
            .objects::<ConfigMap>()
            .find(HostRecord::name(&config).as_str())
            .await?
        else {
            return Ok(());
        };
        let uid = HostRecord::read(&parsed(&record)).cluster_uid;
        require!(
            self.system_namespace.starts_with(ENCRYPTED)
                || String::from_utf8_lossy(&self.system_namespace).contains(&uid),
            "the namespace {} holds the data of another cluster than the backup's; choose another namespace, or run \
             `podsyncer delete {place} --delete-claims` first",
            place.namespace
        );
        Ok(())
    }

    /// Whether a release here is a copy, whose original may still be running.
    pub(super) async fn is_elsewhere(&self, place: &Place) -> bool {
        let Header {
            name,
            namespace,
            host,
            ..
        } = &self.header;
        place.name != *name || place.namespace != *namespace || place.host_id().await != *host
    }

    /// Checks that the backup can go into a tenant, and says whether that is the cluster which it
    /// came from.
    pub async fn check_tenant(&self, tenant: &Tenant) -> Result<bool> {
        tenant.require_own_keys()?;
        self.check_fit(tenant.control_plane()?)?;
        Ok(tenant
            .keys()
            .authority()
            .await?
            .is_same_cluster(&Authority(self.header.authority.clone())))
    }

    fn check_fit(&self, control_plane: &Value) -> Result<()> {
        let saved = &self.header;
        let image = container(control_plane, API_SERVER.container)["image"].text();
        let range =
            api_server_flag(control_plane, "--service-cluster-ip-range").unwrap_or_default();
        require!(
            range.split(',').next() == saved.service_range.split(',').next(),
            "the backup's Services have addresses in {}, and this tenant's range is {range}",
            saved.service_range
        );
        require!(
            minor(image)
                .zip(minor(&saved.api_server_image))
                .is_none_or(|(now, then)| now >= then),
            "the backup is from {}, whose data the older {image} may not read; upgrade the tenant first",
            saved.api_server_image
        );
        let mut arguments = container(control_plane, API_SERVER.container)["args"]
            .items()
            .iter();
        require!(
            !self.is_encrypted
                || arguments.any(|it| it.text().starts_with("--encryption-provider-config")),
            "the backup is encrypted at rest; first give this tenant the same --encryption-provider-config"
        );
        let prefix = etcd::prefix(control_plane);
        let needed = saved.etcd_prefix.as_deref().unwrap_or(prefix);
        require!(
            !self.is_bound_to_prefix || prefix == needed,
            "the backup is encrypted with aesgcm or KMS v2, so it can be read only under the etcd prefix {needed}, and \
             this tenant's is {prefix}; set controlPlane.externalEtcd.prefix={needed}, in an etcd that the original \
             does not use"
        );
        Ok(())
    }
}

impl std::fmt::Display for Backup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Header {
            name,
            namespace,
            taken,
            ..
        } = &self.header;
        let volumes = self
            .volumes
            .iter()
            .map(|volume| volume.survey.bytes)
            .collect();
        let contents = Contents {
            objects: self.objects,
            volumes,
        };
        write!(
            f,
            "{contents} of {name} in the namespace {namespace}, as of {taken:.0}"
        )
    }
}

/// From a tag such as `v1.34.3`.
fn minor(image: &str) -> Option<u32> {
    image.split_once(":v1.")?.1.split('.').next()?.parse().ok()
}

#[test]
fn values_that_are_bound_to_their_key_need_the_same_prefix() {
    let fit = |is_bound_to_prefix, prefix: &str| {
        let header = json!({
            "taken": "2030-01-01T00:00:00Z", "name": "", "namespace": "", "host": "", "serviceRange": "",
            "apiServerImage": "", "etcdPrefix": "/registry", "values": null, "authority": {},
        });
        let backup = Backup {
            path: PathBuf::new(),
            header: serde_json::from_value(header).unwrap(),
            objects: 0,
            volumes: Vec::new(),
            is_encrypted: true,
            is_bound_to_prefix,
            system_namespace: Vec::new(),
        };
        let args = [
            "--encryption-provider-config=a".into(),
            format!("--etcd-prefix={prefix}"),
        ];
        let containers = json!([{"name": API_SERVER.container, "args": args}]);
        backup.check_fit(&json!({"spec": {"template": {"spec": {"containers": containers}}}}))
    };
    assert!(fit(true, "/registry/").is_ok() && fit(false, "/other").is_ok());
    let refusal = fit(true, "/other").unwrap_err().to_string();
    assert!(
        refusal.contains("only under the etcd prefix /registry"),
        "{refusal}"
    );
}
