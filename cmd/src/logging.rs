//! Structured logs on standard error.

use std::fmt;

use clap::{Args, ValueEnum};
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::output::printable;

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Args)]
#[group(id = "logging")]
#[command(next_help_heading = "Logging")]
pub struct Flags {
    /// How log lines are written
    #[arg(
        long,
        env = "PODSYNCER_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    log_format: Format,

    /// The least important level that is logged: error, warn, info or debug
    #[arg(
        long,
        env = "PODSYNCER_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    log_level: LevelFilter,
}

pub fn init(flags: &Flags) {
    // Libraries stay silent at every level: some of them log request and response bodies.
    let targets = Targets::new().with_target("podsyncer", flags.log_level);
    let logs = tracing_subscriber::registry()
        .with(targets.with_target(syncer::AUDIT_TARGET, LevelFilter::INFO));
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false);
    match flags.log_format {
        Format::Text => logs
            .with(layer.fmt_fields(debug_fn(write_field).delimited(" ")))
            .init(),
        Format::Json => logs.with(layer.json().flatten_event(true)).init(),
    }
}

/// An error may quote a tenant's text, in which a line break would begin a forged record.
fn write_field(out: &mut Writer, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    let value = printable(&format!("{value:?}"));
    if field.name() == "message" {
        out.write_str(&value)
    } else {
        write!(out, "{field}={value}")
    }
}
