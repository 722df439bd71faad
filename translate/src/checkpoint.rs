//! `podsyncer.dev/checkpoint`: a saved pod, from which a stand-in is started while the virtual API
//! server is away.
//!
//! [`saved`] is the stored form, [`stand_in`] the marks on a pod made from it, and [`decide`] the
//! state machine.

mod accepted;
mod feature;
mod machine;
pub mod saved;
pub mod stand_in;

pub use self::feature::Checkpoints;
pub use self::machine::{CheckpointStep, CheckpointView, LiveRead, Losses, Original, decide};
use crate::marks::CHECKPOINT;
use crate::{Meta, Refusal};

/// Whether a virtual pod asks for a checkpoint.
pub fn is_wanted(pod: &Meta) -> bool {
    pod.annotation(CHECKPOINT) == Some("true")
}

/// Says that the annotation is neither true nor false.
fn warning(pod: &Meta) -> Option<Refusal> {
    let value = pod
        .annotation(CHECKPOINT)
        .filter(|value| !matches!(*value, "true" | "false"))?;
    Some(refusal(&format!(
        "the annotation {CHECKPOINT} must be \"true\" or \"false\", not {value:?}"
    )))
}

/// Tells the tenant why a pod has no checkpoint.
pub fn refusal(cause: &str) -> Refusal {
    Refusal::new(
        "NoCheckpoint",
        format!("this pod has no checkpoint: {cause}"),
    )
}
