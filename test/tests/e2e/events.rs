//! The host's events reach the tenant, in its own names and at a bounded rate.

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::node::NODE_NAME;
use podsyncer_lab::objects::{Fields, app, claim, pod, service};
use podsyncer_lab::proxy::{Fault, Proxies};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::json;

use crate::services::until_agreed;

tests! {
    Setup::NODE => [describe_shows_the_schedulers_and_kubelets_events],
    Setup::PLAYED.synced() => [events_of_claims_and_services_use_virtual_names],
    Setup::TWO_NODES => [schedulers_event_that_overtakes_its_pod_arrives],
}

/// Records an event about the host's copy of `object`, as one of the host's controllers would.
fn announce(case: &Case, object: &str, message: &str) -> Result<()> {
    let copy = case.until_on_host(object, |_| true)?;
    let meta = &copy["metadata"];
    let subject = json!({"kind": copy["kind"], "namespace": meta["namespace"], "name": meta["name"], "uid": meta["uid"]});
    let event = json!({
        "metadata": {"generateName": "announced-"}, "involvedObject": subject,
        "type": "Normal", "reason": "Announced", "message": message,
    });
    case.host
        .post(&case.tenant()?.host_collection("events"), &event)
        .map(drop)
}

fn describe_shows_the_schedulers_and_kubelets_events(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    for sight in [
        &format!(
            "Successfully assigned {}/web to {NODE_NAME}",
            case.namespace
        ),
        "Started container",
    ] {
        wait::until_contains(sight, || case.kubectl(&["describe", "pod", "web"]).read())?;
    }
    let said = case.events("web")?;
    assert!(!said.contains("-x-"), "{said}");
    Ok(())
}

fn events_of_claims_and_services_use_virtual_names(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    case.create("persistentvolumeclaims", &claim("data", "absent"))?;
    case.create("services", &service("web", json!({})))?;
    until_agreed(case, "web")?;
    for (kind, name) in [("persistentvolumeclaims", "data"), ("services", "web")] {
        let message = format!(
            "working on {}/{}",
            tenant.host_namespace,
            tenant.host_name(&case.namespace, name)
        );
        announce(case, &format!("{kind}/{name}"), &message)?;
        let wanted = format!("working on {}/{name}\n", case.namespace);
        wait::until_contains(&wanted, || case.kubectl(&["describe", kind, name]).read())?;
    }
    wait::until_contains("ProvisioningFailed", || case.events("data")).map(drop)
}

fn schedulers_event_that_overtakes_its_pod_arrives(case: &Case) -> Result<()> {
    let proxies = Proxies::insert(case, 1)?;
    case.tenant()?.syncer.start(&proxies.flags())?;
    // Neither the reply nor the watch tells of the new pod. Only a retry does, after the scheduler
    // has spoken.
    proxies.host.inject(Fault::Silence, 1.0, "/pods?");
    proxies.host.inject(Fault::LoseReply, 1.0, "/pods");
    case.create(
        "pods",
        &pod("web", app()).with_spec(json!({"nodeSelector": {"disk": "none"}})),
    )?;
    wait::until_contains("FailedScheduling", || case.events("web")).map(drop)
}
