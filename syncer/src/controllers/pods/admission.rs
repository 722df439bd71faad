//! Gathers what [`translate::admission`] needs to review a request for a pod. It only reads.

use engine::Error;
use translate::admission::{self, Request};
use translate::fields::{Json, PodSpec};
use translate::node::NodeOwner;
use translate::pod::ephemeral::{self, Api};
use translate::{Object, Refusal, marks, resources};

use super::Pods;
use super::debug::api_of;

impl Pods {
    /// The warnings for a request. Only [`Error::Refused`] refuses it; any other error means that we can't tell.
    pub async fn review(&self, request: &Request) -> Result<Vec<Refusal>, Error> {
        let (settings, key) = (&*self.settings, request.object.metadata.key());
        // Before 1.22, a request for an ephemeral container does not hold its pod.
        let stored = if request.object.spec.is_null() { self.in_virtual.pods.fetch(&key).await? } else { None };
        let pod = stored.as_ref().unwrap_or(&request.object);
        if self.deps.nodes.owner(pod.spec[PodSpec::nodeName].text(), false).await? == NodeOwner::Kubelet {
            return Ok(Vec::new());
        }
        let Some(old) = &request.old else { return self.review_new(pod).await };
        let host = self.on_host.pods.get(&settings.host_name(resources::POD, &key));
        let host = host.as_ref().filter(|host| host.metadata.annotation(marks::UID) == Some(&pod.metadata.uid));
        let containers = request.new_containers();
        if containers.is_empty() {
            return Ok(admission::changed_pod(settings, request, old, host)?);
        }
        let discovery = &self.on_host.discovery;
        // The host may have been upgraded since we last asked.
        if api_of(&*discovery.known().await?) == Api::Disabled && api_of(&*discovery.refresh().await?) == Api::Disabled
        {
            return Err(ephemeral::disabled().into());
        }
        Ok(admission::new_containers(settings, pod, host, &containers)?)
    }

    async fn review_new(&self, pod: &Object) -> Result<Vec<Refusal>, Error> {
        let definitions = self.deps.volume_syncs.definitions(pod).await?;
        let (copy, warnings) = admission::new_pod(&self.settings, pod, &definitions)?;
        if let Some(copy) = copy
            && let Err(refusal @ Error::Refused(_)) = self.check_skew(&copy).await
        {
            return Err(refusal);
        }
        Ok(warnings)
    }
}
