//! Where debugging takes part in a pod's plan.

use serde_json::Value;

use super::status::{add_refused, add_too_late};
use super::{copy, defaults, ephemeral, stop};
use crate::fields::Json;
use crate::pod::{Feature, Inputs, PodStep, PodView, Task};
use crate::{Config, Object, Refusal};

/// Adds debug containers to the host pod, ends them when they are due, and shows what became of
/// each.
pub struct Debugging<'a> {
    /// What has been tried so far to end this pod's debug containers.
    pub attempts: &'a stop::Attempts,
}

impl Feature for Debugging<'_> {
    fn translate(
        &self,
        config: &Config,
        _: &Inputs,
        pod: &Object,
        host: &mut Object,
    ) -> Result<(), Refusal> {
        copy::translate(config, pod, host)
    }

    fn warnings(&self, config: &Config, pod: &Object) -> Vec<Refusal> {
        let mut warnings = copy::warnings(config, pod);
        warnings.extend(defaults::fault(config, &pod.metadata));
        warnings
    }

    fn steps(&self, view: &PodView, pod: &Object, host: &Object) -> Vec<PodStep> {
        let may_pass = |container: &&Value| {
            let problem = view
                .observed
                .problem(&Task::Debug(container.name().to_owned()));
            problem.is_none_or(|problem| !problem.for_good)
        };
        let additions = ephemeral::missing(pod, host)
            .filter(may_pass)
            .cloned()
            .map(PodStep::Debug);
        additions
            .chain(stop::steps(view, self.attempts, pod, host))
            .chain(stop::spell_out(pod))
            .chain(copy::step(view, pod, host))
            .collect()
    }

    fn show(&self, view: &PodView, pod: &Object, host: &Object, status: &mut Value) {
        add_refused(view.observed, pod, host, status);
    }

    fn show_finished(&self, pod: &Object, status: &mut Value) {
        add_too_late(pod, status);
    }
}
