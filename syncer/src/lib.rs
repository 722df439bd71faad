//! podsyncer's controllers, its server, and what the operator's commands read. This crate is
//! internal and makes no promise of a stable Rust API.
//!
//! `engine` runs the controllers, and each of them asks `translate` what its objects need.

mod api_server;
mod audit;
mod certificate;
mod connect;
mod control_plane;
mod controllers;
mod daemon;
mod discovery;
mod error;
pub mod etcd;
mod former_people;
pub mod inspect;
mod leader;
mod options;
mod pairing;
mod permissions;
pub mod recording;
mod server;
pub mod setup;
#[cfg(test)]
mod simulation;
mod sleep;
mod sleep_driver;
mod store;
#[cfg(test)]
mod tests;
mod traffic;
mod watches;

pub use audit::TARGET as AUDIT_TARGET;
pub use daemon::run;
pub use engine::cluster::{VERSION_1_ADVICE, is_version_1};
pub use engine::lease::Durations as LeaseDurations;
pub use error::Error;
pub use options::{Options, TlsFiles};
