//! `podsyncer list`.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, ValueEnum};
use jiff::{SignedDuration, Timestamp};
use lifecycle::list::{self, KeptData, Line};

use super::{Cluster, progress};
use crate::output;

const HEADER: [&str; 11] = [
    "NAMESPACE",
    "NAME",
    "STATE",
    "PODS",
    "CPU",
    "MEMORY",
    "STORAGE",
    "AGE",
    "LAST USED",
    "EXPIRES",
    "PROBLEMS",
];
const WIDE_HEADER: [&str; 4] = ["VERSION", "CERTIFICATES EXPIRE", "IMAGE", "KEPT"];

#[derive(Args)]
pub struct Flags {
    /// Only this host namespace
    #[arg(short, long, value_parser = translate::name::label)]
    namespace: Option<String>,

    /// How to print them
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,

    #[command(flatten)]
    cluster: Cluster,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Wide,
    Json,
}

pub fn run(flags: &Flags) -> Result<()> {
    let lines = crate::block_on(async {
        let host = flags.cluster.host().await?;
        Ok(list::tenants(&host, flags.namespace.as_deref(), progress).await?)
    })?;
    let now = Timestamp::now();
    let rows = lines.iter().map(|line| row(line, now));
    match flags.output {
        Format::Table => output::table(HEADER, rows)?,
        Format::Wide => {
            let rows = rows
                .zip(&lines)
                .map(|(row, line)| join(row, wide_row(line)));
            output::table(join(HEADER, WIDE_HEADER), rows)?;
        }
        Format::Json => writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&lines)?)?,
    }
    Ok(())
}

fn join<T: Default>(narrow: [T; 11], wide: [T; 4]) -> [T; 15] {
    let mut cells = narrow.into_iter().chain(wide);
    std::array::from_fn(|_| cells.next().unwrap_or_default())
}

fn row(line: &Line, now: Timestamp) -> [String; 11] {
    let since = |time| span(now.duration_since(time));
    let until = |time| {
        if time > now {
            format!("in {}", span(now.duration_until(time)))
        } else {
            format!("{} ago", since(time))
        }
    };
    let mut problems: Vec<_> = line.problems.iter().map(|it| &*it.summary).collect();
    problems.dedup();
    [
        Some(line.namespace.clone()),
        Some(line.name.clone()),
        Some(format!("{:?}", line.state)),
        // Whoever may not list pods gets no requests either, and must not be told of none.
        line.requests.millicpu.map(|_| line.pods.to_string()),
        line.requests.millicpu.map(cores),
        line.requests.memory_bytes.map(size),
        line.requests.storage_bytes.map(size),
        line.created.map(since),
        line.last_used.map(|time| format!("{} ago", since(time))),
        line.expires.map(until),
        Some(problems.join(", ")),
    ]
    .map(cell)
}

fn wide_row(line: &Line) -> [String; 4] {
    [
        Some(line.version.clone()),
        line.certificates_expire.map(|time| time.to_string()),
        Some(line.image.clone()),
        Some(KeptData::summary(&line.kept)),
    ]
    .map(cell)
}

fn cell(text: Option<String>) -> String {
    text.filter(|text| !text.is_empty())
        .unwrap_or_else(|| "-".into())
}

/// In the largest unit of which there are two. Another machine's clock may be ahead.
fn span(duration: SignedDuration) -> String {
    let seconds = duration.as_secs().max(0);
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let unit = units.into_iter().find(|(length, _)| seconds >= 2 * length);
    let (length, letter) = unit.unwrap_or((1, 's'));
    format!("{}{letter}", seconds / length)
}

fn cores(millicpu: u64) -> String {
    match millicpu {
        0 => "0".into(),
        1..1000 => format!("{millicpu}m"),
        _ => tenths(millicpu, 1000),
    }
}

fn size(bytes: u64) -> String {
    match bytes {
        0 => "0".into(),
        _ if bytes < 1 << 30 => format!("{}Mi", bytes.div_ceil(1 << 20)),
        _ if bytes < 1 << 40 => tenths(bytes, 1 << 30) + "Gi",
        _ => tenths(bytes, 1 << 40) + "Ti",
    }
}

/// An amount in `unit`s, rounded to one decimal.
fn tenths(amount: u64, unit: u128) -> String {
    let tenths = (u128::from(amount) * 10 + unit / 2) / unit;
    match tenths % 10 {
        0 => (tenths / 10).to_string(),
        rest => format!("{}.{rest}", tenths / 10),
    }
}

#[test]
fn amounts_are_short() {
    assert_eq!([0, 90, 1000, 2449].map(cores), ["0", "90m", "1", "2.4"]);
    assert_eq!(
        [0, 1, 336 << 20, 5 << 30, 3 << 39, u64::MAX].map(size),
        ["0", "1Mi", "336Mi", "5Gi", "1.5Ti", "16777216Ti"]
    );
    assert_eq!(
        [-3, 119, 120, 7200, 172_799, 172_800].map(|it| span(SignedDuration::from_secs(it))),
        ["0s", "119s", "2m", "2h", "47h", "2d"]
    );
}
