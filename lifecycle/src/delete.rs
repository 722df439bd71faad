//! Removes a tenant from the host. A run that is cut off can be repeated.

mod kinds;
pub mod stopped;

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim, Pod, Secret, ServiceAccount};
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use k8s_openapi::api::scheduling::v1::PriorityClass;
use serde_json::Value;
use syncer::inspect::{Leftover, Leftovers};
use translate::pairing::HostRecord;
use translate::{Config, marks};

use crate::contexts;
use crate::error::{Result, require};
use crate::helm::{self, Record};
use crate::host::Place;
use crate::install::note::{KeptData, Note};
use crate::install::outside_etcd::OutsideEtcd;
use crate::install::{CREATED_FOR, residents};
use crate::objects::{Metadata, Objects};
use crate::restore::{Maintenance, scale_syncer};
use crate::tenant::{self, Tenant};
use crate::wait::Wait;

/// One line of what a deletion would do.
pub struct Item {
    /// False if it is kept.
    pub goes: bool,
    /// Its kind.
    pub kind: String,
    /// Its name.
    pub name: String,
}

/// A deletion that has yet to be confirmed.
pub struct Deletion {
    place: Place,
    tenant: Option<Tenant>,
    has_record: bool,
    /// What an earlier `create` or `delete` wrote down.
    note: Option<Note>,
    config: Config,
    outside_etcd: Option<OutsideEtcd>,
    deletes_data: bool,
    /// What it deletes and keeps.
    pub items: Vec<Item>,
}

impl Deletion {
    /// Finds what there is of a tenant. Claims and an outside etcd's keys go only with
    /// `deletes_data`.
    pub async fn plan(place: &Place, deletes_data: bool) -> Result<Self> {
        let tenant = Tenant::find(place).await?;
        let has_record = !Record::all(place).await?.is_empty();
        require!(
            has_record || tenant.is_none(),
            "{} was not installed by Helm; remove it with the tool that installed it, and then run this again",
            place.name
        );
        let remains = remains(place).await?;
        let note = Note::find(place).await?;
        let config = match &tenant {
            Some(tenant) => tenant.config()?,
            None => {
                kinds::with_custom_resources(place, &residents::cluster_of(place).await?).await?
            }
        };
        let outside_etcd = match &tenant {
            Some(tenant) => tenant.control_plane.as_ref().and_then(OutsideEtcd::of),
            None => note.as_ref().and_then(|note| note.outside_etcd.clone()),
        };

        let items = Vec::new();
        let mut this = Self {
            place: place.clone(),
            tenant,
            has_record,
            note,
            config,
            outside_etcd,
            deletes_data,
            items,
        };
        let item = |goes, kind: &str, name: &str| Item {
            goes,
            kind: kind.into(),
            name: name.into(),
        };
        let mut items = Vec::from_iter(has_record.then(|| item(true, "Helm release", &place.name)));
        for it in Leftovers::find(&this.config, &place.host.access())
            .await?
            .objects
        {
            items.push(item(
                this.takes(&it),
                it.resource.kind,
                &it.object.metadata.name,
            ));
        }
        items.extend(
            remains.iter().map(|(api, object)| {
                item(this.takes_remains(api), api.kind(), object.object_name())
            }),
        );
        items.extend(
            this.outside_etcd
                .iter()
                .map(|etcd| item(deletes_data, OutsideEtcd::KIND, &etcd.location())),
        );
        if items.is_empty() && this.note.is_none() {
            return Err(tenant::missing(place));
        }
        this.items = items;
        Ok(this)
    }

    /// Carries it out. `limit` is for each step.
    pub async fn run(&self, limit: Duration) -> Result<()> {
        let place = &self.place;
        let mut wait = Wait::new(&self.place, limit);
        if let Some(tenant) = &self.tenant {
            place.say("Stopping the syncer");
            let mark = Some(tenant.syncer.annotation(marks::RESTORING).to_owned())
                .filter(|mark| !mark.is_empty());
            scale_syncer(tenant, 0, mark).await?;
        }
        wait.for_no_pods(&place.selector("syncer")).await?;
        let has_stopped =
            async || stopped::check_besides(&place.name, &place.host, &self.config).await;
        wait.until("the syncer to stop", has_stopped).await?;
        // Without a release, the objects may be those of a syncer that runs outside the host.
        if self.tenant.is_none() {
            stopped::confirm(&place.host, &self.config).await?;
        }
        let mut leftovers = Leftovers::find(&self.config, &place.host.access()).await?;
        place.say("Deleting the tenant's objects");
        leftovers.objects.retain(|it| self.takes(it));
        let spared = leftovers.delete().await?;
        require!(
            spared.is_empty(),
            "these claims changed while they were being deleted, and stay: {}",
            spared.join(", ")
        );

        // Before the release goes, which alone knows the way to an outside etcd. A `create` must
        // not go on after this.
        let keeps_data = self.items.iter().any(|item| !item.goes);
        if keeps_data || self.note.is_some() {
            self.farewell().save(place).await?;
        }
        if let Some(etcd) = self.outside_etcd.as_ref().filter(|_| self.deletes_data) {
            place.say(format!("Deleting the data at {}", etcd.location()));
            match &self.tenant {
                Some(tenant) => {
                    Maintenance::begin(tenant, &mut wait)
                        .await?
                        .etcd(&mut wait)
                        .await?
                        .clear()
                        .await?;
                }
                None => etcd.clear(place, &mut wait).await?,
            }
        }
        if self.has_record {
            place.say("Uninstalling the Helm release");
            helm::uninstall(place).await?;
        }
        self.delete_hooks_class().await;
        for (api, object) in remains(place)
            .await?
            .iter()
            .filter(|(api, _)| self.takes_remains(api))
        {
            api.delete(object, None).await?;
        }
        if !keeps_data {
            Note::remove(place).await?;
        }
        contexts::remove(&place.host.own_kubeconfig, &place.route())?;
        wait.for_no_pods(&place.selector("")).await?;
        wait.for_no_pods(&format!("{}={}", marks::CLUSTER, self.config.cluster))
            .await?;
        self.delete_namespace_if_empty().await
    }

    /// The host's record of the pairing stays with the data, so that `create --reuse-data` brings
    /// the same cluster back.
    fn takes(&self, leftover: &Leftover) -> bool {
        let is_pairing = leftover.object.metadata.name == HostRecord::name(&self.config).as_str();
        self.deletes_data || !(leftover.holds_data || is_pairing)
    }

    fn takes_remains(&self, api: &Objects) -> bool {
        self.deletes_data || api.kind() != "PersistentVolumeClaim"
    }

    /// The note that stays with the data.
    fn farewell(&self) -> Note {
        // Claims and ConfigMaps are seen for themselves.
        let is_unlisted =
            |item: &&Item| !matches!(&*item.kind, "ConfigMap" | "PersistentVolumeClaim");
        let kept = self
            .items
            .iter()
            .filter(|item| !item.goes)
            .filter(is_unlisted);
        Note {
            cluster: self.config.cluster.to_string(),
            is_deleted: true,
            kept: kept
                .map(|item| KeptData::new(&item.kind, &item.name))
                .collect(),
            outside_etcd: self.outside_etcd.clone(),
            attempt: None,
        }
    }

    /// Only a hook that failed leaves one, and only someone who may delete it can have made it.
    async fn delete_hooks_class(&self) {
        let classes = Objects::of::<PriorityClass>(&self.place.host.client, "");
        let in_namespace = format!("podsyncer.{}.", self.place.namespace);
        for class in classes
            .list_metadata(&self.place.selector("keys"))
            .await
            .unwrap_or_default()
        {
            if class.object_name().starts_with(&in_namespace)
                && let Err(error) = classes.delete(&class, None).await
            {
                self.place.say(error.to_string());
            }
        }
    }

    async fn delete_namespace_if_empty(&self) -> Result<()> {
        let place = &self.place;
        let namespaces = Objects::of::<Namespace>(&self.place.host.client, "");
        let Ok(Some(namespace)) = namespaces.find(&place.namespace).await else {
            return Ok(());
        };
        if namespace.label(CREATED_FOR) != place.name || self.items.iter().any(|item| !item.goes) {
            return Ok(());
        }
        let reason = match kinds::occupant(place, &self.config.cluster.to_string()).await {
            Ok(None) => return namespaces.delete(&namespace, None).await,
            Ok(Some(object)) => format!("it holds the {object}"),
            Err(error) => format!("it could not be shown to be empty: {error}"),
        };
        place.say(format!(
            "The namespace {} stays, because {reason}",
            place.namespace
        ));
        Ok(())
    }
}

/// The release's objects that `helm uninstall` leaves: the keys, etcd's claim, and what a failed
/// upgrade or restore made.
async fn remains(place: &Place) -> Result<Vec<(Objects, Value)>> {
    let mut found = Vec::new();
    for (api, component) in [
        (place.objects::<Job>(), ""),
        (place.objects::<RoleBinding>(), "keys"),
        (place.objects::<Role>(), "keys"),
        (place.objects::<ServiceAccount>(), "keys"),
        (place.objects::<Pod>(), "maintenance"),
        (place.objects::<Secret>(), ""),
        (place.objects::<PersistentVolumeClaim>(), ""),
    ] {
        let objects = api
            .list_metadata(&place.selector(component))
            .await?
            .into_iter();
        found.extend(
            objects
                .filter(|it| !it.is_deleting() && !it.label(marks::COMPONENT).is_empty())
                .map(|it| (api.clone(), it)),
        );
    }
    Ok(found)
}
