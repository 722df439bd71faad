//! Keeps the one Secret that [`translate::pod::pull_secrets`] gives to pods.

use std::sync::Arc;

use engine::cache::{Cache, Retention, Watch};
use engine::mirror::Mirror;
use engine::{Builder, Controller, Error, Handle, Host, Reconcile};
use tracing::warn;
use translate::pod::pull_secrets;
use translate::resources::SECRET;
use translate::{Config, HostName, config_data};

use crate::watches;

pub struct PullSecret {
    config: Arc<Config>,
    own: Arc<Mirror<Host>>,
    /// Those of `--helper-pull-secrets`. They are watched, since a registry's token may be rotated.
    sources: Vec<(HostName, Arc<Cache<Host>>)>,
}

impl PullSecret {
    pub fn add(builder: &mut Builder, config: &Arc<Config>) -> Handle<Self> {
        let named = |name: &str| Watch {
            fields: format!("metadata.name={name}").leak(),
            retention: Retention::Identity,
            ..Watch::all(SECRET)
        };
        let this = builder.add(SECRET, |builder, _| Self {
            config: config.clone(),
            own: Mirror::new(builder, &config_data::SECRET, watches::HOST_SECRETS),
            sources: config
                .helper_pull_secrets
                .iter()
                .map(|name| (HostName::reported(name), builder.watch(named(name))))
                .collect(),
        });
        this.on(&this.own, |this, queue, change| {
            if change.name == pull_secrets::name(&this.config) {
                queue.add(&(), change.priority());
            }
        });
        for (_, source) in &this.sources {
            this.on(source, |_, queue, change| queue.add(&(), change.priority()));
        }
        this
    }
}

impl Controller for PullSecret {
    type Key = ();

    async fn reconcile(&self, (): &(), run: &Reconcile) -> Result<(), Error> {
        let mut sources = Vec::new();
        for (name, cache) in &self.sources {
            if let Some(source) = cache.fetch(name).await? {
                sources.push(source);
            } else {
                warn!(secret = %name, "a Secret of --helper-pull-secrets does not exist");
            }
        }
        let name = pull_secrets::name(&self.config);
        let wanted = pull_secrets::own(&self.config, &sources);
        let found = self.own.fetch(&name).await?;
        self.own
            .converge(run, &name, Some(&wanted), found)
            .await
            .map(drop)
    }
}
