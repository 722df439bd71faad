//! What an exec or an attach shows besides the program's live output, and its recording.

use std::fs;

use anyhow::{Result, ensure};
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, IDLE, app, pod, workload};
use podsyncer_lab::terminal::Terminal;
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use super::{assert_says, configure, debug, kubectl_debug, until_state};
use crate::budgets::evict;

tests! {
    Setup::NODE.synced() => [
        output_from_before_the_attach_comes_once_and_in_order,
        session_says_why_it_ends,
        failing_cp_never_passes_for_a_finished_one,
    ],
    Setup::NODE.own_tenant() => [
        interactive_container_is_ended_once_nobody_is_attached,
        recording_has_the_output_and_no_input_and_can_be_required,
    ],
}

fn output_from_before_the_attach_comes_once_and_in_order(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    // It writes all the while that kubectl attaches, and ends only once it has.
    let script =
        "n=0; while :; do echo $((n += 1)); usleep 2000; done & read -r _; sleep 1; kill $!";
    let mut counting = kubectl_debug(case, "web", "counting", "-qi --target=app");
    let shown = counting
        .args(["--", "sh", "-c", script])
        .finish("\n")?
        .stdout;
    let wanted: String = (1..=shown.lines().count())
        .map(|n| n.to_string() + "\n")
        .collect();
    assert!(!shown.is_empty() && shown == wanted, "{shown}");

    let script = "echo first; printf 'half '; read -r word; echo $word; read -r _";
    debug(case, "web", "typed", "-it --attach=false", script)?;
    wait::until_contains("first", || case.logs("web", "typed"))?;
    let attach = || Terminal::open(&case.kubectl(&["attach", "web", "-qit", "-c", "typed"]));
    let first = attach()?;
    first.shows("first\r")?;
    first.enter("line")?;
    first.shows("half line")?;
    drop(first);
    case.until_on_host("pods/web", |pod| {
        pod["metadata"]["annotations"]
            .to_string()
            .matches("session-attach")
            .count()
            == 2
    })?;
    let second = attach()?;
    second.ask("bye", "bye")?;
    assert!(!second.screen().contains("first"), "{}", second.screen());

    let piped = kubectl_debug(case, "web", "piped", "-qi -- sh").finish("ls -d /tmp\n")?;
    assert_eq!(piped.stdout, "/tmp\n");
    until_state(case, "web", "piped", "terminated").map(drop)
}

fn session_says_why_it_ends(case: &Case) -> Result<()> {
    case.create(
        "deployments",
        &workload("api", &pod("api", app()).labelled(json!({"app": "api"}))),
    )?;
    case.run(&pod("web", app()))?;
    let inside = |target: &[&str]| {
        let mut exec = case.kubectl(&["exec", "-it"]);
        let terminal = Terminal::open(exec.args(target).args(["--", "sh"]))?;
        terminal.ask("echo $((6 * 7))nd", "42nd").map(|()| terminal)
    };

    let flags = "-q --attach --target=app --env PODSYNCER_TTL=20s -- sleep 1d";
    let limited = Terminal::open(&kubectl_debug(case, "web", "brief", flags))?;
    limited.shows("podsyncer: the time limit ends this session in")?;
    limited.shows("podsyncer: the session ended: its time limit has passed")?;

    debug(case, "web", "stopped", "--target=app", IDLE)?;
    until_state(case, "web", "stopped", "running")?;
    let stopped = inside(&["web", "-c", "stopped"])?;
    case.kubectl(&["annotate", "pod", "web", "podsyncer.dev/stop-debug=*"])
        .read()?;
    stopped.shows("the session ended: the annotation podsyncer.dev/stop-debug")?;
    case.until("pods/web", |pod| {
        pod["metadata"]["annotations"]["podsyncer.dev/stop-debug"] == "brief,stopped"
    })?;
    debug(case, "web", "later", "", "true")?;

    let evicted = inside(&["web"])?;
    evict(case, "web", "")?;
    evicted.shows("the session ended: the host evicted the pod: a drain")?;

    case.kubectl(&["rollout", "status", "deployment/api"])
        .read()?;
    let replaced = inside(&["deployment/api"])?;
    case.kubectl(&["rollout", "restart", "deployment/api"])
        .read()?;
    replaced.shows("the session ended: the pod is being deleted, as in a rollout")?;
    case.delete("deployments/api").map(drop)
}

fn failing_cp_never_passes_for_a_finished_one(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    let file = case.sandbox.state(&case.namespace)?.join("file");
    fs::write(&file, vec![b'x'; 20 << 20])?;
    for websockets in ["true", "false", "true", "false"] {
        let mut cp = case.kubectl(&["cp"]);
        cp.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets);
        let failed = cp.arg(&file).arg("web:/proc/file").finish("")?;
        assert_eq!(failed.code, Some(1), "{failed:?}");
    }
    Ok(())
}

fn interactive_container_is_ended_once_nobody_is_attached(case: &Case) -> Result<()> {
    configure(case, "debug: {maxUnattended: 20s}", &[])?;
    case.run(&pod("web", app()))?;
    debug(case, "web", "capture", "--target=app", IDLE)?;
    let terminal = Terminal::open(&kubectl_debug(case, "web", "shell", "-it --target=app"))?;
    terminal.ask("echo $((6 * 7))nd", "42nd")?;
    debug(
        case,
        "web",
        "forgotten",
        "-it --attach=false --target=app",
        "sh",
    )?;
    until_state(case, "web", "forgotten", "terminated")?;
    terminal.ask("echo $((6 * 8))th", "48th")?;

    drop(terminal);
    until_state(case, "web", "shell", "terminated")?;
    wait::until_contains("shell: nobody is attached", || case.events("web"))?;
    until_state(case, "web", "capture", "running").map(drop)
}

fn recording_has_the_output_and_no_input_and_can_be_required(case: &Case) -> Result<()> {
    let directory = case
        .sandbox
        .state(&format!("{}-sessions", case.namespace))?;
    let recording = json!({"directory": directory, "required": true, "maxSessionSize": "64Ki"});
    let config = configure(
        case,
        &json!({"debug": {"recording": recording}}).to_string(),
        &[],
    )?;
    let sessions = |arguments: &[&str]| {
        let mut command = std::process::Command::new(podsyncer_lab::syncer::program()?);
        command.args(["sessions", &config]).args(arguments).read()
    };
    case.run(&pod("web", app()))?;
    let exec = |script: &str| {
        case.kubectl(&[
            "exec",
            "-i",
            "web",
            "--as=alice",
            "--as-group=system:masters",
            "--",
            "sh",
            "-c",
            script,
        ])
    };

    let shown = exec("read -r _; printf '\\033]0;title\\007shown'").finish("sesame\n")?;
    assert_eq!(shown.stderr, "podsyncer: this session is recorded\n");
    let listed = wait::retry("the user's name", || {
        let all: Value = serde_json::from_str(&sessions(&["-o", "json"])?)?;
        ensure!(all[0]["user"] == "alice", "{all}");
        Ok(all[0].clone())
    })?;
    let id = listed["id"].text();
    assert_says(
        &sessions(&[])?,
        &[id, "alice", &format!("{}/web", case.namespace)],
    );
    assert_eq!(
        sessions(&[id])?,
        "podsyncer: this session is recorded\nshown"
    );
    assert!(!sessions(&[id, "-o", "json"])?.contains("sesame"));
    wait::until_contains(&format!("recording=\"{id}\""), || {
        case.tenant()?.syncer.log()
    })?;

    super::output(case, "web", "quick", "", "echo $((6 * 7))nd")?;
    let all: Value = serde_json::from_str(&sessions(&["-o", "json"])?)?;
    assert_eq!(
        sessions(&[all.item("action", "log")["id"].text()])?,
        "42nd\n"
    );

    let flood = exec("yes").finish("")?;
    assert!(flood.code == Some(1) && flood.stdout.len() < 65_536);
    assert_says(&flood.stderr, &["requires a recording", "maxSessionSize"]);
    fs::rename(&directory, directory.with_extension("gone"))?;
    assert_says(
        &exec("touch /tmp/ran").finish("")?.stderr,
        &["requires a recording"],
    );
    fs::create_dir(&directory)?;
    exec("test ! -e /tmp/ran").read().map(drop)
}
