//! Structured logs on standard error.

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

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
    #[arg(long, env = "PODSYNCER_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: Format,

    /// The least important level that is logged: error, warn, info or debug
    #[arg(long, env = "PODSYNCER_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

pub fn init(flags: &Flags) {
    // Libraries stay silent at every level: some of them log request and response bodies.
    let logs = tracing_subscriber::registry().with(Targets::new().with_target("podsyncer", flags.log_level));
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    match flags.log_format {
        Format::Text => logs.with(layer).init(),
        Format::Json => logs.with(layer.json().flatten_event(true)).init(),
    }
}
