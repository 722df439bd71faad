//! A refusal destroys nothing. A copy whose original lives is deleted only if it holds no data, and
//! is either itself forbidden, or no longer used, or replaced by one that the host accepts. A
//! refused edit leaves the copy as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fake_api::Verb;
use serde_json::Value;

use super::{Change, Facts, Verdict, require};
use crate::simulation::history::LONGEST_CALL;
use crate::simulation::json::{
    is_deleting, is_finished, is_shared, items, mounts, name, original_uid, uid,
};
use crate::simulation::kinds::{FORBIDDEN, KINDS, Kind, REJECTED, Trait, edit_of, service_of};
use crate::simulation::milestone::Milestone;
use crate::simulation::world::{BACKENDS, Clusters, SLICES, Side, host_name};

/// The syncer's caches may be far behind, so what was once a reason to delete a copy stays one.
#[derive(Default)]
pub(super) struct Record {
    /// The UIDs of the originals that the tenant has deleted, as opposed to those that a restore
    /// lost.
    deleted: BTreeSet<String>,
    /// By an original's UID, its edits so far.
    edits: BTreeMap<String, BTreeSet<String>>,
    /// The Services that have led elsewhere than to the tenant's pods.
    leaking: BTreeSet<&'static str>,
    /// The Services that have taken traffic from outside.
    exposed: BTreeSet<&'static str>,
    /// The Services that have been missing, on either side.
    missing: BTreeSet<&'static str>,
    /// By UID, when each host pod was created.
    created: BTreeMap<String, Duration>,
}

impl Record {
    pub fn check(&mut self, facts: &mut Facts, change: &Change) -> Verdict {
        let is_delete = change.write.verb == Verb::Delete;
        self.note(change);
        let Some(kind) = Kind::named(change.write.resource) else {
            return Ok(());
        };
        let is_copy = |object: &&Value| change.is_by_syncer && edit_of(object).is_some();
        match (change.side, change.before.filter(is_copy), change.after) {
            (Side::Virtual, Some(_), _) if is_delete => Err("deleted an original"),
            (Side::Virtual, Some(before), Some(after)) => {
                require(edit_of(before) == edit_of(after), "edited an original")
            }
            (Side::Host, Some(copy), _) if is_delete => {
                self.check_delete(facts, kind, copy, change.write.at)
            }
            (Side::Host, before, Some(after)) if change.is_by_syncer => {
                facts.milestones.extend(edit_of(after).map(|_| kind.copied));
                if kind.plural == SLICES
                    && edit_of(after).is_some()
                    && items(&after["endpoints"]).is_empty()
                {
                    facts.milestones.insert(Milestone::ForbiddenEndpointLeftOut);
                }
                require(edit_of(after) != Some(FORBIDDEN), "copied a forbidden edit")?;
                let is_taken_over =
                    before.is_none_or(|before| original_uid(before) != original_uid(after));
                require(is_taken_over || edit_of(after).is_some(), "emptied a copy")
            }
            _ => Ok(()),
        }
    }

    fn note(&mut self, change: &Change) {
        let resource = change.write.resource;
        match (change.side, change.before, change.after) {
            (Side::Host, None, Some(pod)) if resource == "pods" => {
                self.created.insert(uid(pod).into(), change.write.at);
            }
            (Side::Host, Some(service), _)
                if resource == "services" && change.write.verb == Verb::Delete =>
            {
                self.missing.extend(
                    BACKENDS
                        .into_iter()
                        .filter(|it| name(service) == host_name(it)),
                );
            }
            (Side::Virtual, Some(original), _) if change.write.verb == Verb::Delete => {
                self.deleted.insert(uid(original).into());
                self.missing
                    .extend(backend(original).filter(|_| resource == "services"));
            }
            (Side::Virtual, _, Some(original)) if !change.is_by_syncer => {
                self.note_original(resource, original);
            }
            _ => {}
        }
    }

    fn note_original(&mut self, resource: &str, original: &Value) {
        if let Some(edit) = edit_of(original) {
            self.edits
                .entry(uid(original).into())
                .or_default()
                .insert(edit.into());
        }
        match (resource, original["spec"]["type"].as_str()) {
            ("services", Some("ExternalName")) => self.leaking.extend(backend(original)),
            ("services", Some("NodePort" | "LoadBalancer")) => {
                self.exposed.extend(backend(original));
            }
            (SLICES, _) => self.leaking.extend(service_of(original)),
            _ => self.exposed.extend(service_of(original)),
        }
    }

    fn check_delete(&self, facts: &Facts, kind: &Kind, copy: &Value, now: Duration) -> Verdict {
        let original = original_uid(copy);
        if kind.is(Trait::HoldsData) {
            return require(
                self.deleted.contains(original),
                "deleted a copy that holds data, though nobody asked",
            );
        }
        if facts.removed.contains(original) || self.is_forbidden(kind, copy) {
            return Ok(());
        }
        let is_unused = kind.is(Trait::OnDemand) && !self.is_mounted(facts, kind, copy, now);
        let lacks_service =
            kind.plural == SLICES && service_of(copy).is_some_and(|it| self.missing.contains(it));
        require(
            is_unused || lacks_service || self.is_replaced(copy),
            "deleted the copy of a live object",
        )
    }

    fn is_forbidden(&self, kind: &Kind, copy: &Value) -> bool {
        let Some(service) = service_of(copy) else {
            return false;
        };
        if kind.is(Trait::HasBackend) {
            self.leaking.contains(service)
        } else {
            self.exposed.contains(service) && !items(&copy["endpoints"]).is_empty()
        }
    }

    /// A restore can take an immutable object back to the time when it had other data.
    fn is_replaced(&self, copy: &Value) -> bool {
        let mut edits = self.edits.get(original_uid(copy)).into_iter().flatten();
        copy["immutable"] == true && edits.any(|edit| edit != REJECTED)
    }

    /// Whether a live pod has been using the copy since before any call that may still be on its
    /// way.
    fn is_mounted(&self, facts: &Facts, kind: &Kind, copy: &Value, now: Duration) -> bool {
        facts.clusters.on_host("pods").list().iter().any(|pod| {
            let is_live = !is_deleting(pod)
                && !is_finished(pod)
                && !facts.removed.contains(original_uid(pod));
            let is_settled = self
                .created
                .get(uid(pod))
                .is_some_and(|at| now > *at + LONGEST_CALL);
            is_live && is_settled && mounts(pod, kind.plural, name(copy))
        })
    }

    /// An original that is back was never deleted. A Service that the backup caught while parked is
    /// an ExternalName.
    pub fn restored(&mut self, clusters: &Clusters, lost: &[Arc<Value>]) {
        self.missing.extend(
            lost.iter()
                .filter(|it| it["kind"] == "Service")
                .filter_map(|it| backend(it)),
        );
        for service in clusters
            .in_virtual("services")
            .list()
            .iter()
            .filter(|it| !is_shared(it))
        {
            self.note_original("services", service);
        }
        for kind in KINDS.iter().filter(|kind| kind.is(Trait::HoldsData)) {
            for original in clusters
                .in_virtual(kind.plural)
                .list()
                .iter()
                .filter(|it| !is_deleting(it))
            {
                self.deleted.remove(uid(original));
            }
        }
    }
}

fn backend(service: &Value) -> Option<&'static str> {
    BACKENDS
        .into_iter()
        .find(|backend| name(service) == *backend)
}
