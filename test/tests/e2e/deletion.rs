//! Pods end, whichever side ends them.

use anyhow::{Result, bail};
use podsyncer_lab::command::Run;
use podsyncer_lab::image::IMAGE;
use podsyncer_lab::objects::{Fields, IDLE, app, container, named, pod};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

tests! {
    Setup::NODE => [
        deleted_pod_stays_until_its_process_ends_and_reports_the_exit_code,
        grace_period_can_be_shortened,
        forced_deletion_removes_the_host_pod,
        pod_recreated_under_the_same_name_is_a_new_pod,
        evicted_pod_is_replaced_by_its_controller,
    ],
    Setup::PLAYED => [pod_that_was_never_scheduled_is_deleted_at_once],
    Setup::PLAYED.synced() => [evicted_pod_that_exits_cleanly_is_not_taken_for_finished],
}

/// The last state of the pod `name` that a watch shows before it is gone.
fn last_seen(events: impl Iterator<Item = Result<Value>>, name: &str) -> Result<Value> {
    for event in events {
        let mut event = event?;
        if event["type"] == "DELETED" && event["object"]["metadata"]["name"] == name {
            return Ok(event["object"].take());
        }
    }
    bail!("the watch ended before {name} did")
}

/// Runs a pod that, once told to stop, waits for the file `/tmp/done` and then exits with code 7.
fn run_lingering(case: &Case, name: &str) -> Result<()> {
    let linger = "echo stopping; until [ -e /tmp/done ]; do sleep 0.2; done; exit 7";
    let script = format!("trap '{linger}' TERM; echo started; sleep 86400 & wait");
    case.run(
        &pod(name, container("app", &script))
            .with_spec(json!({"terminationGracePeriodSeconds": 600})),
    )?;
    wait::until_contains("started", || case.logs(name, "app")).map(drop)
}

fn deleted_pod_stays_until_its_process_ends_and_reports_the_exit_code(case: &Case) -> Result<()> {
    run_lingering(case, "slow")?;
    let events = case.api.watch(&case.path("pods"))?;
    case.delete("pods/slow")?;
    wait::until_contains("stopping", || case.logs("slow", "app"))?;
    assert_eq!(
        case.host.get(&case.host_path("pods/slow"))?["metadata"]["deletionGracePeriodSeconds"],
        600
    );

    // The container may end before the command's own exit code is known.
    case.kubectl(&["exec", "slow", "--", "touch", "/tmp/done"])
        .finish("")?;
    let last = last_seen(events, "slow")?;
    assert_eq!(last["status"]["phase"], "Failed");
    assert_eq!(
        last.container_status("app")["state"]["terminated"]["exitCode"],
        7
    );
    case.until_gone("pods/slow")
}

fn grace_period_can_be_shortened(case: &Case) -> Result<()> {
    run_lingering(case, "slow")?;
    case.delete("pods/slow")?;
    case.until_on_host("pods/slow", |pod| {
        pod["metadata"]["deletionGracePeriodSeconds"] == 600
    })?;
    case.api.delete_within(&case.path("pods/slow"), 400)?;
    case.until_on_host("pods/slow", |pod| {
        pod["metadata"]["deletionGracePeriodSeconds"] == 400
    })?;
    case.api.delete_within(&case.path("pods/slow"), 0)?;
    case.until_gone("pods/slow")
}

fn forced_deletion_removes_the_host_pod(case: &Case) -> Result<()> {
    run_lingering(case, "slow")?;
    case.kubectl(&["delete", "pod", "slow", "--force", "--grace-period=0"])
        .read()?;
    case.until_gone("pods/slow")
}

fn pod_recreated_under_the_same_name_is_a_new_pod(case: &Case) -> Result<()> {
    for word in ["first", "second"] {
        case.run(&pod(
            "db-0",
            container("app", &format!("echo {word}; {IDLE}")),
        ))?;
        wait::until_eq("the pod's own log", &format!("{word}\n"), || {
            case.logs("db-0", "app")
        })?;
        case.api.delete_within(&case.path("pods/db-0"), 0)?;
    }
    Ok(())
}

fn evicted_pod_is_replaced_by_its_controller(case: &Case) -> Result<()> {
    case.kubectl(&[
        "create",
        "deployment",
        "api",
        "--image",
        IMAGE,
        "--",
        "sh",
        "-c",
        IDLE,
    ])
    .read()?;
    let ready_pod_other_than = |old: &str| {
        wait::retry("a Ready pod of the Deployment", || {
            let pods = case.api.list(&case.path("pods"))?;
            match pods.iter().find(|pod| {
                pod["metadata"]["name"] != old && pod.condition("Ready")["status"] == "True"
            }) {
                Some(pod) => Ok(pod["metadata"]["name"].text().to_owned()),
                None => bail!("there is none"),
            }
        })
    };
    let first = ready_pod_other_than("")?;
    let path = case.host_path(&format!("pods/{first}"));
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction"});
    case.host.post(
        &format!("{path}/eviction"),
        &named(case.host.get(&path)?["metadata"]["name"].text(), eviction),
    )?;

    case.until_gone(&format!("pods/{first}"))?;
    ready_pod_other_than(&first).map(drop)
}

fn pod_that_was_never_scheduled_is_deleted_at_once(case: &Case) -> Result<()> {
    case.create("pods", &pod("web", app()))?;
    case.until_on_host("pods/web", |_| true)?;
    case.delete("pods/web")?;
    case.until_gone("pods/web")
}

fn creations_on_host(case: &Case, name: &str) -> Result<usize> {
    let tenant = case.tenant()?;
    let name = tenant.host_name(&case.namespace, name);
    Ok(tenant
        .writes()?
        .iter()
        .filter(|write| write.action == "create pods" && write.name == name)
        .count())
}

fn evicted_pod_that_exits_cleanly_is_not_taken_for_finished(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    let path = case.host_path("pods/web");
    crate::budgets::evict(case, "web", "")?;
    case.node().finish(&path, 0)?;
    case.node().remove(&path)?;
    case.until_gone("pods/web")?;
    wait::until_contains("asked for its eviction (EvictionByEvictionAPI)", || {
        case.events("web")
    })?;
    assert_eq!(creations_on_host(case, "web")?, 1);
    Ok(())
}
