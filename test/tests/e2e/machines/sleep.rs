//! A tenant sleeps, and the host removes the node that had its pods.
//!
//! The chart's control plane would take a minute of processor time to install. So a StatefulSet
//! with an idle pod carries the state, and the test stops and starts the API server along with it.

use anyhow::Result;
use jiff::Timestamp;
use podsyncer_lab::command::Run;
use podsyncer_lab::network::in_url;
use podsyncer_lab::objects::{Fields, app, named, pod, server, service, workload};
use podsyncer_lab::played::TWO_NODES;
use podsyncer_lab::{Case, wait};
use serde_json::{Value, json};

use super::{members, name_of, node_of, preferring, until_running_on};
use crate::checkpoints::until_saved;
use crate::placement::on;
use crate::services::until_agreed;

const CONTROL_PLANE: &str = "nap-control-plane";

pub fn tenant_wakes_on_the_node_that_is_left(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let sets = tenant.host_collection("statefulsets");
    let labels = json!({"podsyncer.dev/component": "control-plane"});
    let idle = pod("", app())
        .labelled(labels.clone())
        .with_spec(on("left"));
    case.host
        .post(&sets, &workload(CONTROL_PLANE, &idle).labelled(labels))?;
    let set = format!("{sets}/{CONTROL_PLANE}");
    tenant.grant_nodes()?;
    tenant.syncer.start(&["--chart-prefix=nap"])?;
    start_workloads(case)?;
    let unreplaced = || ["bare", "vital", "work"].map(|app| members(case, app));
    let uids = |pods: Result<Vec<Value>>| anyhow::Ok(pods?[0]["metadata"]["uid"].take());
    let before: Vec<_> = unreplaced().into_iter().map(uids).collect::<Result<_>>()?;

    let since = json!({"since": Timestamp::now().to_string()}).to_string();
    let asleep = json!({}).annotated(json!({"podsyncer.dev/sleep": since}));
    case.host.patch(&set, &asleep)?;
    let pods = tenant.host_collection("pods");
    wait::until("every pod to stop", || {
        Ok(case.host.list(&pods)?.is_empty())
    })?;
    tenant.plane.kill();
    case.machines()?.remove("right")?;
    wait::stays("no stand-in starts", || {
        Ok(case.host.list(&pods)?.is_empty())
    })?;

    tenant.plane.restart()?;
    tenant.plane.refresh_controllers()?;
    case.host.patch(&set, &json!({"spec": {"replicas": 1}}))?;
    workloads_run_on_the_left(case)?;
    let after: Vec<_> = unreplaced().into_iter().map(uids).collect::<Result<_>>()?;
    assert_eq!(after, before);
    assert_eq!(case.get("jobs/work")?["status"]["failed"], Value::Null);

    // Those three still name the old Node, which must not hold up a DaemonSet.
    case.until("daemonsets/agent", |it| {
        it["status"]["desiredNumberScheduled"] == 1
    })?;
    case.kubectl(&["set", "env", "daemonset/agent", "RELEASE=2"])
        .read()?;
    case.kubectl(&["rollout", "status", "daemonset/agent"])
        .read()?;
    until_running_on(case, "agent", &["left"])?;

    case.kubectl(&["delete", "job/work", "pod/bare", "pod/vital"])
        .read()?;
    wait::until("the old Node to go", || {
        Ok(case.api.find(&crate::nodes::path("right"))?.is_none())
    })
}

/// Starts a pod of each kind of owner on the right, and one on the left.
fn start_workloads(case: &Case) -> Result<()> {
    let right = |name| server(name).with_spec(preferring("right"));
    let checkpoint = json!({"podsyncer.dev/checkpoint": "true"});
    case.create("pods", &server("client").with_spec(on("left")))?;
    case.create("pods", &right("bare"))?;
    case.create("pods", &right("vital").annotated(checkpoint.clone()))?;
    case.create("deployments", &workload("web", &right("web")))?;
    let saved = json!({"template": {"metadata": {"annotations": checkpoint}}});
    case.create(
        "statefulsets",
        &workload("db", &right("db")).with_spec(saved),
    )?;
    case.create("daemonsets", &workload("agent", &server("agent")))?;
    let template = right("work").with_spec(json!({"restartPolicy": "Never"}));
    let job = json!({"spec": {"backoffLimit": 0, "template": template}});
    case.create("jobs", &named("work", job))?;
    for app in ["bare", "db", "vital", "web", "work"] {
        case.create("services", &service(app, json!({"selector": {"app": app}})))?;
        until_running_on(case, app, &["right"])?;
    }
    until_running_on(case, "agent", &TWO_NODES)?;
    until_saved(case, ["db-0", "vital"])
}

fn workloads_run_on_the_left(case: &Case) -> Result<()> {
    for app in ["client", "db", "web"] {
        until_running_on(case, app, &["left"])?;
    }
    // A pod's node can't be changed, so one that nothing would replace shows the old one.
    for app in ["bare", "vital", "work"] {
        let pod = &until_running_on(case, app, &["right"])?[0];
        let copy = case
            .host
            .get(&case.host_path(&format!("pods/{}", name_of(pod))))?;
        assert_eq!(node_of(&copy), "left");
        assert_eq!(case.shell(name_of(pod), "cat /tmp/index.html")?, app);
    }
    for app in ["bare", "db", "vital", "web", "work"] {
        let address = in_url(until_agreed(case, app)?["spec"]["clusterIP"].text());
        case.until_answer("client", &address, app)?;
    }
    Ok(())
}
