//! The command line.

mod release;

use std::io::Write;
use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;
use translate::Config;

use crate::config_file::ConfigFile;
use crate::run::keys;
use crate::tenant::{backup, connect, destroy, expiry, install, list, sleep, upgrade};
use crate::{cleanup, doctor, pods, preview, run, sessions};

const EXAMPLES: &str = "Examples:
  podsyncer create demo --image registry.example.com/podsyncer:0.1.0
  podsyncer doctor demo
  podsyncer translate -f deployment.yaml
  podsyncer run --config podsyncer.yaml

A flag beats its environment variable, which beats the configuration file.";

const CREATE_EXAMPLES: &str = "Examples:
  podsyncer create demo --image registry.example.com/podsyncer:0.1.0
  podsyncer create demo -n team-a -f values.yaml --set resourceQuota.enabled=true
  podsyncer create pr-412 -f values.yaml --ttl 8h
  podsyncer create demo -f values.yaml --reuse-data

It needs helm on your PATH, and a namespace that holds no other tenant. After a failure, run it again.";

const CONNECT_EXAMPLES: &str = "Examples:
  podsyncer connect demo
  podsyncer connect demo -- kubectl get pods
  podsyncer connect demo --role edit --user alice --ttl 8h --print > alice.kubeconfig
  podsyncer connect demo --role edit --only-in shop,blog --user bob --print > bob.kubeconfig
  podsyncer connect demo --oidc > team.kubeconfig";

const LIST_EXAMPLES: &str = "Examples:
  podsyncer list
  podsyncer list -o wide
  podsyncer list -n team-a -o json";

const UPGRADE_EXAMPLES: &str = "Examples:
  podsyncer upgrade demo --image registry.example.com/podsyncer:0.2.0
  podsyncer upgrade demo --set syncer.replicas=2
  podsyncer upgrade --all -f values.yaml --reset-values --dry-run
  podsyncer upgrade -l tier=ci --set sleep.afterIdle=1h

A release keeps the values that it has. Set one to null to get its default back. An upgrade that fails is rolled back.";

const EXTEND_EXAMPLES: &str = "Examples:
  podsyncer extend pr-412 --ttl 8h
  podsyncer extend pr-412 --forever";

const SLEEP_EXAMPLES: &str = "Examples:
  podsyncer sleep demo
  podsyncer upgrade demo --set sleep.afterIdle=1h

Objects, claims and Service addresses stay. Pods lose their logs, and whatever they wrote outside a claim.";

const WAKE_EXAMPLES: &str = "Examples:
  podsyncer wake demo

Any kubectl command wakes a tenant too. This one also waits until its DNS answers.";

const BACKUP_EXAMPLES: &str = "Examples:
  podsyncer backup demo --output demo.backup
  podsyncer backup demo --output demo.backup --sleep

The file holds the virtual cluster's keys, Secrets and volumes. Without --sleep, a running database's files may not fit together.";

const RESTORE_EXAMPLES: &str = "Examples:
  podsyncer restore demo --from demo.backup
  podsyncer restore demo -n elsewhere --from demo.backup --yes

If there is no such tenant, it is created with the backup's values and new keys. If a restore is cut off, run it again.";

const USERS_EXAMPLES: &str = "Examples:
  podsyncer users demo
  podsyncer users demo -o json

It does not show the administrator's kubeconfig, OIDC users, or certificates from an earlier release.";

const REVOKE_EXAMPLES: &str = "Examples:
  podsyncer revoke demo --user bob
  podsyncer revoke demo

With --user, nothing restarts and nobody else is affected.";

const DELETE_EXAMPLES: &str = "Examples:
  podsyncer delete demo
  podsyncer delete demo --delete-claims --yes
  podsyncer delete --expired --delete-claims --yes";

const RUN_EXAMPLES: &str = "Examples:
  podsyncer run --name demo --virtual-kubeconfig virtual.yaml --host-namespace tenant --advertise-address 10.0.0.5
  podsyncer run --config podsyncer.yaml --log-level debug";

const TRANSLATE_EXAMPLES: &str = "Examples:
  podsyncer translate -f deployment.yaml --pod-security restricted
  podsyncer translate -f deployment.yaml --values values.yaml
  kubectl get pods -o yaml | podsyncer translate --config podsyncer.yaml -f -

It exits 1 if anything is refused.";

const DOCTOR_EXAMPLES: &str = "Examples:
  podsyncer doctor demo
  podsyncer doctor --all
  podsyncer doctor --config podsyncer.yaml

With neither a tenant's name nor --all, it takes the flags of `run`. It exits 1 if a check fails.";

const PODS_EXAMPLES: &str = "Examples:
  podsyncer pods demo
  podsyncer pods demo shop/web
  podsyncer pods demo --debugging
  podsyncer pods --config podsyncer.yaml web-x-shop-x-demo -o json";

const SESSIONS_EXAMPLES: &str = "Examples:
  podsyncer sessions demo
  podsyncer sessions demo 20270102-150405-5f3a9c01
  podsyncer sessions --directory /var/lib/sessions 20270102-150405-5f3a9c01 -o json > session.cast";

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
    /// Create a tenant, and switch to a context for it
    #[command(after_help = CREATE_EXAMPLES)]
    Create(install::CreateFlags),

    /// Add a context for a tenant, print a kubeconfig, or run one command there
    #[command(after_help = CONNECT_EXAMPLES)]
    Connect(connect::Flags),

    /// Show every tenant's health and requests, and what deleted ones have left
    #[command(after_help = LIST_EXAMPLES)]
    List(list::Flags),

    /// Change the values of one tenant or of many, and bring them to this program's chart
    #[command(after_help = UPGRADE_EXAMPLES)]
    Upgrade(upgrade::Flags),

    /// Change when a tenant from `create --ttl` expires
    #[command(after_help = EXTEND_EXAMPLES)]
    Extend(expiry::ExtendFlags),

    /// Stop a tenant's pods and control plane until it is used again
    #[command(after_help = SLEEP_EXAMPLES)]
    Sleep(sleep::SleepFlags),

    /// Start a sleeping tenant
    #[command(after_help = WAKE_EXAMPLES)]
    Wake(sleep::WakeFlags),

    /// Save a tenant's objects, volumes and keys
    #[command(after_help = BACKUP_EXAMPLES)]
    Backup(backup::Flags),

    /// Set a tenant back to a backup, or make a copy from one
    #[command(after_help = RESTORE_EXAMPLES)]
    Restore(backup::RestoreFlags),

    /// Show who holds a certificate for a tenant, with role and expiry
    #[command(after_help = USERS_EXAMPLES)]
    Users(crate::tenant::users::Flags),

    /// End one person's access to a tenant, or every kubeconfig and token
    #[command(after_help = REVOKE_EXAMPLES)]
    Revoke(destroy::RevokeFlags),

    /// Remove a tenant, but not its claims unless told
    #[command(after_help = DELETE_EXAMPLES)]
    Delete(destroy::DeleteFlags),

    /// Sync one virtual cluster until stopped
    #[command(after_help = RUN_EXAMPLES)]
    Run(run::Flags),

    /// Print the host objects for a manifest, or why they are refused. Needs no cluster
    #[command(after_help = TRANSLATE_EXAMPLES)]
    Translate(preview::Flags),

    /// Check both clusters and the way between them
    #[command(after_help = DOCTOR_EXAMPLES)]
    Doctor(doctor::Flags),

    /// `doctor --all`
    #[command(skip)]
    DoctorAll(doctor::fleet::Choice),

    /// Show virtual and host pods side by side
    #[command(after_help = PODS_EXAMPLES)]
    Pods(pods::Flags),

    /// List the recorded sessions, or replay one
    #[command(after_help = SESSIONS_EXAMPLES)]
    Sessions(sessions::Flags),

    /// Remove a retired tenant's objects, or a tenant's kept claims, from the host
    #[command(after_help = CLEANUP_EXAMPLES)]
    Cleanup(cleanup::Flags),

    /// Print a shell's completion script
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions {
        /// The shell
        shell: Shell,
    },

    /// The chart's hook
    #[command(hide = true)]
    Keys(install::KeysFlags),

    /// The credential plugin of a context from `connect`
    #[command(hide = true)]
    Credential,

    /// The tunnel that the plugin starts
    #[command(hide = true)]
    Tunnel,
}

/// What the program was asked to do.
pub struct Invocation {
    pub command: Command,
    pub config: Config,
    /// Whether the settings come from a release, whose name is then the first argument of `doctor`,
    /// `pods` or `sessions`.
    pub names_tenant: bool,
}

fn definition() -> clap::Command {
    Cli::command().mut_subcommands(|command| command.mut_args(run::negatable))
}

/// Parses the arguments and the configuration file. Help and bad flags end the program here.
pub fn parse() -> anyhow::Result<Invocation> {
    // A first look only finds the file, which may hold what the flags lack.
    let lenient =
        definition().mut_subcommands(|command| command.mut_args(|flag| flag.required(false)));
    let first = lenient
        .try_get_matches()
        .unwrap_or_else(|error| exit(&error));
    if let Some(choice) = doctor::fleet::Choice::of_many(&first)? {
        return Ok(Invocation {
            command: Command::DoctorAll(choice),
            config: Config::default(),
            names_tenant: false,
        });
    }
    let file = first
        .get_one::<PathBuf>("config")
        .map(|path| ConfigFile::read(path, &keys()))
        .transpose()?;
    let released = release::config_file(&first, file.as_ref(), &keys())?;
    let names_tenant = released.is_some();
    let file = released.or(file).unwrap_or_default();

    let matches = definition()
        .mut_subcommands(|command| command.mut_args(|flag| file.default_for(flag)))
        .try_get_matches();
    let cli = matches
        .and_then(|matches| Cli::from_arg_matches(&matches))
        .unwrap_or_else(|error| exit(&error));
    Ok(Invocation {
        command: cli.command,
        config: file.config,
        names_tenant,
    })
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
    let cause = text
        .lines()
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    cause
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}

pub fn print_completions(shell: Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition(), "podsyncer", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
