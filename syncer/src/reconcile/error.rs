//! How a step failed, and what the tenant is told of it.

use std::time::Duration;

use translate::Refusal;
use translate::message::Glossary;

use crate::cluster;
use crate::identity;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] cluster::Error),
    #[error(transparent)]
    Identity(#[from] identity::Error),
    /// Translation or policy said no. Only a change to the object or the settings will alter that.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Something that may pass is in the way.
    #[error(transparent)]
    Blocked(Refusal),
    #[error("{0}")]
    Waiting(&'static str),
    #[error("a delete needs a live read first")]
    Unconfirmed,
}

impl Error {
    /// The `reason` label of the error metric.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Api(error) if error.is_stale() => "conflict",
            Self::Api(error) if error.is_rejection() => "refused",
            Self::Api(error) if error.code() == Some(429) => "throttled",
            Self::Api(error) if error.is_paced() => "contested",
            Self::Api(_) => "unavailable",
            Self::Identity(_) => "identity",
            Self::Refused(_) => "policy",
            Self::Blocked(_) => "blocked",
            Self::Waiting(_) | Self::Unconfirmed => "waiting",
        }
    }

    /// Whether this is part of normal running, and not worth an operator's attention.
    pub fn is_routine(&self) -> bool {
        matches!(self.reason(), "conflict" | "waiting")
    }

    /// Whether trying the same again is pointless.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Refused(_))
            || matches!(self, Self::Api(error) if error.side == "host" && error.is_rejection())
    }

    pub fn retry_in(&self) -> Option<Duration> {
        match self {
            Self::Api(error) => error.retry_in,
            _ => None,
        }
    }

    /// What to tell the tenant; nothing for a failure that a quick retry hides.
    pub fn refusal(&self, glossary: &Glossary) -> Option<Refusal> {
        match self {
            Self::Refused(refusal) | Self::Blocked(refusal) => Some(refusal.clone()),
            Self::Api(error) if error.side == "host" && matches!(self.reason(), "refused" | "unavailable") => {
                let said = glossary.translate(error.message());
                Some(match error.code() {
                    // A transport error would give away the host's address.
                    None => Refusal::new(Refusal::UNAVAILABLE, "the host cluster does not answer; retrying"),
                    Some(_) if error.is_rejection() => Refusal::new(Refusal::HOST, format!("the host refused: {said}")),
                    Some(_) => Refusal::new(Refusal::UNAVAILABLE, format!("the host failed, retrying: {said}")),
                })
            }
            _ => None,
        }
    }

    /// Marks the failure of something that a step depends on: whatever it is, the step itself may yet succeed.
    pub fn into_blocker(self, glossary: &Glossary) -> Self {
        self.refusal(glossary).map_or(self, Self::Blocked)
    }
}
