//! What the watches of one server tell each other, so that one of them can make the frequent calls
//! for all.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use crate::signal::Signal;

/// How soon one of the forbidden resources is tried again. The pause doubles, since an upgrade
/// applies its RBAC within seconds of the start, or not at all.
const FIRST_FORBIDDEN_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_FORBIDDEN_PAUSE: Duration = Duration::from_secs(60);
/// How often one of the watches that get no bookmarks is replaced.
const REPLACEMENT_INTERVAL: Duration = Duration::from_secs(45);

/// Tokio's mutex is fair, so each of the two is a queue in which watches wait for their turn.
#[derive(Default)]
pub(crate) struct Siblings {
    /// The sentinel's watch went silent, so the others may have too.
    pub stalled: Signal,
    /// A resource that was forbidden no longer is. One role usually grants several.
    pub permitted: Signal,
    has_access: AtomicBool,
    forbidden_pause: Mutex<Duration>,
    next_replacement: Mutex<Option<Instant>>,
}

impl Siblings {
    /// Whether the sentinel has listed its resource. Until then, a 403 only means that podsyncer's
    /// role is not bound yet, or that the server is starting.
    pub fn has_access(&self) -> bool {
        self.has_access.load(Ordering::Relaxed)
    }

    /// The sentinel has listed its resource.
    pub fn note_access(&self) {
        if !self.has_access.swap(true, Ordering::Relaxed) {
            self.permitted.raise();
        }
    }

    /// Waits for [`Self::has_access`].
    pub async fn await_access(&self) {
        self.permitted.until(|| self.has_access()).await;
    }

    /// Waits until a forbidden resource is worth another try.
    pub async fn await_permission(&self) {
        let mut permitted = self.permitted.subscribe();
        let turn = async {
            let mut pause = self.forbidden_pause.lock().await;
            *pause = (*pause * 2).clamp(FIRST_FORBIDDEN_PAUSE, LONGEST_FORBIDDEN_PAUSE);
            sleep(*pause).await;
        };
        tokio::select! {
            biased;
            _ = permitted.recv() => {}
            () = turn => {}
        }
    }

    /// Waits until a watch whose silence proves nothing may be replaced.
    pub async fn await_replacement(&self) {
        let mut next = self.next_replacement.lock().await;
        sleep_until(next.unwrap_or_else(Instant::now)).await;
        *next = Some(Instant::now() + REPLACEMENT_INTERVAL);
    }
}
