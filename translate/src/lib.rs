//! Pure translation between a virtual cluster and its host: no I/O, no clock, no global state.
//!
//! Objects stay JSON below their metadata, so that fields newer than this program pass through. This crate is
//! internal to podsyncer and makes no promise of a stable Rust API.

pub mod admission;
pub mod budget;
pub mod claim;
pub mod config;
mod deletion;
pub mod diff;
mod digest;
pub mod event;
pub mod json;
mod kind;
pub mod manifest;
pub mod marks;
pub mod message;
pub mod mirror;
pub mod name;
pub mod node;
mod object;
pub mod pairing;
pub mod pod;
pub mod policy;
mod quantity;
mod refusal;
pub mod selector;
pub mod service;
mod settings;
pub mod shaping;
#[cfg(test)]
mod testing;
pub mod volume_sync;

pub use deletion::Deletion;
pub use digest::fingerprint;
pub use kind::Kind;
pub use name::{ClusterName, HostName};
pub use object::{Key, Meta, Object, Owner, Strings};
pub use refusal::Refusal;
pub use settings::Settings;
