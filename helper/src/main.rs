//! `podsyncer-helper` runs inside tenant pods, for what a pod's spec alone can't say.

mod hosts;

use std::process::ExitCode;

const USAGE: &str = "usage: podsyncer-helper hosts SHORT_NAME FULL_NAME FROM_FILE TO_FILE";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let result = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["hosts", short, full, from, to] => hosts::write(short, full, from, to),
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
