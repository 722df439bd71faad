//! Whether the tenant sleeps, as the pods' controller and the listeners need to know it.

use std::net::IpAddr;
use std::sync::Arc;

use engine::clock;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use translate::sleep::State;

/// How `doctor` names itself to a virtual API server, so that a check keeps no tenant awake. A
/// tenant who copies it only looks idle.
pub const DOCTOR_AGENT: &str = "podsyncer-doctor";

/// What the driver last saw.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Status {
    pub state: State,
    /// The address of an API server that is ready, and is not about to be stopped.
    pub api_server: Option<IpAddr>,
    pub expires: Option<Timestamp>,
}

/// Only [`crate::sleep_driver`] changes the status. Without the chart's control plane there is
/// none, and the tenant stays awake.
pub struct Sleep {
    status: watch::Sender<Status>,
    last_used: Mutex<Option<Timestamp>>,
    /// Each request that waits for the API server holds a clone.
    callers: Arc<()>,
    /// The driver has something new to look at.
    pub news: Notify,
}

impl Default for Sleep {
    fn default() -> Self {
        Self {
            status: watch::Sender::new(Status {
                state: State::Awake,
                api_server: None,
                expires: None,
            }),
            last_used: Mutex::default(),
            callers: Arc::default(),
            news: Notify::default(),
        }
    }
}

impl Sleep {
    pub fn status(&self) -> Status {
        *self.status.borrow()
    }

    pub fn is_awake(&self) -> bool {
        self.status().state == State::Awake
    }

    /// When the tenant expired, if it has.
    pub fn expired(&self) -> Option<Timestamp> {
        self.status().expires.filter(|time| *time <= clock::now())
    }

    /// A person or an outside client has just used the tenant.
    pub fn note_use(&self) {
        *self.last_used.lock() = Some(clock::now());
    }

    pub fn last_used(&self) -> Option<Timestamp> {
        *self.last_used.lock()
    }

    /// Whether a request waits for the API server.
    pub fn has_caller(&self) -> bool {
        Arc::strong_count(&self.callers) > 1
    }

    /// Returns the status before.
    pub fn publish(&self, status: Status) -> Status {
        self.status.send_replace(status)
    }

    /// Wakes the tenant, and resolves when its API server is ready.
    pub async fn wake(&self) {
        let _caller = self.callers.clone();
        self.note_use();
        self.news.notify_one();
        self.until_api_server().await;
    }

    /// Resolves when an API server is ready, with its address. It wakes nothing.
    pub async fn until_api_server(&self) -> IpAddr {
        let mut status = self.status.subscribe();
        loop {
            if let Some(address) = status.borrow_and_update().api_server {
                return address;
            }
            // The sender lives as long as `self`.
            let _ = status.changed().await;
        }
    }

    /// Resolves when that API server is no longer the one to use.
    pub async fn until_api_server_leaves(&self, address: IpAddr) {
        let mut status = self.status.subscribe();
        let _ = status.wait_for(|it| it.api_server != Some(address)).await;
    }
}
