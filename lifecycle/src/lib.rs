//! What an operator does to a tenant from outside. This crate is internal and makes no promise of a
//! stable Rust API.
//!
//! The chart is the one definition of a tenant. These commands drive `helm` with it, and find out
//! the rest from the objects that it made, so they also work on a release that Helm or Argo CD
//! installed.

mod archive;
pub mod backup;
mod client;
pub mod connect;
mod contexts;
pub mod delete;
mod dns;
pub mod doctor;
pub mod enforcement;
mod error;
mod etcd;
mod etcd_pod;
mod exec;
pub mod expiry;
pub mod fleet;
mod health;
mod helm;
mod host;
pub mod install;
mod interrupt;
mod kubeconfig;
pub mod list;
mod objects;
pub mod people;
pub mod proxy;
mod ready;
pub mod restore;
pub mod revoke;
mod route;
mod setup;
pub mod sleep;
mod tenant;
mod trouble;
mod tunnel;
mod volume;
mod wait;

pub use contexts::Current;
pub use error::Error;
pub use exec::in_syncer;
pub use helm::Values;
pub use host::{Host, Place};
pub use tenant::{Clients, Tenant};
