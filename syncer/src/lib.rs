//! Everything in podsyncer that does I/O. This crate is internal and makes no promise of a stable Rust API.
//!
//! Watches fill the caches, `dispatch` turns their changes into jobs on the queue, and a reconciler asks
//! `translate` what each job needs. The kubelet endpoint runs beside them.

mod admin;
mod batching;
mod cache;
mod claims;
mod cluster;
mod context;
mod daemon;
mod dispatch;
mod error;
mod features;
mod health;
mod identity;
pub mod inspect;
mod job;
mod kubelet;
mod lease;
mod metrics;
mod options;
mod permissions;
mod queue;
mod reconcile;
mod recorder;
mod retry;
mod server;
#[cfg(test)]
mod simulation;
mod tracker;
mod worker;

pub use batching::Batching;
pub use daemon::run;
pub use error::Error;
pub use options::{Options, TlsFiles};
