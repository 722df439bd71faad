//! Fills host claims from a backup, while the syncer is stopped.

use std::collections::BTreeMap;

use indicatif::HumanBytes;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::Client;
use serde_json::{Value, json};
use translate::json::Json;
use translate::{Key, Object, marks};

use super::claims::{Claims, Fill, Plan, placement};
use crate::archive::VolumeReader;
use crate::error::{Result, require, unmet};
use crate::objects::{Metadata, Objects, parsed};
use crate::tenant::Tenant;
use crate::volume::mount::{Mounter, usual_placement};
use crate::volume::pod::volume_of;
use crate::volume::{Volume, copies, shown_name};
use crate::wait::Wait;

/// The volumes' part of a restore.
pub struct Filling<'a> {
    tenant: &'a Tenant,
    volumes: &'a [Volume],
    plan: Plan,
    /// The virtual pods that have claims, as the backup has them.
    pods: Vec<Value>,
    /// The host's name of each claim that is whole.
    whole: BTreeMap<Key, String>,
}

impl<'a> Filling<'a> {
    /// Plans, and stops the pods that name the claims to be filled.
    pub async fn prepare(
        tenant: &'a Tenant,
        client: &Client,
        volumes: &'a [Volume],
        overwrite: bool,
        wait: &mut Wait<'_>,
    ) -> Result<Self> {
        let parse = |all: Vec<Value>| all.iter().map(parsed).collect::<Vec<_>>();
        let originals = parse(
            Objects::of::<PersistentVolumeClaim>(client, "")
                .list("")
                .await?,
        );
        let on_host = parse(
            tenant
                .place
                .objects::<PersistentVolumeClaim>()
                .list("")
                .await?,
        );
        let plan = Claims {
            config: &tenant.config()?,
            originals: &originals,
            on_host: &on_host,
        }
        .plan(volumes, overwrite);
        if overwrite || !plan.nowhere.is_empty() {
            Mounter::new(tenant, wait.limit)
                .require_current_image()
                .await?;
        }
        let mut pods = Objects::of::<Pod>(client, "").list("").await?;
        pods.retain(|pod| claims_of(pod).next().is_some());
        let whole = plan.spared.iter().filter_map(key_and_name).collect();
        let this = Self {
            tenant,
            volumes,
            plan,
            pods,
            whole,
        };
        this.clear_the_way(wait).await.map(|()| this)
    }

    async fn clear_the_way(&self, wait: &mut Wait<'_>) -> Result<()> {
        let place = &self.tenant.place;
        let claims = place.objects::<PersistentVolumeClaim>();
        for obstacle in self.plan.fills.iter().filter_map(Fill::obstacle) {
            claims.delete(&json!(obstacle), None).await?;
        }
        // Even a pod that only waits for its claim would mount it as soon as it exists.
        let is_in_the_way = |pod: &Value| {
            self.plan
                .fills
                .iter()
                .any(|fill| volume_of(pod, &fill.claim.metadata.name).is_some())
        };
        let is_clear = async || {
            let mut pods = copies::<Pod>(self.tenant).await?;
            pods.retain(is_in_the_way);
            for pod in pods.iter().filter(|pod| !pod.is_deleting()) {
                place.objects::<Pod>().delete(pod, None).await?;
            }
            require!(
                pods.is_empty(),
                "the pod {} is still there",
                pods[0].object_name()
            );
            for Object { metadata, .. } in self.plan.fills.iter().filter_map(Fill::obstacle) {
                require!(
                    claims.find(&metadata.name).await?.is_none(),
                    "the claim {} is still there",
                    metadata.name
                );
            }
            Ok(())
        };
        wait.on(&[]).until("the volumes to be free", is_clear).await
    }

    /// Fills the claims. Returns those whose data is nowhere.
    pub async fn run(mut self, mut reader: VolumeReader, wait: &Wait<'_>) -> Result<Vec<Key>> {
        let mounter = Mounter::new(self.tenant, wait.limit);
        let mut position = 0;
        for fill in &self.plan.fills {
            while position <= fill.position {
                let is_same = reader.volume()?.as_ref() == self.volumes.get(position);
                require!(is_same, "the backup was replaced during the restore");
                position += 1;
            }
            let filled = self.fill(fill, &mounter, &mut reader).await;
            filled
                .map_err(|error| unmet!("fill the claim {}: {error}", shown_name(&fill.claim)))?;
            self.whole.extend(key_and_name(&fill.claim));
        }
        let place = &self.tenant.place;
        if !self.plan.spared.is_empty() {
            let names = self
                .plan
                .spared
                .iter()
                .map(shown_name)
                .collect::<Vec<_>>()
                .join(", ");
            place.say(format!(
                "These claims keep the data that they have, unless you pass --overwrite-volumes: {names}"
            ));
        }
        for name in &self.plan.abandoned {
            place.say(format!("The host claim {name} is half-filled from another backup. Restore that, or delete it"));
        }
        Ok(self.plan.nowhere)
    }

    async fn fill(
        &self,
        fill: &Fill,
        mounter: &Mounter<'_>,
        reader: &mut VolumeReader,
    ) -> Result<()> {
        let place = &self.tenant.place;
        let survey = &self.volumes[fill.position].survey;
        let name = shown_name(&fill.claim);
        place.say(format!(
            "Filling the claim {name} ({})",
            HumanBytes(survey.bytes)
        ));
        let claim = match fill.found.as_ref().filter(|_| fill.obstacle().is_none()) {
            Some(found) => found.clone(),
            None => parsed(&self.create(fill).await?),
        };
        let filled = async {
            let mount = mounter
                .to_write(&claim, survey, &self.placement(fill)?)
                .await?;
            // No earlier, or a restore that is cut off would leave an untouched volume marked as
            // half-filled.
            self.set_metadata(&claim, fill.while_filling(&place.name))
                .await?;
            mount.unpack(survey, || reader.frame()).await
        };
        let filled = filled.await;
        let unmounted = mounter.unmount().await;
        let inexact = filled?;
        unmounted?;
        if inexact > 0 {
            place.say(format!(
                "{inexact} files in {name} lack their owner, mode or attributes: the host allows no root, or the \
                 storage does not keep them"
            ));
        }
        self.set_metadata(&claim, fill.when_whole()).await
    }

    async fn create(&self, fill: &Fill) -> Result<Value> {
        let mut metadata = fill.while_filling(&self.tenant.place.name);
        metadata["labels"].remove(marks::CLUSTER);
        metadata["annotations"].remove(marks::UID);
        let claim = json!({"metadata": metadata, "spec": fill.claim.spec});
        self.tenant
            .place
            .objects::<PersistentVolumeClaim>()
            .create(&claim)
            .await
    }

    async fn set_metadata(&self, claim: &Object, mut metadata: Value) -> Result<()> {
        metadata["uid"] = claim.metadata.uid.as_str().into();
        let claims = self.tenant.place.objects::<PersistentVolumeClaim>();
        claims
            .merge(&claim.metadata.name, &json!({"metadata": metadata}))
            .await
            .map(drop)
    }

    fn placement(&self, fill: &Fill) -> Result<Value> {
        let key = marks::recorded_key(&fill.claim.metadata);
        let pod = self
            .pods
            .iter()
            .find(|pod| claims_of(pod).any(|it| Some(it) == key))
            .unwrap_or(&Value::Null);
        let others = claims_of(pod).filter(|it| Some(it) != key.as_ref());
        let others: Vec<_> = others
            .filter_map(|key| self.whole.get(&key).cloned())
            .collect();
        let usual = usual_placement(self.tenant)?;
        Ok(placement(&self.tenant.config()?, usual, pod, &others))
    }
}

/// A host claim that is being deleted keeps its data for as long as a pod has it. To fill it anew
/// ends that pod.
pub async fn require_none_in_last_use(tenant: &Tenant, volumes: &[Volume]) -> Result<()> {
    let config = tenant.config()?;
    let pods = copies::<Pod>(tenant).await?;
    let saved = || {
        volumes
            .iter()
            .filter_map(|volume| marks::original_uid(&volume.claim.metadata))
    };
    for claim in copies::<PersistentVolumeClaim>(tenant)
        .await?
        .iter()
        .map(parsed)
    {
        let host = &claim.metadata;
        let is_at_risk = host.is_deleting()
            && saved().any(|uid| marks::is_copy_of(&config, host, uid))
            && pods.iter().any(|pod| volume_of(pod, &host.name).is_some());
        require!(
            !is_at_risk,
            "the claim {} is being deleted, and a pod still uses its data; make a new backup, or pass --overwrite-volumes",
            shown_name(&claim)
        );
    }
    Ok(())
}

fn claims_of(pod: &Value) -> impl Iterator<Item = Key> {
    let names = pod["spec"]["volumes"]
        .elements()
        .filter_map(|it| it["persistentVolumeClaim"]["claimName"].as_str());
    names.map(|name| Key::new(pod["metadata"]["namespace"].text(), name))
}

fn key_and_name(host: &Object) -> Option<(Key, String)> {
    Some((
        marks::recorded_key(&host.metadata)?,
        host.metadata.name.clone(),
    ))
}
