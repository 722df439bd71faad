//! Checkpoints, and the stand-ins that are started from them while the virtual API server is away.

use anyhow::{Context, Result};
use podsyncer_lab::objects::{Fields, IDLE, app, container, named, pod, workload};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

tests! {
    Setup::NODE.own_tenant() => [stand_in_runs_with_all_it_needs_and_is_adopted],
    Setup::PLAYED.own_tenant() => [
        each_stand_in_meets_its_fate_when_the_api_returns,
        no_stand_in_for_a_pod_that_is_over_or_against_policy,
    ],
}

const STAND_IN: &str = "podsyncer.dev/stand-in";

pub fn vital(name: &str) -> Value {
    pod(name, app()).annotated(json!({"podsyncer.dev/checkpoint": "true"}))
}

/// The names of the pods that have a checkpoint which already keeps their token.
fn saved(case: &Case) -> Result<Vec<String>> {
    let selector = format!("labelSelector=podsyncer.dev/namespace%3D{}", case.namespace);
    let secrets = case.host.list(&format!(
        "{}?{selector}",
        case.tenant()?.host_collection("secrets")
    ))?;
    let is_owner = |uid: &Value| {
        secrets.iter().any(|it| {
            !it["metadata"]["ownerReferences"]
                .item("uid", uid.text())
                .is_null()
        })
    };
    let checkpoints = secrets
        .iter()
        .map(|it| &it["metadata"])
        .filter(|it| it["name"].text().contains(".checkpoint-"));
    let mut names: Vec<String> = checkpoints
        .filter(|it| is_owner(&it["uid"]))
        .map(|it| it["annotations"]["podsyncer.dev/name"].text().into())
        .collect();
    names.sort();
    Ok(names)
}

#[track_caller]
pub fn until_saved<const N: usize>(case: &Case, names: [&str; N]) -> Result<()> {
    wait::until_eq("the checkpoints", &names, || saved(case))
}

/// Removes a host pod, and returns the stand-in that takes its place.
#[track_caller]
pub fn lose(case: &Case, name: &str) -> Result<Value> {
    let object = format!("pods/{name}");
    let lost = case.host.delete_within(&case.host_path(&object), 0)?;
    case.until_on_host(&object, |pod| {
        pod["metadata"]["uid"] != lost["metadata"]["uid"] && is_stand_in(pod)
    })
}

fn is_stand_in(pod: &Value) -> bool {
    pod["metadata"]["annotations"][STAND_IN].is_string()
}

fn stand_in_runs_with_all_it_needs_and_is_adopted(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    case.create(
        "secrets",
        &named("key", json!({"stringData": {"KEY": "kept"}})),
    )?;
    let account = "/var/run/secrets/kubernetes.io/serviceaccount";
    let script =
        format!("test -s {account}/token && test -s {account}/ca.crt && echo $KEY; {IDLE}");
    let app = container("app", &script).with(json!({"envFrom": [{"secretRef": {"name": "key"}}]}));
    let before = case.run(&vital("vital").with_spec(json!({"containers": [app]})))?;
    case.debug("vital", &[container("debug", IDLE)])?;
    case.until("pods/vital", |pod| {
        pod.container_status("debug")["state"]["running"].is_object()
    })?;
    until_saved(case, ["vital"])?;

    tenant.plane.kill();
    tenant.syncer.kill();
    case.host.delete_within(&case.host_path("pods/vital"), 1)?;
    case.until_gone_from_host("pods/vital")?;
    tenant.syncer.launch(&["--leader-elect"])?;
    wait::until_eq("the stand-in's log", &"kept\n", || {
        case.host
            .text(&format!("{}/log", case.host_path("pods/vital")))
    })?;

    tenant.plane.restart()?;
    let is_restarted = |pod: &Value| {
        pod.container_status("app")["restartCount"] == 1
            && pod.condition("Ready")["status"] == "True"
    };
    let after = case.until("pods/vital", is_restarted)?;
    assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    assert!(
        after.container_status("debug")["state"]["terminated"].is_object(),
        "{after}"
    );
    wait::until_eq("exec", &"kept", || case.shell("vital", "echo $KEY"))?;
    wait::until_contains("StandInAdopted", || case.events("vital"))?;
    let host = case.until_on_host("pods/vital", |pod| !is_stand_in(pod))?;
    assert!(host["spec"]["ephemeralContainers"].is_null());
    assert_eq!(
        tenant
            .syncer
            .metric("podsyncer_stand_ins_total", &["outcome=\"adopted\""])?
            .to_string(),
        "1"
    );

    case.delete("pods/vital")?;
    case.until_gone("pods/vital")?;
    wait::until("the checkpoint and the token to go", || {
        let secrets = case.host.list(&tenant.host_collection("secrets"))?;
        Ok(!secrets.iter().any(|it| {
            [".checkpoint-", ".token-"]
                .iter()
                .any(|role| it["metadata"]["name"].text().contains(role))
        }))
    })
}

/// Plays the node for the live pod with this `app` label, which is not `old`, and returns the pod's
/// name.
fn start_member(case: &Case, app: &str, old: &str) -> Result<String> {
    let name = wait::retry("the controller's pod", || {
        let pods = case
            .api
            .list(&case.path(&format!("pods?labelSelector=app%3D{app}")))?;
        pods.iter()
            .map(|pod| pod["metadata"]["name"].text().to_owned())
            .find(|name| name != old)
            .context("none yet")
    })?;
    let path = case.host_path(&format!("pods/{name}"));
    case.node().schedule(&path)?;
    case.node().start(&path)?;
    Ok(name)
}

fn each_stand_in_meets_its_fate_when_the_api_returns(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let other = format!("other-{}", case.namespace);
    case.host.post("/api/v1/nodes", &named(&other, json!({})))?;
    for (kind, name) in [("replicasets", "web"), ("statefulsets", "db")] {
        let template = json!({"template": {"metadata": {"annotations": vital(name)["metadata"]["annotations"]}}});
        case.create(
            kind,
            &workload(name, &vital(name).labelled(json!({"app": name}))).with_spec(template),
        )?;
    }
    let web = start_member(case, "web", "")?;
    let db = start_member(case, "db", "")?;
    case.run(&vital("bare"))?;
    case.run(&vital("gone"))?;
    until_saved(case, ["bare", &db, "gone", &web])?;
    // A ReplicaSet that has not seen its pod would wait five minutes for it.
    case.until("replicasets/web", |set| set["status"]["replicas"] == 1)?;
    tenant.syncer.start(&["--stand-in-grace-seconds=3600"])?;

    tenant.plane.kill();
    for name in ["bare", &db, "gone", &web] {
        let stand_in = lose(case, name)?;
        let path = case.host_path(&format!("pods/{name}"));
        assert!(
            stand_in["spec"]["affinity"]
                .to_string()
                .contains(podsyncer_lab::node::NODE_NAME),
            "{stand_in}"
        );
        case.node().schedule_on(&other, &path)?;
        case.node().start(&path)?;
    }
    let is_serving = |name: &str| -> Result<bool> {
        Ok(case
            .on_host(&format!("pods/{name}"))?
            .is_some_and(|it| it["metadata"]["deletionTimestamp"].is_null()))
    };
    let until_retired =
        |name: &str| wait::until(&format!("{name} to be retired"), || Ok(!is_serving(name)?));
    tenant.syncer.kill();
    tenant.plane.restart()?;
    case.api.delete_within(&case.path("pods/gone"), 0)?;
    tenant.syncer.start(&["--stand-in-grace-seconds=3600"])?;

    // The StatefulSet's goes first, and its successor reaches the host only once it has gone.
    until_retired(&db)?;
    let successor = |pod: &Value| pod["spec"]["nodeName"].is_null();
    case.until("pods/db-0", successor)?;
    wait::stays("it keeps its grace period", || {
        Ok(case
            .on_host("pods/db-0")?
            .is_some_and(|pod| is_stand_in(&pod)))
    })?;
    case.node().remove(&case.host_path("pods/db-0"))?;
    case.until_on_host("pods/db-0", |pod| !is_stand_in(pod))?;
    until_retired("gone")?;

    wait::until("the ReplicaSet's pod to go", || {
        Ok(case.api.find(&case.path(&format!("pods/{web}")))?.is_none())
    })?;
    wait::stays("the stand-ins serve on", || {
        Ok(is_serving(&web)? && is_serving("bare")?)
    })?;
    start_member(case, "web", &web)?;
    until_retired(&web)?;

    assert!(is_serving("bare")?);
    case.host
        .delete(&format!("/api/v1/nodes/{other}"))
        .map(drop)
}

fn no_stand_in_for_a_pod_that_is_over_or_against_policy(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    tenant.syncer.start(&["--pod-security=privileged"])?;
    case.run(&vital("done").with_spec(json!({"restartPolicy": "Never"})))?;
    case.run(&vital("leaving"))?;
    case.run(&vital("strong").with_spec(json!({"hostPID": true})))?;
    case.run(&vital("unlucky"))?;
    until_saved(case, ["done", "leaving", "strong", "unlucky"])?;
    case.delete("pods/leaving")?;
    case.until_on_host("pods/leaving", |pod| {
        pod["metadata"]["deletionTimestamp"].is_string()
    })?;

    tenant.plane.kill();
    tenant.syncer.launch(&["--stand-in-grace-seconds=2"])?;
    case.node().finish(&case.host_path("pods/done"), 0)?;
    until_saved(case, ["strong", "unlucky"])?;
    for name in ["done", "leaving", "strong"] {
        case.node()
            .remove(&case.host_path(&format!("pods/{name}")))?;
    }
    wait::until_contains("spec.hostPID must not be true", || tenant.syncer.log())?;

    let started = |pod: Value| {
        pod["metadata"]["creationTimestamp"]
            .text()
            .parse::<jiff::Timestamp>()
    };
    let first = started(lose(case, "unlucky")?)?;
    let second = started(lose(case, "unlucky")?)?;
    assert!(
        second.duration_since(first).as_secs() >= 4,
        "no back-off between {first} and {second}"
    );
    for name in ["done", "leaving", "strong"] {
        assert_eq!(case.on_host(&format!("pods/{name}"))?, None);
    }

    // Nothing replaces a bare pod, so its stand-in on another node goes when the grace period ends.
    let other = format!("other-{}", case.namespace);
    case.host.post("/api/v1/nodes", &named(&other, json!({})))?;
    case.node()
        .schedule_on(&other, &case.host_path("pods/unlucky"))?;
    tenant.plane.restart()?;
    case.until_on_host("pods/unlucky", |pod| {
        pod["metadata"]["deletionTimestamp"].is_string()
    })?;
    wait::until_contains("StandInElsewhere", || case.events("unlucky"))?;
    case.host
        .delete(&format!("/api/v1/nodes/{other}"))
        .map(drop)
}
