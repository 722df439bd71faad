//! Who is in a host namespace, and whether a release may join them.
//!
//! A syncer can read every Secret in its namespace, another release's keys among them. So a
//! namespace is one tenant's, for as long as anything of that tenant is left.

mod survey;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use self::survey::Survey;
use super::note::{KeptData, Note};
use crate::error::{Error, Result};
use crate::host::{Host, Place};

/// How firmly a tenant holds its namespace. A release may go ahead unless another holds it more
/// firmly. That refuses every newcomer, and strands none of those that came to share a namespace
/// before this was checked.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    #[default]
    Absent,
    /// A command has written its note. Each writes before it looks, so of two, the one with the
    /// later `resourceVersion` sees the other, and yields.
    Announced(Reverse<u64>),
    /// Its hook runs. Of two that do, the first by its pod's creation time and name is ahead.
    Arriving(Reverse<(String, String)>),
    /// Its data or keys are there, and no release.
    Left,
    /// Its syncer's Deployment is there.
    Installed,
}

/// A tenant of which a namespace holds something.
#[derive(Debug, Default)]
pub struct Resident {
    pub namespace: String,
    /// The release's name or, if nothing gives that, the virtual cluster's.
    pub name: String,
    /// False if only the syncer's objects are there, and none that bears a release's name.
    pub is_release: bool,
    /// The virtual cluster's name, if anything gives it.
    pub cluster: Option<String>,
    pub standing: Standing,
    /// See [`Note::is_deleted`].
    pub is_deleted: bool,
    pub kept: Vec<KeptData>,
}

impl Resident {
    fn is(&self, release: &str, cluster: &str) -> bool {
        self.name == if self.is_release { release } else { cluster }
    }

    /// The way to free the namespace of its data.
    fn how_to_delete(&self) -> String {
        format!(
            "`podsyncer delete {} -n {} --delete-claims` deletes it",
            self.name, self.namespace
        )
    }
}

/// The residents of one namespace or, if that is empty, of all. Someone who may only view sees no
/// keys.
pub async fn to_list(host: &Host, namespace: &str) -> Result<Vec<Resident>> {
    let survey = Survey::take(host, namespace).await?;
    Ok(Survey {
        keys: survey::keys(host, namespace).await.unwrap_or_default(),
        ..survey
    }
    .residents())
}

async fn at(place: &Place) -> Result<Vec<Resident>> {
    let survey = Survey::take(&place.host, &place.namespace).await?;
    // After the hooks, so that one which ends meanwhile is seen by the keys that it made.
    Ok(Survey {
        keys: survey::keys(&place.host, &place.namespace).await?,
        ..survey
    }
    .residents())
}

/// The name of the virtual cluster that a release had.
pub async fn cluster_of(place: &Place) -> Result<String> {
    let residents = at(place).await?;
    if let Some(recorded) = residents
        .iter()
        .filter(|it| it.name == place.name)
        .find_map(|it| it.cluster.clone())
    {
        return Ok(recorded);
    }
    // A release's name may have dots, which a virtual cluster's may not.
    let assumed = place.name.replace('.', "-");
    match residents
        .iter()
        .find(|it| it.cluster.as_ref() == Some(&assumed))
    {
        Some(owner) => Err(Error::Taken(format!(
            "the virtual cluster {assumed} in the namespace {} is that of the tenant {}",
            place.namespace, owner.name
        ))),
        None => Ok(assumed),
    }
}

/// Fails if the namespace is another tenant's. Returns what it holds of this one.
pub async fn require_room(place: &Place, cluster: &str) -> Result<Vec<Resident>> {
    let (own, others): (Vec<_>, Vec<_>) = at(place)
        .await?
        .into_iter()
        .partition(|it| it.is(&place.name, cluster));
    if let Some(refusal) = refusal(&own, &others) {
        return Err(Error::Taken(refusal));
    }
    for other in others
        .iter()
        .filter(|other| other.standing == Standing::Installed)
    {
        place.say(format!(
            "warning: {} shares the namespace {} with {}, so each one's syncer can read the other's keys. Move one \
             with `podsyncer backup` and `podsyncer restore -n NAMESPACE`",
            place.name, place.namespace, other.name
        ));
    }
    Ok(own)
}

/// The check of the chart's hook, which is all that stands before `helm install`.
pub async fn admit(place: &Place, cluster: &str) -> Result<()> {
    require_not_deleted(place, &require_room(place, cluster).await?)
}

/// Fails if `podsyncer delete` has left data that nobody has asked for since.
pub fn require_not_deleted(place: &Place, own: &[Resident]) -> Result<()> {
    let Some(deleted) = own
        .iter()
        .find(|it| it.is_deleted && it.standing == Standing::Left)
    else {
        return Ok(());
    };
    Err(Error::Taken(format!(
        "the deleted tenant {} has left its data here; {}. To reuse it, run `podsyncer create {place} --reuse-data`, or \
         delete the ConfigMap {} and install again",
        place.name,
        deleted.how_to_delete(),
        Note::name(&place.name)
    )))
}

fn refusal(own: &[Resident], others: &[Resident]) -> Option<String> {
    let standing = own
        .iter()
        .map(|it| it.standing.clone())
        .max()
        .unwrap_or_default();
    let holder = others
        .iter()
        .filter(|other| other.standing > standing)
        .max_by_key(|other| &other.standing)?;
    let Resident {
        namespace, name, ..
    } = holder;
    Some(match holder.standing {
        Standing::Left => format!(
            "the namespace {namespace} holds data of the tenant {name} ({}); choose another namespace. If that tenant \
             is retired, {}, and `podsyncer create {name} -n {namespace} --reuse-data` brings it back",
            KeptData::summary(&holder.kept),
            holder.how_to_delete()
        ),
        _ => format!(
            "the namespace {namespace} already holds the tenant {name}, whose keys a second release could read; choose \
             another namespace"
        ),
    })
}
