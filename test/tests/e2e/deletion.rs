//! Pods end, whichever side ends them.

use anyhow::{Result, bail};
use podsyncer_lab::command::Run;
use podsyncer_lab::image::IMAGE;
use podsyncer_lab::objects::{Fields, IDLE, app, container, named, pod};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

tests! {
    Setup::PLAYED.own_tenant() => [restarted_syncer_catches_up_on_what_it_missed, what_ran_before_sleep_gets_the_quota_first],
    Setup::NODE => [
        deleted_pod_stays_until_its_process_ends_and_reports_the_exit_code,
        grace_period_can_be_shortened,
        forced_deletion_removes_the_host_pod,
        pod_recreated_under_the_same_name_is_a_new_pod,
        evicted_pod_is_replaced_by_its_controller,
    ],
    Setup::PLAYED => [pod_that_was_never_scheduled_is_deleted_at_once],
    Setup::PLAYED.synced() => [
        lost_pod_fails_and_is_never_started_again,
        evicted_pod_that_exits_cleanly_is_not_taken_for_finished,
        finished_pod_keeps_its_result_without_its_host_pod,
        lost_pod_that_never_started_is_created_again,
    ],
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
    case.run(&pod(name, container("app", &script)).with_spec(json!({"terminationGracePeriodSeconds": 600})))?;
    wait::until_contains("started", || case.logs(name, "app")).map(drop)
}

fn deleted_pod_stays_until_its_process_ends_and_reports_the_exit_code(case: &Case) -> Result<()> {
    run_lingering(case, "slow")?;
    let events = case.api.watch(&case.path("pods"))?;
    case.delete("pods/slow")?;
    wait::until_contains("stopping", || case.logs("slow", "app"))?;
    assert_eq!(case.host.get(&case.host_path("pods/slow"))?["metadata"]["deletionGracePeriodSeconds"], 600);

    // The container may end before the command's own exit code is known.
    case.kubectl(&["exec", "slow", "--", "touch", "/tmp/done"]).finish("")?;
    let last = last_seen(events, "slow")?;
    assert_eq!(last["status"]["phase"], "Failed");
    assert_eq!(last.container_status("app")["state"]["terminated"]["exitCode"], 7);
    case.until_gone("pods/slow")
}

fn grace_period_can_be_shortened(case: &Case) -> Result<()> {
    run_lingering(case, "slow")?;
    case.delete("pods/slow")?;
    case.until_on_host("pods/slow", |pod| pod["metadata"]["deletionGracePeriodSeconds"] == 600)?;
    case.api.delete_within(&case.path("pods/slow"), 400)?;
    case.until_on_host("pods/slow", |pod| pod["metadata"]["deletionGracePeriodSeconds"] == 400)?;
    case.api.delete_within(&case.path("pods/slow"), 0)?;
    case.until_gone("pods/slow")
}

fn forced_deletion_removes_the_host_pod(case: &Case) -> Result<()> {
    run_lingering(case, "slow")?;
    case.kubectl(&["delete", "pod", "slow", "--force", "--grace-period=0"]).read()?;
    case.until_gone("pods/slow")
}

fn pod_recreated_under_the_same_name_is_a_new_pod(case: &Case) -> Result<()> {
    for word in ["first", "second"] {
        case.run(&pod("db-0", container("app", &format!("echo {word}; {IDLE}"))))?;
        wait::until_eq("the pod's own log", &format!("{word}\n"), || case.logs("db-0", "app"))?;
        case.api.delete_within(&case.path("pods/db-0"), 0)?;
    }
    Ok(())
}

fn evicted_pod_is_replaced_by_its_controller(case: &Case) -> Result<()> {
    case.kubectl(&["create", "deployment", "api", "--image", IMAGE, "--", "sh", "-c", IDLE]).read()?;
    let ready_pod_other_than = |old: &str| {
        wait::retry("a Ready pod of the Deployment", || {
            let pods = case.api.list(&case.path("pods"))?;
            match pods.iter().find(|pod| pod["metadata"]["name"] != old && pod.condition("Ready")["status"] == "True") {
                Some(pod) => Ok(pod["metadata"]["name"].text().to_owned()),
                None => bail!("there is none"),
            }
        })
    };
    let first = ready_pod_other_than("")?;
    let path = case.host_path(&format!("pods/{first}"));
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction"});
    case.host.post(&format!("{path}/eviction"), &named(case.host.get(&path)?["metadata"]["name"].text(), eviction))?;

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
    Ok(tenant.writes()?.iter().filter(|write| write.action == "create pods" && write.name == name).count())
}

fn lost_pod_fails_and_is_never_started_again(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    let events = case.api.watch(&case.path("pods"))?;
    case.node().remove(&case.host_path("pods/web"))?;
    assert_eq!(last_seen(events, "web")?["status"]["phase"], "Failed", "a Job would wait for this pod for ever");
    assert_eq!(creations_on_host(case, "web")?, 1);
    Ok(())
}

fn evicted_pod_that_exits_cleanly_is_not_taken_for_finished(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    let path = case.host_path("pods/web");
    crate::budgets::evict(case, "web", "")?;
    case.node().finish(&path, 0)?;
    case.node().remove(&path)?;
    case.until_gone("pods/web")?;
    wait::until_contains("asked for its eviction (EvictionByEvictionAPI)", || case.events("web"))?;
    assert_eq!(creations_on_host(case, "web")?, 1);
    Ok(())
}

fn finished_pod_keeps_its_result_without_its_host_pod(case: &Case) -> Result<()> {
    case.run(&pod("once", app()).with_spec(json!({"restartPolicy": "Never"})))?;
    case.node().finish(&case.host_path("pods/once"), 0)?;
    let finished = case.until("pods/once", |pod| pod["status"]["phase"] == "Succeeded")?;
    case.host.delete(&case.host_path("pods/once"))?;
    wait::stays("the result is kept, and nothing runs", || {
        Ok(case.get("pods/once")?["status"] == finished["status"] && case.on_host("pods/once")?.is_none())
    })
}

fn lost_pod_that_never_started_is_created_again(case: &Case) -> Result<()> {
    let created = case.create("pods", &pod("web", app()))?;
    let first = case.until_on_host("pods/web", |_| true)?;
    case.host.delete(&case.host_path("pods/web"))?;
    case.until_on_host("pods/web", |pod| pod["metadata"]["uid"] != first["metadata"]["uid"])?;
    assert_eq!(case.get("pods/web")?["metadata"]["uid"], created["metadata"]["uid"]);
    Ok(())
}

fn restarted_syncer_catches_up_on_what_it_missed(case: &Case) -> Result<()> {
    for name in ["kept", "dropped", "lost"] {
        case.run(&pod(name, app()))?;
    }
    let kept = case.host.get(&case.host_path("pods/kept"))?;
    let syncer = &case.tenant()?.syncer;
    syncer.kill();
    case.api.delete_within(&case.path("pods/dropped"), 0)?;
    case.node().remove(&case.host_path("pods/lost"))?;
    case.create("pods", &pod("added", app()))?;

    syncer.start(&[])?;
    case.until_on_host("pods/added", |_| true)?;
    case.until_gone("pods/lost")?;
    wait::until("the orphan to be deleted", || {
        Ok(case.on_host("pods/dropped")?.is_none_or(|pod| !pod["metadata"]["deletionTimestamp"].is_null()))
    })?;
    assert_eq!(creations_on_host(case, "lost")?, 1);
    assert_eq!(case.on_host("pods/kept")?, Some(kept));
    Ok(())
}

fn what_ran_before_sleep_gets_the_quota_first(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    // The queue would take these names last.
    let ran = ["web-1", "web-2"];
    for name in ran {
        case.run(&pod(name, app()))?;
    }
    // The state in which a syncer starts if it was replaced while the tenant woke.
    tenant.syncer.kill();
    for name in ran {
        let asleep = json!([{"op": "add", "path": "/status/conditions/-", "value": {"type": "podsyncer.dev/Asleep", "status": "True"}}]);
        case.patch(&format!("pods/{name}/status"), &asleep)?;
        case.node().remove(&case.host_path(&format!("pods/{name}")))?;
    }
    for index in 0..6 {
        case.create("pods", &pod(&format!("more-{index}"), app()))?;
    }
    let quotas = tenant.host_collection("resourcequotas");
    case.host.post(&quotas, &named("pods", json!({"spec": {"hard": {"pods": "3"}}})))?;
    wait::until("the quota to apply", || Ok(case.host.list(&quotas)?[0]["status"]["used"]["pods"] == "0"))?;

    tenant.syncer.start(&[])?;
    let pods = tenant.host_collection("pods");
    wait::until_eq("the quota to fill", &3, || Ok(case.host.list(&pods)?.len()))?;
    for name in ran {
        assert!(case.on_host(&format!("pods/{name}"))?.is_some(), "{name} has lost its room");
    }
    Ok(())
}
