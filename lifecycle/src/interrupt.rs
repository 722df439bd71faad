//! Lets a command tidy up when it is told to stop.

use tokio::signal::unix::{SignalKind, signal};

use crate::error::{During, Result, unmet};

/// Turns Ctrl-C and SIGTERM into an error. From the first call on, neither ends the process by
/// itself.
pub async fn interruptible<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut interrupt = signal(SignalKind::interrupt()).during("handle SIGINT")?;
    let mut terminate = signal(SignalKind::terminate()).during("handle SIGTERM")?;
    tokio::select! {
        outcome = Box::pin(work) => outcome,
        _ = interrupt.recv() => Err(unmet!("interrupted")),
        _ = terminate.recv() => Err(unmet!("terminated")),
    }
}
