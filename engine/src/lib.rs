//! A controller runtime for two clusters. It names no synced kind. This crate is internal, and
//! makes no promise of a stable Rust API.
//!
//! A controller's constructor asks a [`Builder`] for its watches and subscribes to them. Changes
//! become keys on one queue, and the [`Engine`] calls [`Controller::reconcile`] for each key once
//! that controller's caches are loaded.

mod api;
mod builder;
pub mod cache;
pub mod clock;
pub mod cluster;
mod controller;
mod discovery;
mod error;
mod events;
mod health;
mod identity;
mod index;
mod keyed_mutex;
pub mod lease;
mod memo;
mod memory;
mod metrics;
pub mod mirror;
mod queue;
mod ref_counts;
pub mod retry;
mod scope;
mod siblings;
mod signal;
mod wire;
mod worker;

pub use api::{Api, ClusterSide, Host, Parts, Virtual};
pub use builder::Builder;
pub use controller::{Controller, Handle, Queue, QueueKey, Reconcile, Shared};
pub use discovery::{Discovery, Server};
pub use error::{ClusterChanged, Error};
pub use events::Recorder;
pub use health::{Health, Part};
pub use identity::Identity;
pub use index::Index;
pub use memo::{Grace, Memo};
pub use memory::{Memory, Shortage};
pub use metrics::Metrics;
pub use queue::Priority;
pub use ref_counts::RefCounts;
pub use worker::Engine;

type Boxed<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;
