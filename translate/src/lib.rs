//! Pure translation between a virtual cluster and its host: no I/O, no clock, no global state.
//!
//! [`kinds`] lists what is synced. This crate is internal to podsyncer and makes no promise of a
//! stable Rust API.

pub mod admission;
pub mod checkpoint;
pub mod claim;
pub mod classes;
pub mod config;
pub mod config_data;
pub mod debug;
pub mod drain;
pub mod event;
mod features;
pub mod fields;
pub mod kinds;
pub mod manifest;
pub mod metadata;
pub mod migrate;
pub mod node;
pub mod pairing;
mod pattern;
pub mod placement;
pub mod pod;
pub mod quantity;
pub mod quota;
pub mod resources;
pub mod selector;
pub mod service;
pub mod setup;
pub mod sleep;
pub mod store;
pub mod summary;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
pub mod tolerations;
pub mod usage;
pub mod volume_sync;
pub mod wait;

pub use config::{ApiPods, Config};
pub use features::Features;
pub use model::{
    ClusterName, Deletion, HostName, Key, Meta, Object, Owner, Refusal, Resource, Strings, Tenancy,
    descriptor, diff, digest, duration, fingerprint, json, marks, message, name, orphan,
};
