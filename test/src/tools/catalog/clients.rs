//! The programs that a tenant uses on its cluster, or runs in it.

use super::ARCH;
use crate::tools::{Download, Source, Tool, Version};

/// The terminal dashboard, for its shell key.
pub fn k9s() -> Tool {
    let release = "https://github.com/derailed/k9s/releases/download/v0.50.18";
    let sources = vec![
        Source::Conda("k9s".into()),
        Source::Release(vec![Download::Archive {
            url: format!("{release}/k9s_Linux_{ARCH}.tar.gz"),
            checksums: format!("{release}/checksums.sha256"),
            depth: 0,
        }]),
    ];
    Tool {
        id: "k9s".into(),
        programs: vec!["k9s"],
        version: Version::Any,
        sources,
    }
}

/// Kubernetes' client for Python, which streams over a WebSocket of its own. Only its dependency
/// has a program by which to find it.
pub fn python_client() -> Tool {
    Tool {
        id: "python-kubernetes".into(),
        programs: vec!["python3", "wsdump"],
        version: Version::Any,
        sources: vec![
            Source::Conda("python-kubernetes=35.0.0".into()),
            Source::Apt("python3-kubernetes"),
        ],
    }
}

/// Kubernetes' client for JavaScript, in `node_modules` beside the program's directory. Its next
/// major version needs Node.js 22.
pub fn node_client() -> Tool {
    let version = "1.4.0";
    Tool {
        id: format!("client-node-{version}"),
        programs: vec!["node"],
        version: Version::Installed,
        sources: vec![Source::Npm(format!("@kubernetes/client-node@{version}"))],
    }
}

/// A Python with the framework for operators.
pub fn kopf() -> Tool {
    let version = "1.45.2";
    Tool {
        id: format!("kopf-{version}"),
        programs: vec!["python3"],
        version: Version::Installed,
        sources: vec![Source::Pip(format!("kopf=={version}"))],
    }
}

/// What follows the logs of many pods.
pub fn stern() -> Tool {
    let version = "1.34.0";
    let release = format!("https://github.com/stern/stern/releases/download/v{version}");
    let sources = vec![
        Source::Conda(format!("stern={version}")),
        Source::Release(vec![Download::Archive {
            url: format!("{release}/stern_{version}_linux_{ARCH}.tar.gz"),
            checksums: format!("{release}/checksums.txt"),
            depth: 0,
        }]),
    ];
    Tool {
        id: "stern".into(),
        programs: vec!["stern"],
        version: Version::Any,
        sources,
    }
}

/// A Prometheus that discovers targets in Kubernetes, which Debian's is built without.
pub fn tenant_prometheus() -> Tool {
    let version = "2.34.0";
    let release = format!("https://github.com/prometheus/prometheus/releases/download/v{version}");
    let sources = vec![
        Source::Conda(format!("prometheus={version}")),
        Source::Release(vec![Download::Archive {
            url: format!("{release}/prometheus-{version}.linux-{ARCH}.tar.gz"),
            checksums: format!("{release}/sha256sums.txt"),
            depth: 1,
        }]),
    ];
    Tool {
        id: format!("prometheus-{version}"),
        programs: vec!["prometheus"],
        version: Version::Installed,
        sources,
    }
}
