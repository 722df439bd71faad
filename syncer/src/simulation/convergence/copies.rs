//! Each copy shows its original's last edit. If that was refused, the tenant has been told.

use std::collections::BTreeSet;

use fake_api::Api;
use serde_json::{Value, json};

use super::is_rejected;
use crate::simulation::host::policy::REJECTION;
use crate::simulation::json::{
    is_deleting, is_finished, items, mark, mounts, name, original_uid, text, uid,
};
use crate::simulation::kinds::{FORBIDDEN, Kind, NAME, REJECTED, Trait, edit_of, service_of};
use crate::simulation::milestone::Milestone;
use crate::simulation::world::{CLAIMS, Clusters, SLICES, host_name};

pub(super) fn check(
    clusters: &Clusters,
    kind: &Kind,
    milestones: &mut BTreeSet<Milestone>,
) -> Result<(), String> {
    let original = clusters.in_virtual(kind.plural).get(NAME);
    let found = clusters.on_host(kind.plural).get(&host_name(NAME));
    let verdict = match (original.as_deref(), found.as_deref()) {
        (None, None) => Ok(()),
        (None, Some(copy)) if kind.is(Trait::HoldsData) && mark(copy, "kept").is_some() => Ok(()),
        (None, Some(_)) => Err("a copy is neither wanted nor kept"),
        (Some(original), found) => check_pair(clusters, kind, original, found, milestones),
    };
    verdict.map_err(|fault| format!("{fault}: {} against {}", json!(original), json!(found)))
}

fn check_pair(
    clusters: &Clusters,
    kind: &Kind,
    original: &Value,
    found: Option<&Value>,
    milestones: &mut BTreeSet<Milestone>,
) -> Result<(), &'static str> {
    if is_deleting(original) {
        return Err("a deletion is held up");
    }
    let copy = found.filter(|copy| original_uid(copy) == uid(original));
    if kind.is(Trait::HasBackend)
        && found.is_some_and(|copy| leaks(|it| clusters.on_host(it), host_name, copy))
    {
        return Err("a forbidden copy is still there");
    }
    if found.is_none() && !needs_copy(clusters, kind, original) {
        return Ok(());
    }
    let warnings = clusters.warnings_about(original);
    let is_told_of_policy = warnings
        .iter()
        .any(|event| !text(&event["reason"]).starts_with("Host"));
    if copy.is_none() && lacks_source(clusters, original, found) {
        return if is_told_of_policy {
            Ok(())
        } else {
            Err("the tenant was not told why there is no snapshot")
        };
    }
    let is_told_of_host = warnings
        .iter()
        .any(|event| text(&event["message"]).contains(REJECTION));
    let (is_told, milestone) = match edit_of(original) {
        // The Secret goes first.
        _ if names_secret(original) && is_rejected(clusters, "secrets") && is_told_of_host => {
            (true, None)
        }
        _ if kind.is(Trait::HasBackend)
            && leaks(|it| clusters.in_virtual(it), str::to_owned, original) =>
        {
            (is_told_of_policy, None)
        }
        Some(FORBIDDEN) => (
            is_told_of_policy,
            Some(Milestone::CopyOutlivedForbiddenEdit),
        ),
        Some(REJECTED) => (is_told_of_host, Some(Milestone::CopyOutlivedHostRefusal)),
        _ => {
            return copy
                .filter(|copy| agree(original, copy))
                .map(drop)
                .ok_or("the sides differ");
        }
    };
    milestones.extend(milestone.filter(|_| copy.is_some()));
    if is_told {
        Ok(())
    } else {
        Err("the tenant was not told of a refusal")
    }
}

fn names_secret(original: &Value) -> bool {
    original["spec"]["tls"].is_array() || original["spec"]["passwordSecret"].is_string()
}

fn agree(original: &Value, copy: &Value) -> bool {
    edit_of(original) == edit_of(copy)
        && service_of(original) == service_of(copy)
        && original["metadata"]["labels"]["x"] == copy["metadata"]["labels"]["x"]
        && original["immutable"] == copy["immutable"]
        && original["addressType"] == copy["addressType"]
        && ["loadBalancer", "readyToUse"]
            .iter()
            .all(|field| original["status"][field] == copy["status"][field])
}

fn needs_copy(clusters: &Clusters, kind: &Kind, original: &Value) -> bool {
    if kind.is(Trait::OnDemand) {
        let pods = clusters.on_host("pods").list();
        pods.iter()
            .any(|pod| !is_finished(pod) && mounts(pod, kind.plural, &host_name(NAME)))
    } else {
        kind.plural != SLICES
            || service_of(original)
                .is_some_and(|it| clusters.on_host("services").get(&host_name(it)).is_some())
    }
}

/// Whether an Ingress or a route leads elsewhere than to the tenant's pods, given its side's
/// objects and names.
fn leaks<'a>(
    side: impl Fn(&'static str) -> Api<'a>,
    name_there: fn(&str) -> String,
    object: &Value,
) -> bool {
    let backend = service_of(object);
    let service = backend.and_then(|name| side("services").get(&name_there(name)));
    let slice = side(SLICES).get(&name_there(NAME));
    service.is_some_and(|service| service["spec"]["type"] == "ExternalName")
        || slice.is_some_and(|slice| {
            service_of(&slice) == backend && !items(&slice["endpoints"]).is_empty()
        })
}

/// A snapshot is taken once, of a claim that exists, and never over an earlier one.
fn lacks_source(clusters: &Clusters, original: &Value, found: Option<&Value>) -> bool {
    let Some(claim) = original["spec"]["source"]["persistentVolumeClaimName"].as_str() else {
        return false;
    };
    let claims = clusters.in_virtual(CLAIMS).list();
    let has_claim = claims
        .iter()
        .any(|it| name(it) == claim && clusters.copy_of(CLAIMS, it).is_some());
    !has_claim || found.is_some() || !original["status"]["creationTime"].is_null()
}
