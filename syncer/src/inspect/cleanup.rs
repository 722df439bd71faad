//! Removes what a retired tenant left on the host.

use std::sync::Arc;

use engine::cluster::Cluster;
use engine::{Api, Host, Parts};
use futures_util::{StreamExt, TryStreamExt, stream};
use kube::api::ListParams;
use model::Side;
use translate::claim::Kept;
use translate::config::sync::ANY_VERSION;
use translate::descriptor::Direction;
use translate::kinds::{Draft, definition};
use translate::resources::{LEASE, SECRET};
use translate::{Config, Deletion, HostName, Object, Resource, kinds, marks};

use super::{Access, connect};
use crate::discovery;
use crate::error::Error;
use crate::pairing::list_ours;

/// How many objects are being deleted at any time.
const AT_ONCE: usize = 8;

/// One object on the host.
pub struct Leftover {
    /// Its kind.
    pub resource: Resource,
    /// Whether deleting it destroys a tenant's data.
    pub holds_data: bool,
    /// Its metadata.
    pub object: Object,
}

impl Leftover {
    /// Whether it is data that has outlived its original.
    pub fn is_kept(&self) -> bool {
        self.holds_data && Kept::of(&self.object.metadata).is_some()
    }
}

/// The host objects that one virtual cluster's syncer made.
pub struct Leftovers {
    host: Arc<Cluster>,
    /// What [`Self::delete`] will delete, one kind after another.
    pub objects: Vec<Leftover>,
}

impl Leftovers {
    /// Lists them.
    pub async fn find(config: &Config, host: &Access<'_>) -> Result<Self, Error> {
        let host = connect(Side::Host, host).await?;
        let mut objects = Vec::new();
        for resource in definition::needed(config)
            .filter(|it| it.api_version.ends_with(ANY_VERSION))
            .collect::<Vec<_>>()
        {
            discovery::discover(&host, None, resource).await?;
        }
        let copied = kinds::all(config).filter(|kind| kind.descriptor.direction == Direction::Down);
        let copied: Vec<_> = copied
            .map(|kind| {
                (
                    kind.descriptor.resource,
                    kind.descriptor.holds_data(),
                    kind.flag.is_some(),
                )
            })
            .collect();
        for (resource, holds_data, is_optional) in copied.into_iter().chain([(LEASE, false, true)])
        {
            match list_ours(config, &host, resource, Parts::Metadata).await {
                // A syncer that could not list them made none.
                Err(error) if error.code() == Some(403) && is_optional => {}
                // A host may lack an API group. It can't lack the core one, or Leases.
                Err(error)
                    if error.code() == Some(404)
                        && !resource.group().is_empty()
                        && resource != LEASE => {}
                found => objects.extend(found?.into_iter().map(|object| Leftover {
                    resource: host.served(resource),
                    holds_data,
                    object,
                })),
            }
        }
        // The host made these, so they have no label of ours.
        let secrets = Api::<Host>::new(&host, SECRET, &config.host_namespace)
            .list("", ListParams::default(), Parts::Metadata)
            .await?;
        let made = secrets.into_iter().filter(|secret| {
            secret
                .metadata
                .name
                .starts_with(&Draft::made_prefix(config))
        });
        objects.extend(made.map(|object| Leftover {
            resource: SECRET,
            holds_data: true,
            object,
        }));
        // The label alone proves nothing: an operator's clone of a pod has it too.
        let own = HostName::own(&config.cluster, "");
        objects.retain(
            |Leftover {
                 resource,
                 object: Object { metadata, .. },
                 ..
             }| {
                let is_copy = marks::original_key(config, *resource, metadata).is_some();
                (is_copy || metadata.name.starts_with(own.as_str())) && !metadata.is_deleting()
            },
        );
        Ok(Self { host, objects })
    }

    /// Deletes exactly the objects that were listed, by their UIDs. Returns the names of the kept
    /// claims that it spared, because they changed meanwhile: a tenant may have taken one back.
    pub async fn delete(&self) -> Result<Vec<&str>, Error> {
        let mut spared = Vec::new();
        for kind in self.objects.chunk_by(|a, b| a.resource == b.resource) {
            let deletions = stream::iter(kind).map(|leftover| self.delete_one(leftover));
            let outcomes: Vec<_> = deletions.buffer_unordered(AT_ONCE).try_collect().await?;
            spared.extend(outcomes.into_iter().flatten());
        }
        spared.sort_unstable();
        Ok(spared)
    }

    /// Returns its name if it was spared.
    async fn delete_one<'a>(&self, leftover: &'a Leftover) -> Result<Option<&'a str>, Error> {
        let metadata = &leftover.object.metadata;
        let deletion = if leftover.is_kept() {
            Deletion::if_unchanged
        } else {
            Deletion::of
        }(metadata, "the operator asked");
        let api = Api::<Host>::new(&self.host, leftover.resource, &metadata.namespace);
        let name = HostName::reported(&metadata.name);
        match api.delete(&name, &deletion).await {
            Err(error) if !error.is_stale() => Err(error.into()),
            Err(_) if leftover.is_kept() => Ok(Some(&metadata.name)),
            _ => Ok(None),
        }
    }
}
