//! `podsyncer connect`, and the two commands that its contexts run.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use lifecycle::connect::{Connection, plugin};
use lifecycle::install;
use lifecycle::people::Grant;
use rustix::fs::{FileType, Mode, fchmod, fstat};

use super::{ContextFlags, Patience, Target, duration, progress};

const DEFAULT_TTL: Duration = Duration::from_secs(8 * 3600);
/// What X.509 allows a common name.
const LONGEST_USER: usize = 64;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    context: ContextFlags,

    /// Print a kubeconfig, and change none
    #[arg(long, conflicts_with = "command")]
    print: bool,

    /// Issue credentials with this role in all namespaces. edit can also debug; ci can also manage
    /// namespaces, their roles and CRDs; admin is cluster-admin
    #[arg(long, value_parser = ["view", "edit", "ci", "admin"])]
    role: Option<String>,

    /// Limit the role to these namespaces of the tenant
    #[arg(long, value_name = "NAMESPACE,...", value_delimiter = ',', value_parser = translate::name::label, requires = "role")]
    only_in: Vec<String>,

    /// Issue them under this name, for the audit log and `revoke --user` [default: podsyncer:ROLE]
    #[arg(long, value_parser = user, requires = "role")]
    user: Option<String>,

    /// Issue them for this long. Without --role, they are an administrator's [default: 8h]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    ttl: Option<Duration>,

    /// Print the kubeconfig for people who sign in through OIDC. It holds no credentials
    #[arg(long, conflicts_with_all = ["role", "ttl", "command"])]
    oidc: bool,

    #[command(flatten)]
    patience: Patience,

    /// Run this with KUBECONFIG set to the tenant, and return its exit code
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn user(text: &str) -> Result<String, &'static str> {
    let is_valid =
        (1..=LONGEST_USER).contains(&text.chars().count()) && !text.contains(char::is_control);
    is_valid
        .then(|| text.to_owned())
        .ok_or("must be from 1 to 64 printable characters")
}

impl Flags {
    fn grant(&self) -> Result<Option<Grant>> {
        let grant = Grant {
            role: self.role.clone().unwrap_or_else(|| "admin".into()),
            namespaces: self.only_in.iter().cloned().collect(),
            expires: Timestamp::now().checked_add(self.ttl.unwrap_or(DEFAULT_TTL))?,
        };
        Ok((self.role.is_some() || self.ttl.is_some()).then_some(grant))
    }
}

pub fn run(flags: &Flags) -> Result<()> {
    let status = crate::block_on(async {
        let tenant = flags.target.tenant().await?;
        let mut connection = Connection::new(&tenant).await?;
        if let Some(grant) = flags.grant()? {
            connection = connection
                .with_grant(flags.user.as_deref(), &grant, flags.patience.timeout)
                .await?;
        }
        install::note_use(&tenant).await;
        if let Some((program, arguments)) = flags.command.split_first() {
            return Ok(Some(connection.run(program, arguments).await?));
        } else if flags.oidc {
            io::stdout().write_all(connection.print_for_oidc()?.as_bytes())?;
        } else if flags.print {
            print_privately(&connection.print()?)?;
            if !connection.is_exposed() {
                progress(
                    "controlPlane.url is not set, so this kubeconfig works only with this program and your access to the host",
                );
            }
        } else {
            flags.context.add(&connection).await?;
        }
        Ok(None)
    })?;
    // As a shell reports it.
    let code = status.and_then(|status| status.code().or_else(|| Some(128 + status.signal()?)));
    code.map_or(Ok(()), |code| std::process::exit(code))
}

/// If the shell has sent standard output to a file, makes that its owner's alone.
pub fn restrict_output() -> io::Result<()> {
    if FileType::from_raw_mode(fstat(io::stdout())?.st_mode) == FileType::RegularFile {
        fchmod(io::stdout(), Mode::RUSR | Mode::WUSR)?;
    }
    Ok(())
}

fn print_privately(text: &str) -> io::Result<()> {
    restrict_output().and_then(|()| io::stdout().write_all(text.as_bytes()))
}

pub fn credential() -> Result<()> {
    crate::block_on(async {
        Ok(print_privately(
            &plugin::credential(progress).await?.to_string(),
        )?)
    })
}

pub fn tunnel() -> Result<()> {
    crate::block_on(async { Ok(plugin::tunnel().await?) })
}
