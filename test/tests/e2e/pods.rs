//! A pod goes down, and its node and status come up.

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::image::IMAGE;
use podsyncer_lab::objects::{Fields, IDLE, app, container, pod};
use podsyncer_lab::played::POD_IP;
use podsyncer_lab::{Case, Setup, wait};
use serde_json::json;

tests! {
    Setup::NODE => [
        pod_runs_on_a_ready_node_with_the_hosts_status,
        job_completes_and_failed_pod_reports_its_exit_code,
        init_containers_and_restarts_are_reported,
        unschedulable_pod_says_why,
        names_that_join_alike_stay_apart,
        pod_with_a_very_long_name_runs,
    ],
    Setup::PLAYED => [later_status_changes_come_up],
}

fn pod_runs_on_a_ready_node_with_the_hosts_status(case: &Case) -> Result<()> {
    let web = case.run(&pod("web", app()))?;
    let on_host = case.host.get(&case.host_path("pods/web"))?;
    for field in ["phase", "podIP", "podIPs", "startTime"] {
        assert_eq!(web["status"][field], on_host["status"][field], "{field}");
    }
    for field in ["state", "containerID", "imageID"] {
        assert_eq!(
            web.container_status("app")[field],
            on_host.container_status("app")[field],
            "{field}"
        );
    }
    assert_eq!(web.condition("PodScheduled")["status"], "True");
    assert_eq!(web["spec"]["nodeName"], on_host["spec"]["nodeName"]);
    let node = format!("/api/v1/nodes/{}", web["spec"]["nodeName"].text());
    wait::until("a Ready node", || {
        Ok(case.api.get(&node)?.condition("Ready")["status"] == "True")
    })
}

fn job_completes_and_failed_pod_reports_its_exit_code(case: &Case) -> Result<()> {
    case.kubectl(&["create", "job", "fine", "--image", IMAGE, "--", "true"])
        .read()?;
    let script = "printf 'disk full' > /dev/termination-log; exit 5";
    case.create(
        "pods",
        &pod("bad", container("app", script)).with_spec(json!({"restartPolicy": "Never"})),
    )?;

    let bad = case.until("pods/bad", |pod| pod["status"]["phase"] == "Failed")?;
    let end = &bad.container_status("app")["state"]["terminated"];
    assert_eq!(
        (&end["exitCode"], &end["message"]),
        (&json!(5), &json!("disk full"))
    );
    let job = format!("/apis/batch/v1/namespaces/{}/jobs/fine", case.namespace);
    wait::until("the Job to complete", || {
        Ok(case.api.get(&job)?.condition("Complete")["status"] == "True")
    })
}

fn init_containers_and_restarts_are_reported(case: &Case) -> Result<()> {
    let script = format!("[ -e /state/ran ] || {{ touch /state/ran; exit 9; }}; {IDLE}");
    let flaky = container("app", &script)
        .with(json!({"volumeMounts": [{"name": "state", "mountPath": "/state"}]}));
    let spec = json!({"initContainers": [container("prepare", "true")], "volumes": [{"name": "state", "emptyDir": {}}]});
    case.create("pods", &pod("web", flaky).with_spec(spec))?;

    let web = case.until("pods/web", |pod| {
        pod.container_status("app")["restartCount"] == 1
    })?;
    assert_eq!(
        web.container_status("app")["lastState"]["terminated"]["exitCode"],
        9
    );
    assert_eq!(
        web.container_status("prepare")["state"]["terminated"]["reason"],
        "Completed"
    );
    Ok(())
}

fn unschedulable_pod_says_why(case: &Case) -> Result<()> {
    case.create(
        "pods",
        &pod(
            "huge",
            app().with(json!({"resources": {"requests": {"cpu": "9000"}}})),
        ),
    )?;
    let huge = case.until("pods/huge", |pod| {
        pod.condition("PodScheduled")["reason"] == "Unschedulable"
    })?;
    assert!(
        huge.condition("PodScheduled")["message"]
            .text()
            .contains("Insufficient cpu"),
        "{huge}"
    );
    assert!(huge["spec"]["nodeName"].is_null(), "{huge}");
    Ok(())
}

fn names_that_join_alike_stay_apart(case: &Case) -> Result<()> {
    let other = case.neighbour(&format!("b-x-{}", case.namespace))?;
    let says = |word: &str| container("app", &format!("echo {word}; {IDLE}"));
    case.run(&pod("a-x-b", says("first")))?;
    other.run(&pod("a", says("second")))?;
    wait::until_eq("the first log", &"first\n", || case.logs("a-x-b", "app"))?;
    wait::until_eq("the second log", &"second\n", || other.logs("a", "app"))?;
    other.clear()
}

fn pod_with_a_very_long_name_runs(case: &Case) -> Result<()> {
    // The kubelet puts namespace, name and UID into one file name, which leaves no room for all 253
    // characters.
    let name = "long-".repeat(39) + "name";
    case.run(&pod(&name, app()))?;
    assert_eq!(case.shell(&name, "hostname")?, name[..63]);
    Ok(())
}

fn later_status_changes_come_up(case: &Case) -> Result<()> {
    let web = case.run(&pod("web", app()).with_spec(json!({"restartPolicy": "Never"})))?;
    assert_eq!(web["status"]["podIP"], POD_IP);
    let path = case.host_path("pods/web");

    case.node().report(
        &path,
        &json!({"conditions": [{"type": "Ready", "status": "False", "reason": "Probing"}]}),
    )?;
    case.until("pods/web", |pod| {
        pod.condition("Ready")["reason"] == "Probing"
    })?;

    case.node().report(
        &path,
        &json!({"conditions": [{"type": "Ready", "status": "True", "reason": null}]}),
    )?;
    assert!(case.until_ready("web")?.condition("Ready")["reason"].is_null());

    case.node().finish(&path, 3)?;
    let web = case.until("pods/web", |pod| pod["status"]["phase"] == "Failed")?;
    assert_eq!(
        web.container_status("app")["state"]
            .as_object()
            .map(serde_json::Map::len),
        Some(1),
        "{web}"
    );
    assert_eq!(
        web.container_status("app")["state"]["terminated"]["exitCode"],
        3
    );
    Ok(())
}
