//! Everything in podsyncer that does I/O. This crate is internal and makes no promise of a stable Rust API.
//!
//! Watches fill the caches, `dispatch` turns their changes into jobs on the queue, and a reconciler asks
//! `translate` what each job needs. The kubelet endpoint runs beside them.

mod admin;
mod cache;
mod cluster;
mod context;
mod daemon;
mod dispatch;
mod features;
mod health;
mod identity;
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

pub use daemon::{Error, run};
pub use options::{Options, TlsFiles};
