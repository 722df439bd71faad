//! `delete`, beside the deletion of a host namespace with the same objects.

use anyhow::Result;
use podsyncer_lab::api::namespaced;
use podsyncer_lab::objects::{Fields, app, named, pod, service};
use podsyncer_lab::{Api, wait};
use serde_json::json;

use crate::clock::{timed, until};
use crate::operator::{FLOOR, NAME, Operator};
use crate::report;
use crate::rig::in_parallel;

const PODS: usize = 5;

pub fn measure(operator: &Operator, count: usize) -> Result<()> {
    report::heading(&format!(
        "{count} Services, as many NetworkPolicies, and {PODS} pods"
    ));
    let host = operator.host;
    operator.create()?;
    populate(&operator.tenant()?, "default", count)?;
    for kind in ["services", "networkpolicies"] {
        wait::until(kind, || {
            Ok(host.list(&namespaced(NAME, kind))?.len() > count)
        })?;
    }
    let took = operator.delete()?;

    host.create_namespace(FLOOR)?;
    populate(host, FLOOR, count)?;
    let namespace = format!("/api/v1/namespaces/{FLOOR}");
    let floor = timed(|| {
        host.delete(&namespace)?;
        until("the namespace to go", || {
            Ok(host.find(&namespace)?.is_none())
        })
    })?;
    report::ratio("delete, over the namespace's deletion", took, floor);
    Ok(())
}

fn populate(api: &Api, namespace: &str, count: usize) -> Result<()> {
    let path = |object: &str| namespaced(namespace, object);
    for number in 0..PODS {
        api.post(&path("pods"), &pod(&format!("web-{number}"), app()))?;
    }
    wait::until("the pods to run", || {
        let pods = api.list(&path("pods"))?;
        Ok(pods.iter().all(|it| it["status"]["phase"] == "Running"))
    })?;
    in_parallel(count, |number| {
        let name = format!("part-{number}");
        let labels = json!({"app": name});
        api.post(
            &path("services"),
            &service(&name, json!({"selector": labels})),
        )?;
        let policy =
            named(&name, json!({})).with_spec(json!({"podSelector": {"matchLabels": labels}}));
        api.post(&path("networkpolicies"), &policy).map(drop)
    })
}
