//! Where placement takes part in a pod's translation and status.

use serde_json::Value;

use super::Placement;
use crate::fields::{Condition, Json, PodStatus};
use crate::pod::{Feature, Inputs, PodView};
use crate::{Config, Object, Refusal};

/// Gives a new host pod its placement, and says why one fits nowhere.
pub struct Placing<'a> {
    /// Where the pod may go, if the virtual Nodes have a say in that.
    pub placement: Option<&'a Placement>,
}

impl Feature for Placing<'_> {
    fn translate(
        &self,
        _: &Config,
        _: &Inputs,
        _: &Object,
        copy: &mut Object,
    ) -> Result<(), Refusal> {
        self.placement
            .map_or(Ok(()), |placement| placement.apply(copy))
    }

    fn finish(&self, _: &Object, host: &mut Object) {
        if let Some(placement) = self.placement {
            placement.reassert(host);
        }
    }

    fn show(&self, _: &PodView, _: &Object, host: &Object, status: &mut Value) {
        for condition in status.items_mut(PodStatus::conditions) {
            if condition[Condition::reason] == "Unschedulable" {
                let explained =
                    super::explain(&host.metadata, condition[Condition::message].text());
                condition[Condition::message] = explained.into();
            }
        }
    }
}
