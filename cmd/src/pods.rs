//! `podsyncer pods`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use syncer::inspect;
use translate::Settings;
use translate::pod::summary::{Debugger, Summary};
use translate::shaping::Shaping;

use crate::flags::Host;
use crate::output;

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

#[derive(Args)]
pub struct Flags {
    /// Only this pod: its NAME or NAMESPACE/NAME in either cluster
    pod: Option<String>,

    /// Only this virtual namespace
    #[arg(short, long)]
    namespace: Option<String>,

    /// List the running debug containers instead
    #[arg(long)]
    debugging: bool,

    /// How to print them
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,

    /// The kubeconfig of the virtual cluster
    #[arg(long, env = "PODSYNCER_VIRTUAL_KUBECONFIG", value_name = "FILE")]
    virtual_kubeconfig: PathBuf,

    #[command(flatten)]
    host: Host,
}

impl Flags {
    fn selects(&self, line: &Summary, host_namespace: &str) -> bool {
        let is_named = |pod: &String| match pod.split_once('/') {
            Some(key) => key == (&line.namespace, &line.name) || key == (host_namespace, &line.host_name),
            None => *pod == line.name || *pod == line.host_name,
        };
        self.namespace.as_ref().is_none_or(|namespace| *namespace == line.namespace)
            && self.pod.as_ref().is_none_or(is_named)
    }
}

pub fn run(flags: &Flags, shaping: Shaping) -> Result<()> {
    let (settings, host) = (Settings { shaping, ..flags.host.settings() }, flags.host.host_kubeconfig.as_deref());
    let mut lines = crate::block_on(async { Ok(inspect::pods(&settings, &flags.virtual_kubeconfig, host).await?) })?;
    lines.retain(|line| flags.selects(line, &settings.host_namespace));
    if let Some(pod) = flags.pod.as_ref().filter(|_| lines.is_empty()) {
        bail!("neither cluster has a pod {pod:?}");
    }
    if flags.debugging {
        let header = ["NAMESPACE", "NAME", "CONTAINER", "IMAGE", "TARGET", "AGE", "ENDS IN", "HOST POD"];
        return print(flags.output, header, lines.into_iter().flat_map(|line| line.debuggers).collect(), debugger_row);
    }
    print(
        flags.output,
        ["NAMESPACE", "NAME", "PHASE", "HOST POD", "HOST PHASE", "NODE", "STATE", "MESSAGE"],
        lines,
        row,
    )
}

fn print<T: Serialize>(format: Format, header: [&str; 8], lines: Vec<T>, row: fn(T) -> [String; 8]) -> Result<()> {
    match format {
        Format::Table => Ok(output::table(header, lines.into_iter().map(row))?),
        Format::Json => Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(&lines)?)?),
    }
}

fn debugger_row(line: Debugger) -> [String; 8] {
    let now = Timestamp::now().as_second();
    let span = |seconds: i64| format!("{:#}", SignedDuration::from_secs(seconds.max(0))).replace(' ', "");
    let ends_in =
        line.ends_at.map(|end| if end.as_second() < now { "overdue".into() } else { span(end.as_second() - now) });
    let [target, ends_in] = [line.target, ends_in].map(|cell| cell.unwrap_or_else(|| "-".into()));
    let age = span(now - line.started_at.as_second());
    [line.namespace, line.name, line.container, line.image, target, age, ends_in, line.host_name]
}

fn row(line: Summary) -> [String; 8] {
    let [phase, host_phase, node] =
        [line.phase, line.host_phase, line.node].map(|cell| cell.unwrap_or_else(|| "-".into()));
    let (state, message) = (format!("{:?}", line.state), line.message.unwrap_or_default());
    [line.namespace, line.name, phase, line.host_name, host_phase, node, state, message]
}
