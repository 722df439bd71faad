//! Creates a virtual pod's copy.

use std::sync::Arc;

use engine::{Builder, Error, Handle, Recorder, Shared};
use prometheus::IntCounter;
use tracing::info;
use translate::pod::{self, Observed};
use translate::resources::POD;
use translate::sleep::pods::to_create;
use translate::volume_sync::progress;
use translate::{Config, Features, Object, marks};

use super::copies::PodCopies;
use super::observations::Observations;
use super::reconcile::PodReconcile;
use super::requirements::Requirements;
use super::surroundings::Surroundings;
use crate::controllers::node_rules::NodeRules;
use crate::controllers::volume_syncs::VolumeSyncs;

/// Scheduling gates are on by default from Kubernetes 1.27:
/// <https://kubernetes.io/docs/concepts/scheduling-eviction/pod-scheduling-readiness/>
const GATES_SINCE: u32 = 27;

pub struct Creator {
    pub config: Arc<Config>,
    pub copies: Arc<PodCopies>,
    pub surroundings: Arc<Surroundings>,
    pub requirements: Arc<Requirements>,
    pub volume_syncs: Handle<VolumeSyncs>,
    pub node_rules: Shared<NodeRules>,
    pub observations: Arc<Observations>,
    pub recorder: Arc<Recorder>,
    pub waiting_pods: IntCounter,
}

impl Creator {
    pub fn waiting_pods(builder: &Builder) -> IntCounter {
        let help = "Pods that were made to wait for the virtual API server.";
        builder
            .metrics
            .single("waiting_pods_total", help, IntCounter::with_opts)
    }

    /// Returns the host pod.
    pub async fn create(
        &self,
        reconcile: &PodReconcile<'_>,
        pod: &Object,
    ) -> Result<Object, Error> {
        if pod::is_gated(pod) && self.copies.discovery.known().await?.minor < GATES_SINCE {
            // This host would drop the gates and run the pod, so it stays here until they are
            // lifted.
            return Err(Error::Waiting("the pod has scheduling gates"));
        }
        let pod = &*to_create(pod);
        let definitions = self.volume_syncs.definitions(pod).await?;
        let _granting = self.node_rules.lock_for(pod).await;
        let translation = self
            .surroundings
            .translate(pod, None, &definitions, |inputs| {
                pod::host_pod(&self.config, inputs, pod)
            });
        let mut wanted = translation.await?;
        self.copies.check_skew(&wanted).await?;

        for name in progress::marks(&wanted.metadata)
            .into_iter()
            .filter_map(|mark| mark.generated_password)
        {
            self.volume_syncs
                .ensure_password(&reconcile.key.sibling(&name))
                .await?;
        }
        self.requirements.meet(pod, &mut wanted).await?;
        wanted.metadata.owner_references = self.copies.owners(Some(pod));
        let created = self.send(reconcile, &wanted).await?;

        info!(pod = %reconcile.key, host_pod = %reconcile.name, "created host pod");
        if pod.metadata.annotation(marks::WAIT_FOR_API).is_some() {
            self.waiting_pods.inc();
        }
        for warning in pod::warnings(
            &self.config,
            &Features::for_translation(&definitions, None).list(),
            pod,
        ) {
            self.recorder.warn(POD, &pod.metadata, &warning);
        }
        Ok(created)
    }

    async fn send(&self, reconcile: &PodReconcile<'_>, wanted: &Object) -> Result<Object, Error> {
        let locations = &self.volume_syncs.locations;
        locations
            .reserve(reconcile.key, &wanted.metadata)
            .map_err(Error::Blocked)?;
        self.observations.of(reconcile.key, Observed::creating);
        let answer = self.copies.create(&reconcile.name, wanted).await;
        if answer
            .as_ref()
            .is_err_and(engine::cluster::Error::is_rejection)
        {
            self.observations
                .of(reconcile.key, Observed::create_refused);
            locations.release(reconcile.key);
        }
        Ok(answer?)
    }
}
