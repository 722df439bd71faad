//! Creates and patches the host pod.

use std::time::Duration;

use serde_json::{Value, json};
use tracing::info;
use translate::diff::Diff;
use translate::pod::{self, Memory, Surroundings, backup, needs, owners, references, skew, wait};
use translate::service::{Pinned, links};
use translate::{Kind, Object, Owner, Refusal, marks, selector};

use super::{Error, Pair, Written};
use crate::cache::collection;
use crate::cluster::Write;
use crate::context::Context;
use crate::job::Job;
use crate::reconcile::service::pinned_address;
use crate::reconcile::volume_sync;

/// How soon a pod looks again for an owner that is being made anew.
const OWNER_POLL: Duration = Duration::from_secs(3);

/// Refuses a pod of which an older host would drop a part. Only a dry run tells.
pub async fn check_skew(cx: &Context, wanted: &Object) -> Result<(), Error> {
    if skew::is_in_doubt(&wanted.spec, cx.features.known(&cx.host.cluster).await?.minor) {
        let path = format!("{}?dryRun=All", collection(Kind::Pod, &cx.settings.host_namespace));
        skew::check(&wanted.spec, &cx.host.cluster.ask(&path, &json!(wanted)).await?["spec"])?;
    }
    Ok(())
}

impl Pair<'_> {
    pub(super) async fn create(&self, pod: &Object) -> Result<Written, Error> {
        let pass = self.pass;
        let host = pass.features.known(&pass.host.cluster).await?;
        if pod::is_gated(pod) && !host.has_scheduling_gates() {
            // This host would drop the gates and run the pod, so it stays here until they are lifted.
            return Err(Error::Waiting("the pod has scheduling gates"));
        }
        let definitions = volume_sync::definitions(pass, pod).await?;
        let mut wanted =
            self.in_surroundings(&definitions, |around| pod::host_pod(&pass.settings, around, pod)).await?;
        check_skew(pass, &wanted).await?;
        volume_sync::check_predecessors(pass, &wanted)?;
        for name in backup::progress::marks(&wanted.metadata).into_iter().filter_map(|mark| mark.generated_password) {
            volume_sync::provide_password(pass, &pass.job.key.sibling(&name)).await?;
        }
        let claims: Vec<String> = references::ephemeral_claims(&pod.metadata, &pod.spec).collect();
        claims.iter().try_for_each(|claim| self.check_ephemeral_claim(pod, claim))?;
        let claims = claims.iter().map(|claim| (Kind::PersistentVolumeClaim, claim.as_str()));
        self.provide(
            pod,
            references::in_spec(&pod.spec).into_iter().chain(claims).chain(needs::listed(&wanted.metadata)).collect(),
        )
        .await?;
        self.point_at_claims(pod, &mut wanted)?;
        wanted.metadata.owner_references = self.owners();

        self.remember(Memory::creating);
        let reply = pass.host.pods.create_record(&self.name, &wanted).await?;
        info!(pod = %pass.job.key, host_pod = %self.name, "created host pod");
        if pod.metadata.annotation(wait::CONTAINERS).is_some() {
            pass.metrics.waiting_pods.inc();
        }
        pod::warnings(&pass.settings, pod)
            .chain(backup::misses(&definitions, pod))
            .for_each(|warning| pass.tracker.recorder.warn(Kind::Pod, &pod.metadata, &warning));
        Ok(Written::Host(None, reply))
    }

    pub(super) fn owners(&self) -> Vec<Owner> {
        let host = &self.pass.host;
        owners::wanted(&self.pass.settings, |kind, name| {
            let cache = if kind == Kind::Service { &host.services } else { &host.config_maps };
            cache.record(name).filter(|record| !record.deleting).map(|record| record.uid().to_owned())
        })
    }

    /// Gives the host pod the owners that it lacks: one was deleted and made again, or an older release made the pod.
    pub(super) async fn repair_owners(&mut self) -> Result<(), Error> {
        let (pass, wanted) = (self.pass, self.owners());
        let is_copy = |host: &&Object| {
            let original = self.pod.as_ref().map(|pod| pod.metadata.uid.as_str());
            !host.metadata.is_deleting() && original.is_some() && host.metadata.annotation(marks::UID) == original
        };
        let Some(host) = self.host.as_ref().filter(is_copy) else { return Ok(()) };
        if wanted.len() < owners::COUNT {
            pass.again_in(OWNER_POLL);
        }
        if let Some(patch) = owners::patch(&host.metadata, &wanted) {
            let write = pass.host.pods.write_record(&self.name, "", Write::strategic_patch(&patch));
            self.host.follow(Some(Box::pin(write).await?));
        }
        Ok(())
    }

    /// Runs a translation of the pod, with all that it depends on.
    pub(super) async fn in_surroundings(
        &self,
        volume_syncs: &[Object],
        translate: impl FnOnce(&Surroundings) -> Result<Object, Refusal>,
    ) -> Result<Object, Error> {
        let pass = self.pass;
        let (api_address, dns_address) =
            (pinned_address(pass, Pinned::Api).await?, pinned_address(pass, Pinned::Dns).await?);
        let select_namespaces = |chosen: &Value| {
            let selected =
                pass.tenant.namespaces.select(|_, record| selector::matches(chosen, &record.metadata().labels));
            selected.into_iter().map(|(key, _)| key.name().to_owned()).collect()
        };
        let (api_address, dns_address, namespace_labels) = (&api_address, &dns_address, self.namespace_labels);
        let around = Surroundings {
            api_address,
            dns_address,
            namespace_labels,
            select_namespaces: &select_namespaces,
            volume_syncs,
        };
        translate(&around).map_err(|refusal| {
            // No watch tells when a definition is mended.
            if refusal.reason == Refusal::VOLUME_SYNC { Error::Blocked(refusal) } else { refusal.into() }
        })
    }

    /// Puts what a pod refers to on the host first: a container reads an optional reference only once.
    pub(super) async fn provide(&self, pod: &Object, needs: Vec<(Kind, &str)>) -> Result<(), Error> {
        let (pass, key) = (self.pass, &self.pass.job.key);
        let jobs: Vec<Job> = needs.into_iter().map(|(kind, name)| Job::new(kind, key.sibling(name))).collect();
        for job in jobs.iter().chain([&Job::links(links::namespace_of(key.namespace(), &pod.spec))]) {
            pass.require(job).await.map_err(|error| error.into_blocker(&pod::glossary(&pass.settings, pod, None)))?;
        }
        Ok(())
    }

    pub(super) async fn update(&self, host: &Object, subresource: &str, diff: Diff) -> Result<Written, Error> {
        let reply =
            self.pass.host.pods.write_record(&self.name, subresource, Write::diff(&diff, &host.metadata)).await?;
        Ok(Written::Host(Some(diff), reply))
    }

    pub(super) async fn resize(&self, host: &Object, diff: Diff) -> Result<Written, Error> {
        let (features, cluster) = (&self.pass.features, &self.pass.host.cluster);
        // Resizes are rare, and a host's upgrade changes the way to them.
        if features.discover(cluster).await?.resize_subresource {
            return self.update(host, "resize", diff).await;
        }
        self.update(host, "", diff).await.map_err(|error| match error {
            // The server's message is a page of diff, in host names.
            Error::Api(error) if error.message().contains("pod updates may not change fields") => {
                Error::Blocked(Refusal::new(Refusal::UNSUPPORTED, "the host cluster can't resize a pod in place"))
            }
            other => other,
        })
    }

    /// Records what the host declined of a write, whose reply is now the host pod.
    pub(super) async fn concede(&self, sent: Option<&Diff>) -> Result<(), Error> {
        let Some((pod, reply)) = self.pod.as_ref().zip(self.host.as_ref()) else { return Ok(()) };
        if let Some(record) = pod::concession(&self.pass.settings, self.namespace_labels, pod, sent, reply) {
            Box::pin(self.pass.host.pods.write_record(&self.name, "", Write::merge_patch(&record))).await?;
        }
        Ok(())
    }
}
