//! Kubernetes objects as JSON, and what the other crates say about them. It names no kind and does
//! no I/O.
//!
//! Objects stay JSON below their metadata, so that fields newer than this program pass through.
//! This crate is internal to podsyncer and makes no promise of a stable Rust API.

mod deletion;
pub mod descriptor;
pub mod diff;
pub mod digest;
mod display;
pub mod duration;
pub mod event;
mod field;
pub mod json;
pub mod marks;
pub mod message;
pub mod name;
mod object;
pub mod orphan;
mod refusal;
mod resource;
pub mod sent;

pub use deletion::Deletion;
pub use digest::fingerprint;
pub use field::{Field, Path};
pub use name::{ClusterName, HostName, Tenancy};
pub use object::{Key, Meta, Object, Owner, Strings};
pub use refusal::Refusal;
pub use resource::{Naming, Resource, Side};
