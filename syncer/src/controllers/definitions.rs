//! Installs the definition of each synced resource in the virtual cluster, once the host serves it.

use std::sync::Arc;

use engine::{Api, Builder, Controller, Error, Host, Reconcile, Virtual};
use tracing::info;
use translate::kinds::definition;
use translate::resources::DEFINITION;
use translate::{Config, HostName, Key, Resource};

use crate::discovery::{self, INTERVALS};

pub struct Definitions {
    config: Arc<Config>,
    in_virtual: Api<Virtual>,
    on_host: Api<Host>,
}

impl Definitions {
    pub fn add(builder: &mut Builder, config: &Arc<Config>) {
        builder.add(DEFINITION, |builder, _| Self {
            config: config.clone(),
            in_virtual: builder.api(DEFINITION),
            on_host: builder.api(DEFINITION),
        });
    }

    /// Returns whether the virtual cluster has it.
    async fn install(&self, resource: Resource) -> Result<bool, Error> {
        let served = discovery::discover(
            &self.on_host.cluster,
            Some(&self.in_virtual.cluster),
            resource,
        )
        .await?;
        let Some(served) = served.or(definition::is_only_virtual(resource).then_some(resource))
        else {
            return Ok(false);
        };
        let name = resource.qualified_name();
        let host = match self.on_host.fetch(&HostName::reported(&name)).await {
            // A Role can't grant this, so it only adds the schema.
            Err(error) if error.code() == Some(403) => None,
            host => host?,
        };
        let key = Key::new("", &name);
        let wanted = definition::wanted(&self.config, served, host.as_ref());
        let found = self.in_virtual.fetch(&key).await?;
        if found
            .as_ref()
            .is_none_or(|found| definition::is_outdated(&self.config, &wanted, found))
        {
            let wanted = definition::keeping_stored_versions(wanted, found.as_ref());
            self.in_virtual
                .upsert(&key, &wanted, found.as_ref().map(|found| &found.metadata))
                .await?;
            info!(definition = name, "installed a definition of the host's");
        }
        Ok(true)
    }
}

impl Controller for Definitions {
    type Key = ();

    async fn reconcile(&self, (): &(), run: &Reconcile) -> Result<(), Error> {
        let mut outcome = Ok(());
        for resource in definition::needed(&self.config).collect::<Vec<_>>() {
            let installed = self.install(resource).await;
            run.requeue_after(INTERVALS[usize::from(matches!(installed, Ok(true)))]);
            outcome = outcome.and(installed.map(drop));
        }
        outcome
    }
}
