//! Puts what a pod refers to on the host before the pod: a container reads an optional reference
//! only once.

use std::sync::Arc;

use engine::{Builder, Error, Handle};
use translate::pod::devices::{self, PodClaim};
use translate::pod::{self, needs, references};
use translate::resources::{CLAIM, CONFIG_MAP, SECRET};
use translate::service::links;
use translate::{Config, Object, Resource};

use super::{Dependencies, claims};
use crate::controllers::Claims;
use crate::controllers::config_data::ConfigData;
use crate::controllers::links::Links;
use crate::controllers::network_policies::NetworkPolicies;
use crate::controllers::referrers::LinksOf;
use crate::controllers::translated::Translated;

pub struct Requirements {
    config: Arc<Config>,
    secrets: Handle<ConfigData>,
    config_maps: Handle<ConfigData>,
    links: Handle<Links>,
    claims: Handle<Claims>,
    /// These two are none unless they are synced, and only a new pod waits for them.
    network_policies: Option<Handle<NetworkPolicies>>,
    resource_claims: Option<Handle<Translated>>,
}

impl Requirements {
    pub fn new(builder: &mut Builder, config: &Arc<Config>, deps: &Dependencies) -> Arc<Self> {
        Arc::new(Self {
            config: config.clone(),
            secrets: builder.depends_on(&deps.secrets),
            config_maps: builder.depends_on(&deps.config_maps),
            links: builder.depends_on(&deps.links),
            claims: builder.depends_on(&deps.claims),
            network_policies: deps.network_policies.clone(),
            resource_claims: deps.resource_claims.clone(),
        })
    }

    /// Meets all those of a new host pod, and points it at its claims' copies.
    pub async fn meet(&self, pod: &Object, wanted: &mut Object) -> Result<(), Error> {
        let ephemeral: Vec<String> =
            references::ephemeral_claims(&pod.metadata, &pod.spec).collect();
        for claim in &ephemeral {
            claims::check_ephemeral_claim(&self.claims.index, pod, claim)?;
        }
        let ephemeral = ephemeral.iter().map(|claim| (CLAIM, claim.as_str()));
        let needed = references::in_spec(&pod.spec)
            .into_iter()
            .chain(ephemeral)
            .chain(needs::listed(&wanted.metadata));
        self.require(pod, needed.collect()).await?;
        claims::point_at_claims(&self.claims.index, pod, wanted)?;
        self.require_resource_claims(pod).await?;
        if let Some(policies) = &self.network_policies {
            NetworkPolicies::protect(policies, &pod.metadata.namespace).await?;
        }
        Ok(())
    }

    /// Copies these objects of the pod's namespace, and its service links.
    pub async fn require(&self, pod: &Object, needed: Vec<(Resource, &str)>) -> Result<(), Error> {
        let blocker = |error: Error| error.into_blocker(&pod::name_map(&self.config, pod, None));
        for (kind, name) in needed {
            let key = pod.metadata.key().sibling(name);
            let outcome = match kind {
                SECRET => self.secrets.require(&key).await,
                CONFIG_MAP => self.config_maps.require(&key).await,
                CLAIM => self.claims.require(&key).await,
                _ => Ok(()),
            };
            outcome.map_err(blocker)?;
        }
        self.links
            .require(&LinksOf(
                links::namespace_of(&pod.metadata.namespace, &pod.spec).into(),
            ))
            .await
            .map_err(blocker)
    }

    async fn require_resource_claims(&self, pod: &Object) -> Result<(), Error> {
        let Some(claims) = &self.resource_claims else {
            return Ok(());
        };
        for claim in devices::of_pod(&self.config, pod).collect::<Vec<_>>() {
            let outcome = match claim {
                PodClaim::OfHost => Ok(()),
                PodClaim::Pending => Err(Error::Waiting(
                    "the pod's ResourceClaim has yet to be made from its template",
                )),
                PodClaim::Named(name) => claims.require(&pod.metadata.key().sibling(name)).await,
            };
            outcome.map_err(|error| error.into_blocker(&pod::name_map(&self.config, pod, None)))?;
        }
        Ok(())
    }
}
