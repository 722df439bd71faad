//! `sleep` and `wake` with many pods, beside scaling the same Deployment on the host.

use std::time::Duration;

use anyhow::Result;
use podsyncer_lab::Api;
use podsyncer_lab::api::namespaced;
use podsyncer_lab::objects::{Fields, app, pod, workload};
use serde_json::json;

use crate::clock::{timed, until};
use crate::operator::{FLOOR, Operator};
use crate::report;

pub fn measure(operator: &Operator, count: usize) -> Result<()> {
    report::heading(&format!(
        "A Deployment of {count} pods, over scaling it on the host"
    ));
    let host = operator.host;
    host.create_namespace(FLOOR)?;
    let up = deploy(host, FLOOR, count)?;
    let down = timed(|| {
        let none = json!({"spec": {"replicas": 0}});
        host.patch(&namespaced(FLOOR, "deployments/web"), &none)?;
        until("the pods to go", || {
            Ok(host.list(&namespaced(FLOOR, "pods?limit=1"))?.is_empty())
        })
    })?;

    operator.create()?;
    let tenant = operator.tenant()?;
    report::ratio("its first start", deploy(&tenant, "default", count)?, up);
    report::ratio("sleep", operator.run(&["sleep"])?, down);
    let woken = timed(|| {
        operator.run(&["wake"])?;
        until_ready(&tenant, "default", count)
    })?;
    report::ratio("wake, until every pod is ready", woken, up);
    operator.delete().map(drop)
}

fn deploy(api: &Api, namespace: &str, count: usize) -> Result<Duration> {
    let template = pod("web", app()).labelled(json!({"app": "web"}));
    let deployment = workload("web", &template).with_spec(json!({"replicas": count}));
    timed(|| {
        api.post(&namespaced(namespace, "deployments"), &deployment)?;
        until_ready(api, namespace, count)
    })
}

fn until_ready(api: &Api, namespace: &str, count: usize) -> Result<()> {
    until("the pods to be ready", || {
        let deployment = api.get(&namespaced(namespace, "deployments/web"))?;
        Ok(deployment["status"]["readyReplicas"] == count)
    })
}
