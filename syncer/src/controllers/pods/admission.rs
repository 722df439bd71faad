//! Gathers what [`translate::admission`] needs to review a request for a pod.

use std::sync::Arc;
use std::time::Duration;

use engine::cache::Cache;
use engine::{Error, Handle, Virtual};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};
use translate::admission::{self, Request};
use translate::debug::ephemeral::{self, Api};
use translate::debug::lend::{Borrower, Ids};
use translate::debug::{copy, defaults, inherit, stop, tracing};
use translate::fields::{Json, PodSpec};
use translate::node::NodeOwner;
use translate::pod::Inputs;
use translate::{Config, Features, HostName, Key, Object, Refusal};

use super::copies::PodCopies;
use super::debugging::{Lenders, api_of};
use crate::controllers::classes::Classes;
use crate::controllers::nodes::Nodes;
use crate::controllers::volume_syncs::VolumeSyncs;

/// How long the host may take over a dry run and a lender's look at a user, within the webhook's own
/// time.
const ASKING: Duration = Duration::from_secs(22);
/// The webhook for copies has less time, since it may be called for every new pod.
const ASKING_FOR_COPY: Duration = Duration::from_secs(2);

pub struct PodAdmission {
    pub lenders: Arc<Lenders>,
    pub(super) namespaces: Arc<Cache<Virtual>>,
    pub(super) config: Arc<Config>,
    pub(super) originals: Arc<Cache<Virtual>>,
    pub(super) copies: Arc<PodCopies>,
    pub(super) nodes: Handle<Nodes>,
    pub(super) volume_syncs: Handle<VolumeSyncs>,
    pub(super) runtime_classes: Handle<Classes>,
}

impl PodAdmission {
    /// The warnings for a request. Only [`Error::Refused`] refuses it; any other error means that
    /// we can't tell.
    pub async fn review(&self, request: &Request) -> Result<Vec<Refusal>, Error> {
        let config = &*self.config;
        let stored = self.stored_pod(request).await?;
        let pod = stored.as_ref().unwrap_or(&request.object);
        if self
            .nodes
            .owner(pod.spec[PodSpec::nodeName].text(), false)
            .await?
            == NodeOwner::Kubelet
        {
            return Ok(Vec::new());
        }
        let Some(old) = &request.old else {
            return self.review_new(pod).await;
        };
        let host = self.copies.copy_of(pod);
        let host = host.as_deref();
        let containers = request.new_containers();
        if containers.is_empty() {
            return Ok(admission::changed_pod(config, request, old, host)?);
        }
        let discovery = &self.copies.discovery;
        // The host may have been upgraded since we last asked.
        if api_of(&*discovery.known().await?) == Api::Disabled
            && api_of(&*discovery.refresh().await?) == Api::Disabled
        {
            return Err(ephemeral::disabled().into());
        }
        Ok(admission::new_containers(config, pod, host, &containers)?)
    }

    /// The JSON Patch that completes new debug containers, and the warnings that go with it. They get
    /// their default options, what they inherit, and a target if their time limit needs one.
    pub async fn complete(
        &self,
        request: &Request,
        is_dry_run: bool,
    ) -> Result<(Vec<Value>, Vec<Refusal>), Error> {
        let mut patch = Vec::new();
        let mut warnings = Vec::new();
        let is_copy = request.old.is_none();
        let deadline = Instant::now() + if is_copy { ASKING_FOR_COPY } else { ASKING };
        for asked in request.debuggers() {
            let stored = self.stored_pod(request).await?;
            let pod = stored.as_ref().unwrap_or(&request.object);
            let namespace = Key::new("", &pod.metadata.namespace);
            // Live, since the annotation may have been set a moment ago.
            let namespace = self.namespaces.fetch(&namespace).await?.unwrap_or_default();
            let mut container = asked.clone();
            let owners = [&pod.metadata, &namespace.metadata];
            let is_unasked = defaults::supply(&self.config, owners, &mut container)?;

            let host = self.copies.copy_of(pod);
            if let Some(trial) = tracing::trial(&self.config, host.as_deref(), &container)
                && let Ok(Err(refusal)) =
                    timeout_at(deadline, self.copies.cache.dry_run("", &trial)).await
            {
                warnings.extend(tracing::leave_out(&mut container, refusal.message()));
            }
            let mut inputs = inherit::Inputs::of(pod, host.as_deref());
            inputs.is_unasked = is_unasked;
            inputs.is_legacy = !is_copy
                && (request.is_legacy()
                    || api_of(&*self.copies.discovery.known().await?) == Api::Legacy);
            let sources = self.sources(&inputs, &container).await?;
            inputs.sources = &sources;
            let unknown = inherit::unknown_user(&self.config, &inputs, &container);
            if let Some((host, target)) = host.as_deref().zip(unknown).filter(|_| !is_dry_run) {
                inputs.seen = timeout_at(deadline, self.user_of(host, target))
                    .await
                    .unwrap_or_default();
            }
            warnings.extend(inherit::apply(&self.config, &inputs, &mut container)?);
            if !is_copy {
                warnings.extend(stop::aim(&self.config, pod, &mut container));
            }
            if container != *asked {
                patch.push(request.replace_container(&container));
            }
        }
        Ok((patch, warnings))
    }

    async fn sources(
        &self,
        inputs: &inherit::Inputs<'_>,
        container: &Value,
    ) -> Result<Vec<inherit::Source>, Error> {
        let mut sources = Vec::new();
        for (resource, name) in inherit::sources(inputs, container) {
            let api = engine::Api::<Virtual>::new(&self.originals.cluster, resource, "");
            let found = api.fetch(&inputs.pod.metadata.key().sibling(name)).await?;
            sources.extend(found.map(|found| inherit::Source::new(resource, &found)));
        }
        Ok(sources)
    }

    /// Has a lender look whom a running container runs as.
    async fn user_of(&self, host: &Object, container: &str) -> Option<Ids> {
        let name = HostName::reported(&host.metadata.name);
        let whole = self.copies.cache.fetch(&name).await.ok()??;
        let borrower = Borrower::of(&self.config, &whole, container)?;
        Some(self.lenders.lend(&borrower, None).await.ok()?.ids)
    }

    /// Before 1.22, a request for an ephemeral container does not hold its pod.
    /// <https://github.com/kubernetes/kubernetes/pull/101034>
    async fn stored_pod(&self, request: &Request) -> Result<Option<Object>, Error> {
        Ok(if request.is_legacy() {
            self.originals.fetch(&request.object.metadata.key()).await?
        } else {
            None
        })
    }

    async fn review_new(&self, pod: &Object) -> Result<Vec<Refusal>, Error> {
        // Lazily, since only a held copy looks at them.
        let others = std::iter::once_with(|| self.originals.in_namespace(&pod.metadata.namespace));
        copy::check_source(pod, others.flatten().map(|(_, other)| other.shared()))?;
        let definitions = self.volume_syncs.admit(pod).await?;
        let class = self.runtime_classes.host_class_for(pod).await?;
        let (copy, warnings) = {
            let features = Features::for_translation(&definitions, None);
            let list = features.list();
            let inputs = Inputs {
                runtime_class: class.as_deref(),
                ..Inputs::example(&list)
            };
            admission::new_pod(&self.config, pod, &inputs)?
        };
        if let Some(copy) = copy
            && let Err(refusal @ Error::Refused(_)) = self.copies.check_skew(&copy).await
        {
            return Err(refusal);
        }
        Ok(warnings)
    }
}
