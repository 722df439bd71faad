//! Makes fresh network and mount namespaces fit to run clusters in.

use std::fs;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::Sandbox;
use crate::command::Run;
use crate::tools::catalog;

/// Runs the rest of its command line in new namespaces, with mounts that do not spread to the machine.
pub const UNSHARE: [&str; 7] = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"];

/// The sandbox's own address, on a link that leads nowhere.
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 213, 0, 1);

/// The syncers' address on that link.
pub const SYNCER_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 213, 0, 2);

/// The ports of the syncers' kubelet endpoints. They can't be reached at [`ADDRESS`], which is the node's.
pub const SYNCER_PORTS: Range<u16> = 19_000..20_000;

pub fn furnish(sandbox: &Sandbox) -> Result<()> {
    // Often a link into /run, which is about to be hidden.
    let resolver = fs::canonicalize("/etc/resolv.conf").ok();
    for private in [Path::new("/run"), Path::new("/var/log"), &sandbox.directory.join("state")] {
        mount(&["-t", "tmpfs", "tmpfs"], private)?;
    }
    // The kubelet and containerd pass mounts to containers. The machine's mounts were split off before this.
    mount(&["--make-rshared"], "/")?;

    // With no name server to wait for, a lookup fails at once.
    let no_lookups = sandbox.state("network")?.join("resolv.conf");
    fs::write(&no_lookups, "nameserver 127.0.0.1\n")?;
    match resolver {
        Some(file) if file.exists() => mount(&["--bind", &no_lookups.to_string_lossy()], file)?,
        Some(file) => {
            file.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::copy(&no_lookups, file)?;
        }
        None => {}
    }

    // These settings belong to the whole machine, and the kubelet would change them.
    for settings in ["/proc/sys/kernel", "/proc/sys/vm"] {
        mount(&["--bind", "-o", "ro", settings], settings)?;
    }

    let ip = sandbox.tool(&catalog::ip())?.join("ip");
    for step in [
        "link set lo up",
        "link add lab0 up type bridge",
        &format!("address add {ADDRESS}/24 dev lab0"),
        &format!("address add {SYNCER_ADDRESS}/24 dev lab0"),
        // A syncer listens on every address. This rule has to come before the one that delivers local packets.
        &format!("rule add pref 1 to {ADDRESS} dport {}-{} unreachable", SYNCER_PORTS.start, SYNCER_PORTS.end - 1),
        "rule add pref 2 lookup local",
        "rule delete pref 0",
        // A packet for a Service needs some route before iptables can redirect it.
        "route add default dev lab0",
    ] {
        Command::new(&ip).args(step.split(' ')).complete()?;
    }
    Ok(())
}

/// Runs `mount` with `options` on `target`.
pub fn mount(options: &[&str], target: impl AsRef<Path>) -> Result<()> {
    Command::new("mount").args(options).arg(target.as_ref()).complete()
}
