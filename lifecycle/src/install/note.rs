//! What `create` and `delete` write down about a tenant that is not whole: one that is unfinished,
//! or deleted with its data kept. A complete tenant has no note. The ConfigMap is part of the
//! stored format.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use translate::json::Json;
use translate::marks;

use super::Install;
use super::outside_etcd::OutsideEtcd;
use crate::error::{During, Result};
use crate::host::Place;
use crate::objects::Metadata;

/// The ConfigMap's component.
pub const NOTE: &str = "note";
const FILE: &str = "note.json";

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Note {
    /// The virtual cluster's name.
    pub cluster: String,
    /// Whether the tenant is deleted, and nobody has asked for its data since. The chart's hook
    /// then refuses an install.
    pub is_deleted: bool,
    /// What `delete` kept besides claims.
    pub kept: Vec<KeptData>,
    /// Where the tenant's objects are, if no claim holds them.
    pub outside_etcd: Option<OutsideEtcd>,
    /// The `create` that has not finished.
    pub attempt: Option<Attempt>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub began: Timestamp,
    /// Whether it took over an earlier tenant's data.
    pub reuses_data: bool,
}

/// Something that holds a deleted tenant's data or keys.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct KeptData {
    /// Its kind.
    pub kind: String,
    /// Its name on the host.
    pub name: String,
}

impl KeptData {
    pub(crate) fn new(kind: &str, name: &str) -> Self {
        Self {
            kind: kind.into(),
            name: name.into(),
        }
    }

    /// Names the only one of a kind, and counts the others.
    pub fn summary(all: &[Self]) -> String {
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        for Self { kind, name } in all {
            by_kind.entry(kind).or_default().push(name);
        }
        let describe = |(kind, names): (&String, Vec<&String>)| match names[..] {
            [name] => format!("{kind} {name}"),
            _ => format!("{} of kind {kind}", names.len()),
        };
        by_kind
            .into_iter()
            .map(describe)
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl Note {
    /// No copy of a tenant's ConfigMap can have this name.
    pub fn name(release: &str) -> String {
        format!("podsyncer-{release}.{NOTE}")
    }

    pub fn read(config_map: &Value) -> Result<Self> {
        let step = format!("read the ConfigMap {}", config_map.object_name());
        serde_json::from_str(config_map["data"][FILE].text()).during(step)
    }

    pub async fn find(place: &Place) -> Result<Option<Self>> {
        place
            .objects::<ConfigMap>()
            .find(&Self::name(&place.name))
            .await?
            .as_ref()
            .map(Self::read)
            .transpose()
    }

    pub fn object(&self, release: &str) -> Value {
        json!({
            "metadata": {"name": Self::name(release), "labels": {marks::RELEASE: release, marks::COMPONENT: NOTE}},
            "data": {FILE: json!(self).to_string()},
        })
    }

    pub async fn save(&self, place: &Place) -> Result<()> {
        place
            .objects::<ConfigMap>()
            .upsert(&self.object(&place.name))
            .await
            .map(drop)
    }

    /// Lets a release be installed on a deleted tenant's data, and keeps other newcomers out.
    pub async fn announce_restore(install: &Install) -> Result<()> {
        let note = match Self::find(&install.place).await? {
            Some(note) => note,
            None if install.exists => return Ok(()),
            None => Self {
                cluster: install.cluster(),
                ..Self::default()
            },
        };
        Self {
            is_deleted: false,
            ..note
        }
        .save(&install.place)
        .await
    }

    /// Removes the note of a command that was refused, unless it leads to data.
    pub async fn withdraw(place: &Place) -> Result<()> {
        let leads_to_data = |note: Self| {
            !note.kept.is_empty() || note.attempt.is_some_and(|attempt| attempt.reuses_data)
        };
        if Self::find(place).await?.is_some_and(leads_to_data) {
            return Ok(());
        }
        Self::remove(place).await
    }

    pub async fn remove(place: &Place) -> Result<()> {
        let config_maps = place.objects::<ConfigMap>();
        let Some(found) = config_maps.find(&Self::name(&place.name)).await? else {
            return Ok(());
        };
        config_maps.delete(&found, None).await
    }
}
