//! What podsyncer adds to `kubectl debug`, with real kubectl on the real node.

pub mod audit;
pub mod copies;
pub mod ending;
pub mod hanging;
pub mod inheriting;
pub mod lending;
pub mod policy;
pub mod sessions;

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use podsyncer_lab::Case;
use podsyncer_lab::command::Run;
use podsyncer_lab::image::IMAGE;
use podsyncer_lab::objects::Fields;
use serde_json::Value;

/// `kubectl debug` for a container `name` in `pod`. `flags` has spaces between, and may choose
/// another image or profile.
fn kubectl_debug(case: &Case, pod: &str, name: &str, flags: &str) -> Command {
    let mut command = case.kubectl(&[
        "debug",
        pod,
        "--container",
        name,
        "--image",
        IMAGE,
        "--profile=baseline",
    ]);
    command.args(flags.split_whitespace());
    command
}

/// Adds a container that runs a script, and returns kubectl's warnings.
fn debug(case: &Case, pod: &str, name: &str, flags: &str, script: &str) -> Result<String> {
    let finished = kubectl_debug(case, pod, name, flags)
        .args(["--", "sh", "-c", script])
        .finish("")?;
    ensure!(finished.code == Some(0), "{finished:?}");
    Ok(finished.stderr)
}

/// kubectl's warnings, and what the script printed.
fn output(
    case: &Case,
    pod: &str,
    name: &str,
    flags: &str,
    script: &str,
) -> Result<(String, String)> {
    let warnings = debug(case, pod, name, flags, script)?;
    until_state(case, pod, name, "terminated")?;
    Ok((warnings, case.logs(pod, name)?.trim().into()))
}

/// The error of a request that must be refused, and must leave the pod as it was.
fn refusal(case: &Case, pod: &str, flags: &str) -> Result<String> {
    let finished = kubectl_debug(case, pod, "refused", flags).finish("")?;
    ensure!(finished.code == Some(1), "{flags}: {finished:?}");
    ensure!(
        !case.get(&format!("pods/{pod}"))?["spec"]["ephemeralContainers"]
            .names()
            .contains(&"refused")
    );
    Ok(finished.stderr)
}

#[track_caller]
fn until_state(case: &Case, pod: &str, name: &str, state: &str) -> Result<Value> {
    let pod = case.until(&format!("pods/{pod}"), |pod| {
        pod.container_status(name)["state"][state].is_object()
    })?;
    Ok(pod.container_status(name)["state"][state].clone())
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    assert!(
        parts.iter().all(|part| text.contains(part)),
        "{parts:?} are not all in: {text}"
    );
}

/// Restarts the tenant's syncer with this configuration file and these flags. Returns the flag that
/// names the file.
fn configure(case: &Case, yaml: &str, flags: &[&str]) -> Result<String> {
    let file = case.sandbox.state(&case.namespace)?.join("podsyncer.yaml");
    fs::write(&file, yaml)?;
    let config = format!("--config={}", file.display());
    case.tenant()?
        .syncer
        .start(&[&[config.as_str()], flags].concat())?;
    Ok(config)
}
