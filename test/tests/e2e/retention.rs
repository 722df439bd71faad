//! A claim's data outlives the claim when its volume says so, and a claim that is being deleted
//! gets no new pod.

use anyhow::Result;
use podsyncer_lab::objects::{Fields, claim};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use crate::backups::stop;
use crate::claims::{DATA, bind, consumer, is_bound, volume_of};

tests! {
    Setup::NODE => [retained_volume_keeps_its_data_for_the_next_claim, claim_that_is_being_deleted_gets_no_new_pod],
}

fn mounting(pod: &str, claim: &str) -> Value {
    consumer(pod, json!({"persistentVolumeClaim": {"claimName": claim}}))
}

#[track_caller]
fn until_phase(case: &Case, volume: &str, phase: &str) -> Result<()> {
    wait::until_eq("the volume's phase", &phase, || {
        Ok(case.api.get(volume)?["status"]["phase"].take())
    })
}

fn retained_volume_keeps_its_data_for_the_next_claim(case: &Case) -> Result<()> {
    let first = bind(case, json!({}))?;
    let volume = volume_of(&first);
    case.run(&mounting("writer", "data"))?;
    case.shell("writer", "echo precious > /data/note")?;
    stop(case, "writer")?;
    case.api.patch(
        &volume,
        &json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}),
    )?;
    case.delete(DATA)?;
    until_phase(case, &volume, "Released")?;

    // A namesake gets another volume, and this class has no other.
    case.create("persistentvolumeclaims", &claim("data", &case.namespace))?;
    case.create("pods", &mounting("namesake", "data"))?;
    case.until("pods/namesake", |pod| {
        pod.condition("PodScheduled")["reason"] == "Unschedulable"
    })?;

    // The pod comes first, and the claim is smaller than the volume.
    case.create("pods", &mounting("reader", "next"))?;
    case.until("pods/reader", |pod| {
        pod.condition("PodScheduled")["status"] == "False"
    })?;
    let spec = json!({"volumeName": first["spec"]["volumeName"], "resources": {"requests": {"storage": "500Mi"}}});
    case.create(
        "persistentvolumeclaims",
        &claim("next", &case.namespace).with_spec(spec),
    )?;
    wait::stays("a released volume is not given away", || {
        Ok(!is_bound(&case.get("persistentvolumeclaims/next")?))
    })?;
    case.api.patch(
        &volume,
        &json!({"spec": {"claimRef": {"name": "next", "uid": null, "resourceVersion": null}}}),
    )?;
    case.until("persistentvolumeclaims/next", is_bound)?;
    until_phase(case, &volume, "Bound")?;
    case.until_ready("reader")?;
    assert_eq!(case.shell("reader", "cat /data/note")?, "precious");
    assert_eq!(case.get("pods/namesake")?["spec"]["nodeName"], Value::Null);

    // An available volume goes to any claim that it suits.
    stop(case, "namesake")?;
    stop(case, "reader")?;
    [DATA, "persistentvolumeclaims/next"]
        .iter()
        .try_for_each(|claim| case.delete(claim).map(drop))?;
    until_phase(case, &volume, "Released")?;
    case.api
        .patch(&volume, &json!({"spec": {"claimRef": null}}))?;
    until_phase(case, &volume, "Available")?;
    case.create("persistentvolumeclaims", &claim("third", &case.namespace))?;
    case.run(&mounting("third", "third"))?;
    assert_eq!(case.shell("third", "cat /data/note")?, "precious");
    Ok(())
}

fn claim_that_is_being_deleted_gets_no_new_pod(case: &Case) -> Result<()> {
    bind(case, json!({}))?;
    case.run(&mounting("old", "data"))?;
    case.create(
        "pods",
        &mounting("gated", "data")
            .with_spec(json!({"schedulingGates": [{"name": "example.com/wait"}]})),
    )?;
    case.until_on_host("pods/gated", |_| true)?;

    case.delete(DATA)?;
    case.create("pods", &mounting("new", "data"))?;
    let is_told = |pod: &Value| {
        pod.condition("PodScheduled")["message"]
            .text()
            .contains("\"data\" is being deleted")
    };
    case.until("pods/new", is_told)?;
    case.patch("pods/gated", &json!({"spec": {"schedulingGates": null}}))?;
    case.until("pods/gated", is_told)?;
    case.shell("old", "touch /data/still-usable")?;
    stop(case, "old")?;
    case.until_gone(DATA)
}
