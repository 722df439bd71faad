//! All that generic code needs to know of a kind, and the one decision that every copy shares.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::diff::Diff;
use crate::json::{Json, same};
use crate::marks::{self, Relation};
use crate::orphan::Orphans;
use crate::sent::{self, Sent};
use crate::{Deletion, Meta, Object, Resource, Side, Tenancy};

/// The verbs that a watch needs.
pub const READ: &str = "get list watch";
/// The verbs that keeping copies needs.
pub const MANAGE: &str = "get list watch create patch delete";

/// Which way a kind's objects go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the virtual cluster to the host.
    Down,
    /// From the host to the virtual cluster.
    Up,
    /// Neither: they are only read in the virtual cluster.
    Read,
}

/// A permission: an RBAC rule for one resource or subresource on one side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    /// The side.
    pub side: Side,
    /// The resource.
    pub resource: Resource,
    /// The subresource, or `""`.
    pub subresource: &'static str,
    /// The verbs, with spaces between.
    pub verbs: &'static str,
}

impl Rule {
    /// A rule of the Role on the host.
    pub const fn on_host(
        resource: Resource,
        subresource: &'static str,
        verbs: &'static str,
    ) -> Self {
        Self {
            side: Side::Host,
            resource,
            subresource,
            verbs,
        }
    }

    /// A rule of the ClusterRole in the virtual cluster.
    pub const fn in_virtual(
        resource: Resource,
        subresource: &'static str,
        verbs: &'static str,
    ) -> Self {
        Self {
            side: Side::Virtual,
            resource,
            subresource,
            verbs,
        }
    }

    /// The resource as RBAC writes it, such as `pods/log`.
    pub fn path(&self) -> String {
        format!("{}/{}", self.resource.plural, self.subresource)
            .trim_end_matches('/')
            .to_owned()
    }
}

/// One kind that podsyncer syncs.
pub struct Descriptor {
    /// The resource.
    pub resource: Resource,
    /// Which way its objects go.
    pub direction: Direction,
    /// When it is copied, as the manual says it.
    pub summary: &'static str,
    /// The fields that follow the original after creation, as `field` or `spec/field`.
    pub fields: &'static [&'static str],
    /// The fields of a copy's status that are copied to its original.
    pub status_fields: &'static [&'static str],
    /// Whether the copy can't take a change as a patch.
    pub needs_replacing: fn(&Update) -> bool,
    /// What happens to a copy whose original is missing.
    pub orphans: Orphans,
    /// The permissions that it needs besides those that follow from the rest.
    pub extra_rules: &'static [Rule],
    /// Checks the types of an object's fields, as an API server would.
    pub check: fn(&Value) -> Result<(), String>,
}

/// A change to a copy that exists.
pub struct Update<'a> {
    /// The copy as it should be.
    pub wanted: &'a Object,
    /// The copy as it is.
    pub found: &'a Object,
    /// What that is to the original.
    pub relation: Relation,
    /// What differs.
    pub diff: &'a Diff,
}

impl Update<'_> {
    /// Whether it changes the field at this JSON pointer.
    pub fn changes(&self, pointer: &str) -> bool {
        self.diff.pointers().any(|changed| changed == pointer)
    }
}

/// What to do with a copy.
#[derive(Debug, PartialEq)]
pub enum CopyStep {
    /// It is as it should be.
    Settled,
    /// It is missing.
    Create,
    /// It differs in ways that a patch can mend.
    Patch(Diff),
    /// It has no original, or can't be patched to match. Confirm by a live read before acting.
    Delete(Deletion),
    /// It is being deleted, and holds the name until then.
    Wait,
    /// The name is taken by an object that is not ours.
    Foreign,
}

impl Descriptor {
    /// A kind whose objects are typed as `K`, with no field that follows its original and no extra
    /// permission.
    pub const fn new<K: DeserializeOwned>(
        resource: Resource,
        direction: Direction,
        summary: &'static str,
    ) -> Self {
        Self {
            resource,
            direction,
            summary,
            fields: &[],
            status_fields: &[],
            needs_replacing: |_| false,
            orphans: Orphans::Delete,
            extra_rules: &[],
            check: |value| {
                serde_path_to_error::deserialize::<_, K>(value)
                    .map(drop)
                    .map_err(|error| error.to_string())
            },
        }
    }

    /// Whether deleting a copy destroys a tenant's data.
    pub fn holds_data(&self) -> bool {
        self.orphans == Orphans::Keep
    }

    /// Every permission that the kind needs.
    pub fn rules(&self) -> impl Iterator<Item = Rule> {
        let down = self.direction == Direction::Down;
        let up = self.direction == Direction::Up;
        let implied = [
            (down, Rule::on_host(self.resource, "", MANAGE)),
            (down, Rule::in_virtual(self.resource, "", READ)),
            (up, Rule::in_virtual(self.resource, "", MANAGE)),
            (
                !self.status_fields.is_empty(),
                Rule::in_virtual(self.resource, "status", "patch"),
            ),
        ];
        let implied = implied
            .into_iter()
            .filter_map(|(applies, rule)| applies.then_some(rule));
        implied.chain(self.extra_rules.iter().copied())
    }

    /// Decides the next step for the copy `found`. In the virtual cluster anyone can write our
    /// marks, so there the caller decides what is ours.
    pub fn plan(
        &self,
        tenancy: &Tenancy,
        wanted: Option<&Object>,
        found: Option<&Object>,
    ) -> CopyStep {
        let is_down = self.direction == Direction::Down;
        let uid = wanted
            .and_then(|wanted| marks::original_uid(&wanted.metadata))
            .unwrap_or_default();
        let relation = |found: &Object| marks::relation(tenancy, &found.metadata, uid);
        let is_ours = |found: &Object| !is_down || relation(found) != Relation::Foreign;
        match (wanted, found) {
            (None, Some(found))
                if is_ours(found) && !self.holds_data() && !found.metadata.is_deleting() =>
            {
                // A new original may adopt the copy while the delete is on its way.
                CopyStep::Delete(Deletion::if_unchanged(
                    &found.metadata,
                    "its original is gone, or needs no copy",
                ))
            }
            (None, _) => CopyStep::Settled,
            (Some(_), None) => CopyStep::Create,
            (Some(_), Some(found)) if !is_ours(found) => CopyStep::Foreign,
            (Some(_), Some(found)) if is_down && found.metadata.is_deleting() => CopyStep::Wait,
            (Some(wanted), Some(found)) => {
                let diff = self.diff(wanted, found);
                let diff = if is_down {
                    diff.without_kept(&found.metadata)
                } else {
                    diff
                };
                if (self.needs_replacing)(&Update {
                    wanted,
                    found,
                    relation: relation(found),
                    diff: &diff,
                }) {
                    CopyStep::Delete(Deletion::if_unchanged(
                        &found.metadata,
                        "its original's change can't be made in place",
                    ))
                } else if diff.is_empty() {
                    CopyStep::Settled
                } else {
                    CopyStep::Patch(diff)
                }
            }
        }
    }

    /// The merge patch that records what the host overrode in its `reply` to a write; see
    /// [`crate::diff`].
    pub fn host_overrides(
        &self,
        wanted: &Object,
        sent: Option<&Diff>,
        reply: &Object,
    ) -> Option<Value> {
        (self.direction == Direction::Down).then(|| {
            self.diff(wanted, reply)
                .record_overrides(sent, &reply.metadata)
        })?
    }

    /// The merge patch that gives an original this status, limited to [`Self::status_fields`].
    pub fn status_patch(&self, original: &Object, status: &Value) -> Option<Value> {
        let differing = self
            .status_fields
            .iter()
            .filter(|field| !same(&status[field], &original.status[field]));
        let changes: Value = differing
            .map(|field| (*field, status[field].clone()))
            .collect();
        (!changes.is_blank())
            .then(|| json!({"metadata": {"uid": original.metadata.uid}, "status": changes}))
    }

    /// The object that creates the copy `wanted`.
    pub fn to_create(&self, wanted: &Object) -> Object {
        Object {
            metadata: self.metadata(wanted),
            ..wanted.clone()
        }
    }

    /// A copy without what the host has added to its fields.
    pub fn as_sent(&self, found: &Object) -> Object {
        let sent = Sent::of(&found.metadata);
        let mut copy = found.clone();
        for field in self.fields {
            copy.put(field, sent.part(field, found.at(field)));
        }
        copy
    }

    /// The change to a copy, without what the host has added to the fields that a server found
    /// `invalid`. Those are written as its validation writes them, such as
    /// `spec.ports[0].nodePort`.
    pub fn without_additions(&self, wanted: &Object, found: &Object, invalid: &[&str]) -> Diff {
        self.diff_with(wanted, found, |field, merged| {
            for path in invalid.iter().filter(|path| !path.is_empty()) {
                let mut steps = path.split('[').next().unwrap_or_default().split('.');
                if field
                    .split('/')
                    .all(|step| steps.next().is_none_or(|it| it.eq_ignore_ascii_case(step)))
                {
                    reset(merged, wanted.at(field), steps);
                }
            }
        })
        .without_kept(&found.metadata)
    }

    /// A copy of the tenant's object records what was sent. podsyncer's own objects are its alone.
    fn metadata(&self, wanted: &Object) -> Meta {
        let mut metadata = wanted.metadata.clone();
        if self.direction == Direction::Down
            && marks::original_uid(&metadata).is_some()
            && !self.fields.is_empty()
        {
            sent::record(self.fields, wanted, &mut metadata);
        }
        metadata
    }

    fn diff(&self, wanted: &Object, found: &Object) -> Diff {
        self.diff_with(wanted, found, |_, _| {})
    }

    fn diff_with(&self, wanted: &Object, found: &Object, edit: impl Fn(&str, &mut Value)) -> Diff {
        let mut diff = Diff::metadata(&self.metadata(wanted), &found.metadata);
        // In the virtual cluster, the tenant could write that record.
        let sent = if self.direction == Direction::Down {
            Sent::of(&found.metadata)
        } else {
            Sent::default()
        };
        for field in self.fields {
            let there = found.at(field);
            let mut merged = sent.merge(field, wanted.at(field), there);
            edit(field, &mut merged);
            diff.compare(format_args!("/{field}"), &merged, there);
        }
        diff
    }
}

/// Makes the value at the end of these steps what is `wanted` there.
fn reset<'a>(merged: &mut Value, wanted: &Value, mut steps: impl Iterator<Item = &'a str>) {
    let Some(step) = steps.next() else {
        return merged.clone_from(wanted);
    };
    if let Some(inner) = merged.lookup_mut(step) {
        reset(inner, &wanted[step], steps);
        if inner.is_null() {
            merged.remove(step);
        }
    }
}
