//! `podsyncer` runs a virtual Kubernetes cluster's pods on a host cluster.

mod cli;
mod logging;
mod policy;
mod run;

use std::process::ExitCode;

fn main() -> ExitCode {
    let result = match cli::parse() {
        cli::Command::Run(flags) => run::run(flags),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
