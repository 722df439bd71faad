//! exec, attach, port-forward and cp, each over both of kubectl's protocols.

use std::fs;
use std::process::Command;

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::http::Client;
use podsyncer_lab::objects::{Fields, app, container, pod};
use podsyncer_lab::terminal::Terminal;
use podsyncer_lab::{Case, Setup, wait};
use serde_json::json;

tests! {
    Setup::NODE => [
        exec_carries_arguments_three_streams_and_the_exit_code,
        exec_has_a_terminal_that_follows_the_window,
        attach_has_a_terminal_that_follows_the_window,
        port_forward_carries_many_connections,
        cp_copies_a_large_file_there_and_back,
    ],
    Setup::NODE.own_tenant() => [open_streams_are_counted_and_do_not_hold_up_a_shutdown],
}

/// The same kubectl command over WebSocket and over SPDY.
fn both_protocols(case: &Case, arguments: &[&str]) -> [Command; 2] {
    ["true", "false"].map(|websockets| {
        let mut command = case.kubectl(arguments);
        command
            .env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets)
            .env("KUBECTL_PORT_FORWARD_WEBSOCKETS", websockets);
        command
    })
}

fn exec_carries_arguments_three_streams_and_the_exit_code(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    let script = r#"tr a-z A-Z; printf '[%s]' "$@" >&2; exit 7"#;
    let arguments = [
        "exec", "-i", "web", "--", "sh", "-c", script, "sh", "a b+c", "", "x&tty=1", "100%", "é",
    ];
    for mut kubectl in both_protocols(case, &arguments) {
        let finished = kubectl.finish("typed")?;
        assert_eq!(
            (finished.code, finished.stdout.as_str()),
            (Some(7), "TYPED"),
            "{finished:?}"
        );
        assert!(
            finished.stderr.starts_with("[a b+c][][x&tty=1][100%][é]"),
            "{finished:?}"
        );
    }
    Ok(())
}

fn follows_the_window(terminal: &Terminal) -> Result<()> {
    terminal.ask("stty size", "24 80")?;
    terminal.resize(43, 132)?;
    terminal.ask("stty size", "43 132")
}

fn exec_has_a_terminal_that_follows_the_window(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    for kubectl in both_protocols(case, &["exec", "-it", "web", "--", "sh"]) {
        let mut terminal = Terminal::open(&kubectl)?;
        follows_the_window(&terminal)?;
        terminal.enter("exit 4")?;
        assert_eq!(terminal.wait()?, Some(4));
    }
    Ok(())
}

fn attach_has_a_terminal_that_follows_the_window(case: &Case) -> Result<()> {
    case.run(&pod(
        "web",
        container("app", "exec sh").with(json!({"stdin": true, "tty": true})),
    ))?;
    for kubectl in both_protocols(case, &["attach", "-it", "web"]) {
        let terminal = Terminal::open(&kubectl)?;
        terminal.ask("echo process $$", "process 1")?;
        follows_the_window(&terminal)?;
    }
    Ok(())
}

fn port_forward_carries_many_connections(case: &Case) -> Result<()> {
    let server = container(
        "app",
        "echo hello > /tmp/index.html; exec httpd -f -p 8080 -h /tmp",
    );
    case.run(&pod(
        "web",
        server.with(json!({"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}})),
    ))?;
    for mut kubectl in both_protocols(case, &["port-forward", "web"]) {
        let port = case.sandbox.port()?;
        let tunnel = case.sandbox.spawn(
            &format!("{}-forward", case.namespace),
            kubectl.arg(format!("{port}:8080")),
        )?;
        wait::until_contains("Forwarding from", || tunnel.output())?;
        for _ in 0..3 {
            assert_eq!(Client::local(port)?.get("/")?.body, "hello\n");
        }
    }
    Ok(())
}

fn cp_copies_a_large_file_there_and_back(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    let directory = case.sandbox.state(&case.namespace)?;
    let mut random = fastrand::Rng::with_seed(1);
    let there = both_protocols(case, &["cp", "sent", "web:/tmp/file"]);
    let back = both_protocols(case, &["cp", "web:/tmp/file", "received"]);
    for (mut there, mut back) in there.into_iter().zip(back) {
        let mut content = vec![0; 8 << 20];
        random.fill(&mut content);
        fs::write(directory.join("sent"), &content)?;
        there.current_dir(&directory).read()?;
        back.current_dir(&directory).read()?;
        assert!(
            fs::read(directory.join("received"))? == content,
            "the file came back changed"
        );
    }
    Ok(())
}

fn open_streams_are_counted_and_do_not_hold_up_a_shutdown(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    let syncer = &case.tenant()?.syncer;
    let count = || syncer.metric("podsyncer_open_streams", &["type="]);
    let open = |arguments: &[&str]| {
        case.sandbox.spawn(
            &format!("{}-streams", case.namespace),
            &mut case.kubectl(arguments),
        )
    };
    let streams = || {
        let log = open(&["logs", "-f", "web"])?;
        let word = format!("open-{}", fastrand::u32(..));
        let exec = open(&[
            "exec",
            "web",
            "--",
            "sh",
            "-c",
            &format!("echo {word}; sleep 3600"),
        ])?;
        // An API server may keep the stream of a client that left while it was being set up.
        wait::until_contains(&word, || exec.output())?;
        anyhow::Ok((log, exec))
    };

    let first = streams()?;
    wait::until_eq("two open streams", &2.0, count)?;
    drop(first);
    wait::until_eq("no open stream", &0.0, count)?;

    let _second = streams()?;
    wait::until_eq("two open streams", &2.0, count)?;
    assert_eq!(syncer.stop()?.code(), Some(0));
    Ok(())
}
