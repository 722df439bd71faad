//! When a call may go at all: not while its server is stopped on purpose, and seldom while the host
//! is down.

use std::sync::atomic::Ordering;

use model::Side;
use tokio::time::Instant;
use tracing::{info, warn};

use super::outage::Turn;
use super::{CallPriority, Cluster, Error};

impl Cluster {
    /// Says whether the server is stopped on purpose. While it is, new calls and watches wait for
    /// it.
    pub fn set_stopped(&self, is_stopped: bool) {
        if self.is_stopped.swap(is_stopped, Ordering::Relaxed) && !is_stopped {
            self.started.raise();
        }
    }

    /// Whether it is.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed)
    }

    /// Waits until it is not.
    pub async fn until_started(&self) {
        self.started.until(|| !self.is_stopped()).await;
    }

    /// Waits until a call may be sent, or fails it unsent.
    pub(super) async fn clearance(&self, verb: &'static str, path: &str) -> Result<(), Error> {
        if self.is_stopped() {
            self.until_started().await;
        }
        let is_ordinary = CallPriority::current() == CallPriority::Ordinary;
        match is_ordinary
            .then(|| self.outage.lock().hold(Instant::now()))
            .flatten()
        {
            Some(failure) => Err(self.error(verb, path, failure.cause).held_back()),
            None => Ok(()),
        }
    }

    /// Only the host is spared. It has many tenants, and a checkpoint needs a fresh answer from the
    /// virtual cluster.
    pub(super) fn note_presence(&self, failure: Option<&Error>) {
        match (self.side == Side::Host)
            .then(|| self.outage.lock().note(failure, Instant::now()))
            .flatten()
        {
            Some(Turn::Began) => warn!(
                error = failure.map(ToString::to_string),
                "the host is down; backing off"
            ),
            Some(Turn::Ended) => info!("the host answers again"),
            None => {}
        }
    }
}
