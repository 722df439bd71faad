//! Gathers what [`translate::admission`] needs to review a request for a pod. It only reads.

use std::sync::Arc;

use engine::{Error, Virtual};
use serde_json::Value;
use translate::admission::{self, Request};
use translate::fields::{Json, PodSpec};
use translate::node::NodeOwner;
use translate::pod::Inputs;
use translate::pod::debug::inherit;
use translate::pod::ephemeral::{self, Api};
use translate::{Object, Refusal, marks, resources};

use super::Pods;
use super::debug::api_of;

impl Pods {
    /// The warnings for a request. Only [`Error::Refused`] refuses it; any other error means that we can't tell.
    pub async fn review(&self, request: &Request) -> Result<Vec<Refusal>, Error> {
        let (config, stored) = (&*self.config, self.stored_pod(request).await?);
        let pod = stored.as_ref().unwrap_or(&request.object);
        if self.deps.nodes.owner(pod.spec[PodSpec::nodeName].text(), false).await? == NodeOwner::Kubelet {
            return Ok(Vec::new());
        }
        let Some(old) = &request.old else { return self.review_new(pod).await };
        let host = self.copy_of(pod);
        let host = host.as_deref();
        let containers = request.new_containers();
        if containers.is_empty() {
            return Ok(admission::changed_pod(config, request, old, host)?);
        }
        let discovery = &self.on_host.discovery;
        // The host may have been upgraded since we last asked.
        if api_of(&*discovery.known().await?) == Api::Disabled && api_of(&*discovery.refresh().await?) == Api::Disabled
        {
            return Err(ephemeral::disabled().into());
        }
        Ok(admission::new_containers(config, pod, host, &containers)?)
    }

    /// The JSON Patch that gives new debug containers what they inherit, and the warnings that go with it.
    pub async fn inherit(&self, request: &Request) -> Result<(Vec<Value>, Vec<Refusal>), Error> {
        let stored = self.stored_pod(request).await?;
        let pod = stored.as_ref().unwrap_or(&request.object);
        let is_legacy = request.is_legacy() || api_of(&*self.on_host.discovery.known().await?) == Api::Legacy;
        let (host, mut patch, mut warnings) = (self.copy_of(pod), Vec::new(), Vec::new());
        for container in request.new_containers() {
            let mut sources = Vec::new();
            for (resource, name) in inherit::sources(pod, container) {
                let api = engine::Api::<Virtual>::new(&self.in_virtual.pods.cluster, resource, "");
                let found = api.fetch(&pod.metadata.key().sibling(name)).await?;
                sources.extend(found.map(|found| inherit::Source::new(resource, &found)));
            }
            let inputs = inherit::Inputs { pod, host: host.as_deref(), sources: &sources, is_legacy };
            if let Some((container, notes)) = inherit::apply(&self.config, &inputs, container)? {
                patch.push(request.replace_container(&container));
                warnings.extend(notes);
            }
        }
        Ok((patch, warnings))
    }

    /// Before 1.22, a request for an ephemeral container does not hold its pod.
    async fn stored_pod(&self, request: &Request) -> Result<Option<Object>, Error> {
        Ok(if request.is_legacy() { self.in_virtual.pods.fetch(&request.object.metadata.key()).await? } else { None })
    }

    fn copy_of(&self, pod: &Object) -> Option<Arc<Object>> {
        let host = self.on_host.pods.shared(&self.config.host_name(resources::POD, &pod.metadata.key()));
        host.filter(|host| marks::is_copy_of(&self.config, &host.metadata, &pod.metadata.uid))
    }

    async fn review_new(&self, pod: &Object) -> Result<Vec<Refusal>, Error> {
        let definitions = self.deps.volume_syncs.admit(pod).await?;
        let class = self.deps.runtime_classes.host_class_for(pod).await?;
        let (copy, warnings) = {
            let inputs = Inputs { volume_syncs: &definitions, runtime_class: class.as_deref(), ..Inputs::EXAMPLE };
            admission::new_pod(&self.config, pod, &inputs)?
        };
        if let Some(copy) = copy
            && let Err(refusal @ Error::Refused(_)) = self.check_skew(&copy).await
        {
            return Err(refusal);
        }
        Ok(warnings)
    }
}
