//! Which objects a cache holds, and how much of each.

use std::marker::PhantomData;

use model::{Object, Resource};

use super::Retention;

/// A description of a cache. Controllers that ask for the same objects share one, as the first of
/// them described it.
#[expect(
    clippy::struct_excessive_bools,
    reason = "they are independent choices"
)]
pub struct Watch<S> {
    /// The resource.
    pub resource: Resource,
    /// Only the objects that have this virtual cluster's label.
    pub only_ours: bool,
    /// In the virtual cluster, only this namespace unless it is empty.
    pub namespace: &'static str,
    /// A label selector, or `""`.
    pub labels: &'static str,
    /// A field selector, or `""`.
    pub fields: &'static str,
    /// How much of each object is kept.
    pub retention: Retention,
    /// How many parsed copies of every object a controller holds at once, if one decides on all of
    /// them together.
    pub parsed_copies: usize,
    /// Whether controllers can do without permission to list them.
    pub optional: bool,
    /// Whether podsyncer defines the resource itself, so that a server may lack it at first.
    pub is_installed_by_us: bool,
    /// Whether this cache checks, for all those of its server, that the watches have not gone
    /// silent, and that the resource version has not gone back.
    pub is_sentinel: bool,
    /// Tells an object that no longer counts against a limit on its resource.
    pub is_spent: Option<fn(&Object) -> bool>,
    /// The side.
    pub side: PhantomData<S>,
}

impl<S> Watch<S> {
    /// All of every object of a resource. On the host, that means those in the host namespace.
    pub const fn all(resource: Resource) -> Self {
        Self {
            resource,
            only_ours: false,
            namespace: "",
            labels: "",
            fields: "",
            retention: Retention::Whole,
            parsed_copies: 0,
            optional: false,
            is_installed_by_us: false,
            is_sentinel: false,
            is_spent: None,
            side: PhantomData,
        }
    }

    /// All of every object that podsyncer made.
    pub const fn ours(resource: Resource) -> Self {
        Self {
            only_ours: true,
            ..Self::all(resource)
        }
    }

    pub(super) fn has_selectors(&self) -> bool {
        !(self.labels.is_empty() && self.fields.is_empty())
    }

    pub(crate) fn chooses_same(&self, other: &Self) -> bool {
        let objects = |it: &Self| {
            (
                it.resource,
                it.only_ours,
                it.namespace,
                it.labels,
                it.fields,
            )
        };
        objects(self) == objects(other)
    }
}
