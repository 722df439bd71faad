//! The control plane's store, when a tenant fills it.

pub fn tests() -> Vec<crate::runner::Test> {
    Vec::new()
}
