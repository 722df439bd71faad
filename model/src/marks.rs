//! Every label, annotation, condition and finalizer of podsyncer's. They are the stored format:
//! what a release wrote under one of these keys, every later release reads.

mod keys;
mod relation;

pub use self::keys::*;
pub use self::relation::*;
