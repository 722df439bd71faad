//! Pods are replaced one at a time, each only once the one before it is ready.

use anyhow::{Context, Result};
use podsyncer_lab::command::Run;
use podsyncer_lab::network::in_url;
use podsyncer_lab::objects::{Fields, named, server, service, workload};
use podsyncer_lab::played::TWO_NODES;
use podsyncer_lab::{Case, wait};
use serde_json::{Value, json};

use super::{is_ready, members, name_of, node_of, preferring, until_running_on};
use crate::placement::on;
use crate::services::until_agreed;

/// A server that is not ready until [`let_serve`].
fn hesitant(name: &str) -> Value {
    let mut pod = server(name);
    pod["spec"]["containers"][0]["readinessProbe"] = json!({"httpGet": {"path": "/ready", "port": 8080}, "periodSeconds": 1, "timeoutSeconds": 30});
    pod
}

fn let_serve(case: &Case, pod: &Value) -> Result<()> {
    case.shell(name_of(pod), "touch /tmp/ready")?;
    case.until_ready(name_of(pod)).map(drop)
}

/// Waits until a pod of `app` runs that is not ready and none of the `old`, and returns it.
#[track_caller]
fn until_replacement(case: &Case, app: &str, old: &[Value]) -> Result<Value> {
    let is_next = |pod: &Value| {
        old.iter().all(|old| name_of(old) != name_of(pod))
            && pod.container_status("app")["state"]["running"].is_object()
            && !is_ready(pod)
    };
    wait::retry("a replacement", || {
        let next = members(case, app)?.into_iter().find(is_next);
        next.context("there is none")
    })
}

/// Checks that exactly one of the `old` pods goes on serving.
#[track_caller]
fn one_serves_on(case: &Case, app: &str, old: &[Value]) -> Result<()> {
    let is_serving = |pod: &&Value| {
        old.iter().any(|old| name_of(old) == name_of(pod))
            && pod["metadata"]["deletionTimestamp"].is_null()
            && is_ready(pod)
    };
    wait::stays("one old pod serves", || {
        Ok(members(case, app)?.iter().filter(is_serving).count() == 1)
    })
}

pub fn daemon_set_rolls_out_one_node_at_a_time(case: &Case) -> Result<()> {
    case.create("daemonsets", &workload("agent", &hesitant("agent")))?;
    // A Node appears with the tenant's first pod on it.
    case.run(&server("first").with_spec(on("left")))?;
    until_running_on(case, "agent", &["left"])?;
    case.run(&server("second").with_spec(on("right")))?;
    let old = until_running_on(case, "agent", &TWO_NODES)?;
    old.iter().try_for_each(|pod| let_serve(case, pod))?;

    case.kubectl(&["set", "env", "daemonset/agent", "RELEASE=2"])
        .read()?;
    let first = until_replacement(case, "agent", &old)?;
    one_serves_on(case, "agent", &old)?;
    let_serve(case, &first)?;
    let second = until_replacement(case, "agent", &old)?;
    assert_ne!(node_of(&first), node_of(&second));
    let_serve(case, &second)?;

    case.kubectl(&["rollout", "status", "daemonset/agent"])
        .read()?;
    for pod in until_running_on(case, "agent", &TWO_NODES)? {
        assert_eq!(case.shell(name_of(&pod), "echo $RELEASE")?, "2");
    }
    Ok(())
}

pub fn host_drain_moves_a_workload_under_its_budget(case: &Case) -> Result<()> {
    let on_host = |arguments: &[&str]| {
        let mut command = case.host.kubectl();
        command.args(arguments);
        command
    };
    case.run(&server("client").with_spec(on("left")))?;
    on_host(&["cordon", "left"]).read()?;
    // The scheduler may see the pods before it sees the cordon.
    let template = hesitant("web").with_spec(preferring("right"));
    let web = workload("web", &template).with_spec(json!({"replicas": 2}));
    case.create("deployments", &web)?;
    let selector = json!({"app": "web"});
    case.create("services", &service("web", json!({"selector": selector})))?;
    let budget = json!({"spec": {"selector": {"matchLabels": selector}, "maxUnavailable": 1}});
    case.create("poddisruptionbudgets", &named("web", budget))?;
    let old = until_running_on(case, "web", &["right"; 2])?;
    old.iter().try_for_each(|pod| let_serve(case, pod))?;
    on_host(&["uncordon", "left"]).read()?;
    case.until_on_host("poddisruptionbudgets/web", |copy| {
        copy["status"]["disruptionsAllowed"] == 1
    })?;
    let address = in_url(until_agreed(case, "web")?["spec"]["clusterIP"].text());

    let log = format!("{}-drain", case.namespace);
    let drain = case
        .sandbox
        .spawn(&log, &mut on_host(&["drain", "right"]))?;
    let first = until_replacement(case, "web", &old)?;
    wait::until_contains("violate the pod's disruption budget", || drain.output())?;
    one_serves_on(case, "web", &old)?;
    case.until_answer("client", &address, "web")?;
    let_serve(case, &first)?;
    let_serve(case, &until_replacement(case, "web", &old)?)?;
    assert!(drain.wait()?.success(), "{}", drain.output()?);

    until_running_on(case, "web", &["left"; 2])?;
    case.until_answer("client", &address, "web")?;
    for pod in &old {
        wait::until_contains("Evicted", || case.events(name_of(pod)))?;
    }
    on_host(&["uncordon", "right"]).read().map(drop)
}
