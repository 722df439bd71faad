//! The proxy that kubectl would use for a server.
//! <https://pkg.go.dev/golang.org/x/net/http/httpproxy>
//!
//! kube looks for the proxy's own address in `NO_PROXY`, where it should look for the server's.
//! <https://github.com/kube-rs/kube/blob/5.0.0/kube-client/src/config/file_loader.rs>

use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::process::Command;

use http::Uri;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use translate::config::IpNet;

/// Reads a context, or else the current one.
pub(crate) async fn load(
    file: Kubeconfig,
    context: Option<String>,
) -> Result<Config, KubeconfigError> {
    let chosen = context.as_ref().or(file.current_context.as_ref());
    let stated = chosen.and_then(|name| stated_for(&file, name));
    let options = KubeConfigOptions {
        context,
        ..KubeConfigOptions::default()
    };
    let mut config = Config::from_custom_kubeconfig(file, &options).await?;
    let proxy = stated.or_else(|| from_environment(&config.cluster_url, variable));
    config.proxy_url = proxy
        .map(|it| it.parse())
        .transpose()
        .map_err(KubeconfigError::ParseProxyUrl)?;
    Ok(config)
}

/// A context's `proxy-url`, to which `NO_PROXY` does not apply.
fn stated_for(file: &Kubeconfig, context: &str) -> Option<String> {
    let context = file
        .contexts
        .iter()
        .find(|it| it.name == context)?
        .context
        .as_ref()?;
    let cluster = file
        .clusters
        .iter()
        .find(|it| it.name == context.cluster)?
        .cluster
        .as_ref()?;
    cluster.proxy_url.clone().filter(|it| !it.is_empty())
}

fn variable(name: &str) -> Option<String> {
    let spellings = [name.to_owned(), name.to_lowercase()];
    spellings
        .iter()
        .filter_map(|it| std::env::var(it).ok())
        .find(|it| !it.is_empty())
}

fn from_environment(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let is_plain = server.scheme_str() == Some("http");
    let proxy = variable(if is_plain {
        "HTTP_PROXY"
    } else {
        "HTTPS_PROXY"
    })?;
    let host = host_of(server)?;
    let port = server.port_u16().unwrap_or(if is_plain { 80 } else { 443 });
    let is_exempt = host == "localhost"
        || host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
        || variable("NO_PROXY")
            .unwrap_or_default()
            .split(',')
            .any(|it| exempts(it.trim(), &host, port));
    let scheme = if proxy.contains("://") { "" } else { "http://" };
    (!is_exempt).then(|| format!("{scheme}{proxy}"))
}

fn host_of(uri: &Uri) -> Option<String> {
    Some(uri.host()?.trim_matches(['[', ']']).to_lowercase())
}

fn range_of(entry: &str) -> Option<IpNet> {
    entry
        .parse()
        .or_else(|_| entry.parse::<IpAddr>().map(IpNet::from))
        .ok()
}

fn exempts(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    } else if let Some(range) = range_of(entry) {
        return host.parse().is_ok_and(|it: IpAddr| range.contains(&it));
    }
    let Ok(entry) = entry.parse::<Uri>() else {
        return false;
    };
    let name = host_of(&entry).unwrap_or_default();
    let domain = name.strip_prefix("*.").or(name.strip_prefix('.'));
    let is_below = host.ends_with(&format!(".{}", domain.unwrap_or(&name)));
    (host == name || is_below) && entry.port_u16().is_none_or(|it| it == port)
}

/// Starts this program again without the entries of `NO_PROXY` that kubectl would skip, if it has
/// any. kube reads no kubeconfig while it has one, such as the empty one after a last comma.
pub fn drop_bad_exemptions() {
    let given = variable("NO_PROXY").unwrap_or_default();
    let is_good = |entry: &&str| {
        let entry = entry.trim();
        entry == "*"
            || range_of(entry).is_some()
            || entry.parse().is_ok_and(|it: Uri| it.host().is_some())
    };
    let good = given
        .split(',')
        .filter(is_good)
        .collect::<Vec<_>>()
        .join(",");
    if let Some(program) = std::env::current_exe().ok().filter(|_| good != given) {
        // If this fails, kube's error names the variable.
        let _ = Command::new(program)
            .args(std::env::args_os().skip(1))
            .envs([("NO_PROXY", &good), ("no_proxy", &good)])
            .exec();
    }
}

#[test]
fn server_is_looked_up_in_no_proxy_by_the_rules_of_go() {
    for (server, exempt, is_proxied) in [
        ("https://api.corp.example", "", true),
        (
            "https://api.corp.example",
            "proxy,localhost,rp.example",
            true,
        ),
        ("https://api.corp.example", "a, CORP.example,", false),
        ("https://api.corp.example", "*.corp.example", false),
        ("https://corp.example", ".corp.example", true),
        ("https://corp.example", "corp.example:443", false),
        ("https://corp.example:6443", "corp.example:443", true),
        ("https://10.1.2.3:6443", "10.0.0.0/8", false),
        ("https://10.1.2.3:6443", "10.1.2.3:6443", false),
        ("https://10.1.2.3:6443", "10.1.2.4,<local>", true),
        ("https://10.1.2.3:6443", "*", false),
        ("https://[fd00::1]:6443", "fd00::1", false),
        ("https://127.0.0.1:6443", "", false),
        ("https://localhost:6443", "", false),
    ] {
        let variable = |name: &str| {
            Some(
                if name == "NO_PROXY" {
                    exempt
                } else {
                    "proxy:8888"
                }
                .into(),
            )
        };
        assert_eq!(
            from_environment(&server.parse().unwrap(), variable).as_deref(),
            is_proxied.then_some("http://proxy:8888"),
            "{server} {exempt}"
        );
    }
}
