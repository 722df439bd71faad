//! Tells tasks that something happened. A `watch` channel would wake them in a random order, and
//! the simulation could not play a history twice.
//! <https://github.com/tokio-rs/tokio/blob/5fb19a83dcd2/tokio/src/sync/watch.rs>

use tokio::sync::broadcast::{Receiver, Sender};

#[derive(Clone)]
pub(crate) struct Signal(Sender<()>);

impl Default for Signal {
    fn default() -> Self {
        Self(Sender::new(1))
    }
}

impl Signal {
    pub fn raise(&self) {
        let _ = self.0.send(());
    }

    /// Hears of each time from now on.
    pub fn subscribe(&self) -> Receiver<()> {
        self.0.subscribe()
    }

    /// Waits for a condition that is signalled whenever it may have become true.
    pub async fn until(&self, is_met: impl Fn() -> bool) {
        let mut raised = self.subscribe();
        while !is_met() {
            let _ = raised.recv().await;
        }
    }
}
