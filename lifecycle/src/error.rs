//! Why a command failed, in words for its operator.

use std::error::Error as StdError;
use std::fmt::Display;

/// A failure.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A step failed.
    #[error("{step}: {}", explain(source.as_ref()))]
    Step {
        /// What was being done.
        step: String,
        /// Why it failed.
        source: Box<dyn StdError + Send + Sync>,
    },
    /// Things are not as the command needs them. The text says how, and what to do.
    #[error("{0}")]
    Unmet(String),
    /// A name, a namespace or data is somebody else's, so another try would not help. The text says
    /// what would.
    #[error("{0}")]
    Taken(String),
    /// The keys could not be read or written.
    #[error(transparent)]
    Keys(#[from] keys::Error),
    /// One of the syncer's own inspections failed.
    #[error(transparent)]
    Inspect(#[from] syncer::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// The HTTP status with which an API server answered.
    pub(crate) fn code(&self) -> Option<u16> {
        let Self::Step { source, .. } = self else {
            return None;
        };
        if let kube::Error::Api(status) = source.downcast_ref()? {
            Some(status.code)
        } else {
            None
        }
    }
}

/// kube's own texts repeat a whole Status, or leave out why a connection failed.
/// <https://github.com/kube-rs/kube/blob/5.0.0/kube-client/src/error.rs>
fn explain(error: &(dyn StdError + 'static)) -> String {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => status.message.clone(),
        Some(error) if syncer::is_version_1(error) => syncer::VERSION_1_ADVICE.into(),
        Some(_) => std::iter::successors(Some(error), |error| (*error).source())
            .last()
            .unwrap_or(error)
            .to_string(),
        // A parser's error goes on to quote its input, which may hold credentials.
        None => error
            .to_string()
            .lines()
            .next()
            .unwrap_or_default()
            .to_owned(),
    }
}

/// Names the step that an error belongs to.
pub trait During<T> {
    fn during(self, step: impl Display) -> Result<T>;
}

impl<T, E: StdError + Send + Sync + 'static> During<T> for std::result::Result<T, E> {
    fn during(self, step: impl Display) -> Result<T> {
        self.map_err(|source| Error::Step {
            step: step.to_string(),
            source: Box::new(source),
        })
    }
}

/// An [`Error::Unmet`] with a formatted text.
macro_rules! unmet {
    ($($text:tt)+) => { $crate::error::Error::Unmet(format!($($text)+)) };
}

/// Returns such an error unless the condition holds.
macro_rules! require {
    ($condition:expr, $($text:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::unmet!($($text)+));
        }
    };
}

pub(crate) use require;
pub(crate) use unmet;
