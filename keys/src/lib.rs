//! Issues every certificate of podsyncer's. This crate is internal.
//!
//! The keys of a control plane that the chart installs live in three Secrets that Helm does not
//! manage, so no rendering holds a key and no rollback brings one back. The chart's hook creates
//! them, the syncer renews them, and `podsyncer revoke` replaces some. All three do that through
//! [`Store::renew`]. Everything but the store is free of I/O.

mod authority;
mod certificate;
mod credentials;
mod error;
mod kubeconfig;
mod migrate;
mod people;
mod serving;
mod spec;
mod store;
#[cfg(test)]
mod tests;

pub use authority::Authority;
pub use certificate::{KeyPair, Subject, certificates, covers, expiry};
pub use credentials::{READ_AT_START, RESERVED_USERS, SETUP_KUBECONFIG, SYNCER, serving};
pub use error::Error;
pub use kubeconfig::{Kubeconfig, User};
pub use people::{Grant, MAX_PEOPLE, People, Person, without_former_people};
pub use serving::Bundle;
pub use spec::Spec;
pub use store::{Change, Renewal, Store, files};

/// A Secret's data. Every value is text.
pub type Files = std::collections::BTreeMap<String, String>;
