//! `chart/formats.yaml`, under plain Helm.

use anyhow::{Result, ensure};
use podsyncer_lab::Sandbox;
use podsyncer_lab::command::{Finished, Run};
use podsyncer_lab::objects::Fields;
use podsyncer_lab::stage::checkout;
use serde_json::Value;

use super::release::lone_helm;
use crate::runner::NoCluster;

tests! {
    NoCluster => [each_malformed_value_is_refused_in_words, chart_takes_the_durations_that_podsyncer_reads],
}

const SCHEMA: &str = include_str!("../../../../chart/values.schema.json");
const FORMATS: &str = include_str!("../../../../chart/formats.yaml");

fn render(sandbox: &Sandbox, assignments: &[String]) -> Result<Finished> {
    lone_helm(sandbox)?
        .arg("template")
        .arg(checkout().join("chart"))
        .arg("--set=controlPlane.serviceCIDR=10.96.0.0/16")
        .args(assignments.iter().map(|it| format!("--set-string={it}")))
        .finish("")
}

/// One of the values that a path with `*` stands for.
fn instance(path: &str) -> String {
    if path.starts_with("resourceQuota.") {
        path.replace('*', "cpu")
    } else {
        path.replace(".*.*", ".limits.cpu").replace(".*", "[0]")
    }
}

fn each_malformed_value_is_refused_in_words(sandbox: &Sandbox) -> Result<()> {
    ensure!(
        !SCHEMA.contains("\"pattern\""),
        "Helm prints the schema's patterns, so put them in formats.yaml"
    );
    for format in serde_saphyr::from_str::<Vec<Value>>(FORMATS)? {
        let rule = format["mustBe"].text();
        let example = format["example"].text();
        let paths = format["values"].items().iter();
        let paths: Vec<_> = paths.map(|path| instance(path.text())).collect();
        for path in &paths {
            let said = render(sandbox, &[format!("{path}=% %")])?;
            let wanted = format!("): {path} must be {rule}, such as {example}. It is \"% %\"\n");
            ensure!(
                said.code == Some(1) && said.stderr.contains(&wanted),
                "{path}: {}",
                said.stderr
            );
        }
        // An example may need other values beside it, and be refused for the lack of those.
        let examples: Vec<_> = paths.iter().map(|it| format!("{it}={example}")).collect();
        let said = render(sandbox, &examples)?;
        ensure!(!said.stderr.contains(rule), "{}", said.stderr);
    }
    Ok(())
}

fn chart_takes_the_durations_that_podsyncer_reads(sandbox: &Sandbox) -> Result<()> {
    for text in [
        "1s", "299s", "5m", "09m", "1d", "1d12h30m", "3650d", "3650d1s", "0d", "1y", "5",
    ] {
        let seconds = model::duration::parse(text).map(|it| it.as_secs());
        for (path, least) in [
            ("sleep.afterIdle", 1),
            ("controlPlane.certificates.lifetime", 300),
        ] {
            let said = render(sandbox, &[format!("{path}={text}")])?;
            ensure!(
                (said.code == Some(0)) == (seconds >= Some(least)),
                "{path}={text}: {}",
                said.stderr
            );
        }
    }
    Ok(())
}
