//! How a call to an API server failed.

use std::sync::Arc;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use kube::core::response::{Status, StatusCause, StatusDetails};
use model::Side;

use crate::memory::Shortage;

/// An event's message may be no longer, and a server's may quote a whole object.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/apis/core/validation/events.go>
const LONGEST_MESSAGE: usize = 1000;
/// A longer `Retry-After` is cut to this, so that one odd answer can't stop the syncing for hours.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

/// A failed call: which server, what was asked, and why it failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{side} API server: {verb} {path}: {cause}")]
pub struct Error {
    /// The server.
    pub side: Side,
    pub(crate) verb: &'static str,
    path: Arc<str>,
    /// Why it failed.
    #[source]
    pub cause: Cause,
    /// When the same write may be sent again.
    pub retry_in: Option<Duration>,
    is_held_back: bool,
}

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Cause {
    /// The server, or a proxy in front of it, answered with an error.
    #[error("{} ({})", .0.message, .0.code)]
    Status(Arc<Status>),
    /// The connection failed.
    #[error("unreachable: {}", root_cause(.0.as_ref()))]
    Transport(#[source] Arc<dyn std::error::Error + Send + Sync>),
    /// The deadline passed.
    #[error("no answer in time")]
    Timeout,
    /// The reply was longer than the caller would take.
    #[error("the reply is too large")]
    TooLarge,
    /// The reply could not be parsed at this byte.
    #[error("the reply is not the JSON that was expected, at byte {0}")]
    Decode(usize),
    /// The write was not sent, because it repeats one that succeeded a moment ago.
    #[error("held back: the same write keeps being needed, so something else is undoing it")]
    Paced,
    /// The call was not sent, or its reply not read, for lack of memory.
    #[error(transparent)]
    Memory(Shortage),
}

fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

impl Cause {
    pub(crate) fn transport(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Transport(Arc::new(error))
    }

    pub(crate) fn status(code: StatusCode, body: &[u8]) -> Self {
        let mut status: Status = serde_json::from_slice(body).unwrap_or_default();
        let text = if status.message.is_empty() {
            String::from_utf8_lossy(body)
        } else {
            status.message.as_str().into()
        };
        status.message = text.trim().chars().take(LONGEST_MESSAGE).collect();
        status.code = code.as_u16();
        // Like the message, each may quote a Secret, and only their fields and reasons are used.
        status
            .details
            .iter_mut()
            .flat_map(|details| &mut details.causes)
            .for_each(|cause| cause.message.clear());
        Self::Status(Arc::new(status))
    }

    /// Takes in a reply's `Retry-After`. An API server repeats it in the body, but a proxy does
    /// not.
    pub(super) fn with_headers(mut self, headers: &HeaderMap) -> Self {
        let seconds = headers
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        if let (Self::Status(status), Some(seconds)) = (&mut self, seconds) {
            let blank = StatusDetails {
                name: String::new(),
                group: String::new(),
                kind: String::new(),
                uid: String::new(),
                causes: Vec::new(),
                retry_after_seconds: 0,
            };
            Arc::make_mut(status)
                .details
                .get_or_insert(blank)
                .retry_after_seconds = seconds;
        }
        self
    }

    /// The `result` label of the request metric.
    pub(super) fn label(&self) -> &'static str {
        match self {
            Self::Status(status) => match status.code {
                401 | 403 => "forbidden",
                404 => "not_found",
                409 => "conflict",
                429 => "throttled",
                500.. => "server_error",
                _ => "rejected",
            },
            Self::Timeout => "timeout",
            Self::TooLarge | Self::Memory(_) => "too_large",
            Self::Transport(_) | Self::Decode(_) | Self::Paced => "unreachable",
        }
    }
}

impl Error {
    pub(super) fn new(side: Side, verb: &'static str, path: &str, cause: Cause) -> Self {
        let path = path.split_once('?').map_or(path, |(path, _query)| path);
        Self {
            side,
            verb,
            path: path.into(),
            cause,
            retry_in: None,
            is_held_back: false,
        }
    }

    pub(super) fn retry_in(self, wait: Duration) -> Self {
        Self {
            retry_in: Some(wait).filter(|wait| !wait.is_zero()),
            ..self
        }
    }

    pub(crate) fn held_back(self) -> Self {
        Self {
            is_held_back: true,
            ..self
        }
    }

    /// The call was not sent. The cause is that of its last try, or of another call during an
    /// outage.
    pub(crate) fn is_held_back(&self) -> bool {
        self.is_held_back
    }

    /// The server could not be reached, or a proxy in front of it says so.
    pub(super) fn is_outage(&self) -> bool {
        matches!(self.cause, Cause::Transport(_)) || matches!(self.code(), Some(502 | 503))
    }

    /// The quota that has no room, and what was asked of it. An API server says so in its message
    /// alone.
    /// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/staging/src/k8s.io/apiserver/pkg/admission/plugin/resourcequota/controller.go>
    pub fn exceeded_quota(&self) -> Option<&str> {
        let (_, rest) = self
            .message()
            .split_once("exceeded quota: ")
            .filter(|_| self.code() == Some(403))?;
        rest.split(", used: ").next()
    }

    /// The server has just asked us to slow down.
    pub fn is_throttling(&self) -> bool {
        self.code() == Some(429) && !self.is_held_back
    }

    /// How long the server asked us to wait; zero if it did not.
    pub fn retry_after(&self) -> Duration {
        let seconds = self
            .details()
            .map_or(0, |details| details.retry_after_seconds);
        Duration::from_secs(seconds.into()).min(LONGEST_RETRY_AFTER)
    }

    fn status(&self) -> Option<&Status> {
        if let Cause::Status(status) = &self.cause {
            Some(status)
        } else {
            None
        }
    }

    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    /// The server's own words; empty if it did not answer.
    pub fn message(&self) -> &str {
        self.status().map_or("", |status| &status.message)
    }

    /// The object that the server says the error is about.
    pub fn details(&self) -> Option<&StatusDetails> {
        self.status()?.details.as_ref()
    }

    /// The fields that the server objects to, each with its reason.
    pub fn causes(&self) -> impl Iterator<Item = &StatusCause> {
        self.details()
            .into_iter()
            .flat_map(|details| &details.causes)
    }

    /// It was not sent, because it repeats a write that succeeded a moment ago.
    pub fn is_paced(&self) -> bool {
        matches!(self.cause, Cause::Paced)
    }

    /// The request was sent, and nothing says that the server did not carry it out.
    pub fn may_have_applied(&self) -> bool {
        !self.is_held_back && self.code().is_none_or(|code| code >= 500)
    }

    /// The API server itself says that the object does not exist. The 404 of a proxy, or for a
    /// missing API, does not count.
    pub fn is_gone(&self) -> bool {
        self.code() == Some(404)
            && self
                .details()
                .is_some_and(|details| !details.name.is_empty())
    }

    /// The call was made for a state that has since changed. A wrong UID in a patch is a 422.
    pub fn is_stale(&self) -> bool {
        self.is_gone()
            || self.code() == Some(409)
            || (self.code() == Some(422)
                && self.causes().any(|cause| cause.field == "metadata.uid"))
    }

    /// The server understood the request and will go on rejecting it until something changes.
    pub fn is_rejection(&self) -> bool {
        !self.is_stale()
            && self
                .code()
                .is_some_and(|code| (400..500).contains(&code) && !matches!(code, 401 | 408 | 429))
    }
}
