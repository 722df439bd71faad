//! What must hold once the faults are over and the writes have stopped: each side shows what the
//! other has.

mod copies;
mod shares;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::host::additions;
use super::json::{
    claim_of, is_asleep, is_deleting, is_finished, is_forbidden, is_foreign, is_rerun, items, mark,
    mounts, name, original_uid, phase, text, uid, volume_of,
};
use super::kinds::{KINDS, Kind, NAME, REJECTED, Trait, edit_of, service_of};
use super::milestone::Milestone;
use super::scenario::{Feature, Scenario};
use super::world::{CLAIMS, Clusters, GATEWAY, IDENTITY, PAIRING, VOLUMES};

/// Whether a virtual object and its copy, if it has one, are as they should be.
type Agreement = fn(&Clusters, &Value, Option<&Value>) -> bool;

pub fn check(
    clusters: &Clusters,
    scenario: &Scenario,
    milestones: &mut BTreeSet<Milestone>,
) -> Result<(), String> {
    let kinds: [(&str, Agreement); 3] = [
        ("pods", pods_agree),
        (CLAIMS, claims_agree),
        ("services", services_agree),
    ];
    for (plural, agree) in kinds {
        for original in clusters
            .in_virtual(plural)
            .list()
            .iter()
            .filter(|original| !is_foreign(original))
        {
            let copy = clusters.copy_of(plural, original);
            if !agree(clusters, original, copy.as_deref()) {
                return Err(format!(
                    "the sides differ: {original} against {}",
                    json!(copy)
                ));
            }
        }
        for copy in clusters
            .on_host(plural)
            .list()
            .iter()
            .filter(|copy| !original_uid(copy).is_empty())
        {
            // The host may have scheduled a pod just as its claim was deleted. That pod holds the
            // host claim up.
            let is_held_up = plural == CLAIMS && is_deleting(copy);
            if !is_held_up
                && clusters.original_of(plural, copy).is_some() == mark(copy, "kept").is_some()
            {
                return Err(format!(
                    "a host object is neither a copy nor kept data, or is both: {copy}"
                ));
            }
        }
    }
    Kind::used_in(scenario).try_for_each(|kind| copies::check(clusters, kind, milestones))?;
    shares::check(clusters)?;
    if scenario.has(Feature::Routes)
        && clusters
            .virtual_cluster
            .api("gateways", "default")
            .get(GATEWAY)
            .is_none()
    {
        return Err("the host's Gateway is not shown".into());
    }
    check_checkpoints(clusters)?;
    let records = [
        clusters.on_host("configmaps").get(IDENTITY),
        clusters
            .virtual_cluster
            .api("leases", "kube-system")
            .get(PAIRING),
    ];
    if records.contains(&None) {
        Err("a record of the pairing is missing".into())
    } else {
        Ok(())
    }
}

/// Whether the host refuses the last edit of the tenant's object of a resource.
fn is_rejected(clusters: &Clusters, plural: &str) -> bool {
    clusters
        .in_virtual(plural)
        .get(NAME)
        .is_some_and(|object| edit_of(&object) == Some(REJECTED))
}

fn pods_agree(clusters: &Clusters, pod: &Value, copy: Option<&Value>) -> bool {
    let has_data = |claim: &Value| {
        !is_deleting(claim)
            && clusters
                .copy_of(CLAIMS, claim)
                .is_some_and(|it| !is_deleting(&it))
    };
    let lacks_claim = claim_of(pod).is_some_and(|name| {
        !clusters
            .in_virtual(CLAIMS)
            .get(name)
            .is_some_and(|it| has_data(&it))
    });
    let lacks_config = ["secrets", "configmaps"]
        .iter()
        .any(|it| mounts(pod, it, NAME) && is_rejected(clusters, it));
    let is_waiting = (phase(pod) == "Pending" || is_asleep(pod)) && (lacks_claim || lacks_config);
    if is_deleting(pod) {
        return false;
    }
    if is_forbidden(pod) {
        return is_waiting || pod["status"]["reason"] == "PolicyRefused";
    }
    let Some(copy) = copy else {
        return is_finished(pod) || is_waiting;
    };
    if copy["spec"]["nodeName"].is_null() {
        return is_waiting;
    }
    let labels = |pod: &Value| {
        let mut labels = pod["metadata"]["labels"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        labels.retain(|key, _| !key.starts_with("podsyncer.dev/") && key != additions::KEY);
        labels
    };
    let is_listed = |list: &Value, container: &Value| {
        items(list).iter().any(|it| it["name"] == container["name"])
    };
    let has_started = |container: &Value| {
        is_listed(&pod["status"]["ephemeralContainerStatuses"], container)
            || (is_finished(pod) && is_listed(&copy["spec"]["ephemeralContainers"], container))
    };
    let may_have_moved = is_rerun(copy) && (is_finished(copy) || has_control_plane(clusters));
    phase(pod) == phase(copy)
        && labels(pod) == labels(copy)
        && mark(copy, "stand-in").is_none()
        && items(&copy["metadata"]["ownerReferences"]).len() == 2
        && items(&pod["spec"]["ephemeralContainers"])
            .iter()
            .all(has_started)
        && !is_asleep(pod)
        && (pod["spec"]["nodeName"] == copy["spec"]["nodeName"] || may_have_moved)
}

/// Only then can the tenant sleep, after which a pod may wake on another node.
fn has_control_plane(clusters: &Clusters) -> bool {
    !clusters.on_host("statefulsets").list().is_empty()
}

fn check_checkpoints(clusters: &Clusters) -> Result<(), String> {
    let pods = clusters.in_virtual("pods").list();
    let secrets = clusters.on_host("secrets").list();
    let running = pods
        .iter()
        .filter(|pod| mark(pod, "checkpoint") == Some("true") && phase(pod) == "Running");
    // One that can't wake yet still shows that phase, and has a checkpoint only if it got one
    // before it slept.
    let (running, waking): (Vec<_>, Vec<_>) =
        running.partition(|pod| clusters.copy_of("pods", pod).is_some());
    let checkpoints = secrets
        .iter()
        .filter(|secret| name(secret).contains(".checkpoint-"));
    let mut due: Vec<&str> = running.iter().map(|pod| uid(pod)).collect();
    let mut saved: Vec<&str> = checkpoints.map(|secret| original_uid(secret)).collect();
    saved.retain(|saved| waking.iter().all(|pod| uid(pod) != *saved));
    due.sort_unstable();
    saved.sort_unstable();
    if due == saved {
        Ok(())
    } else {
        Err(format!(
            "the pods {due:?} should have a checkpoint, and {saved:?} have one"
        ))
    }
}

fn claims_agree(clusters: &Clusters, claim: &Value, copy: Option<&Value>) -> bool {
    // Only a pod that uses it holds its deletion up.
    if is_deleting(claim) {
        return true;
    }
    let volume = clusters
        .in_virtual(VOLUMES)
        .get(text(&claim["spec"]["volumeName"]));
    match copy {
        // It is lost, and a pod still holds it on the host.
        Some(copy) if is_deleting(copy) => true,
        Some(copy) => {
            let is_bound = |volume: &Value| {
                phase(volume) == "Bound" && volume["spec"]["claimRef"]["uid"] == uid(claim)
            };
            phase(claim) == "Bound"
                && volume.is_some_and(|it| is_bound(&it) && name(&it) == volume_of(copy))
        }
        None => waits_for_the_tenant(clusters, claim, volume.as_deref()),
    }
}

/// A claim goes without data if that is lost, if it names a volume that is not to be had, if it
/// must first say what becomes of kept data, or if a pod still holds up the deletion of its
/// predecessor on the host.
fn waits_for_the_tenant(clusters: &Clusters, claim: &Value, volume: Option<&Value>) -> bool {
    let on_host = clusters.on_host(CLAIMS).list();
    let named = text(&claim["spec"]["volumeName"]);
    let is_undecided = |it: &Value| {
        mark(it, "name") == Some(name(claim)) && mark(it, "kept") == Some("deletion_not_seen")
    };
    let must_choose =
        mark(claim, "kept-data").is_none() && on_host.iter().any(|it| is_undecided(it));
    let data = on_host.iter().find(|it| volume_of(it) == named);
    let is_to_be_had = match data {
        Some(data) => {
            mark(data, "kept").is_some()
                && volume.is_some_and(|it| it["spec"]["claimRef"].is_null())
        }
        None => named.is_empty() || named == format!("pvc-{}", uid(claim)),
    };
    let has_predecessor = on_host
        .iter()
        .any(|it| mark(it, "name") == Some(name(claim)) && is_deleting(it));
    let is_lost = mark(claim, "start-empty").is_none()
        && clusters
            .warnings_about(claim)
            .iter()
            .any(|event| event["reason"] == "ClaimLost");
    is_lost || !is_to_be_had || (data.is_none() && must_choose) || has_predecessor
}

/// Such a Service is kept from becoming an ExternalName on the host.
fn is_backend(clusters: &Clusters, service: &Value) -> bool {
    let kinds = KINDS.iter().filter(|kind| kind.is(Trait::HasBackend));
    kinds
        .flat_map(|kind| clusters.on_host(kind.plural).list())
        .any(|copy| service_of(&copy) == Some(name(service)))
}

fn services_agree(clusters: &Clusters, service: &Value, copy: Option<&Value>) -> bool {
    if service["spec"]["type"] == "ExternalName" && mark(service, "restore-spec").is_none() {
        let is_told = items(&service["status"]["conditions"])
            .iter()
            .any(|it| it["reason"] == "PolicyRefused");
        return (is_told && is_backend(clusters, service))
            || copy.is_some_and(|copy| {
                copy["spec"]["externalName"] == service["spec"]["externalName"]
            });
    }
    copy.is_some_and(|copy| {
        ["type", "clusterIP", "ports"]
            .iter()
            .all(|field| service["spec"][field] == copy["spec"][field])
            && service["spec"]["selector"]["x"] == copy["spec"]["selector"]["x"]
            && service["status"]["loadBalancer"] == copy["status"]["loadBalancer"]
            && mark(service, "restore-spec").is_none()
    })
}
