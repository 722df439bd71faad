//! Makes fresh network and mount namespaces fit to run clusters in.

use std::fs;
use std::net::IpAddr;
use std::ops::Range;

use anyhow::Result;

use super::{Machine, Sandbox};
use crate::network::Family;

/// Runs the rest of its command line in new namespaces, with mounts that do not spread to the
/// machine.
pub const UNSHARE: [&str; 7] = [
    "unshare",
    "--net",
    "--mount",
    "--pid",
    "--fork",
    "--mount-proc",
    "--kill-child",
];

/// The ports of the syncers' kubelet endpoints. They can't be reached at the node's address.
pub const SYNCER_PORTS: Range<u16> = 19_000..20_000;

pub fn furnish(sandbox: &Sandbox) -> Result<()> {
    let machine = Machine::of(sandbox);
    // Often a link into /run, which is about to be hidden.
    let resolver = fs::canonicalize("/etc/resolv.conf").ok();
    machine.mount(&["-t", "tmpfs", "tmpfs"], sandbox.directory.join("state"))?;
    prepare(&machine)?;

    let no_lookups = sandbox.resolver()?;
    fs::write(&no_lookups, "nameserver 127.0.0.1\n")?;
    match resolver {
        Some(file) if file.exists() => {
            machine.mount(&["--bind", &no_lookups.to_string_lossy()], file)?;
        }
        Some(file) => {
            file.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::copy(&no_lookups, file)?;
        }
        None => {}
    }
    connect(sandbox, &machine)
}

/// What every fresh set of namespaces needs: the sandbox's, and each further machine's.
pub fn prepare(machine: &Machine) -> Result<()> {
    for private in ["/run", "/var/log"] {
        machine.mount(&["-t", "tmpfs", "tmpfs"], private)?;
    }
    // The kubelet and containerd pass mounts to containers. The outer mounts were split off before
    // this.
    machine.mount(&["--make-rshared"], "/")?;
    // These settings belong to the whole kernel, and the kubelet would change them.
    for settings in ["/proc/sys/kernel", "/proc/sys/vm"] {
        machine.mount(&["--bind", "-o", "ro", settings], settings)?;
    }
    if machine.addresses.iter().any(IpAddr::is_ipv6) {
        // An address is of no use until it has been checked for duplicates.
        machine.set("net/ipv6/conf/default/accept_dad", "0")?;
    }
    machine.ip("link set lo up")
}

fn connect(sandbox: &Sandbox, machine: &Machine) -> Result<()> {
    let ip = |step: &str| machine.ip(step);
    ip("link add lab0 up type bridge")?;
    for Family { node, syncer, .. } in sandbox.families {
        let (version, prefix) = if node.is_ipv6() {
            ("-6", 64)
        } else {
            ("-4", 24)
        };
        let mut addresses = [node, syncer];
        // Connections come from the node's address. Linux takes the oldest for IPv4, and the newest
        // for IPv6.
        if node.is_ipv6() {
            addresses.reverse();
        }
        addresses
            .iter()
            .try_for_each(|address| ip(&format!("address add {address}/{prefix} dev lab0")))?;
        for step in [
            // A syncer listens on every address. This rule has to come before the one that delivers
            // local packets.
            &format!(
                "rule add pref 1 to {node} dport {}-{} unreachable",
                SYNCER_PORTS.start,
                SYNCER_PORTS.end - 1
            ),
            "rule add pref 2 lookup local",
            "rule delete pref 0",
            // A packet for a Service needs some route before iptables can redirect it.
            "route add default dev lab0",
        ] {
            ip(&format!("{version} {step}"))?;
        }
    }
    Ok(())
}
