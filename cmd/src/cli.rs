//! The command line.

use clap::{Parser, Subcommand};

use crate::run;

/// Runs a virtual Kubernetes cluster's pods on a host cluster
#[derive(Parser)]
#[command(name = "podsyncer", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Sync one virtual cluster until stopped
    Run(run::Flags),
}

/// Parses the arguments, or exits: with help if that was asked for, else with one line on what is wrong.
pub fn parse() -> Command {
    match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error) if error.to_string().starts_with("error:") => {
            let text = error.to_string();
            let cause = text.lines().take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
            eprintln!("{}", cause.map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" "));
            std::process::exit(error.exit_code())
        }
        Err(help) => help.exit(),
    }
}
