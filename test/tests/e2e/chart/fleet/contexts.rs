//! A kubeconfig that its owner moves and edits.

use std::fs;

use anyhow::{Result, ensure};
use podsyncer_lab::command::Run;
use serde_json::Value;

use crate::chart::operator::Operator;

pub fn survive_a_move_and_a_rename(operator: &Operator) -> Result<()> {
    let path = |file: &str| operator.home.join(file);
    let kubectl = |file: &str, words: &[&str]| {
        let mut command = operator.case.host.kubectl();
        let flag = format!("--kubeconfig={}", path(file).display());
        command.env_remove("KUBECONFIG").arg(flag).args(words);
        command
    };
    let current = |file| anyhow::Ok(kubectl(file, &["config", "current-context"]).read()?);
    let mut on_host = operator.case.host.kubectl();
    fs::write(
        path("old"),
        on_host.args(["config", "view", "--flatten"]).read()?,
    )?;
    let host = current("old")?;

    operator.run(&["connect", "--kubeconfig=old", "--keep-context"])?;
    ensure!(current("old")? == host);
    operator.run(&["connect", "--kubeconfig=old", "--ttl=90d"])?;
    let tenant = current("old")?;
    ensure!(tenant != host);

    fs::rename(path("old"), path("new"))?;
    kubectl("new", &["config", "rename-context", host.trim(), "prod"]).read()?;
    let list = |file: &str| {
        let mut command = operator.podsyncer()?;
        command.args(["list", "--kubeconfig", file]).finish("")
    };
    let said = list("new")?;
    ensure!(said.stdout.contains(operator.name), "{said:?}");
    // The plugin can find a file that the environment names, with no mending.
    let get = ["get", "namespace", "default"];
    kubectl("new", &get).env("KUBECONFIG", path("new")).read()?;

    // The old name now leads elsewhere, and no context leads to the host.
    let text = kubectl("new", &["config", "view", "--raw", "--output=json"]).read()?;
    let mut other: Value =
        serde_json::from_str(&text.replace("\"prod\"", &format!("{:?}", host.trim())))?;
    let nowhere = format!("https://127.0.0.1:{}", operator.case.sandbox.port()?);
    for entry in other["clusters"].as_array_mut().into_iter().flatten() {
        entry["cluster"]["server"] = nowhere.as_str().into();
    }
    fs::write(path("other"), other.to_string())?;
    let said = list("other")?;
    ensure!(said.stderr.contains("found no context for"), "{said:?}");

    // This mends the context that it does not replace, too.
    operator.run(&["connect", "--kubeconfig=new", "--keep-context"])?;
    ensure!(current("new")? == tenant);
    kubectl("new", &get).read().map(drop)
}
