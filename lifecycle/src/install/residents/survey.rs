//! Reads the objects that show a tenant, and sorts them by whose they are.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret};
use serde_json::Value;
use translate::json::Json;
use translate::marks;
use translate::marks::{COMPONENT, RELEASE};

use super::{Resident, Standing};
use crate::error::Result;
use crate::host::Host;
use crate::install::note::{KeptData, NOTE, Note};
use crate::objects::{Metadata, Objects};
use crate::tenant::setting;

const CLAIM: &str = "PersistentVolumeClaim";

/// A tenant can put no `podsyncer.dev/` label on the host, so it can forge none of these.
#[derive(Default)]
pub struct Survey {
    pub hooks: Vec<Value>,
    pub syncers: Vec<Value>,
    pub notes: Vec<Value>,
    pub etcd_claims: Vec<Value>,
    pub keys: Vec<Value>,
    /// The copies of tenants' claims.
    pub claims: Vec<Value>,
    /// The syncers' own ConfigMaps, among which are the records of their pairings.
    pub config_maps: Vec<Value>,
}

/// The releases' Secrets, which fewer people may list than the rest.
pub async fn keys(host: &Host, namespace: &str) -> Result<Vec<Value>> {
    Objects::of::<Secret>(&host.client, namespace)
        .list_metadata(&format!("{RELEASE},{COMPONENT}"))
        .await
}

impl Survey {
    /// Everything but the [`keys`].
    pub async fn take(host: &Host, namespace: &str) -> Result<Self> {
        let component = |name: &str| format!("{RELEASE},{COMPONENT}={name}");
        let claims = Objects::of::<PersistentVolumeClaim>(&host.client, namespace);
        let config_maps = Objects::of::<ConfigMap>(&host.client, namespace);
        let deployments = Objects::of::<Deployment>(&host.client, namespace);
        // First, so that a hook which ends meanwhile is seen by what follows it.
        let hooks = Objects::of::<Pod>(&host.client, namespace)
            .list(&component("keys"))
            .await?;
        let [syncer, note, control_plane] = ["syncer", NOTE, "control-plane"].map(component);
        let syncers_own = format!("{},!{}", marks::CLUSTER, marks::NAMESPACE);
        let (syncers, notes, etcd_claims, claims, config_maps) = tokio::try_join!(
            deployments.list(&syncer),
            config_maps.list(&note),
            claims.list_metadata(&control_plane),
            claims.list_metadata(marks::CLUSTER),
            config_maps.list_metadata(&syncers_own),
        )?;
        Ok(Self {
            hooks,
            syncers,
            notes,
            etcd_claims,
            keys: Vec::new(),
            claims,
            config_maps,
        })
    }

    pub fn residents(&self) -> Vec<Resident> {
        let mut residents = self.releases();
        let records =
            present(&self.config_maps).filter(|it| it.object_name().ends_with(".identity"));
        let copies = present(&self.claims)
            .map(|claim| (CLAIM, claim))
            .chain(records.map(|it| ("ConfigMap", it)));
        // Reversed, so that of two which give the same virtual cluster, the first has it.
        let mut owners: BTreeMap<_, _> = (residents.iter().enumerate().rev())
            .filter_map(|(index, it)| Some(((it.namespace.clone(), it.cluster.clone()?), index)))
            .collect();
        for (kind, copy) in copies {
            let namespace = copy["metadata"]["namespace"].text();
            let name = copy.label(marks::CLUSTER).to_owned();
            let owner = owners.entry((namespace.into(), name.clone()));
            let owner = *owner.or_insert_with(|| {
                let cluster = Some(name.clone());
                residents.push(Resident {
                    namespace: namespace.into(),
                    name,
                    cluster,
                    ..Resident::default()
                });
                residents.len() - 1
            });
            residents[owner].keep(KeptData::new(kind, copy.object_name()));
        }
        residents
    }

    /// The first object to give the virtual cluster's name is believed, so the surest come first.
    fn releases(&self) -> Vec<Resident> {
        let mut found = Releases::default();
        for syncer in present(&self.syncers) {
            found
                .owner(syncer, setting(syncer, "name").as_deref())
                .rise_to(Standing::Installed);
        }
        for config_map in present(&self.notes) {
            // One note that was edited must not hide every other tenant.
            let note = Note::read(config_map).unwrap_or_default();
            let owner = found.owner(config_map, Some(&note.cluster));
            owner.is_deleted = note.is_deleted;
            if !note.is_deleted {
                let version = config_map["metadata"]["resourceVersion"].text().parse();
                owner.rise_to(Standing::Announced(Reverse(version.unwrap_or_default())));
            }
            for kept in note.kept {
                owner.keep(kept);
            }
        }
        for claim in present(&self.etcd_claims) {
            found
                .owner(claim, Some(claim.annotation(marks::CLUSTER_NAME)))
                .keep(KeptData::new(CLAIM, claim.object_name()));
        }
        for secret in present(&self.keys) {
            let spec: Value =
                serde_json::from_str(secret.annotation(marks::KEYS)).unwrap_or_default();
            let cluster = spec["cluster"]
                .as_str()
                .or(secret.object_name().strip_suffix("-authority"));
            found
                .owner(secret, cluster)
                .keep(KeptData::new("Secret", secret.object_name()));
        }
        for hook in present(&self.hooks)
            .filter(|pod| matches!(pod["status"]["phase"].text(), "Pending" | "Running"))
        {
            let began = (
                hook["metadata"]["creationTimestamp"].text().into(),
                hook.object_name().into(),
            );
            found
                .owner(hook, None)
                .rise_to(Standing::Arriving(Reverse(began)));
        }
        found.0.into_values().collect()
    }
}

impl Resident {
    fn rise_to(&mut self, standing: Standing) {
        if standing > self.standing {
            self.standing = standing;
        }
    }

    fn keep(&mut self, kept: KeptData) {
        self.rise_to(Standing::Left);
        self.kept.push(kept);
    }
}

/// By namespace and name.
#[derive(Default)]
struct Releases<'a>(BTreeMap<(&'a str, &'a str), Resident>);

impl<'a> Releases<'a> {
    fn owner(&mut self, object: &'a Value, cluster: Option<&str>) -> &mut Resident {
        let namespace = object["metadata"]["namespace"].text();
        let name = object.label(RELEASE);
        let new = || Resident {
            namespace: namespace.into(),
            name: name.into(),
            is_release: true,
            ..Resident::default()
        };
        let owner = self.0.entry((namespace, name)).or_insert_with(new);
        if owner.cluster.is_none() {
            owner.cluster = cluster
                .filter(|cluster| !cluster.is_empty())
                .map(Into::into);
        }
        owner
    }
}

fn present(objects: &[Value]) -> impl Iterator<Item = &Value> {
    objects.iter().filter(|object| !object.is_deleting())
}
