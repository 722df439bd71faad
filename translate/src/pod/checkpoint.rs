//! `podsyncer.dev/checkpoint`: a saved pod, from which a stand-in is started while the virtual API server is away.
//!
//! [`saved`] is the stored form, [`stand_in`] the marks on a pod made from it, and [`decide`] the state machine.

mod accepted;
mod machine;
pub mod saved;
pub mod stand_in;

pub use self::machine::{CheckpointStep, CheckpointView, LiveRead, Losses, Original, decide};
use crate::{Meta, Refusal};

/// Annotation on a virtual pod: `true` asks for a checkpoint.
pub const WANTED: &str = "podsyncer.dev/checkpoint";
/// Annotation on a host pod: it is a stand-in that no virtual pod has adopted.
pub const STAND_IN: &str = "podsyncer.dev/stand-in";
/// Annotation on a host pod: it was a stand-in, and this is what came before it.
pub(super) const ADOPTED: &str = "podsyncer.dev/adopted";

/// Whether a virtual pod asks for a checkpoint.
pub fn is_wanted(pod: &Meta) -> bool {
    pod.annotation(WANTED) == Some("true")
}

/// Says that the annotation is neither true nor false.
pub(super) fn warning(pod: &Meta) -> Option<Refusal> {
    let value = pod.annotation(WANTED).filter(|value| !matches!(*value, "true" | "false"))?;
    Some(refusal(&format!("the annotation {WANTED} must be \"true\" or \"false\", not {value:?}")))
}

/// Tells the tenant why a pod has no checkpoint.
pub fn refusal(cause: &str) -> Refusal {
    Refusal::new("NoCheckpoint", format!("this pod has no checkpoint: {cause}"))
}
