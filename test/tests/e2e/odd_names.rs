//! Kubernetes does not validate the names that a volume refers to, so any text can arrive there.

use anyhow::Result;
use podsyncer_lab::objects::{Fields, app, named, pod};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::json;

tests! {
    Setup::NODE.synced() => [malformed_reference_is_reported_and_harms_nothing],
}

fn malformed_reference_is_reported_and_harms_nothing(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let identity = format!("podsyncer-{}.identity", tenant.name);
    let identity_path = format!("{}/{identity}", tenant.host_collection("configmaps"));
    let before = case.host.get(&identity_path)?;
    case.create(
        "secrets",
        &named("regcred", json!({"stringData": {"key": "value"}})),
    )?;

    let with_query = format!("{identity}?");
    let cases = [
        (
            "query",
            with_query.as_str(),
            json!({"name": "odd", "configMap": {"name": with_query}}),
        ),
        (
            "space",
            "regcred ",
            json!({"name": "odd", "secret": {"secretName": "regcred "}}),
        ),
    ];
    let container = app().with(json!({"volumeMounts": [{"name": "odd", "mountPath": "/odd"}]}));
    for (name, _, volume) in &cases {
        case.create(
            "pods",
            &pod(name, container.clone()).with_spec(json!({"volumes": [volume]})),
        )?;
    }
    for (name, reference, _) in cases {
        wait::until_contains(reference, || case.events(name))?;
        let object = format!("pods/{name}");
        assert_eq!(case.get(&object)?["status"]["phase"], "Pending");
        case.delete(&object)?;
        case.until_gone(&object)?;
    }
    assert_eq!(case.on_host("secrets/regcred")?, None);
    wait::stays("the identity is untouched", || {
        Ok(case.host.get(&identity_path)? == before)
    })
}
