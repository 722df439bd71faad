//! What an upgrade will cut off for a tenant, going by its objects on the host.

mod quota;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{
    ConfigMap, PersistentVolumeClaim, Pod, Secret, Service, ServiceAccount,
};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::{Ingress, NetworkPolicy};
use serde_json::Value;
use syncer::Options;
use translate::json::Json;
use translate::kinds::{certificate, network_policy};
use translate::service::endpoints;
use translate::{Config, Object, Resource, marks, metadata, resources, tolerations};

use super::Install;
use crate::error::Result;
use crate::host::Place;
use crate::objects::parsed;

/// How many objects or keys a line names.
const MOST_NAMED: usize = 8;

impl Install {
    /// Tells the operator what the tenant will lose under the syncer's new `options`. It fails if
    /// the quota would have no room for the upgrade itself.
    pub async fn announce(&self, options: &Options) -> Result<()> {
        let place = &self.place;
        let found = match Namespace::read(place).await {
            Ok(found) => found,
            Err(error) => {
                place.say(format!(
                    "Warning: could not tell what this upgrade cuts off: {error}"
                ));
                return Ok(());
            }
        };
        let lines = found.losses(&options.config, &options.host_limits, &self.rendered);
        if !lines.is_empty() {
            place.say(format!("After this upgrade of {}:", place.name));
        }
        for line in lines {
            place.say(format!("- {line}"));
        }
        quota::require_room(&found, &self.rendered)
    }
}

/// Only a syncer that writes the policies can open them for a Service.
const CLOSED: &str = "Its pods no longer reach private addresses or shared Services, and what it exposes is closed, because \
    config.sync.networkPolicies.enabled is false. Remove that value, or set networkPolicy.egress and networkPolicy.ingress";

/// The host namespace, with the tenant's objects and everyone else's.
#[derive(Default)]
struct Namespace {
    pods: Vec<Object>,
    services: Vec<Object>,
    slices: Vec<Object>,
    claims: Vec<Object>,
    secrets: Vec<Object>,
    config_maps: Vec<Object>,
    ingresses: Vec<Object>,
    policies: Vec<Object>,
    /// The Secrets that its Ingresses serve, with their data.
    certificates: Vec<Object>,
    /// The pull Secrets of its service account `default`.
    pull_secrets: Vec<String>,
}

impl Namespace {
    async fn read(place: &Place) -> Result<Self> {
        let all = |list: Vec<Value>| -> Vec<Object> { list.iter().map(parsed).collect() };
        let ingresses = all(place.objects::<Ingress>().list("").await?);
        let served: BTreeSet<_> = ingresses.iter().flat_map(certificate::named).collect();
        let mut certificates = Vec::new();
        for name in served {
            let secret = place.objects::<Secret>().find(name).await?;
            certificates.extend(secret.as_ref().map(parsed));
        }
        let account = place.objects::<ServiceAccount>().find("default").await?;
        let account = account.unwrap_or_default();
        let pull_secrets = account["imagePullSecrets"].elements().map(Json::name);
        Ok(Self {
            pods: all(place.objects::<Pod>().list("").await?),
            services: all(place.objects::<Service>().list("").await?),
            slices: all(place.objects::<EndpointSlice>().list("").await?),
            claims: all(place.objects::<PersistentVolumeClaim>().list("").await?),
            secrets: all(place.objects::<Secret>().list_metadata("").await?),
            config_maps: all(place.objects::<ConfigMap>().list_metadata("").await?),
            ingresses,
            certificates,
            policies: all(place.objects::<NetworkPolicy>().list_metadata("").await?),
            pull_secrets: pull_secrets.map(Into::into).collect(),
        })
    }

    fn losses(&self, config: &Config, limits: &quota::Limits, rendered: &[Value]) -> Vec<String> {
        let mut lines = self.network(config, rendered);
        lines.extend(self.endpoints(config));
        lines.extend(self.certificates(config));
        lines.extend(self.keys(config));
        lines.extend(self.of_new_pods(config));
        lines.extend(quota::exceeded(self, config, limits, rendered));
        lines
    }

    fn network(&self, config: &Config, rendered: &[Value]) -> Vec<String> {
        let has_policy = |label| {
            self.policies
                .iter()
                .any(|it| it.metadata.label(label).is_some())
        };
        let exists = |name: &str| self.policies.iter().any(|it| it.metadata.name == name);
        if !network_policy::is_on(config) {
            let is_new = |it: &Value| {
                let name = it["metadata"].name();
                it["kind"] == "NetworkPolicy" && name.ends_with("-tenant") && !exists(name)
            };
            return Vec::from_iter(rendered.iter().any(is_new).then(|| CLOSED.to_owned()));
        } else if exists(network_policy::isolation_name(config).as_str()) {
            return Vec::new();
        }
        let news = "Any NetworkPolicies of the tenant's own take effect";
        let mut lines = Vec::from_iter((!has_policy(marks::CLUSTER)).then(|| news.to_owned()));
        let Some(bounds) = &config.sync.network_policies.bounds else {
            return lines;
        };
        // The chart has confined it already.
        if has_policy(marks::RELEASE) {
            lines.extend((!bounds.exposed.is_empty()).then(|| {
                "The ports that it exposes open to networkPolicy.exposed, which by default is anyone. To keep them to \
                 networkPolicy.ingress, set it to []"
                    .to_owned()
            }));
            return lines;
        }
        lines.push(
            "Its pods and its API server no longer reach private addresses, such as a database or a VolumeSync's store, \
             and the host's pods reach only what it exposes. To allow more, set networkPolicy.egress and \
             networkPolicy.ingress"
                .into(),
        );
        let is_unselected = |service: &&Object| {
            endpoints::is_exposed(&service.spec) && service.spec["selector"].is_blank()
        };
        let closed = copies(config, &self.services).filter(is_unselected);
        lines.extend(line(
            "Exposed Services that have no selector are closed",
            closed.map(|it| shown(resources::SERVICE, it)),
            "To open their pods, set networkPolicy.ingress",
        ));
        lines.extend(line(
            "Policies add up, so the tenant's pods get what podsyncer's allow as well as what yours do",
            (self.policies.iter())
                .filter(|it| !marks::is_ours(config, &it.metadata))
                .map(|it| it.metadata.name.clone()),
            "To have yours alone, set networkPolicy.enabled=false and config.sync.networkPolicies.enabled=false",
        ));
        lines
    }

    fn endpoints(&self, config: &Config) -> Option<String> {
        let is_own_pod =
            |address| copies(config, &self.pods).any(|pod| endpoints::is_address_of(pod, address));
        let loses_some = |slice: &&Object| {
            endpoints::restrict(config, &mut (*slice).clone(), false, is_own_pod).is_some()
        };
        let refused = copies(config, &self.slices).filter(loses_some);
        line(
            "Hand-written endpoints at private addresses get no traffic",
            refused.map(|it| shown(resources::ENDPOINT_SLICE, it)),
            "To keep them, add their ranges to config.allowEndpointRanges and networkPolicy.egress",
        )
    }

    fn certificates(&self, config: &Config) -> Option<String> {
        let is_refused = |secret: &&Object| certificate::fault(config, secret).is_some();
        let refused = copies(config, &self.certificates).filter(is_refused);
        line(
            "Ingresses no longer serve a certificate that is not for the tenant's hosts alone",
            refused.map(|it| shown(resources::SECRET, it)),
            "To keep one, add its names to config.sync.ingresses.hosts",
        )
    }

    fn keys(&self, config: &Config) -> Option<String> {
        let mut losses = Losses::default();
        for (kind, objects) in [
            (resources::POD, &self.pods),
            (resources::SERVICE, &self.services),
            (resources::CLAIM, &self.claims),
            (Resource::of::<Ingress>(), &self.ingresses),
            (resources::SECRET, &self.secrets),
            (resources::CONFIG_MAP, &self.config_maps),
        ] {
            for copy in copies(config, objects) {
                losses.add(kind, copy, metadata::withheld(config, kind, &copy.metadata));
            }
        }
        losses.line(
            "The host's controllers no longer see the labels and annotations",
            "To pass one on, add it to config.allowLabels or config.allowAnnotations",
        )
    }

    /// A pod that runs keeps these. Its replacement does not.
    fn of_new_pods(&self, config: &Config) -> impl Iterator<Item = String> {
        let is_withheld = |name: &&String| !config.lend_pull_secrets.contains(name);
        let mut taints = Losses::default();
        let mut secrets = Losses::default();
        for pod in copies(config, &self.pods) {
            let keys = tolerations::withheld(config, &pod.spec).into_iter();
            let keys = keys.map(|key| if key.is_empty() { "every taint" } else { key });
            taints.add(resources::POD, pod, keys.map(Into::into).collect());
            let is_used = |name: &&String| pod.spec["imagePullSecrets"].named(name).is_some();
            let names = self.pull_secrets.iter().filter(is_withheld).filter(is_used);
            secrets.add(resources::POD, pod, names.cloned().collect());
        }
        let taints = taints.line(
            "Once they are replaced, pods no longer tolerate",
            "To allow a taint, add it to config.allowTaints",
        );
        let secrets = secrets.line(
            "Once they are replaced, pods no longer get your pull Secrets",
            "To lend one, add it to config.lendPullSecrets",
        );
        taints.into_iter().chain(secrets)
    }
}

/// Those that stand for an object of the tenant's.
fn copies<'a>(config: &'a Config, objects: &'a [Object]) -> impl Iterator<Item = &'a Object> {
    objects.iter().filter(|object| {
        marks::is_ours(config, &object.metadata) && marks::recorded_key(&object.metadata).is_some()
    })
}

/// A copy under the name by which its tenant knows it.
fn shown(kind: Resource, copy: &Object) -> String {
    format!("{} {}", kind.kind, crate::volume::shown_name(copy))
}

/// Some things of one sort that are lost, and the objects that lose them.
#[derive(Default)]
struct Losses {
    things: BTreeSet<String>,
    objects: Vec<String>,
}

impl Losses {
    fn add(&mut self, kind: Resource, copy: &Object, things: Vec<String>) {
        if !things.is_empty() {
            self.objects.push(shown(kind, copy));
            self.things.extend(things);
        }
    }

    fn line(self, what: &str, remedy: &str) -> Option<String> {
        // The operator needs every one of these to decide what to allow.
        let things = Vec::from_iter(self.things).join(", ");
        line(
            &format!("{what} {things}"),
            self.objects.into_iter(),
            remedy,
        )
    }
}

/// None if no object is affected.
fn line(what: &str, mut objects: impl Iterator<Item = String>, remedy: &str) -> Option<String> {
    let mut named: Vec<_> = objects.by_ref().take(MOST_NAMED).collect();
    let more = objects.count();
    named.extend((more > 0).then(|| format!("and {more} more")));
    (!named.is_empty()).then(|| format!("{what} ({}). {remedy}", named.join(", ")))
}
