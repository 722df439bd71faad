//! How a reconcile failed, and what the tenant is told of it.

use std::time::Duration;

use model::message::NameMap;
use model::{Refusal, Side};

use crate::cluster::{self, Cause};

/// The virtual API server's address now leads to another cluster.
#[derive(Debug, thiserror::Error)]
#[error("the virtual cluster was {recorded}, and is now {found}")]
pub struct ClusterChanged {
    /// The UID that was established.
    pub recorded: String,
    /// The UID that the server has now.
    pub found: String,
}

/// Why a reconcile, or a step of one, failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A call failed.
    #[error(transparent)]
    Api(#[from] cluster::Error),
    /// The two clusters are not paired, or their pairing can't be read or recorded.
    #[error(transparent)]
    Identity(Box<dyn std::error::Error + Send + Sync>),
    /// Translation or policy said no. Trying again soon is pointless.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Something that may pass is in the way, and the tenant should know.
    #[error(transparent)]
    Blocked(Refusal),
    /// Something else must happen first, and soon will.
    #[error("{0}")]
    Waiting(&'static str),
}

impl From<ClusterChanged> for Error {
    fn from(changed: ClusterChanged) -> Self {
        Self::Identity(Box::new(changed))
    }
}

impl Error {
    /// [`Self::Blocked`], with its reason and message.
    pub fn blocked(reason: &'static str, message: impl Into<String>) -> Self {
        Self::Blocked(Refusal::new(reason, message))
    }

    /// The failed call, if that is the cause.
    pub fn api(&self) -> Option<&cluster::Error> {
        if let Self::Api(error) = self {
            Some(error)
        } else {
            None
        }
    }

    /// The `reason` label of the error metric.
    pub(crate) fn as_label(&self) -> &'static str {
        match self {
            Self::Api(error) if error.is_stale() => "conflict",
            Self::Api(error) if error.is_rejection() => "refused",
            Self::Api(error) if error.code() == Some(429) => "throttled",
            Self::Api(error) if error.is_paced() => "contested",
            Self::Api(cluster::Error {
                cause: Cause::Memory(_),
                ..
            }) => "memory_limit",
            Self::Api(_) => "unavailable",
            Self::Identity(_) => "identity",
            Self::Refused(_) => "policy",
            Self::Blocked(_) => "blocked",
            Self::Waiting(_) => "waiting",
        }
    }

    /// Whether this is part of normal running, and not worth an operator's attention.
    pub(crate) fn is_routine(&self) -> bool {
        matches!(self, Self::Waiting(_)) || self.api().is_some_and(cluster::Error::is_stale)
    }

    /// Whether this only repeats what an earlier failure has told the operator.
    pub(crate) fn is_repeat(&self) -> bool {
        match self {
            Self::Api(error) => error.is_held_back() && !error.is_paced(),
            Self::Blocked(refusal) => refusal.reason == Refusal::UNAVAILABLE,
            _ => false,
        }
    }

    /// The call that this side's API server rejected, if that is the cause.
    pub fn rejection_by(&self, side: Side) -> Option<&cluster::Error> {
        self.api()
            .filter(|error| error.side == side && error.is_rejection())
    }

    /// Whether trying the same again is pointless.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Refused(_)) || self.rejection_by(Side::Host).is_some()
    }

    /// When the same write may be sent again.
    pub fn retry_in(&self) -> Option<Duration> {
        self.api()?.retry_in
    }

    /// What to tell the tenant; nothing for a failure that a quick retry hides.
    pub fn refusal(&self, name_map: &NameMap) -> Option<Refusal> {
        let error = match self {
            Self::Refused(refusal) | Self::Blocked(refusal) => return Some(refusal.clone()),
            Self::Api(cluster::Error {
                cause: Cause::Memory(shortage),
                ..
            }) => {
                return Some(Refusal::policy(shortage.to_string()));
            }
            _ => self.api().filter(|error| {
                error.side == Side::Host && !error.is_stale() && !error.is_paced()
            })?,
        };
        let said = name_map.translate(error.message());
        match error.code() {
            // A transport error would give away the host's address.
            None => Some(Refusal::new(
                Refusal::UNAVAILABLE,
                "the host cluster does not answer; retrying",
            )),
            Some(429) => None,
            Some(_) if error.is_rejection() => Some(Refusal::new(
                Refusal::HOST,
                format!("the host refused: {said}"),
            )),
            Some(_) => Some(Refusal::new(
                Refusal::UNAVAILABLE,
                format!("the host failed, retrying: {said}"),
            )),
        }
    }

    /// Marks the failure of something that a step depends on: whatever it is, the step itself may
    /// yet succeed.
    #[must_use]
    pub fn into_blocker(self, name_map: &NameMap) -> Self {
        self.refusal(name_map).map_or(self, Self::Blocked)
    }
}
