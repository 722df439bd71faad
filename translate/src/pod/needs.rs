//! The record, on a host object, of virtual objects that it uses though no virtual pod's spec may
//! say so: what the helper mounts, and all that a checkpoint or its stand-in refers to. They stay
//! on the host while it is there.

use crate::{Meta, Resource, marks, resources};

/// Adds to the record. A claim needs none, since it stays whether it is used or not.
pub(crate) fn record<'a>(host: &mut Meta, needs: impl IntoIterator<Item = (Resource, &'a str)>) {
    let mut all: Vec<String> = marks::listed(host, marks::NEEDS)
        .map(str::to_owned)
        .collect();
    // A reference is any text, but no object has a comma in its name.
    let needs = needs
        .into_iter()
        .filter(|(kind, name)| *kind != resources::CLAIM && !name.contains(','));
    all.extend(needs.map(|(kind, name)| format!("{kind}/{name}")));
    all.sort();
    all.dedup();
    if !all.is_empty() {
        host.annotate(marks::NEEDS, all.join(","));
    }
}

/// What is on record.
pub fn listed(host: &Meta) -> impl Iterator<Item = (Resource, &str)> {
    marks::listed(host, marks::NEEDS).filter_map(|need| match need.split_once('/')? {
        ("ConfigMap", name) => Some((resources::CONFIG_MAP, name)),
        ("Secret", name) => Some((resources::SECRET, name)),
        _ => None,
    })
}
