//! A shell and `kubectl cp` in an image that has neither.

use std::fs;
use std::process::Command;

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::image::{DISTROLESS, NONROOT};
use podsyncer_lab::objects::{Fields, pod};
use podsyncer_lab::terminal::Terminal;
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use super::{assert_says, configure, output};
use crate::ephemeral::enforce_on_host;

tests! {
    Setup::NODE.synced() => [
        lent_shell_is_the_containers_own_and_outlasts_a_restart,
        cp_works_both_ways_in_an_image_without_tar,
        terminal_k9s_and_python_get_a_shell,
    ],
    Setup::NODE.own_tenant() => [restricted_pod_borrows_a_shell_unless_the_operator_forbids_it],
}

fn distroless(image: &str) -> Value {
    let variables = json!([{"name": "MODE", "value": "live"}]);
    pod(
        "web",
        json!({"name": "app", "image": image, "env": variables}),
    )
}

fn added(case: &Case) -> Result<usize> {
    let host = case.host.get(&case.host_path("pods/web"))?;
    Ok(host["spec"]["ephemeralContainers"].items().len())
}

fn exec(case: &Case, command: &[&str]) -> Command {
    let mut exec = case.kubectl(&["exec", "-i", "web", "--"]);
    exec.args(command);
    exec
}

fn lent_shell_is_the_containers_own_and_outlasts_a_restart(case: &Case) -> Result<()> {
    let before = case.run(&distroless(NONROOT))?;
    assert_eq!(exec(case, &["id"]).read()?, "the image's own\n");
    for typo in ["hs", "bash"] {
        assert_says(
            &exec(case, &[typo]).finish("")?.stderr,
            &[typo, "not found"],
        );
    }
    assert_eq!(added(case)?, 0);

    // Its input is sent before the runtime says that there is no shell.
    let script = "id; echo $MODE $(stat -c %u:%g /proc/self/); cat /www/index.html; exit 3\n";
    let piped = exec(case, &["/bin/sh"]).finish(script)?;
    let wanted = "the image's own\nlive 4321:0\nfrom the image\n";
    assert_eq!(
        (piped.code, piped.stdout.as_str()),
        (Some(3), wanted),
        "{piped:?}"
    );
    assert_eq!(exec(case, &["sh", "-c", script]).finish("")?.stdout, wanted);
    let rights = |pid: &str| {
        format!("grep -E '^(Cap|NoNewPrivs|Seccomp)' /proc/{pid}/status; cat /proc/{pid}/cgroup")
    };
    assert_eq!(
        case.shell("web", &rights("self"))?,
        case.shell("web", &rights("1"))?
    );
    let lenders = case.shell("web", &rights("$(pidof podsyncer-helper)"))?;
    assert_says(&lenders, &["CapPrm:\t0000000000000000", "NoNewPrivs:\t1"]);
    assert_eq!(
        exec(case, &["sh", "-c", "nosuch"]).finish("")?.code,
        Some(127)
    );
    assert_eq!(added(case)?, 1);
    let after = case.get("pods/web")?;
    assert_eq!(
        [&after["spec"], &after["status"]],
        [&before["spec"], &before["status"]]
    );

    case.shell("web", "kill -9 $(pidof podsyncer-helper)")?;
    assert_eq!(case.shell("web", "echo $MODE")?, "live");
    // Process 1 takes no signal from its own container.
    let id = after.container_status("app")["containerID"]
        .text()
        .replace("containerd://", "");
    let ctr = case.sandbox.tool(&catalog::containerd())?.join("ctr");
    Command::new(ctr)
        .args(["--namespace=k8s.io", "task", "kill", "--signal=KILL", &id])
        .read()?;
    case.until("pods/web", |pod| {
        let status = pod.container_status("app");
        status["restartCount"] == 1 && status["state"]["running"].is_object()
    })?;
    assert_eq!(case.shell("web", "echo $MODE")?, "live");
    assert!(!case.events("web")?.contains("podsyncer-lend"));
    Ok(())
}

fn cp_works_both_ways_in_an_image_without_tar(case: &Case) -> Result<()> {
    case.run(&distroless(DISTROLESS))?;
    let directory = case.sandbox.state(&case.namespace)?;
    let text: String = (0..500_000).map(|n| n.to_string() + "\n").collect();
    // More input than is kept for a second attempt, to programs that are missing.
    // Each name is a first attempt of its own, and now and then the runtime's answer to one is lost.
    for directory in ["", "/bin/", "/usr/bin/"] {
        for (program, arguments, wanted) in [
            ("sh", ["-c", "wc -c"], text.len()),
            ("grep", ["-c", "."], 500_000),
            ("tail", ["-n", "1"], 499_999),
        ] {
            let mut command = exec(case, &[&format!("{directory}{program}")]);
            let said = command.args(arguments).finish(&text)?;
            assert_eq!(said.stdout.trim(), wanted.to_string(), "{said:?}");
        }
    }

    let [sent, returned] = ["sent", "returned"].map(|it| directory.join(it));
    fs::write(&sent, &text)?;
    case.kubectl(&["cp"])
        .arg(&sent)
        .arg("web:/tmp/file")
        .read()?;
    case.kubectl(&["cp", "web:/tmp/file"])
        .arg(&returned)
        .read()?;
    assert!(fs::read_to_string(returned)? == text);
    Ok(())
}

const PYTHON: &str = r#"
import sys
from kubernetes import client, config
from kubernetes.stream import stream
config.load_kube_config(sys.argv[1])
def run(command, **more):
    return stream(client.CoreV1Api().connect_get_namespaced_pod_exec, "web", sys.argv[2], command=command, stdout=True, stderr=True, **more)
print(run(["sh", "-c", "echo $MODE"]).strip())
shell = run(["sh"], stdin=True, _preload_content=False)
shell.write_stdin("echo out; echo err >&2; exit 3\n")
shell.run_forever(timeout=100)
print(shell.read_stdout().strip(), shell.read_stderr().strip(), shell.returncode)
"#;

fn terminal_k9s_and_python_get_a_shell(case: &Case) -> Result<()> {
    case.run(&distroless(NONROOT))?;
    let mut terminal = Terminal::open(&case.kubectl(&["exec", "-it", "web", "--", "sh"]))?;
    terminal.ask("stty size; id", "the image's own")?;
    terminal.ask("stty size", "24 80")?;
    terminal.resize(40, 120)?;
    terminal.ask("stty size", "40 120")?;
    terminal.enter("exit 4")?;
    assert_eq!(terminal.wait()?, Some(4));

    let kubeconfig = case.api.kubeconfig();
    let mut python = Command::new(
        case.sandbox
            .tool(&catalog::python_client())?
            .join("python3"),
    );
    python
        .args(["-c", PYTHON])
        .arg(kubeconfig)
        .arg(&case.namespace);
    assert_eq!(python.read()?, "live\nout err 3\n");

    let home = case.sandbox.state(&case.namespace)?;
    fs::write(home.join("config.yaml"), "k9s: {skipLatestRevCheck: true}")?;
    let kubectl = case.sandbox.tool(&catalog::kubectl())?;
    let mut k9s = Command::new(case.sandbox.tool(&catalog::k9s())?.join("k9s"));
    k9s.args([
        "--headless",
        "--splashless",
        "--command=pods",
        "--namespace",
        &case.namespace,
    ])
    .envs([
        ("HOME", &home),
        ("K9S_CONFIG_DIR", &home),
        ("K9S_LOGS_DIR", &home),
    ])
    .env("KUBECONFIG", kubeconfig)
    .env("PATH", format!("{}:/usr/bin:/bin", kubectl.display()))
    .env("TERM", "xterm");
    let terminal = Terminal::open(&k9s)?;
    terminal.shows("Running")?;
    terminal.press("s")?;
    terminal.shows("K9s-Shell")?;
    terminal.ask("echo $MODE-$((6 * 7))", "live-42")
}

fn restricted_pod_borrows_a_shell_unless_the_operator_forbids_it(case: &Case) -> Result<()> {
    enforce_on_host(case, "restricted")?;
    let mut web = distroless(NONROOT).with_spec(json!({"securityContext": {"runAsNonRoot": true}}));
    web["spec"]["containers"][0]["securityContext"] = json!({
        "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    case.run(&web)?;
    let script = "stat -c %u:%g /proc/self/; cat /proc/1/root/www/index.html";
    let flags = "--target=app --profile=restricted --env PODSYNCER_INHERIT=user";
    assert_eq!(
        output(case, "web", "same", flags, script)?.1,
        "4321:0\nfrom the image"
    );
    let before = added(case)?;
    assert_eq!(case.shell("web", script)?, "4321:0\nfrom the image");

    // Another process finds the same lender.
    configure(case, "", &[])?;
    wait::until_eq("the shell", &"live", || case.shell("web", "echo $MODE"))?;
    assert_eq!(added(case)?, before);

    configure(case, "debug: {lendShell: false}", &[])?;
    assert_says(&exec(case, &["sh"]).finish("")?.stderr, &["not found"]);
    Ok(())
}
