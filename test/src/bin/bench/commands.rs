//! `doctor`, and kubectl through the tunnel, on a tenant with some data.

use std::process::Command;

use anyhow::Result;
use podsyncer_lab::command::Run;

use crate::backup::fill;
use crate::clock::{median, timed};
use crate::operator::{NAME, Operator};
use crate::report;

const ROUNDS: usize = 9;

pub fn measure(operator: &Operator, mebibytes: usize) -> Result<()> {
    report::heading(&format!(
        "Commands on a tenant with {mebibytes} MiB of objects, median of {ROUNDS}"
    ));
    operator.create()?;
    let tenant = operator.tenant()?;
    fill(&tenant, mebibytes)?;
    let time = |kubectl: &dyn Fn() -> Command, words: &[&str]| {
        median(ROUNDS, |_| timed(|| kubectl().args(words).read()))
    };

    for (name, words) in [
        ("get pods", &["get", "pods", "-A"][..]),
        ("the objects", &["get", "--raw=/api/v1/configmaps"]),
    ] {
        let tunnelled = time(&|| operator.kubectl(), words)?;
        let direct = time(&|| tenant.kubectl(), words)?;
        report::ratio(&format!("{name}, by tunnel over direct"), tunnelled, direct);
    }

    let doctor = median(ROUNDS, |_| operator.run(&["doctor"]))?;
    let floor = time(
        &|| operator.host.kubectl(),
        &["describe", "all", "-n", NAME],
    )?;
    report::ratio("doctor, over kubectl describe all", doctor, floor);
    operator.delete().map(drop)
}
