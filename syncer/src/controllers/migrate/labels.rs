//! Carries out [`translate::migrate::labels`], with the host alone.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use engine::cluster::{Cluster, Error, Write};
use engine::{Api, Host, Parts};
use tracing::{info, warn};
use translate::kinds::{budget, network_policy};
use translate::migrate::labels::{self, OldKeys};
use translate::resources::{NETWORK_POLICY, POD, SERVICE};
use translate::{Config, HostName, Object, Resource, pod};

use crate::pairing::ours;

/// The host's controllers watch pods and selectors separately, and must see each step before the
/// next.
const SETTLE: Duration = Duration::from_secs(2);

pub struct Relabelling<'a> {
    pub config: &'a Config,
    pub host: &'a Arc<Cluster>,
}

impl Relabelling<'_> {
    /// It can be repeated. It fails, with every selector as it was, if the host refuses a pod its
    /// new label.
    pub async fn run(&self) -> Result<(), Error> {
        let mut kept = OldKeys::new();
        self.visit(POD, |pod| kept.extend(labels::selected_by(&pod)))
            .await?;
        let mut selected = kept.clone();
        let mut outdated = Vec::new();
        for resource in self.selecting_kinds() {
            let note = |copy: Object| {
                let keys = labels::selected_by(&copy);
                if !keys.is_empty() {
                    selected.extend(keys);
                    outdated.push((resource, HostName::reported(&copy.metadata.name)));
                }
            };
            match self.visit(resource, note).await {
                // A kind that podsyncer may not read is one whose selectors no controller changes.
                Err(error) if error.is_rejection() && resource != SERVICE => {}
                outcome => outcome?,
            }
        }
        if selected.is_empty() {
            return Ok(());
        }

        self.label_pods(&selected, &kept).await?;
        tokio::time::sleep(SETTLE).await;
        let mut refused = OldKeys::new();
        for (resource, name) in outdated {
            refused.extend(self.rename_selectors(resource, &name).await?);
        }
        if !refused.is_empty() {
            self.label_pods(&selected, &refused).await?;
        }
        tokio::time::sleep(SETTLE).await;
        info!("brought the host's labels and selectors up to today's format");
        Ok(())
    }

    fn selecting_kinds(&self) -> Vec<Resource> {
        let mut kinds = vec![SERVICE, budget::RESOURCE];
        kinds.extend(network_policy::is_on(self.config).then_some(NETWORK_POLICY));
        kinds
    }

    async fn label_pods(&self, selected: &OldKeys, kept: &OldKeys) -> Result<(), Error> {
        let mut patches = Vec::new();
        let note = |host: Object| {
            if let Some(patch) = labels::pod(&host.metadata, selected, kept)
                && !pod::is_finished(&host)
            {
                patches.push((HostName::reported(&host.metadata.name), patch));
            }
        };
        self.visit(POD, note).await?;
        let pods = self.api(POD);
        for (name, patch) in patches {
            if let Err(error) = pods.merge(&name, "", &patch).await
                && !error.is_gone()
            {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Returns the old keys by which the object still selects, because the host refuses the change.
    async fn rename_selectors(
        &self,
        resource: Resource,
        name: &HostName,
    ) -> Result<OldKeys, Error> {
        let api = self.api(resource);
        let Some(copy) = api.fetch(name).await? else {
            return Ok(OldKeys::new());
        };
        let write = Write::diff(&labels::selectors(&copy), &copy.metadata);
        match api.write(name, "", write).await {
            Err(error) if error.is_rejection() => {
                warn!(%error, "could not bring a selector up to today's format");
                Ok(labels::selected_by(&copy))
            }
            outcome => outcome.map(|_| OldKeys::new()),
        }
    }

    async fn visit(&self, resource: Resource, mut note: impl FnMut(Object)) -> Result<(), Error> {
        let each = |object| {
            note(object);
            ControlFlow::Continue(())
        };
        self.api(resource)
            .visit("", ours(self.config), Parts::All, each)
            .await
    }

    fn api(&self, resource: Resource) -> Api<Host> {
        Api::new(self.host, resource, &self.config.host_namespace)
    }
}
