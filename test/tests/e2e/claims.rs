//! Claims are made on the host, and shown bound to a volume that gives nothing away.

use anyhow::Result;
use podsyncer_lab::objects::{Fields, app, claim, named, pod};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

tests! {
    Setup::NODE => [claim_waits_for_its_first_consumer_and_keeps_data, ephemeral_volume_comes_and_goes_with_its_pod],
    Setup::PLAYED => [claim_is_expanded],
    Setup::PLAYED.synced() => [
        bound_claim_shows_a_volume_without_host_details,
        claim_cannot_choose_a_host_volume_or_source,
        claim_made_again_is_a_new_one_on_the_host,
    ],
}

pub const DATA: &str = "persistentvolumeclaims/data";
const VOLUMES: &str = "/api/v1/persistentvolumes";

/// Gives the host a storage class named after the test's namespace, and one volume of it.
pub fn offer_storage(case: &Case, binding_mode: &str) -> Result<()> {
    let class = json!({
        "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": binding_mode, "allowVolumeExpansion": true,
    });
    case.host.post(
        "/apis/storage.k8s.io/v1/storageclasses",
        &named(&case.namespace, class),
    )?;
    let spec = json!({
        "storageClassName": case.namespace,
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce", "ReadWriteMany"],
        "hostPath": {"path": case.sandbox.state(&host_volume(case))?},
    });
    case.host
        .post(VOLUMES, &named(&host_volume(case), json!({"spec": spec})))
        .map(drop)
}

fn host_volume(case: &Case) -> String {
    format!("host-disk-{}", case.namespace)
}

pub fn is_bound(claim: &Value) -> bool {
    claim["status"]["phase"] == "Bound"
}

/// Creates the claim `data` with `more` in its spec, and returns it once it is bound.
pub fn bind(case: &Case, more: Value) -> Result<Value> {
    offer_storage(case, "Immediate")?;
    case.create(
        "persistentvolumeclaims",
        &claim("data", &case.namespace).with_spec(more),
    )?;
    case.until(DATA, is_bound)
}

pub fn volume_of(claim: &Value) -> String {
    format!("{VOLUMES}/{}", claim["spec"]["volumeName"].text())
}

/// A pod with `source` mounted at `/data`.
pub fn consumer(name: &str, source: Value) -> Value {
    let container = app().with(json!({"volumeMounts": [{"name": "disk", "mountPath": "/data"}]}));
    pod(name, container).with_spec(json!({"volumes": [source.with(json!({"name": "disk"}))]}))
}

fn claim_waits_for_its_first_consumer_and_keeps_data(case: &Case) -> Result<()> {
    offer_storage(case, "WaitForFirstConsumer")?;
    case.create("persistentvolumeclaims", &claim("data", &case.namespace))?;
    wait::until_contains("WaitForFirstConsumer", || case.events("data"))?;
    assert_eq!(case.get(DATA)?["status"]["phase"], "Pending");

    let source = json!({"persistentVolumeClaim": {"claimName": "data"}});
    case.run(&consumer("writer", source.clone()))?;
    case.until(DATA, is_bound)?;
    case.shell("writer", "echo kept > /data/note")?;
    case.delete("pods/writer")?;
    case.run(&consumer("reader", source))?;
    assert_eq!(case.shell("reader", "cat /data/note")?, "kept");
    Ok(())
}

fn ephemeral_volume_comes_and_goes_with_its_pod(case: &Case) -> Result<()> {
    offer_storage(case, "WaitForFirstConsumer")?;
    let template = json!({"spec": claim("", &case.namespace)["spec"]});
    case.run(&consumer(
        "web",
        json!({"ephemeral": {"volumeClaimTemplate": template}}),
    ))?;
    case.until("persistentvolumeclaims/web-disk", is_bound)?;
    case.shell("web", "touch /data/written")?;
    assert!(
        case.sandbox
            .state(&host_volume(case))?
            .join("written")
            .exists()
    );
    case.delete("pods/web")?;
    case.until_gone("persistentvolumeclaims/web-disk")
}

fn claim_is_expanded(case: &Case) -> Result<()> {
    let bound = bind(case, json!({}))?;
    let larger = json!({"storage": "2Gi"});
    // Admission may not have seen the storage class yet.
    wait::retry("permission to expand", || {
        case.patch(DATA, &json!({"spec": {"resources": {"requests": larger}}}))
    })?;
    case.until_on_host(DATA, |claim| {
        claim["spec"]["resources"]["requests"] == larger
    })?;
    assert_eq!(case.get(DATA)?["status"]["capacity"]["storage"], "1Gi");

    // What the host's storage driver would do.
    case.host.patch(
        &format!("{VOLUMES}/{}", host_volume(case)),
        &json!({"spec": {"capacity": larger}}),
    )?;
    case.host.patch(
        &format!("{}/status", case.host_path(DATA)),
        &json!({"status": {"capacity": larger}}),
    )?;
    case.until(DATA, |claim| claim["status"]["capacity"] == larger)?;
    assert_eq!(
        case.api.get(&volume_of(&bound))?["spec"]["capacity"],
        larger
    );
    Ok(())
}

fn bound_claim_shows_a_volume_without_host_details(case: &Case) -> Result<()> {
    let bound = bind(case, json!({"accessModes": ["ReadWriteMany"]}))?;
    let on_host = case.host.get(&case.host_path(DATA))?;
    let volume = case.api.get(&volume_of(&bound))?;
    for spec in [&on_host["spec"], &volume["spec"]] {
        assert_eq!(spec["storageClassName"], case.namespace);
        assert!(
            spec["accessModes"]
                .items()
                .contains(&json!("ReadWriteMany")),
            "{spec}"
        );
    }
    assert_eq!(volume["status"]["phase"], "Bound");
    assert_eq!(volume["spec"]["capacity"]["storage"], "1Gi");
    assert_eq!(volume["spec"]["claimRef"]["uid"], bound["metadata"]["uid"]);
    let shown = format!("{bound} {volume}");
    for private in [
        "hostPath",
        "host-disk",
        "-x-",
        &case.tenant()?.host_namespace,
    ] {
        assert!(!shown.contains(private), "{private} is in {shown}");
    }
    Ok(())
}

fn claim_cannot_choose_a_host_volume_or_source(case: &Case) -> Result<()> {
    case.skip_admission()?;
    offer_storage(case, "Immediate")?;
    let snapshot =
        json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "nightly"});
    for (field, value) in [
        ("volumeName", json!(host_volume(case))),
        ("selector", json!({"matchLabels": {"owner": "another"}})),
        ("dataSource", snapshot),
    ] {
        let name = field.to_lowercase();
        case.create(
            "persistentvolumeclaims",
            &claim(&name, &case.namespace).with_spec(json!({field: value})),
        )?;
        wait::until_contains(&format!("spec.{field}"), || case.events(&name))?;
        assert_eq!(
            case.on_host(&format!("persistentvolumeclaims/{name}"))?,
            None
        );
    }
    assert_eq!(
        case.host.get(&format!("{VOLUMES}/{}", host_volume(case)))?["spec"]["claimRef"],
        Value::Null
    );
    Ok(())
}

fn claim_made_again_is_a_new_one_on_the_host(case: &Case) -> Result<()> {
    let first = bind(case, json!({}))?;
    let first_on_host = case.host.get(&case.host_path(DATA))?;
    case.delete(DATA)?;
    let second = wait::retry("the name to be free", || {
        case.create("persistentvolumeclaims", &claim("data", &case.namespace))
    })?;
    let on_host = case.until_on_host(DATA, |claim| {
        claim["metadata"]["annotations"]["podsyncer.dev/uid"] == second["metadata"]["uid"]
    })?;
    assert_ne!(on_host["metadata"]["uid"], first_on_host["metadata"]["uid"]);
    wait::until("the first claim's volume to go", || {
        Ok(case.api.find(&volume_of(&first))?.is_none())
    })?;
    // The host's only volume still holds the first claim's data.
    assert_eq!(case.get(DATA)?["status"]["phase"], "Pending");
    Ok(())
}
