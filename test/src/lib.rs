//! Real Kubernetes clusters on one machine, for podsyncer's tests and demo.
//!
//! A program first enters a [`Sandbox`], which installs what is needed and ends everything that was
//! started in it. There it starts [`ControlPlane`]s, a [`Node`] and [`Tenant`]s, either itself or
//! through a [`Lab`], which shares them between tests and hands each test a [`Case`].

pub mod api;
pub mod case;
pub mod command;
pub mod dns;
mod enforcer;
pub mod http;
pub mod image;
pub mod lab;
pub mod machines;
pub mod metrics_server;
pub mod network;
pub mod node;
pub mod objects;
pub mod pki;
pub mod plane;
pub mod played;
pub mod process;
pub mod proxy;
mod root;
pub mod sandbox;
pub mod stage;
pub mod syncer;
pub mod tenant;
pub mod terminal;
pub mod tools;
pub mod wait;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use api::Api;
pub use case::Case;
pub use lab::{Host, Lab, Setup};
pub use node::Node;
pub use plane::{ControlPlane, Flavor};
pub use sandbox::Sandbox;
pub use tenant::Tenant;

/// Whether the environment variable `name` is set to something other than a word for "no".
pub fn switch(name: &str) -> bool {
    std::env::var(name).is_ok_and(|value| !matches!(value.as_str(), "" | "0" | "false"))
}

/// Ignores poisoning: one failed test must not take the others with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
