//! Links the helper statically, since it runs in images that may have no C library.
//!
//! Cargo can't turn on `crt-static` for one package of a workspace. So the libraries that Rust asks
//! for are shadowed by linker scripts that name their static archives.
//! <https://github.com/rust-lang/cargo/issues/10271>

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let is =
        |variable: &str, part: &str| env::var(variable).is_ok_and(|value| value.contains(part));
    if !is("TARGET", "linux-gnu") || is("CARGO_CFG_TARGET_FEATURE", "crt-static") {
        return Ok(());
    }
    let directory = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    for library in ["c", "dl", "gcc_s", "m", "pthread", "rt", "util"] {
        let archives = "-l:libc.a -l:libm.a -l:libpthread.a -l:libdl.a -l:libgcc_eh.a -l:libgcc.a";
        fs::write(
            directory.join(format!("lib{library}.so")),
            format!("GROUP({archives})\n"),
        )?;
    }
    println!("cargo::rustc-link-arg-bins=-L{}", directory.display());
    println!("cargo::rustc-link-arg-bins=-static-pie");
    Ok(())
}
