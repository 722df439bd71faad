//! The commands read a tenant's settings from its Deployment, so each must take whatever the chart
//! writes there.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use podsyncer_lab::command::{Finished, Run};
use podsyncer_lab::objects::Fields;
use podsyncer_lab::stage::{self, checkout};
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Case, syncer, wait};
use serde_json::{Value, json};

use super::{every_option, render};

/// Between them, they have the chart make every setting that it can.
fn variants() -> [Value; 5] {
    let own_audit = json!({"apiServer": {"extraArgs": ["--audit-log-path=-"]}});
    [
        json!({}),
        json!({"sleep": {"afterIdle": "1d"}}),
        json!({"existingCluster": {"secretName": "existing"}}),
        json!({"controlPlane": own_audit, "resourceQuota": {"enabled": false}, "networkPolicy": {"enabled": false}}),
        every_option().with(json!({"sleep": {"afterIdle": "1h"}})),
    ]
}

pub fn every_command_takes_every_setting_that_the_chart_makes(case: &Case) -> Result<()> {
    case.host.create_namespace(&case.namespace)?;
    let mut covered = BTreeSet::new();
    for (number, values) in variants().into_iter().enumerate() {
        let name = format!("settings-{number}");
        let values = values.with(json!({"controlPlane": {"serviceCIDR": "10.96.0.0/16"}}));
        let mut deployment = render(case.sandbox, &name, "1.34.0", &values)?
            .into_iter()
            .find(|object| object["kind"] == "Deployment")
            .context("the chart has no Deployment")?;
        covered.extend(words(
            &deployment["spec"]["template"]
                .to_string()
                .replace("\\n", " "),
        ));
        run_takes_it(case, &deployment["spec"]["template"])?;

        deployment["metadata"]["namespace"] = case.namespace.as_str().into();
        deployment["spec"]["replicas"] = 0.into();
        let deployments = format!("/apis/apps/v1/namespaces/{}/deployments", case.namespace);
        case.host.post(&deployments, &deployment)?;
        // Each gets as far as to miss the syncer, or its Secret.
        for (command, wanted) in [
            (["doctor", &name], "FAIL  syncer"),
            (["doctor", "--all"], "FAIL  syncer"),
            (["pods", &name], "read the Secret"),
            (["sessions", &name], "records no sessions"),
            (["list", "-owide"], "Stopped"),
        ] {
            let Finished { stdout, stderr, .. } = podsyncer(case)?
                .args(command)
                .args(["--namespace", &case.namespace])
                .finish("")?;
            let said = stdout + &stderr;
            ensure!(
                said.contains(wanted) && !said.contains("warning:") && !said.contains("settings:"),
                "{command:?} with {values}: {said}"
            );
        }
        if number == 0 {
            list_needs_only_the_deployments(case)?;
        }
        case.host.delete(&format!("{deployments}/{name}-syncer"))?;
    }
    let made = settings_in_templates()?;
    ensure!(made.contains("sleepAfterIdle") && made.contains("PODSYNCER_MEMORY_LIMIT"));
    let uncovered: Vec<_> = made.difference(&covered).collect();
    ensure!(
        uncovered.is_empty(),
        "add a variant that sets {uncovered:?}"
    );
    Ok(())
}

/// The syncer's `RoleBinding` is not there, but whoever can't see that is not told so.
fn list_needs_only_the_deployments(case: &Case) -> Result<()> {
    let name = "lists-deployments";
    let rules = json!([{"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["list"]}]);
    case.host
        .grant_everywhere(name, &json!({"kind": "User", "name": name}), &rules)?;
    let impersonated = case.sandbox.state(&case.namespace)?.join("viewer");
    let view = ["config", "view", "--flatten", "--minify", "-ojson"];
    let mut kubeconfig: Value = serde_json::from_str(&case.host.kubectl().args(view).read()?)?;
    kubeconfig["users"][0]["user"]["as"] = name.into();
    fs::write(&impersonated, kubeconfig.to_string())?;
    wait::retry("the viewer's list", || {
        let ran = podsyncer(case)?
            .env("KUBECONFIG", &impersonated)
            .args(["list", "-n", &case.namespace])
            .finish("")?;
        ensure!(
            ran.stdout.contains("Stopped")
                && !ran.stdout.contains("RoleBinding")
                && ran.stderr.contains("rolebindings"),
            "{ran:?}"
        );
        Ok(())
    })
}

fn podsyncer(case: &Case) -> Result<Command> {
    let home = case.sandbox.state(&case.namespace)?;
    let mut command = stage::podsyncer(case.sandbox, &catalog::helm(), &home)?;
    command.env("KUBECONFIG", case.host.kubeconfig());
    Ok(command)
}

/// With the pod's file and environment, it gets as far as to miss the pod's kubeconfig.
fn run_takes_it(case: &Case, pod: &Value) -> Result<()> {
    let file = case.sandbox.state(&case.namespace)?.join("podsyncer.yaml");
    fs::write(
        &file,
        pod["metadata"]["annotations"]["podsyncer.dev/config"].text(),
    )?;
    let container = &pod["spec"]["containers"][0];
    let variables = container["env"].items().iter();
    let ran = Command::new(syncer::program()?)
        .env_clear()
        .envs(variables.filter_map(|it| Some((it["name"].text(), it["value"].as_str()?))))
        .env("PODSYNCER_CONFIG", file)
        .args(container["args"].items().iter().map(Fields::text))
        .finish("")?;
    ensure!(
        ran.stderr.contains("/etc/podsyncer/virtual/kubeconfig"),
        "{ran:?}"
    );
    Ok(())
}

/// The variables that the syncer's templates name, and the file's keys that they quote.
fn settings_in_templates() -> Result<BTreeSet<String>> {
    let read = |path: &str| fs::read_to_string(checkout().join(path));
    let schema: Value = serde_json::from_str(&read("docs/config.schema.json")?)?;
    let keys = schema["properties"].as_object().context("no keys")?.keys();
    let config = read("chart/templates/syncer/_config.tpl")?;
    let deployment = read("chart/templates/syncer/deployment.yaml")?;
    let keys = keys.filter(|key| config.contains(&format!("{key:?}")));
    let variables = words(&deployment).filter(|word| word.starts_with("PODSYNCER_"));
    Ok(keys.cloned().chain(variables).collect())
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .map(Into::into)
}
