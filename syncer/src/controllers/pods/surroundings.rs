//! Gathers what a pod's translation depends on in the rest of the virtual cluster.

use std::sync::Arc;

use engine::cache::Cache;
use engine::{Builder, Error, Handle, Shared, Virtual};
use serde_json::Value;
use translate::pod::Inputs;
use translate::service::Reserved;
use translate::{Features, Key, Object, Refusal, Strings, selector};

use super::Dependencies;
use crate::controllers::classes::Classes;
use crate::controllers::node_rules::NodeRules;
use crate::controllers::nodes::Nodes;
use crate::controllers::services::{Services, reserved_address};

pub struct Surroundings {
    namespaces: Arc<Cache<Virtual>>,
    services: Handle<Services>,
    nodes: Handle<Nodes>,
    node_rules: Shared<NodeRules>,
    /// Not waited for: most pods name no class.
    runtime_classes: Handle<Classes>,
}

impl Surroundings {
    pub fn new(builder: &mut Builder, deps: &Dependencies) -> Arc<Self> {
        Arc::new(Self {
            namespaces: builder.watch(Builder::NAMESPACES),
            services: builder.depends_on(&deps.services),
            nodes: builder.depends_on(&deps.nodes),
            node_rules: builder.uses(&deps.node_rules),
            runtime_classes: deps.runtime_classes.clone(),
        })
    }

    pub fn namespace_labels(&self, pod: &Key) -> Strings {
        let namespace = self.namespaces.record(&Key::new("", pod.namespace()));
        namespace
            .map(|namespace| namespace.metadata().labels.clone())
            .unwrap_or_default()
    }

    /// Runs a translation of the pod. `running` is its copy, if it has one.
    pub async fn translate(
        &self,
        pod: &Object,
        running: Option<&Object>,
        volume_syncs: &[Object],
        translate: impl FnOnce(&Inputs) -> Result<Object, Refusal>,
    ) -> Result<Object, Error> {
        let api_address = reserved_address(&self.services, Reserved::Api).await?;
        let dns_address = reserved_address(&self.services, Reserved::Dns).await?;
        let runtime_class = self.runtime_classes.host_class_for(pod).await?;
        let placement = self.node_rules.placement(pod, running);
        let select_namespaces = |chosen: &Value| {
            let selected = self
                .namespaces
                .select(|_, it| selector::matches(chosen, &it.metadata().labels));
            selected
                .into_iter()
                .map(|(key, _)| key.name().to_owned())
                .collect()
        };
        let translated = translate(&Inputs {
            features: &Features::for_translation(volume_syncs, placement.as_ref()).list(),
            api_address: &api_address,
            dns_address: &dns_address,
            namespace_labels: &self.namespace_labels(&pod.metadata.key()),
            select_namespaces: &select_namespaces,
            host_taints: &|| self.nodes.host_taints(),
            runtime_class: runtime_class.as_deref(),
        });
        translated.map_err(|refusal| {
            // No watch tells when a definition is mended.
            if refusal.reason == Refusal::VOLUME_SYNC {
                Error::Blocked(refusal)
            } else {
                refusal.into()
            }
        })
    }
}
