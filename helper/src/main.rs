//! `podsyncer-helper` runs inside tenant pods, for what a pod's spec alone can't say.
//!
//! Only podsyncer writes its arguments. Pods and checkpoints keep them, so they are part of the
//! stored format.

mod api;
mod hold;
mod hosts;
mod lend;
mod probe;
mod processes;
mod reach;
mod stop;
mod transfer;
mod volume;
mod wait;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use translate::debug::hold::RUN;

const USAGE: &str = "usage: podsyncer-helper hosts SHORT_NAME FULL_NAME FROM_FILE TO_FILE
       podsyncer-helper install TO_FILE
       podsyncer-helper wait ID ADDRESS CA_FILE TOKEN_FILE RESOURCES SECONDS REPORT_FILE [COMMAND...]
       podsyncer-helper started ID [COMMAND...]
       podsyncer-helper probe PORT [SCHEME PATH [HEADER VALUE]...]
       podsyncer-helper reach ADDRESS:PORT...
       podsyncer-helper stop CONTAINER_ID
       podsyncer-helper lend CONTAINER_ID [adopt]
       podsyncer-helper with COMMAND...
       podsyncer-helper prepare [CONTAINER IMAGE]...
       podsyncer-helper pause CONTAINER own|image [WORD...]
       podsyncer-helper restore|backup ORDERS_AS_JSON
       podsyncer-helper hold [SECONDS]
       podsyncer-helper survey|pack|unpack VOLUME";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args_os()
        .skip(1)
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    // Not from `arguments`: a variable may have put bytes in them that are not UTF-8.
    let command = |from| std::env::args_os().skip(from).collect::<Vec<_>>();
    let this = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let result = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        _ if this.file_name() == Path::new(RUN).file_name() => hold::run(command(1)),
        ["hosts", short, full, from, to] => hosts::write(short, full, from, to),
        ["install", to] => wait::install(to),
        [
            "wait",
            _id,
            address,
            authority,
            token,
            resources,
            seconds,
            report,
            ..,
        ] => wait::run(
            &api::Server {
                address,
                authority,
                token,
            },
            resources,
            seconds,
            &command(9),
        )
        .inspect_err(|cause| {
            let _ = std::fs::write(report, cause);
        }),
        ["started", id, ..] => wait::has_started(id).and_then(|()| wait::turn_into(&command(3))),
        ["probe", port] => probe::connect(port),
        ["probe", port, scheme, path, ref headers @ ..] => {
            probe::fetch(port, scheme, path, headers)
        }
        ["reach", ref addresses @ ..] => reach::run(addresses),
        ["stop", id] => stop::run(id),
        ["lend", id] => lend::serve(id, false),
        ["lend", id, "adopt"] => lend::serve(id, true),
        ["with", program, ..] => lend::run(&this, program.as_ref(), &command(3)),
        ["prepare", ref images @ ..] => hold::prepare(images),
        ["pause", ..] => hold::pause(),
        ["restore", orders] => volume::restore::run(orders),
        ["backup", orders] => volume::backup::run(orders),
        ["hold"] => transfer::hold(None),
        ["hold", seconds] => transfer::hold(Some(seconds)),
        ["survey", volume] => transfer::survey(volume),
        ["pack", volume] => transfer::pack(volume),
        ["unpack", volume] => transfer::unpack(volume),
        _ => Err(USAGE.to_owned()),
    };
    result.map_or_else(
        |cause| {
            eprintln!("podsyncer-helper: {cause}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
