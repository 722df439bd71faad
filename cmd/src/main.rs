//! `podsyncer` runs a virtual Kubernetes cluster's pods on a host cluster.

mod cleanup;
mod cli;
mod config_file;
mod doctor;
mod flags;
mod logging;
mod open_files;
mod output;
mod pods;
mod preview;
mod run;
mod sessions;
mod settings;
mod tenant;
mod yaml;

use std::process::ExitCode;

use cli::{Command, Invocation};

/// A pod's JSON is hundreds of small blocks, on which the C library's allocator is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    lifecycle::proxy::drop_bad_exemptions();
    let result = cli::parse().and_then(
        |Invocation {
             command,
             config,
             names_tenant,
         }| match command {
            Command::Create(flags) => tenant::install::create(&flags),
            Command::Connect(flags) => tenant::connect::run(&flags),
            Command::List(flags) => tenant::list::run(&flags),
            Command::Upgrade(flags) => tenant::upgrade::run(&flags),
            Command::Extend(flags) => tenant::expiry::extend(&flags),
            Command::Sleep(flags) => tenant::sleep::sleep(&flags),
            Command::Wake(flags) => tenant::sleep::wake(&flags),
            Command::Backup(flags) => tenant::backup::run(&flags),
            Command::Restore(flags) => tenant::backup::restore(&flags),
            Command::Users(flags) => tenant::users::run(&flags),
            Command::Revoke(flags) => tenant::destroy::revoke(&flags),
            Command::Delete(flags) => tenant::destroy::delete(&flags),
            Command::Keys(flags) => tenant::install::configure_keys(&flags),
            Command::Credential => tenant::connect::credential(),
            Command::Tunnel => tenant::connect::tunnel(),
            Command::Run(flags) => run::run(flags, config),
            Command::Translate(flags) => preview::run(flags, config),
            Command::Doctor(flags) => doctor::run(flags, config),
            Command::DoctorAll(choice) => doctor::fleet::run(&choice),
            Command::Pods(flags) => pods::run(&flags, config, names_tenant),
            Command::Sessions(flags) => sessions::run(&flags, config, names_tenant),
            Command::Cleanup(flags) => cleanup::run(&flags, config),
            Command::Completions { shell } => cli::print_completions(shell),
        },
    );
    match result {
        Err(error) if !output::is_broken_pipe(&error) => {
            eprintln!("error: {}", output::message(&error.to_string()));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Runs a command's work on one thread: it waits on two API servers, and more would only add memory
/// and wake-ups.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(Box::pin(work));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}
