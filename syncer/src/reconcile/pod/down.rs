//! Creates and patches the host pod.

use serde_json::Value;
use tracing::info;
use translate::diff::Diff;
use translate::pod::{self, Memory, Surroundings, backup, needs, references, skew, wait};
use translate::service::{Pinned, links};
use translate::{Kind, Object, Refusal, selector};

use super::{Error, Pair, Written};
use crate::cache::collection;
use crate::cluster::Write;
use crate::job::Job;
use crate::reconcile::service::pinned_address;
use crate::reconcile::volume_sync;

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
        if skew::is_in_doubt(&wanted.spec, host.minor) {
            let path = format!("{}?dryRun=All", collection(Kind::Pod, &pass.settings.host_namespace));
            let kept = pass.host.cluster.write(&path, Write::create(&wanted)).await?;
            skew::check(&wanted.spec, &pass.host.cluster.decode::<Object>("create", &path, &kept)?.spec)?;
        }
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
        wanted.metadata.owner_references = vec![pass.identity.owner(pass).await?];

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

    /// A generic ephemeral volume must use the claim that was made for this very pod.
    fn check_ephemeral_claim(&self, pod: &Object, name: &str) -> Result<(), Error> {
        let claim = self.pass.tenant.claims.record(&self.pass.job.key.sibling(name));
        let claim = claim.ok_or(Error::Waiting("the claim of an ephemeral volume does not exist yet"))?.metadata();
        if claim.owner_references.iter().any(|owner| owner.uid == pod.metadata.uid) {
            return Ok(());
        }
        Err(Error::Blocked(Refusal::new(
            Refusal::NAME_TAKEN,
            format!("the claim {name:?} was not created for this pod"),
        )))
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
