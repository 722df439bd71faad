//! The things that a pod's plan can ask for.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::observed::Task;
use super::status_patch::StatusPatch;
use crate::diff::Diff;
use crate::fields::Json;
use crate::{Deletion, Refusal};

/// One thing to do. Steps are independent: if one fails, the next may be tried.
#[derive(Debug, PartialEq)]
pub enum PodStep {
    /// Read both pods live and plan again.
    Confirm,
    /// Plan again at this time.
    RequeueAt(Timestamp),
    /// Translate the pod and create it on the host.
    Create,
    /// Add this ephemeral container of the virtual spec to the host pod.
    Debug(Value),
    /// Try to end a debug container.
    Stop(StopAttempt),
    /// Issue the pod's tokens and store them on the host.
    IssueTokens,
    /// Patch this part of the host pod.
    Update(&'static str, Diff),
    /// Patch the host pod's resources.
    Resize(Diff),
    /// Patch the host pod's status with the tenant's readiness gates.
    Readiness(Diff),
    /// Delete the host pod.
    DeleteHost(Deletion),
    /// Post this Binding for the virtual pod.
    Bind(Value),
    /// Patch the virtual pod's status.
    Status(StatusPatch),
    /// Send this merge patch of the virtual pod's annotations.
    Annotate(Value),
    /// Delete the virtual pod.
    DeleteVirtual(Deletion),
}

impl PodStep {
    /// The task under which the tenant hears of this step's failure.
    pub fn task(&self) -> Option<Task> {
        match self {
            Self::Create => Some(Task::Create),
            Self::Debug(container) => Some(Task::Debug(container.name().to_owned())),
            Self::IssueTokens => Some(Task::Tokens),
            Self::Update(part, _) => Some(Task::Update(part)),
            Self::Bind(_) => Some(Task::Bind),
            Self::Resize(_) => Some(Task::Resize),
            Self::Readiness(_) => Some(Task::Readiness),
            Self::DeleteHost(_) => Some(Task::Delete),
            Self::Confirm
            | Self::RequeueAt(_)
            | Self::Stop(_)
            | Self::Status(_)
            | Self::Annotate(_)
            | Self::DeleteVirtual(_) => None,
        }
    }
}

/// One attempt to end a container.
#[derive(Debug, PartialEq)]
pub struct StopAttempt {
    /// The container's name.
    pub container: String,
    /// What to do.
    pub method: StopMethod,
    /// What to tell the tenant, if there is news.
    pub event: Option<Refusal>,
    /// How long to wait for the effect.
    pub patience: SignedDuration,
}

/// A way to end a container.
#[derive(Debug, PartialEq)]
pub enum StopMethod {
    /// Run this command in it.
    Exec(Vec<&'static str>),
    /// Type Ctrl-C and Ctrl-D on its terminal, which ends an idle shell.
    HangUp,
    /// Add this ephemeral container to the host pod.
    Helper(Value),
    /// Evict the pod by this deletion.
    Evict(Deletion),
    /// Delete the virtual pod, which is a copy that was made for debugging.
    DeleteCopy(Deletion),
    /// Everything has been tried. Count that, and wait before trying again.
    GiveUp,
}
