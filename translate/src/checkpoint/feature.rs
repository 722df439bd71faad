//! Where checkpoints take part in a pod's plan: it leaves a stand-in to [`super::decide`].

use super::stand_in::StandIn;
use crate::pod::plan::without_copy;
use crate::pod::{Feature, PodStep, PodView};
use crate::{Config, Object, Refusal};

/// Keeps the plan away from a stand-in until that is adopted.
pub struct Checkpoints;

impl Feature for Checkpoints {
    fn warnings(&self, _: &Config, pod: &Object) -> Vec<Refusal> {
        Vec::from_iter(super::warning(&pod.metadata))
    }

    fn take_over(&self, view: &PodView) -> Option<Vec<PodStep>> {
        let host = view.own_host()?;
        let is_handing_over = StandIn::of(&host.metadata)?.hand_over.is_some();
        match view.pod_and_copy() {
            // It won't be adopted, so its original counts as having no copy.
            Some((pod, _)) if is_handing_over || host.metadata.is_deleting() => {
                Some(without_copy(view, pod, None))
            }
            Some(_) => Some(Vec::new()),
            None if view.pod.is_none() && is_handing_over && !view.asleep => Some(Vec::new()),
            None => None,
        }
    }
}
