//! The one list of controllers. Each is given handles to those that it depends on, so it comes
//! after them.

mod api_slice;
mod as_written;
mod claims;
mod classes;
mod config_data;
mod definitions;
mod drains;
mod events;
mod evictions;
mod from_host;
mod heartbeats;
mod links;
mod metrics_api;
mod migrate;
mod network_policies;
mod node_rules;
mod nodes;
mod pairing;
mod pods;
mod pull_secret;
mod quota;
mod referrers;
mod reports;
mod services;
mod slices;
mod switched_off;
#[cfg(test)]
mod tests;
mod translated;
mod volume_syncs;
mod volumes;
mod webhooks;

use std::sync::Arc;

use engine::{Builder, Error, Handle, Priority};
use model::Side;
use translate::classes::{INGRESS, PRIORITY, RUNTIME, STORAGE};
use translate::kinds;
use translate::resources::RESOURCE_CLAIM;
use translate::service::Reserved;

use self::api_slice::ApiSlice;
pub use self::claims::{ClaimIndex, Claims};
use self::classes::Classes;
use self::config_data::ConfigData;
use self::definitions::Definitions;
use self::drains::Drains;
use self::evictions::Evictions;
use self::from_host::FromHost;
use self::heartbeats::Heartbeats;
use self::links::Links;
use self::metrics_api::MetricsApi;
use self::migrate::Migration;
use self::network_policies::NetworkPolicies;
use self::node_rules::NodeRules;
use self::nodes::Nodes;
pub use self::nodes::node_of;
pub use self::pairing::Pairing;
use self::pods::Dependencies;
pub use self::pods::{Lenders, Pods, Unfit, api_of};
use self::pull_secret::PullSecret;
use self::referrers::Referrers;
use self::reports::Reports;
pub use self::services::{Services, is_out_of_range, reserve};
use self::slices::Slices;
use self::switched_off::SwitchedOff;
use self::translated::Translated;
use self::volume_syncs::VolumeSyncs;
use self::volumes::Volumes;
use self::webhooks::Exemptions;
pub use self::webhooks::{Webhook, Webhooks};
use crate::audit::Audit;
use crate::certificate::Certificate;
use crate::options::Options;

/// The controllers that the daemon or its server calls.
#[derive(Clone)]
pub struct Controllers {
    pub audit: Arc<Audit>,
    pub pairing: Handle<Pairing>,
    pub services: Handle<Services>,
    pub claims: Handle<Claims>,
    pub pods: Handle<Pods>,
    pub webhooks: [Handle<Webhooks>; 2],
    pub metrics_api: Handle<MetricsApi>,
    /// Those that review admission requests.
    pub translated: Vec<Handle<Translated>>,
    api_slice: Handle<ApiSlice>,
    pull_secret: Handle<PullSecret>,
    volume_syncs: Handle<VolumeSyncs>,
}

impl Controllers {
    pub fn add(builder: &mut Builder, options: &Options, certificate: &Arc<Certificate>) -> Self {
        for side in [Side::Virtual, Side::Host] {
            builder.cluster(side).memory.limit_to(options.memory_limit);
        }
        let config = &Arc::new(options.config.clone());
        let referrers = Referrers::share(builder, config);
        let claim_index = ClaimIndex::share(builder, config);

        let node_rules = NodeRules::share(builder, config);

        let pairing = Pairing::add(builder, config, &options.consent);
        let webhooks = Webhook::ALL
            .map(|which| Webhooks::add(builder, which, config, &options.endpoint, certificate));
        Exemptions::add(builder, config);
        let slices = Slices::add(builder, config, &referrers);
        let services = Services::add(builder, config, &slices, &referrers);
        let api_slice = ApiSlice::add(builder, config, options.api_endpoint.clone(), &services);
        let claims = Claims::add(builder, &claim_index);
        Volumes::add(builder, &claim_index);
        let heartbeats = Heartbeats::add(builder);
        let volume_syncs = VolumeSyncs::add(builder, config);
        let [runtime_classes, ..] = [&RUNTIME, &STORAGE, &INGRESS, &PRIORITY]
            .map(|kind| Classes::add(builder, config, kind));
        let metrics_api = MetricsApi::add(builder, options, certificate);
        let secrets = ConfigData::secrets(builder, config, &referrers);
        let config_maps = ConfigData::config_maps(builder, config, &referrers);
        let referred = translated::Dependencies {
            secrets,
            config_maps,
            slices,
            claims: claim_index.clone(),
            referrers: referrers.clone(),
        };
        let mut translated = Vec::new();
        for kind in kinds::all(config)
            .filter(|kind| kind.is_by_default || kind.missing_flag(config).is_none())
        {
            let handle = kind
                .translator()
                .map(|it| Translated::add(builder, config, (kind, it), &referred));
            translated.extend(handle.filter(|_| kind.is_configured()));
        }
        for kind in kinds::from_host::ALL
            .into_iter()
            .filter(|kind| kind.is_used(config))
        {
            FromHost::add(builder, config, kind, &referrers);
        }
        SwitchedOff::add(builder, config);
        Definitions::add(builder, config);
        let dependencies = Dependencies {
            secrets: referred.secrets,
            config_maps: referred.config_maps,
            network_policies: Some(NetworkPolicies::add(builder, config, &referrers)),
            resource_claims: translated
                .iter()
                .find(|it| it.resource() == RESOURCE_CLAIM)
                .cloned(),
            links: Links::add(builder, config, &referrers, &services),
            nodes: Nodes::add(builder, config, &options.endpoint, &heartbeats),
            services: services.clone(),
            claims: claims.clone(),
            volume_syncs: volume_syncs.clone(),
            referrers,
            node_rules: node_rules.clone(),
            runtime_classes,
            migration: Migration::add(builder, config),
        };
        let audit = Audit::new(builder.tenancy.clone());
        let pods = Pods::add(builder, config, &dependencies, &audit);
        Evictions::add(builder, &node_rules, &pods.queue);
        Drains::add(builder, config);
        quota::Quota::add(builder, options);
        Reports::add(builder, config, &pods, &volume_syncs);
        events::relay(builder, config, &claim_index);
        Self {
            audit,
            pairing,
            services,
            claims,
            pods,
            webhooks,
            metrics_api,
            translated,
            api_slice,
            pull_secret: PullSecret::add(builder, config),
            volume_syncs,
        }
    }

    /// Sets up what every pod and Service will need, before this replica says that it is ready.
    pub async fn prepare(&self) -> Result<(), Error> {
        for reserved in [Reserved::Api, Reserved::Dns] {
            services::reserved_address(&self.services, reserved).await?;
            // Pods run without the rest, so a failure is left to the controller's own retries.
            self.services.attempt(&reserved.key()).await;
        }
        self.api_slice.attempt(&()).await;
        self.pairing.attempt(&()).await;
        self.pull_secret.attempt(&()).await;
        self.volume_syncs.attempt(&()).await;
        for webhooks in &self.webhooks {
            webhooks.allow_registration();
            webhooks.attempt(&()).await;
            // This one is tried again if it fails.
            webhooks.queue.add(&(), Priority::Normal);
        }
        Ok(())
    }
}
