//! The demo, which makes a sandbox of its own inside that of the tests.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use podsyncer_lab::image::IMAGE;
use podsyncer_lab::terminal::Terminal;
use podsyncer_lab::{Case, Setup, wait};
use rustix::process::Signal;

tests! {
    Setup::NODE.synced() => [demo_reaches_a_service_by_name_debugs_and_opens_a_shell, interrupted_demo_leaves_nothing_behind],
}

/// The demo, and the directory that it will keep its files in.
fn demo(case: &Case) -> Result<(Command, PathBuf)> {
    let directory = case.sandbox.state(&case.namespace)?;
    let mut command = Command::new("env");
    command
        .args([
            "-u",
            "LAB_DIRECTORY",
            "-u",
            "LAB_KEEP",
            env!("CARGO_BIN_EXE_demo"),
        ])
        .env("TMPDIR", &directory);
    Ok((command, directory))
}

fn entries(directory: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    Ok(fs::read_dir(directory)?
        .flatten()
        .map(|entry| entry.path())
        .collect())
}

/// The processes and cgroups of the lab called `name`.
fn traces(name: &str) -> Result<Vec<PathBuf>> {
    let mentions = |file: PathBuf| {
        fs::read(file).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(name))
    };
    let mut found = entries("/proc")?;
    found.retain(|process| mentions(process.join("environ")) || mentions(process.join("cgroup")));
    let hierarchies = entries("/sys/fs/cgroup")?
        .into_iter()
        .chain(["/sys/fs/cgroup".into()]);
    found.extend(
        hierarchies
            .map(|hierarchy| hierarchy.join(name))
            .filter(|group| group.exists()),
    );
    Ok(found)
}

/// Checks that the lab in `directory` is running, and that `end` removes every trace of it.
fn leaves_nothing(directory: &Path, end: impl FnOnce() -> Result<()>) -> Result<()> {
    let name = fs::read_dir(directory)?
        .next()
        .context("the lab has no directory")??
        .file_name();
    let name = name.to_string_lossy();
    assert!(traces(&name)?.len() > 10, "the lab is not running");
    end()?;
    wait::until_eq(
        "the lab's processes and cgroups to go",
        &Vec::<PathBuf>::new(),
        || traces(&name),
    )?;
    assert_eq!(entries(directory)?, Vec::<PathBuf>::new());
    Ok(())
}

fn demo_reaches_a_service_by_name_debugs_and_opens_a_shell(case: &Case) -> Result<()> {
    let (command, directory) = demo(case)?;
    let mut terminal = Terminal::open(&command)?;
    for sight in [
        "Starting podsyncer",
        "a shell as 65532, with sesame",
        "web-x-default-x-demo",
        "Hello from web",
        "user 65532 has the password sesame",
        "from the image",
        "its time limit has passed",
        "podsyncer demo$",
    ] {
        terminal.shows(sight)?;
    }
    terminal.shows("http://hello\r\nHello from web")?;
    terminal
        .enter("kubectl get pods -l run=web -o name; host-kubectl get pods -l run=web -o name")?;
    terminal.shows("pod/web\r\npod/web-x-default-x-demo\r\n")?;

    // Only the helper gives a pod its full name.
    let subdomain = r#"--overrides='{"spec":{"subdomain":"peers"}}'"#;
    terminal.enter(&format!(
        "kubectl run db --image={IMAGE} {subdomain} --restart=Never -- hostname -f"
    ))?;
    terminal.enter("kubectl wait --for=jsonpath={.status.phase}=Succeeded --timeout=90s pod/db; kubectl logs db")?;
    terminal.shows("db.peers.default.svc.cluster.local")?;
    leaves_nothing(&directory, || {
        terminal.enter("exit")?;
        assert_eq!(terminal.wait()?, Some(0));
        Ok(())
    })
}

fn interrupted_demo_leaves_nothing_behind(case: &Case) -> Result<()> {
    let (mut command, directory) = demo(case)?;
    let process = case
        .sandbox
        .spawn(&format!("{}-demo", case.namespace), &mut command)?;
    for sight in ["Starting podsyncer", "condition met"] {
        wait::until_contains(sight, || process.output())?;
    }
    leaves_nothing(&directory, || {
        process
            .signal(Signal::INT)
            .and_then(|()| process.wait())
            .map(drop)
    })
}
