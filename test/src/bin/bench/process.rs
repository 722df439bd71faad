//! What a process has used, as the kernel counts it.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

pub fn cpu(id: u32) -> Result<Duration> {
    let ticks = |field: &str| field.parse::<u64>().unwrap_or_default();
    let stat = fs::read_to_string(format!("/proc/{id}/stat"))?;
    let (_, fields) = stat.rsplit_once(") ").context("no process name")?;
    Ok(Duration::from_millis(
        10 * fields.split(' ').skip(11).take(2).map(ticks).sum::<u64>(),
    ))
}

/// A field such as `VmRSS`, in MiB.
pub fn memory(id: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{id}/status"))?;
    let line = status
        .lines()
        .find(|line| line.starts_with(field))
        .context("no such field")?;
    Ok(line
        .split_whitespace()
        .nth(1)
        .context("no figure")?
        .parse::<f64>()?
        / 1024.0)
}
