//! `kubectl logs`.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, IDLE, app, container, pod};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::json;

tests! {
    Setup::NODE => [
        followed_log_outlasts_a_long_silence_and_ends_with_its_container,
        every_log_option_applies,
        previous_log_is_that_of_the_last_run,
        log_errors_name_the_pod_as_the_tenant_knows_it,
    ],
}

fn followed_log_outlasts_a_long_silence_and_ends_with_its_container(case: &Case) -> Result<()> {
    let script = "mkfifo /tmp/words; echo before; cat /tmp/words";
    case.run(&pod("quiet", container("app", script)).with_spec(json!({"restartPolicy": "Never"})))?;
    let follower = case.sandbox.spawn(
        &format!("{}-follow", case.namespace),
        &mut case.kubectl(&["logs", "-f", "quiet"]),
    )?;
    wait::until_eq("the first line", &"before\n", || follower.output())?;

    // The silence is what is tested: it is longer than the usual deadlines of 30 and 60 seconds.
    sleep(Duration::from_secs(65));
    case.kubectl(&["exec", "quiet", "--", "sh", "-c", "echo after > /tmp/words"])
        .finish("")?;
    assert!(follower.wait()?.success());
    assert_eq!(follower.output()?, "before\nafter\n");
    Ok(())
}

fn every_log_option_applies(case: &Case) -> Result<()> {
    let talker = container(
        "talker",
        &format!("echo one; sleep 2; echo two; echo three; {IDLE}"),
    );
    case.run(&pod("web", app()).with_spec(json!({"containers": [app(), talker]})))?;
    let logs = |option: &str| {
        case.kubectl(&["logs", "web", "--container=talker", option])
            .read()
    };
    wait::until_eq("the whole log", &"one\ntwo\nthree\n", || {
        case.logs("web", "talker")
    })?;

    assert_eq!(case.logs("web", "app")?, "");
    assert_eq!(logs("--tail=2")?, "two\nthree\n");
    assert_eq!(logs("--tail=0")?, "");
    assert_eq!(logs("--limit-bytes=5")?, "one\nt");
    assert_eq!(logs("--since=1h")?, "one\ntwo\nthree\n");
    wait::until_eq("the lines to grow old", &"", || logs("--since=1s"))?;

    let stamped = logs("--timestamps")?;
    let stamp = stamped
        .lines()
        .nth(1)
        .and_then(|line| line.strip_suffix(" two"))
        .context(stamped.clone())?;
    let second_line: Timestamp = stamp.parse()?;
    assert_eq!(
        logs(&format!(
            "--since-time={:.0}",
            second_line + SignedDuration::from_hours(1)
        ))?,
        ""
    );
    // Times are sent in whole seconds. The first line may have been stamped late, so it may be
    // there too.
    assert!(logs(&format!("--since-time={second_line:.0}"))?.ends_with("two\nthree\n"));
    Ok(())
}

fn previous_log_is_that_of_the_last_run(case: &Case) -> Result<()> {
    let script = format!(
        "[ -e /state/ran ] || {{ touch /state/ran; echo crashed; exit 1; }}; echo recovered; {IDLE}"
    );
    let volumes = json!([{"name": "state", "emptyDir": {}}]);
    case.create(
        "pods",
        &crate::config::mounting("web", container("app", &script), &volumes),
    )?;
    case.until("pods/web", |pod| {
        pod.container_status("app")["restartCount"] == 1
    })?;
    wait::until_eq("the current log", &"recovered\n", || {
        case.logs("web", "app")
    })?;
    assert_eq!(
        case.kubectl(&["logs", "web", "--previous"]).read()?,
        "crashed\n"
    );
    Ok(())
}

fn log_errors_name_the_pod_as_the_tenant_knows_it(case: &Case) -> Result<()> {
    let stuck = app().with(json!({"image": "lab.test/absent:1", "imagePullPolicy": "Never"}));
    case.create("pods", &pod("stuck", stuck))?;
    case.run(&pod("web", app()))?;
    case.until("pods/stuck", |pod| {
        pod.container_status("app")["state"]["waiting"]["reason"] == "ErrImageNeverPull"
    })?;

    for (arguments, message) in [
        (
            ["logs", "stuck", "--previous=false"],
            r#"container "app" in pod "stuck" is waiting to start"#,
        ),
        (
            ["logs", "web", "--previous=true"],
            r#"previous terminated container "app" in pod "web" not found"#,
        ),
    ] {
        let failure = case.kubectl(&arguments).finish("")?;
        assert!(
            failure.code == Some(1) && failure.stderr.contains(message),
            "{failure:?}"
        );
    }
    Ok(())
}
