//! `kubectl debug` ends with the cause where a container can never start, and warns where it may
//! yet.

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::http::Client;
use podsyncer_lab::image::DISTROLESS;
use podsyncer_lab::objects::{Fields, IDLE, app, container, pod};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::json;

use super::{assert_says, debug, kubectl_debug, refusal, until_state};

tests! {
    Setup::NODE.synced() => [
        debugging_a_finished_pod_or_target_ends_with_advice,
        debug_container_that_the_kubelet_cannot_start_ends_with_the_cause,
        debug_container_that_may_yet_start_gets_a_warning_and_starts,
        errors_inside_a_stream_hold_no_host_name,
    ],
}

/// All that an attached `kubectl debug` prints. It must end by itself.
fn attached(case: &Case, pod: &str, name: &str, flags: &str) -> Result<String> {
    let finished = kubectl_debug(case, pod, name, &format!("-i {flags}")).finish("")?;
    Ok(finished.stdout + &finished.stderr)
}

fn debugging_a_finished_pod_or_target_ends_with_advice(case: &Case) -> Result<()> {
    let never = json!({"restartPolicy": "Never"});
    case.create(
        "pods",
        &pod("done", container("app", "true")).with_spec(never.clone()),
    )?;
    case.create(
        "pods",
        &pod("half", app())
            .with_spec(never)
            .with_spec(json!({"containers": [app(), container("job", "true")]})),
    )?;
    case.until("pods/done", |pod| pod["status"]["phase"] == "Succeeded")?;
    until_state(case, "half", "job", "terminated")?;
    assert_says(
        &refusal(case, "done", "-i")?,
        &["has finished", "--copy-to"],
    );
    assert_says(
        &refusal(case, "half", "-i --target=job")?,
        &["\"job\" has ended", "--copy-to"],
    );

    case.skip_admission()?;
    assert_says(
        &attached(case, "done", "late", "")?,
        &["has finished", "--copy-to"],
    );
    assert_says(
        &attached(case, "half", "late", "--target=job")?,
        &["\"job\" has ended"],
    );
    case.host.delete(&case.host_path("pods/done"))?;
    case.until_gone_from_host("pods/done")?;
    assert_says(&attached(case, "done", "later", "")?, &["has finished"]);
    Ok(())
}

fn debug_container_that_the_kubelet_cannot_start_ends_with_the_cause(case: &Case) -> Result<()> {
    let not_root = json!({"securityContext": {"runAsNonRoot": true}});
    case.run(
        &pod(
            "web",
            app().with(json!({"securityContext": {"runAsUser": 1000}})),
        )
        .with_spec(not_root),
    )?;
    assert_says(
        &attached(case, "web", "root", "")?,
        &["other than root", "PODSYNCER_INHERIT=user"],
    );

    let user = "--env PODSYNCER_INHERIT=user";
    assert_says(
        &attached(case, "web", "typo", &format!("{user} --target=app -- bsah"))?,
        &["bsah", "check the command"],
    );
    assert_says(
        &attached(
            case,
            "web",
            "image",
            &format!("{user} --image=Not:An:Image"),
        )?,
        &["Not:An:Image"],
    );
    let shown = case.get("pods/web")?["status"].take();
    wait::stays("they stay ended", || {
        Ok(case.get("pods/web")?["status"] == shown)
    })?;
    assert!(
        !shown
            .to_string()
            .contains(&case.tenant()?.host_name(&case.namespace, "web")),
        "{shown}"
    );
    Ok(())
}

fn debug_container_that_may_yet_start_gets_a_warning_and_starts(case: &Case) -> Result<()> {
    case.create(
        "pods",
        &pod("held", app()).with_spec(json!({"schedulingGates": [{"name": "example.com/hold"}]})),
    )?;
    assert_says(
        &debug(case, "held", "early", "", IDLE)?,
        &["Warning", "the pod is Pending"],
    );
    assert_says(
        &debug(case, "held", "aimed", "--target=app", IDLE)?,
        &["Warning", "\"app\" is not running"],
    );
    case.patch(
        "pods/held",
        &json!([{"op": "remove", "path": "/spec/schedulingGates"}]),
    )?;
    for name in ["early", "aimed"] {
        until_state(case, "held", name, "running")?;
    }

    case.create("pods", &pod("crashing", container("app", "exit 1")))?;
    case.until("pods/crashing", |pod| {
        pod.container_status("app")["state"]["waiting"]["reason"] == "CrashLoopBackOff"
    })?;
    assert_says(
        &debug(case, "crashing", "aimed", "--target=app", IDLE)?,
        &["is not running", "--copy-to"],
    );
    assert!(
        !debug(
            case,
            "crashing",
            "beside",
            "--env PODSYNCER_INHERIT=env,mounts",
            IDLE
        )?
        .contains("Warning")
    );
    until_state(case, "crashing", "beside", "running")?;

    // Its readiness probe keeps it from ever being a target.
    let unready = json!({"readinessProbe": {"exec": {"command": ["false"]}}});
    case.create("pods", &pod("unready", app().with(unready)))?;
    let no_shell = format!("--env PODSYNCER_TTL=1m --image={DISTROLESS} -- httpd -f");
    assert_says(
        &attached(case, "unready", "bare", &no_shell)?,
        &["needs a shell", "--copy-to"],
    );
    Ok(())
}

/// podsyncer does not translate a port-forward's errors, but the runtime names pods by their IDs.
fn errors_inside_a_stream_hold_no_host_name(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    let exec = case
        .kubectl(&["exec", "web", "--", "bsah"])
        .finish("")?
        .stderr;
    let port = case.sandbox.port()?;
    let mut forward = case.kubectl(&["port-forward", "web", &format!("{port}:9")]);
    let forward = case
        .sandbox
        .spawn(&format!("{}-forward", case.namespace), &mut forward)?;
    wait::until_contains("Forwarding from", || forward.output())?;
    assert!(Client::local(port)?.get("/").is_err());
    let said = exec + &wait::until_contains("refused", || forward.output())?;
    let tenant = case.tenant()?;
    let host = case.host.get(&case.host_path("pods/web"))?;
    for secret in [
        &tenant.host_namespace,
        host["metadata"]["name"].text(),
        host["metadata"]["uid"].text(),
    ] {
        assert!(said.contains("bsah") && !said.contains(secret), "{said}");
    }
    Ok(())
}
