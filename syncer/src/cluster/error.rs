//! How a call to an API server failed.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde_json::Value;
use translate::json::Json;

/// An event's message may be no longer, and a server's may quote a whole object.
const LONGEST_MESSAGE: usize = 1000;

/// A failed call: which server, what was asked, and why it failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{side} API server: {verb} {path}: {cause}")]
pub struct Error {
    pub side: &'static str,
    pub verb: &'static str,
    path: Arc<str>,
    #[source]
    pub cause: Cause,
    /// When the same write may be sent again.
    pub retry_in: Option<Duration>,
    /// The write was not sent, and the cause is that of its last try.
    is_held_back: bool,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Cause {
    /// The server answered. `names_object` tells a missing object from a missing API, both being a 404.
    #[error("{message} ({})", code.as_u16())]
    Status { code: StatusCode, message: Arc<str>, names_object: bool },
    #[error("unreachable: {}", root_cause(.0.as_ref()))]
    Transport(#[source] Arc<dyn std::error::Error + Send + Sync>),
    #[error("no answer in time")]
    Timeout,
    #[error("the reply is not the JSON that was expected, at byte {at}")]
    Decode { at: usize },
    #[error("held back: the same write keeps being needed, so something else is undoing it")]
    Paced,
}

fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

impl Cause {
    pub fn transport(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Transport(Arc::new(error))
    }

    pub fn status(code: StatusCode, body: &[u8]) -> Self {
        let status: Value = serde_json::from_slice(body).unwrap_or_default();
        let text = status["message"].as_str().map_or_else(|| String::from_utf8_lossy(body), Into::into);
        let message: String = text.trim().chars().take(LONGEST_MESSAGE).collect();
        Self::Status { code, message: message.into(), names_object: !status["details"]["name"].is_blank() }
    }

    /// The `result` label of the request metric.
    pub(super) fn label(&self) -> &'static str {
        match self {
            Self::Status { code, .. } => match code.as_u16() {
                401 | 403 => "forbidden",
                404 => "not_found",
                409 => "conflict",
                429 => "throttled",
                500.. => "server_error",
                _ => "rejected",
            },
            Self::Timeout => "timeout",
            Self::Transport(_) | Self::Decode { .. } | Self::Paced => "unreachable",
        }
    }
}

impl Error {
    pub(super) fn new(side: &'static str, verb: &'static str, path: &str, cause: Cause) -> Self {
        let path = path.split_once('?').map_or(path, |(path, _query)| path);
        Self { side, verb, path: path.into(), cause, retry_in: None, is_held_back: false }
    }

    pub(super) fn retry_in(self, wait: Duration) -> Self {
        Self { retry_in: Some(wait).filter(|wait| !wait.is_zero()), ..self }
    }

    pub(super) fn held_back(self) -> Self {
        Self { is_held_back: true, ..self }
    }

    /// The server has just asked us to slow down.
    pub fn is_throttling(&self) -> bool {
        self.code() == Some(429) && !self.is_held_back
    }

    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        match &self.cause {
            Cause::Status { code, .. } => Some(code.as_u16()),
            _ => None,
        }
    }

    /// The server's own words; empty if it did not answer.
    pub fn message(&self) -> &str {
        match &self.cause {
            Cause::Status { message, .. } => message,
            _ => "",
        }
    }

    /// It was not sent, because it repeats a write that succeeded a moment ago.
    pub fn is_paced(&self) -> bool {
        matches!(self.cause, Cause::Paced)
    }

    /// The request was sent, and nothing says that the server did not carry it out.
    pub fn may_have_applied(&self) -> bool {
        !self.is_held_back && self.code().is_none_or(|code| code >= 500)
    }

    /// The API server itself says that the object does not exist. A proxy's 404 does not count.
    pub fn is_gone(&self) -> bool {
        matches!(self.cause, Cause::Status { code: StatusCode::NOT_FOUND, names_object: true, .. })
    }

    /// The call was made for a state that has since changed. A wrong UID in a patch is a 422.
    pub fn is_stale(&self) -> bool {
        self.is_gone()
            || self.code() == Some(409)
            || (self.code() == Some(422) && self.message().contains("metadata.uid"))
    }

    /// The server understood the request and will go on rejecting it until something changes.
    pub fn is_rejection(&self) -> bool {
        !self.is_stale()
            && self.code().is_some_and(|code| (400..500).contains(&code) && !matches!(code, 401 | 408 | 429))
    }
}
