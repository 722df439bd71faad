//! Reads what the host has of its tenants, and sorts it by whose it is. The lists are read at once,
//! and are the same for one tenant as for a thousand.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use serde_json::Value;
use translate::json::Json;
use translate::marks::{self, CLUSTER, COMPONENT, RELEASE};

use super::pod::Pod;
use super::reader::{Listed, Parts, Reader};
use crate::error::Result;
use crate::host::Host;
use crate::install::note::KeptData;
use crate::install::residents::{Resident, Standing};
use crate::objects::Metadata;
use crate::tenant::config_file_of;

/// What the host has of one tenant.
#[derive(Default)]
pub struct Release {
    pub namespace: String,
    pub name: String,
    /// The syncer's Deployment.
    pub syncer: Option<Value>,
    /// The syncer's `maxHostObjects`.
    pub limits: Vec<String>,
    /// The kinds among the syncer's `Role` and `RoleBinding` that are not there.
    pub missing_grants: Vec<&'static str>,
    /// The Job that makes the keys.
    pub hook: Option<Value>,
    /// The control plane's StatefulSet.
    pub control_plane: Option<Value>,
    /// The CronJob that backs it up.
    pub cron_job: Option<Value>,
    /// The metadata of the Secret `-kubeconfig`.
    pub kubeconfig: Option<Value>,
    /// The chart's pods.
    pub own_pods: Vec<Value>,
    /// The tenant's pods; none if the caller may not list pods.
    pub pods: Option<Vec<Pod>>,
    /// The tenant's claims and etcd's, likewise.
    pub claims: Option<Vec<Value>>,
    /// The copy of the Service `kube-dns`.
    pub dns: Option<Value>,
    /// The metadata of the host's record of the pairing.
    pub pairing: Option<Value>,
    /// Those of its namespace, whoever made them.
    pub quotas: Vec<Value>,
    /// What it has left, if it is deleted.
    pub kept: Vec<KeptData>,
    /// Whether nothing shows that it ever had a release.
    pub is_unmanaged: bool,
}

/// A tenant can put no `podsyncer.dev/` label on the host, so it can forge none of these.
#[derive(Default)]
pub struct Survey {
    pub syncers: Vec<Value>,
    pub roles: Listed,
    pub bindings: Listed,
    pub hooks: Listed,
    pub control_planes: Listed,
    pub cron_jobs: Listed,
    pub kubeconfigs: Listed,
    pub own_pods: Listed,
    pub pods: Listed<Pod>,
    pub own_claims: Listed,
    pub claims: Listed,
    pub services: Listed,
    pub config_maps: Listed,
    pub quotas: Listed,
}

impl Survey {
    /// Of one namespace or, if that is empty, of all. Only the Deployments must be readable.
    pub async fn take(host: &Host, namespace: &str) -> Result<Self> {
        let reader = Reader { host, namespace };
        let component = |name: &str| format!("{RELEASE},{COMPONENT}={name}");
        let system = format!("{CLUSTER},{}=kube-system", marks::NAMESPACE);
        let syncers_own = format!("{CLUSTER},!{}", marks::NAMESPACE);
        let (
            syncers,
            roles,
            bindings,
            hooks,
            control_planes,
            cron_jobs,
            kubeconfigs,
            own_pods,
            pods,
            own_claims,
            claims,
            services,
            config_maps,
            quotas,
        ) = tokio::try_join!(
            reader.list::<Deployment, _>(component("syncer"), Parts::All),
            reader.metadata::<Role>(component("syncer")),
            reader.metadata::<RoleBinding>(component("syncer")),
            reader.whole::<Job, _>(component("keys")),
            reader.whole::<StatefulSet, _>(component("control-plane")),
            reader.whole::<CronJob, _>(component("backup")),
            reader.metadata::<core::Secret>(component("tenant")),
            reader.whole::<core::Pod, _>(RELEASE.into()),
            reader.whole::<core::Pod, _>(CLUSTER.into()),
            reader.whole::<core::PersistentVolumeClaim, _>(component("control-plane")),
            reader.whole::<core::PersistentVolumeClaim, _>(CLUSTER.into()),
            reader.whole::<core::Service, _>(system),
            reader.metadata::<core::ConfigMap>(syncers_own),
            reader.whole::<core::ResourceQuota, _>(String::new()),
        )?;
        Ok(Self {
            syncers,
            roles,
            bindings,
            hooks,
            control_planes,
            cron_jobs,
            kubeconfigs,
            own_pods,
            pods,
            own_claims,
            claims,
            services,
            config_maps,
            quotas,
        })
    }

    /// The resources that the caller may not list, in words; none if there are none.
    pub fn unreadable(&self) -> Option<String> {
        let resources = [
            ("configmaps", self.config_maps.is_none()),
            ("cronjobs", self.cron_jobs.is_none()),
            ("jobs", self.hooks.is_none()),
            ("persistentvolumeclaims", self.claims.is_none()),
            ("pods", self.pods.is_none()),
            ("resourcequotas", self.quotas.is_none()),
            ("rolebindings", self.bindings.is_none()),
            ("roles", self.roles.is_none()),
            ("secrets", self.kubeconfigs.is_none()),
            ("services", self.services.is_none()),
            ("statefulsets", self.control_planes.is_none()),
        ];
        let names: Vec<_> = resources
            .into_iter()
            .filter_map(|(name, is_refused)| is_refused.then_some(name))
            .collect();
        (!names.is_empty()).then(|| names.join(", "))
    }

    /// The tenants, by namespace and name. Those whose release is gone come from `residents`, or
    /// else from their pods.
    pub fn releases(self, residents: Vec<Resident>) -> Vec<Release> {
        let mut found = Releases::default();
        for syncer in self.syncers {
            found.add_syncer(syncer);
        }
        for hook in self.hooks.into_iter().flatten() {
            let key = key(&hook, RELEASE);
            found.entry(key).hook = Some(hook);
        }
        let services = self.services.unwrap_or_default();
        let served: BTreeSet<_> = services.iter().map(|it| key(it, CLUSTER)).collect();
        for resident in residents {
            found.add_resident(resident, &served);
        }
        let sees_pods = self.pods.is_some();
        for pod in self.pods.into_iter().flatten() {
            found.add_pod(pod);
        }
        found
            .by_name
            .retain(|_, it| !it.is_unmanaged || it.pods.is_some());
        for release in found.by_name.values_mut() {
            release.pods = sees_pods.then(|| release.pods.take().unwrap_or_default());
            release.claims = self.claims.is_some().then(Vec::new);
        }

        let add_claim = |it: &mut Release, claim| it.claims.get_or_insert_default().push(claim);
        found.hand_out(self.control_planes, |it, set| it.control_plane = Some(set));
        found.hand_out(self.cron_jobs, |it, job| it.cron_job = Some(job));
        found.hand_out(self.kubeconfigs, |it, secret| it.kubeconfig = Some(secret));
        found.hand_out(self.own_pods, |it, pod| {
            // A Deployment replaces an evicted pod, and leaves the old one to the garbage collector.
            if pod.label(COMPONENT) != "syncer" || pod["status"]["phase"] != "Failed" {
                it.own_pods.push(pod);
            }
        });
        found.hand_out(self.own_claims, add_claim);
        found.hand_out(self.claims, add_claim);
        found.hand_out(Some(services), |it, service| {
            if service.annotation(marks::NAME) == "kube-dns" {
                it.dns = Some(service);
            }
        });
        found.hand_out(self.config_maps, |it, config_map| {
            if config_map.object_name().ends_with(".identity") {
                it.pairing = Some(config_map);
            }
        });
        found.note_missing("Role", self.roles);
        found.note_missing("RoleBinding", self.bindings);
        for quota in self.quotas.into_iter().flatten() {
            let first = key(&quota, "");
            let rest = found.by_name.range_mut(first.clone()..);
            for (_, release) in rest.take_while(|(key, _)| key.0 == first.0) {
                release.quotas.push(quota.clone());
            }
        }
        found.by_name.into_values().collect()
    }
}

/// A namespace, and the name of a release or of a virtual cluster there.
type Key = (String, String);

fn key(object: &Value, label: &str) -> Key {
    let namespace = object["metadata"]["namespace"].text();
    (namespace.into(), object.label(label).into())
}

#[derive(Default)]
struct Releases {
    by_name: BTreeMap<Key, Release>,
    /// The release that each virtual cluster belongs to.
    owners: HashMap<Key, Key>,
}

impl Releases {
    fn entry(&mut self, key: Key) -> &mut Release {
        let new = |(namespace, name): &Key| Release {
            namespace: namespace.clone(),
            name: name.clone(),
            ..Release::default()
        };
        self.by_name.entry(key).or_insert_with_key(new)
    }

    fn add_syncer(&mut self, syncer: Value) {
        let key = key(&syncer, RELEASE);
        let settings: Value = serde_saphyr::from_str(config_file_of(&syncer)).unwrap_or_default();
        let cluster = (key.0.clone(), settings["name"].text().into());
        self.owners.insert(cluster, key.clone());
        let release = self.entry(key);
        let limits = settings["maxHostObjects"].elements();
        release.limits = limits.map(|limit| limit.text().into()).collect();
        release.syncer = Some(syncer);
    }

    /// `served` has the virtual clusters that have Services.
    fn add_resident(&mut self, resident: Resident, served: &BTreeSet<Key>) {
        if resident.standing != Standing::Left {
            return;
        }
        let key = (resident.namespace.clone(), resident.name);
        // A syncer that runs without the chart has claims too, but unlike a deleted tenant it has
        // Services.
        let is_unmanaged =
            !resident.is_release && served.contains(&key) && !self.by_name.contains_key(&key);
        if let Some(cluster) = resident.cluster {
            let owner = self.owners.entry((resident.namespace, cluster));
            owner.or_insert_with(|| key.clone());
        }
        // A failed install may have made its keys, or have been refused because of the data.
        let release = self.entry(key);
        release.is_unmanaged = is_unmanaged;
        if !is_unmanaged {
            release.kept = resident.kept;
        }
    }

    fn add_pod(&mut self, pod: Pod) {
        let name = pod.metadata.labels.get(CLUSTER).cloned();
        let cluster = (pod.metadata.namespace.clone(), name.unwrap_or_default());
        let owner = self.owners.entry(cluster).or_insert_with_key(Key::clone);
        let owner = owner.clone();
        let is_unknown = !self.by_name.contains_key(&owner);
        let release = self.entry(owner);
        release.is_unmanaged |= is_unknown;
        release.pods.get_or_insert_default().push(pod);
    }

    /// Gives each object to the tenant that its labels name, if there is one.
    fn hand_out(&mut self, objects: Listed, give: impl Fn(&mut Release, Value)) {
        for object in objects.into_iter().flatten() {
            let owner = match object.label(RELEASE) {
                "" => self.owners.get(&key(&object, CLUSTER)).cloned(),
                _ => Some(key(&object, RELEASE)),
            };
            if let Some(release) = owner.and_then(|owner| self.by_name.get_mut(&owner)) {
                give(release, object);
            }
        }
    }

    fn note_missing(&mut self, kind: &'static str, objects: Listed) {
        let Some(objects) = objects else { return };
        // The grants for what a release shares have the same labels, in whichever namespace.
        let is_syncers = |it: &&Value| !it.object_name().starts_with("podsyncer:");
        let own = objects.iter().filter(is_syncers);
        let granted: BTreeSet<_> = own.map(|it| key(it, RELEASE)).collect();
        for (key, release) in &mut self.by_name {
            if !granted.contains(key) {
                release.missing_grants.push(kind);
            }
        }
    }
}

pub fn time(text: &Value) -> Option<Timestamp> {
    text.text().parse().ok()
}

pub fn created(object: &Value) -> Option<Timestamp> {
    time(&object["metadata"]["creationTimestamp"])
}
