//! The command line.

use std::io::Write;
use std::path::PathBuf;

use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;
use translate::shaping::Shaping;

use crate::config::Config;
use crate::{cleanup, pods, preview, run};

const EXAMPLES: &str = "Examples:
  podsyncer run --config podsyncer.yaml
  podsyncer doctor --config podsyncer.yaml
  podsyncer translate -f deployment.yaml

A flag beats its environment variable, which beats the configuration file.";

const RUN_EXAMPLES: &str = "Examples:
  podsyncer run --name demo --virtual-kubeconfig virtual.yaml --host-namespace tenant --advertise-address 10.0.0.5
  podsyncer run --config podsyncer.yaml --log-level debug";

const TRANSLATE_EXAMPLES: &str = "Examples:
  podsyncer translate -f deployment.yaml --pod-security restricted
  kubectl get pods -o yaml | podsyncer translate --config podsyncer.yaml -f -

It exits 1 if anything is refused.";

const DOCTOR_EXAMPLES: &str = "Examples:
  podsyncer doctor --config podsyncer.yaml

It takes the flags of `run`, and exits 1 if a check fails.";

const PODS_EXAMPLES: &str = "Examples:
  podsyncer pods --config podsyncer.yaml
  podsyncer pods --config podsyncer.yaml shop/web
  podsyncer pods --config podsyncer.yaml --debugging
  podsyncer pods --config podsyncer.yaml web-x-shop-x-demo -o json";

const CLEANUP_EXAMPLES: &str = "Examples:
  podsyncer cleanup --name demo --host-namespace tenant
  podsyncer cleanup --name demo --host-namespace tenant --delete-claims --yes
  podsyncer cleanup --name demo --host-namespace tenant --kept-claims

Stop the syncer first, except for --kept-claims.";

const COMPLETIONS_EXAMPLES: &str = "Examples:
  source <(podsyncer completions bash)";

/// Runs a virtual Kubernetes cluster's pods on a host cluster
#[derive(Parser)]
#[command(name = "podsyncer", version, after_help = EXAMPLES)]
struct Cli {
    /// A YAML file of settings
    #[arg(long, global = true, env = "PODSYNCER_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Sync one virtual cluster until stopped
    #[command(after_help = RUN_EXAMPLES)]
    Run(run::Flags),

    /// Print the host objects for a manifest, or why they are refused. Needs no cluster
    #[command(after_help = TRANSLATE_EXAMPLES)]
    Translate(preview::Flags),

    /// Check both clusters and the way between them
    #[command(after_help = DOCTOR_EXAMPLES)]
    Doctor(run::Flags),

    /// Show virtual and host pods side by side
    #[command(after_help = PODS_EXAMPLES)]
    Pods(pods::Flags),

    /// Remove a retired tenant's objects, or a tenant's kept claims, from the host
    #[command(after_help = CLEANUP_EXAMPLES)]
    Cleanup(cleanup::Flags),

    /// Print a shell's completion script
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions {
        /// The shell
        shell: Shell,
    },
}

fn definition() -> clap::Command {
    // `--leader-elect=false` lets a flag undo what the environment or the file switched on.
    let negatable = |flag: Arg| match (flag.get_action(), flag.get_env()) {
        (ArgAction::SetTrue, Some(_)) => {
            let flag = flag.action(ArgAction::Set).num_args(0..=1).require_equals(true).value_name("BOOL");
            flag.default_value("false").default_missing_value("true").hide_possible_values(true)
        }
        _ => flag,
    };
    Cli::command().mut_subcommands(|command| command.mut_args(negatable))
}

/// The flags that are also keys of the configuration file: those of `run`.
pub fn settings() -> Vec<Arg> {
    definition().find_subcommand("run").into_iter().flat_map(clap::Command::get_arguments).cloned().collect()
}

/// Parses the arguments and the configuration file. Help and bad flags end the program here.
pub fn parse() -> anyhow::Result<(Command, Shaping)> {
    // A first look only finds the file, which may hold what the flags lack.
    let lenient = definition().mut_subcommands(|command| command.mut_args(|flag| flag.required(false)));
    let first = lenient.try_get_matches().unwrap_or_else(|error| exit(&error));
    let config =
        first.get_one::<PathBuf>("config").map(|path| Config::read(path, &settings())).transpose()?.unwrap_or_default();

    let matches =
        definition().mut_subcommands(|command| command.mut_args(|flag| config.default_for(flag))).try_get_matches();
    let cli = matches.and_then(|matches| Cli::from_arg_matches(&matches)).unwrap_or_else(|error| exit(&error));
    Ok((cli.command, config.shaping))
}

fn exit(error: &clap::Error) -> ! {
    if !error.to_string().starts_with("error:") {
        error.exit();
    }
    eprintln!("{}", one_line(error));
    std::process::exit(error.exit_code())
}

fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let cause = text.lines().take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    cause.map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ")
}

pub fn print_completions(shell: Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition(), "podsyncer", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
