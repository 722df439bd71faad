//! Resource claims. Both clusters' controller managers are real.

use anyhow::Result;
use podsyncer_lab::Case;
use podsyncer_lab::objects::{Fields, app, named, pod};
use serde_json::{Value, json};

use super::{host_name, until_refused};
use crate::daemon::settles;
use crate::security::until_warned;
use crate::shaping::restart_with;

fn asking(request: &Value) -> Value {
    json!({"spec": {"devices": {"requests": [json!({"name": "gpu"}).with(request.clone())]}}})
}

pub fn each_pod_gets_one_claim_of_an_allowed_class(case: &Case) -> Result<()> {
    restart_with(
        case,
        "sync: {resourceClaims: {enabled: true, classes: [gpu.example]}}",
    )?;
    case.label_namespace(json!({"resource.kubernetes.io/admin-access": "true"}))?;
    let allowed = json!({"exactly": {"deviceClassName": "gpu.example"}});
    let other = json!({"exactly": {"deviceClassName": "nic.example"}});
    for (request, cause) in [
        (other.clone(), "choose from gpu.example"),
        (
            json!({"firstAvailable": [{"name": "a", "deviceClassName": "nic.example"}]}),
            "choose from gpu.example",
        ),
        (
            allowed
                .clone()
                .with(json!({"exactly": {"adminAccess": true}})),
            "adminAccess",
        ),
    ] {
        until_refused(
            case,
            "resourceclaims",
            &named("hostile", asking(&request)),
            cause,
        )?;
        until_refused(
            case,
            "resourceclaimtemplates",
            &named("hostile", json!({"spec": asking(&request)})),
            cause,
        )?;
    }

    case.create(
        "resourceclaimtemplates",
        &named("gpu", json!({"spec": asking(&allowed)})),
    )?;
    let using = |name: &str, source: Value| {
        pod(name, app()).with_spec(json!({"resourceClaims": [json!({"name": "gpu"}).with(source)]}))
    };
    case.create(
        "pods",
        &using("train", json!({"resourceClaimTemplateName": "gpu"})),
    )?;
    let on_host = case.until_on_host("pods/train", |_| true)?;
    let name = case.get("pods/train")?["status"]["resourceClaimStatuses"][0]["resourceClaimName"]
        .text()
        .to_owned();
    assert_eq!(
        on_host["spec"]["resourceClaims"],
        json!([{"name": "gpu", "resourceClaimName": host_name(case, &name)?}])
    );

    let claim = format!("resourceclaims/{name}");
    let result = json!({"request": "gpu", "driver": "gpu.example", "pool": "a", "device": "gpu-0"});
    let allocation = json!({"status": {"allocation": {"devices": {"results": [result]}}}});
    case.host
        .patch(&format!("{}/status", case.host_path(&claim)), &allocation)?;
    case.node().schedule(&case.host_path("pods/train"))?;
    let shown = case.until(&claim, |it| {
        it["status"]["reservedFor"][0]["name"] == "train"
    })?;
    assert_eq!(
        shown["status"]["allocation"]["devices"]["results"][0]["device"],
        "gpu-0"
    );
    settles(case)?;
    assert_eq!(
        case.host
            .list(&case.tenant()?.host_collection("resourceclaims"))?
            .len(),
        1
    );
    case.api.delete_within(&case.path("pods/train"), 0)?;
    case.until_gone_from_host(&claim)?;

    case.skip_admission()?;
    case.create("resourceclaims", &named("nic", asking(&other)))?;
    case.create("pods", &using("sneak", json!({"resourceClaimName": "nic"})))?;
    until_warned(case, "sneak", "PolicyRefused", "nic.example")?;
    assert_eq!(
        [
            case.on_host("pods/sneak")?,
            case.on_host("resourceclaims/nic")?
        ],
        [None, None]
    );
    Ok(())
}
