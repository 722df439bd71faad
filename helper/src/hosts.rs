//! Writes the pod's hosts file with its full name in the virtual cluster, which is what
//! `hostname -f` reads.

use std::fs;

/// Copies the kubelet's file `from` to `to`, with `full` before `short` on the pod's own lines.
pub fn write(short: &str, full: &str, from: &str, to: &str) -> Result<(), String> {
    let hosts = fs::read_to_string(from).map_err(|error| format!("read {from}: {error}"))?;
    // In place: after a sandbox restart, containers' mounts still lead to this very file.
    fs::write(to, complete(&hosts, short, full)).map_err(|error| format!("write {to}: {error}"))
}

fn complete(hosts: &str, short: &str, full: &str) -> String {
    // The pod's own lines come before its host aliases, one of which may have the same name.
    // https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/kubelet_pods.go
    let (own, aliases) = hosts.split_at(
        hosts
            .find("# Entries added by HostAliases")
            .unwrap_or(hosts.len()),
    );
    let lines = own.lines().map(
        |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [address, name] if name == short && !matches!(address, "127.0.0.1" | "::1") => {
                format!("{address}\t{full}\t{short}\n")
            }
            _ => format!("{line}\n"),
        },
    );
    lines.chain([aliases.to_owned()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_pods_own_lines_gain_the_full_name() {
        let file = |own: &str| {
            format!(
                "127.0.0.1\tlocalhost\n10.0.0.7\t{own}\nfd00::7\t{own}\n\n# Entries added by HostAliases.\n10.9.9.9\tdb\n"
            )
        };
        assert_eq!(
            complete(&file("db"), "db", "db.peers"),
            file("db.peers\tdb")
        );
    }
}
