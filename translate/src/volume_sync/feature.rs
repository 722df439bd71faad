//! Where volume sync takes part in a pod's translation and plan.

use super::{containers, late, progress};
use crate::pod::{Feature, Inputs, PodStep, PodView, Task, helper};
use crate::{Config, Meta, Object, Refusal};

/// Gives a pod the containers that restore and back up its volumes, and shows how they fare.
pub struct VolumeSyncing<'a> {
    /// The VolumeSyncs of the pod's namespace.
    pub definitions: &'a [Object],
    /// One that [the host pod has missed](late::is_missed).
    pub missed: Option<&'a Object>,
}

impl Feature for VolumeSyncing<'_> {
    fn translate(
        &self,
        config: &Config,
        _: &Inputs,
        pod: &Object,
        copy: &mut Object,
    ) -> Result<(), Refusal> {
        containers::inject(config, self.definitions, pod, copy)
    }

    fn warnings(&self, _: &Config, pod: &Object) -> Vec<Refusal> {
        containers::misses(self.definitions, pod).collect()
    }

    fn extra_grace(&self, host: &Meta) -> i64 {
        progress::extra_grace(host)
    }

    fn remake(&self, view: &PodView, pod: &Object, host: &Object) -> Option<PodStep> {
        self.missed.and_then(|_| late::remake(view, pod, host))
    }

    fn problem(&self, view: &PodView, pod: &Object, host: &Object) -> Option<Refusal> {
        let restore = view
            .observed
            .problem(&Task::Restore)
            .filter(|_| progress::is_restoring(host));
        let failure = restore
            .map(|it| it.refusal.clone())
            .or_else(|| progress::failure_cause(host));
        // What holds the pod up comes first.
        let missed = self
            .missed
            .filter(|_| helper::failure_cause(pod, host).is_none());
        failure.or_else(|| missed.map(late::refusal))
    }
}
