//! Gathers what [`translate::admission`] needs to review a request for a pod. It only reads.

use std::sync::Arc;

use engine::cache::Cache;
use engine::{Error, Handle, Virtual};
use serde_json::Value;
use translate::admission::{self, Request};
use translate::debug::ephemeral::{self, Api};
use translate::debug::inherit;
use translate::fields::{Json, PodSpec};
use translate::node::NodeOwner;
use translate::pod::Inputs;
use translate::{Config, Features, Object, Refusal};

use super::copies::PodCopies;
use super::debugging::api_of;
use crate::controllers::classes::Classes;
use crate::controllers::nodes::Nodes;
use crate::controllers::volume_syncs::VolumeSyncs;

pub struct PodAdmission {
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

    /// The JSON Patch that gives new debug containers what they inherit, and the warnings that go
    /// with it.
    pub async fn inherit(&self, request: &Request) -> Result<(Vec<Value>, Vec<Refusal>), Error> {
        let stored = self.stored_pod(request).await?;
        let pod = stored.as_ref().unwrap_or(&request.object);
        let is_legacy =
            request.is_legacy() || api_of(&*self.copies.discovery.known().await?) == Api::Legacy;
        let host = self.copies.copy_of(pod);
        let mut patch = Vec::new();
        let mut warnings = Vec::new();
        for container in request.new_containers() {
            let mut sources = Vec::new();
            for (resource, name) in inherit::sources(pod, container) {
                let api = engine::Api::<Virtual>::new(&self.originals.cluster, resource, "");
                let found = api.fetch(&pod.metadata.key().sibling(name)).await?;
                sources.extend(found.map(|found| inherit::Source::new(resource, &found)));
            }
            let inputs = inherit::Inputs {
                pod,
                host: host.as_deref(),
                sources: &sources,
                is_legacy,
            };
            if let Some((container, notes)) = inherit::apply(&self.config, &inputs, container)? {
                patch.push(request.replace_container(&container));
                warnings.extend(notes);
            }
        }
        Ok((patch, warnings))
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
