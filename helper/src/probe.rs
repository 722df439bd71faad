//! A kubelet's TCP and HTTP probes, from inside the pod. Unlike the kubelet's own, they can follow
//! another check.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};

use ureq::Agent;
use ureq::tls::TlsConfig;

use crate::api::provider;

/// Succeeds if a port of the pod takes a connection. The kubelet sets the time limit.
pub fn connect(port: &str) -> Result<(), String> {
    let address = address(port)?;
    TcpStream::connect(address)
        .map(drop)
        .map_err(|error| format!("connect to {address}: {error}"))
}

/// Succeeds on a status below 400. `headers` has each name, and then its value.
pub fn fetch(port: &str, scheme: &str, path: &str, headers: &[&str]) -> Result<(), String> {
    // A kubelet checks no certificate either.
    let tls = TlsConfig::builder()
        .disable_verification(true)
        .unversioned_rustls_crypto_provider(provider())
        .build();
    let agent: Agent = Agent::config_builder()
        .tls_config(tls)
        .proxy(None)
        .max_redirects(0)
        .user_agent("kube-probe/1")
        .build()
        .into();
    let url = format!("{scheme}://{}/{path}", address(port)?);
    let request = headers
        .chunks_exact(2)
        .fold(agent.get(&url), |request, pair| {
            request.header(pair[0], pair[1])
        });
    request
        .call()
        .map(drop)
        .map_err(|error| format!("get {url}: {error}"))
}

/// At the pod's own address, which the kubelet writes beside its name. A program may not listen on
/// loopback.
fn address(port: &str) -> Result<SocketAddr, String> {
    let hosts = fs::read_to_string("/etc/hosts").unwrap_or_default();
    let system = rustix::system::uname();
    let is_own = |line: &&str| {
        line.split_whitespace()
            .skip(1)
            .any(|name| name.as_bytes() == system.nodename().to_bytes())
    };
    let own = hosts
        .lines()
        .filter(is_own)
        .find_map(|line| line.split_whitespace().next()?.parse::<IpAddr>().ok());
    let port = port
        .parse()
        .map_err(|_| format!("{port:?} is not a port"))?;
    Ok(SocketAddr::new(
        own.unwrap_or(Ipv4Addr::LOCALHOST.into()),
        port,
    ))
}
