//! An in-memory Kubernetes API server, for tests that run on paused time.
//!
//! A [`Server`] is a `tower::Service`, so `kube::Client::new(server, "default")` talks to it. Calls
//! that come that way suffer its [`Faults`]. A test plays everyone else through [`Api`], which
//! applies the same rules at once.
//!
//! It is an API server and nothing more: no controller runs. It has no schema either, so it
//! defaults and validates only what [`kinds`] lists. How a real server behaves is for the
//! end-to-end tests to show.

mod api;
mod call;
mod discovery;
mod faults;
pub mod kinds;
mod patch;
mod policy;
mod read;
mod resource;
mod selector;
mod server;
mod service;
mod state;
mod status;
mod store;
mod watch;
mod webhooks;
mod write;

pub use api::Api;
pub use call::Verb;
pub use faults::Faults;
pub use policy::{Attempt, Denial};
pub use resource::Resource;
pub use server::Server;
pub use state::{Config, Write};
pub use status::Status;
pub use store::Backup;
pub use webhooks::{Answer, WebhookClient};

/// A string field; empty if it is absent.
fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A list field; empty if it is absent.
fn items(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Removes a field, if there is one.
fn remove(object: &mut serde_json::Value, field: &str) {
    object.as_object_mut().map(|fields| fields.remove(field));
}
