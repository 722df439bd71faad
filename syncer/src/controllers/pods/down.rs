//! Creates and patches the host pod.

use std::borrow::Cow;
use std::time::Duration;

use engine::Error;
use engine::cluster::{self, Write};
use serde_json::Value;
use tracing::info;
use translate::diff::Diff;
use translate::pod::devices::{self, PodClaim};
use translate::pod::{self, Inputs, Observed, backup, needs, owners, references, skew};
use translate::resources::{CLAIM, CONFIG_MAP, POD, SECRET, SERVICE};
use translate::service::{Reserved, links};
use translate::{Object, Owner, Refusal, Resource, marks, selector};

use super::Pods;
use super::pair::{Pair, Written};
use crate::controllers::network_policies::NetworkPolicies;
use crate::controllers::referrers::LinksOf;
use crate::controllers::services::reserved_address;

/// How soon a pod looks again for an owner that is being made anew.
const OWNER_POLL: Duration = Duration::from_secs(3);
/// The first release in which scheduling gates are on by default.
const GATES_SINCE: u32 = 27;

impl Pods {
    /// Refuses a pod of which an older host would drop a part. Only a dry run tells.
    pub(super) async fn check_skew(&self, wanted: &Object) -> Result<(), Error> {
        if skew::is_in_doubt(&wanted.spec, self.on_host.discovery.known().await?.minor) {
            let mut offer = Cow::Borrowed(wanted);
            let kept = loop {
                match self.on_host.pods.rehearse("", &offer).await {
                    Err(error) => offer = next_offer(&offer, error)?,
                    Ok(kept) => break kept,
                }
            };
            skew::check(&wanted.spec, &kept.spec)?;
        }
        Ok(())
    }

    pub(super) fn owners(&self, pod: Option<&Object>) -> Vec<Owner> {
        owners::wanted(&self.config, pod.map(|pod| &pod.metadata), |kind, name| {
            let record = if kind == SERVICE {
                self.deps.services.copies.record(name)
            } else {
                self.on_host.config_maps.record(name)
            };
            record.filter(|record| !record.deleting).map(|record| record.uid().to_owned())
        })
    }
}

impl Pair<'_> {
    pub(super) async fn create(&self, pod: &Object) -> Result<Written, Error> {
        if pod::is_gated(pod) && self.on_host.discovery.known().await?.minor < GATES_SINCE {
            // This host would drop the gates and run the pod, so it stays here until they are lifted.
            return Err(Error::Waiting("the pod has scheduling gates"));
        }
        let (pod, volume_syncs) = (&*pod::sleep::to_create(pod), &self.deps.volume_syncs);
        let definitions = volume_syncs.definitions(pod).await?;
        let _granting = self.deps.node_rules.lock_for(pod).await;
        let mut wanted =
            self.with_inputs(pod, None, &definitions, |inputs| pod::host_pod(&self.config, inputs, pod)).await?;
        self.check_skew(&wanted).await?;
        for name in backup::progress::marks(&wanted.metadata).into_iter().filter_map(|mark| mark.generated_password) {
            volume_syncs.ensure_password(&self.key.sibling(&name)).await?;
        }
        let claims: Vec<String> = references::ephemeral_claims(&pod.metadata, &pod.spec).collect();
        claims.iter().try_for_each(|claim| self.check_ephemeral_claim(pod, claim))?;
        let claims = claims.iter().map(|claim| (CLAIM, claim.as_str()));
        let needed = references::in_spec(&pod.spec).into_iter().chain(claims).chain(needs::listed(&wanted.metadata));
        self.require_references(pod, needed.collect()).await?;
        self.point_at_claims(pod, &mut wanted)?;
        self.require_resource_claims(pod).await?;
        if let Some(policies) = &self.deps.network_policies {
            NetworkPolicies::protect(policies, self.key.namespace()).await?;
        }
        wanted.metadata.owner_references = self.owners(Some(pod));
        volume_syncs.locations.reserve(self.key, &wanted.metadata).map_err(Error::Blocked)?;

        self.observed(Observed::creating);
        let reply = self.send(&wanted).await.inspect_err(|error| {
            if error.is_rejection() {
                self.observed(Observed::create_refused);
                volume_syncs.locations.release(self.key);
            }
        })?;
        info!(pod = %self.key, host_pod = %self.name, "created host pod");
        self.wake_order.lock().created(pod);
        if pod.metadata.annotation(marks::WAIT_FOR_API).is_some() {
            self.metrics.waiting_pods.inc();
        }
        let warnings = pod::warnings(&self.config, pod).chain(backup::misses(&definitions, pod));
        warnings.for_each(|warning| self.recorder.warn(POD, &pod.metadata, &warning));
        Ok(Written::Host(None, reply))
    }

    pub(super) async fn send(&self, wanted: &Object) -> Result<Object, cluster::Error> {
        let mut offer = Cow::Borrowed(wanted);
        loop {
            match self.on_host.pods.create(&self.name, &offer).await {
                Err(error) => offer = next_offer(&offer, error)?,
                created => return created,
            }
        }
    }

    /// Brings the host pod's owners up to date: one was made again, or the pod gained or lost its controller.
    pub(super) async fn repair_owners(&mut self) -> Result<(), Error> {
        let (Some(pod), Some(Object { metadata: host, .. })) = (&self.pod, self.host.as_deref()) else { return Ok(()) };
        if host.is_deleting() || !marks::is_copy_of(&self.config, host, &pod.metadata.uid) {
            return Ok(());
        }
        let wanted = self.owners(Some(pod));
        if wanted.len() < owners::COUNT {
            self.run.requeue_after(OWNER_POLL);
        }
        if let Some(patch) = owners::patch(host, &wanted) {
            self.host = Some(self.on_host.pods.write(&self.name, "", Write::strategic_patch(&patch)).await?.into());
        }
        Ok(())
    }

    /// Runs a translation of the pod, with all that it depends on. `running` is its copy, if it has one.
    pub(super) async fn with_inputs(
        &self,
        pod: &Object,
        running: Option<&Object>,
        volume_syncs: &[Object],
        translate: impl FnOnce(&Inputs) -> Result<Object, Refusal>,
    ) -> Result<Object, Error> {
        let api_address = &reserved_address(&self.deps.services, Reserved::Api).await?;
        let dns_address = &reserved_address(&self.deps.services, Reserved::Dns).await?;
        let runtime_class = self.deps.runtime_classes.host_class_for(pod).await?;
        let placement = self.deps.node_rules.placement(pod, running);
        let (runtime_class, placement) = (runtime_class.as_deref(), placement.as_ref());
        let select_namespaces = &|chosen: &Value| {
            let selected = self.in_virtual.namespaces.select(|_, it| selector::matches(chosen, &it.metadata().labels));
            selected.into_iter().map(|(key, _)| key.name().to_owned()).collect()
        };
        let namespace_labels = &self.namespace_labels;
        translate(&Inputs {
            api_address,
            dns_address,
            namespace_labels,
            select_namespaces,
            volume_syncs,
            placement,
            runtime_class,
        })
        .map_err(|refusal| {
            // No watch tells when a definition is mended.
            if refusal.reason == Refusal::VOLUME_SYNC { Error::Blocked(refusal) } else { refusal.into() }
        })
    }

    /// Puts what a pod refers to on the host first: a container reads an optional reference only once.
    pub(super) async fn require_references(&self, pod: &Object, needed: Vec<(Resource, &str)>) -> Result<(), Error> {
        let blocker = |error: Error| error.into_blocker(&pod::name_map(&self.config, pod, None));
        for (kind, name) in needed {
            let key = self.key.sibling(name);
            let outcome = match kind {
                SECRET => self.deps.secrets.require(&key).await,
                CONFIG_MAP => self.deps.config_maps.require(&key).await,
                CLAIM => self.deps.claims.require(&key).await,
                _ => Ok(()),
            };
            outcome.map_err(blocker)?;
        }
        self.deps
            .links
            .require(&LinksOf(links::namespace_of(self.key.namespace(), &pod.spec).into()))
            .await
            .map_err(blocker)
    }

    async fn require_resource_claims(&self, pod: &Object) -> Result<(), Error> {
        let Some(claims) = &self.deps.resource_claims else { return Ok(()) };
        for claim in devices::of_pod(&self.config, pod).collect::<Vec<_>>() {
            let outcome = match claim {
                PodClaim::OfHost => Ok(()),
                PodClaim::Pending => {
                    Err(Error::Waiting("the pod's ResourceClaim has yet to be made from its template"))
                }
                PodClaim::Named(name) => claims.require(&self.key.sibling(name)).await,
            };
            outcome.map_err(|error| error.into_blocker(&pod::name_map(&self.config, pod, None)))?;
        }
        Ok(())
    }

    pub(super) async fn update(&self, host: &Object, subresource: &str, diff: Diff) -> Result<Written, Error> {
        let reply = self.on_host.pods.write(&self.name, subresource, Write::diff(&diff, &host.metadata)).await?;
        Ok(Written::Host(Some(diff), reply))
    }

    pub(super) async fn resize(&self, host: &Object, diff: Diff) -> Result<Written, Error> {
        // Resizes are rare, and a host's upgrade changes the way to them.
        if self.on_host.discovery.refresh().await?.kind_of("pods/resize").is_some() {
            return self.update(host, "resize", diff).await;
        }
        self.update(host, "", diff).await.map_err(|error| match error {
            // The spec as a whole may not change. The server's message is a page of diff, in host names.
            Error::Api(error) if error.causes().any(|cause| cause.field == "spec") => {
                Error::blocked(Refusal::UNSUPPORTED, "the host cluster can't resize a pod in place")
            }
            other => other,
        })
    }
}

/// What to send after the host refused a pod, or else the refusal. Only that shows what the host's admission adds.
fn next_offer(refused: &Object, error: cluster::Error) -> Result<Cow<'static, Object>, cluster::Error> {
    pod::amended(refused, error.message()).map(Cow::Owned).ok_or(error)
}
