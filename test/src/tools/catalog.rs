//! Every tool that the lab uses, and where it comes from.

mod clients;

pub use self::clients::{k9s, kopf, node_client, python_client, stern, tenant_prometheus};
use super::{Download, Source, Tool, Version};
use crate::plane::CURRENT;

/// The machine's architecture, as Go and container images spell it.
pub const ARCH: &str = if cfg!(target_arch = "aarch64") {
    "arm64"
} else {
    "amd64"
};

/// The servers of one Kubernetes release. Only the current one runs a node.
pub fn kubernetes(version: &str) -> Tool {
    let mut programs = vec!["kube-apiserver", "kube-controller-manager"];
    if version == CURRENT {
        programs.extend(["kube-scheduler", "kubelet", "kube-proxy"]);
    }
    let sources = vec![
        Source::Conda(format!("kubernetes-server={version}")),
        kubernetes_release(version, &programs),
    ];
    Tool {
        id: format!("kubernetes-{version}"),
        programs,
        version: Version::Exactly(version.to_owned()),
        sources,
    }
}

/// The current kubectl. Tests depend on how `kubectl debug` behaves, which changes between
/// releases.
pub fn kubectl() -> Tool {
    let sources = vec![
        Source::Conda(format!("kubernetes-client={CURRENT}")),
        kubernetes_release(CURRENT, &["kubectl"]),
    ];
    Tool {
        id: format!("kubectl-{CURRENT}"),
        programs: vec!["kubectl"],
        version: Version::Exactly(CURRENT.into()),
        sources,
    }
}

/// The API servers' store.
pub fn etcd() -> Tool {
    of_etcd("etcd", "etcd-server")
}

/// What a backup's speed is compared with.
pub fn etcdctl() -> Tool {
    of_etcd("etcdctl", "etcd-client")
}

fn of_etcd(program: &'static str, package: &'static str) -> Tool {
    let release = "https://github.com/etcd-io/etcd/releases/download/v3.5.21";
    let url = format!("{release}/etcd-v3.5.21-linux-{ARCH}.tar.gz");
    let sources = vec![
        Source::Conda("etcd>=3.4".into()),
        Source::Deb {
            package,
            directories: &["usr/bin"],
        },
        Source::Release(vec![Download::Archive {
            url,
            checksums: format!("{release}/SHA256SUMS"),
            depth: 1,
        }]),
    ];
    Tool {
        id: program.into(),
        programs: vec![program],
        version: Version::AtLeast(3, 4),
        sources,
    }
}

/// The node's container runtime.
pub fn containerd() -> Tool {
    let release = "https://github.com/containerd/containerd/releases/download/v1.7.27";
    let url = format!("{release}/containerd-static-1.7.27-linux-{ARCH}.tar.gz");
    let sources = vec![
        Source::Deb {
            package: "containerd",
            directories: &["usr/bin"],
        },
        Source::Release(vec![Download::Archive {
            checksums: format!("{url}.sha256sum"),
            url,
            depth: 1,
        }]),
    ];
    let programs = vec!["containerd", "containerd-shim-runc-v2", "ctr"];
    Tool {
        id: "containerd".into(),
        programs,
        version: Version::AtLeast(1, 6),
        sources,
    }
}

/// What containerd starts containers with.
pub fn runc() -> Tool {
    let release = "https://github.com/opencontainers/runc/releases/download/v1.2.6";
    let url = format!("{release}/runc.{ARCH}");
    let checksums = format!("{release}/runc.sha256sum");
    let sources = vec![
        Source::Deb {
            package: "runc",
            directories: &["usr/sbin", "usr/bin"],
        },
        Source::Release(vec![Download::Program {
            url,
            checksums,
            name: "runc",
        }]),
    ];
    Tool {
        id: "runc".into(),
        programs: vec!["runc"],
        version: Version::AtLeast(1, 1),
        sources,
    }
}

/// The plugins that give pods their network.
pub fn cni() -> Tool {
    let release = "https://github.com/containernetworking/plugins/releases/download/v1.6.2";
    let url = format!("{release}/cni-plugins-linux-{ARCH}-v1.6.2.tgz");
    let sources = vec![
        Source::Deb {
            package: "containernetworking-plugins",
            directories: &["usr/lib/cni"],
        },
        Source::Release(vec![Download::Archive {
            checksums: format!("{url}.sha256"),
            url,
            depth: 0,
        }]),
    ];
    let programs = vec!["bridge", "host-local", "loopback", "portmap"];
    Tool {
        id: "cni".into(),
        programs,
        version: Version::Any,
        sources,
    }
}

/// The shell and utilities in the lab's images.
pub fn busybox() -> Tool {
    let sources = vec![Source::Deb {
        package: "busybox-static",
        directories: &["usr/bin", "bin"],
    }];
    Tool {
        id: "busybox".into(),
        programs: vec!["busybox"],
        version: Version::Any,
        sources,
    }
}

/// The DNS server that a tenant runs.
pub fn coredns() -> Tool {
    let url = format!(
        "https://github.com/coredns/coredns/releases/download/v1.12.1/coredns_1.12.1_linux_{ARCH}.tgz"
    );
    let sources = vec![
        Source::Conda("coredns".into()),
        Source::Release(vec![Download::Archive {
            checksums: format!("{url}.sha256"),
            url,
            depth: 0,
        }]),
    ];
    Tool {
        id: "coredns".into(),
        programs: vec!["coredns"],
        version: Version::Any,
        sources,
    }
}

/// What backs volumes up.
pub fn restic() -> Tool {
    let release = "https://github.com/restic/restic/releases/download/v0.18.1";
    let url = format!("{release}/restic_0.18.1_linux_{ARCH}.bz2");
    let checksums = format!("{release}/SHA256SUMS");
    let sources = vec![
        Source::Conda("restic>=0.18".into()),
        Source::Release(vec![Download::Program {
            url,
            checksums,
            name: "restic",
        }]),
    ];
    Tool {
        id: "restic".into(),
        programs: vec!["restic"],
        version: Version::AtLeast(0, 18),
        sources,
    }
}

/// The server that backups go to.
pub fn rclone() -> Tool {
    let release = "https://github.com/rclone/rclone/releases/download/v1.71.0";
    let url = format!("{release}/rclone-v1.71.0-linux-{ARCH}.zip");
    let checksums = format!("{release}/SHA256SUMS");
    let sources = vec![
        Source::Conda("rclone>=1.65".into()),
        Source::Release(vec![Download::Archive {
            url,
            checksums,
            depth: 1,
        }]),
    ];
    Tool {
        id: "rclone".into(),
        programs: vec!["rclone"],
        version: Version::AtLeast(1, 65),
        sources,
    }
}

/// What installs the chart.
pub fn helm() -> Tool {
    helm_release("helm", "4.2.0")
}

/// Helm's earlier major version, which patches where the later one applies on the server.
pub fn helm_3() -> Tool {
    helm_release("helm-3", "3.19.0")
}

fn helm_release(id: &str, version: &str) -> Tool {
    let url = format!("https://get.helm.sh/helm-v{version}-linux-{ARCH}.tar.gz");
    let sources = vec![
        Source::Conda(format!("kubernetes-helm={version}")),
        Source::Release(vec![Download::Archive {
            checksums: format!("{url}.sha256sum"),
            url,
            depth: 1,
        }]),
    ];
    Tool {
        id: id.into(),
        programs: vec!["helm"],
        version: Version::Exactly(version.into()),
        sources,
    }
}

/// What checks the release workflow.
pub fn actionlint() -> Tool {
    let release = "https://github.com/rhysd/actionlint/releases/download/v1.7.7";
    let url = format!("{release}/actionlint_1.7.7_linux_{ARCH}.tar.gz");
    let sources = vec![
        Source::Conda("actionlint".into()),
        Source::Release(vec![Download::Archive {
            url,
            checksums: format!("{release}/actionlint_1.7.7_checksums.txt"),
            depth: 0,
        }]),
    ];
    Tool {
        id: "actionlint".into(),
        programs: vec!["actionlint"],
        version: Version::Any,
        sources,
    }
}

/// The host's ingress controller and Gateway.
pub fn traefik() -> Tool {
    let release = "https://github.com/traefik/traefik/releases/download/v3.5.0";
    let url = format!("{release}/traefik_v3.5.0_linux_{ARCH}.tar.gz");
    let sources = vec![
        Source::Conda("traefik>=3.5".into()),
        Source::Release(vec![Download::Archive {
            url,
            checksums: format!("{release}/traefik_v3.5.0_checksums.txt"),
            depth: 0,
        }]),
    ];
    Tool {
        id: "traefik".into(),
        programs: vec!["traefik"],
        version: Version::Any,
        sources,
    }
}

/// What scrapes the metrics, and checks them and the alert rules.
pub fn prometheus() -> Tool {
    let release = "https://github.com/prometheus/prometheus/releases/download/v2.53.5";
    let url = format!("{release}/prometheus-2.53.5.linux-{ARCH}.tar.gz");
    let sources = vec![
        Source::Deb {
            package: "prometheus",
            directories: &["usr/bin"],
        },
        Source::Release(vec![Download::Archive {
            url,
            checksums: format!("{release}/sha256sums.txt"),
            depth: 1,
        }]),
    ];
    Tool {
        id: "prometheus".into(),
        programs: vec!["prometheus", "promtool"],
        version: Version::Any,
        sources,
    }
}

/// The HTTP client in the lab's images.
pub fn curl() -> Tool {
    system("curl", "curl")
}

/// What the sandbox's network is set up with.
pub fn ip() -> Tool {
    system("ip", "iproute2")
}

/// What kube-proxy routes Services with.
pub fn iptables() -> Tool {
    system("iptables", "iptables")
}

/// All that a real node needs besides Kubernetes itself.
pub fn node() -> Vec<Tool> {
    vec![
        containerd(),
        runc(),
        cni(),
        busybox(),
        coredns(),
        curl(),
        iptables(),
        restic(),
        helm(),
    ]
}

/// What only the tests on a real node need.
pub fn node_tests() -> Vec<Tool> {
    vec![
        rclone(),
        prometheus(),
        traefik(),
        helm_3(),
        k9s(),
        kopf(),
        node_client(),
        python_client(),
        stern(),
        tenant_prometheus(),
    ]
}

/// What the tests of the chart need, with or without a node.
pub fn chart_tests() -> Vec<Tool> {
    vec![helm(), actionlint()]
}

/// A program that apt installs on the machine if it is missing.
pub fn system(program: &'static str, package: &'static str) -> Tool {
    Tool {
        id: program.into(),
        programs: vec![program],
        version: Version::Any,
        sources: vec![Source::Apt(package)],
    }
}

fn kubernetes_release(version: &str, programs: &[&'static str]) -> Source {
    let download = |&name: &&'static str| {
        let url = format!("https://dl.k8s.io/release/v{version}/bin/linux/{ARCH}/{name}");
        Download::Program {
            checksums: format!("{url}.sha256"),
            url,
            name,
        }
    };
    Source::Release(programs.iter().map(download).collect())
}
