//! The lab's addresses. `LAB_NETWORK` chooses their families: `ipv4` (the default), `ipv6` or
//! `dual`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Result, bail};

/// The addresses of one family.
pub struct Family {
    /// The node's and the servers', on a link that leads nowhere.
    pub node: IpAddr,
    /// The syncers', on that link.
    pub syncer: IpAddr,
    /// The range of the node's pods.
    pub pods: &'static str,
    /// The range of every cluster's Services.
    pub services: &'static str,
    /// The first address of that range, which is the API's.
    pub api: &'static str,
    /// The name server that the kubelet gives its pods. In a virtual cluster the Service gets
    /// another address.
    pub dns: &'static str,
}

const IPV4: Family = Family {
    node: IpAddr::V4(Ipv4Addr::new(10, 213, 0, 1)),
    syncer: IpAddr::V4(Ipv4Addr::new(10, 213, 0, 2)),
    pods: "10.214.0.0/24",
    services: "10.96.0.0/16",
    api: "10.96.0.1",
    dns: "10.96.0.10",
};

const IPV6: Family = Family {
    node: IpAddr::V6(Ipv6Addr::new(0xfd00, 0x213, 0, 0, 0, 0, 0, 1)),
    syncer: IpAddr::V6(Ipv6Addr::new(0xfd00, 0x213, 0, 0, 0, 0, 0, 2)),
    pods: "fd00:214::/64",
    services: "fd00:96::/112",
    api: "fd00:96::1",
    dns: "fd00:96::a",
};

/// A machine's addresses of one family.
pub(crate) struct Link {
    /// The lab's end of the link.
    pub router: IpAddr,
    /// The machine's end.
    pub node: IpAddr,
    /// The range of the machine's pods.
    pub pods: String,
}

impl Family {
    /// The addresses of the machine with this number, which no other has.
    pub(crate) fn link(&self, number: u8) -> Link {
        if self.node.is_ipv6() {
            let end = |last| Ipv6Addr::new(0xfd00, 0x215, number.into(), 0, 0, 0, 0, last).into();
            Link {
                router: end(1),
                node: end(2),
                pods: format!("fd00:216:{number:x}::/64"),
            }
        } else {
            let end = |last| Ipv4Addr::new(10, 215, number, last).into();
            Link {
                router: end(1),
                node: end(2),
                pods: format!("10.216.{number}.0/24"),
            }
        }
    }
}

/// The families that `LAB_NETWORK` names, the primary one first.
pub(crate) fn chosen() -> Result<&'static [Family]> {
    match std::env::var("LAB_NETWORK").unwrap_or_default().as_str() {
        "" | "ipv4" => Ok(&[IPV4]),
        "ipv6" => Ok(&[IPV6]),
        "dual" => Ok(&[IPV4, IPV6]),
        other => bail!("LAB_NETWORK is {other:?}; set it to ipv4, ipv6 or dual"),
    }
}

/// An address as it is written in a URL.
pub fn in_url(address: &str) -> String {
    if address.contains(':') {
        format!("[{address}]")
    } else {
        address.into()
    }
}
