//! Compares the two clusters' Service ranges. No API shows them to a Role, so dry runs find them out.

use std::net::IpAddr;

use serde_json::{Value, json};
use translate::Kind;
use translate::json::Json;
use translate::policy::IpNet;

use super::{Checked, failure, ok, warning};
use crate::Options;
use crate::cache::collection;
use crate::cluster::{Cluster, Error};

/// An API server allows a range at most this many bits for its addresses, on IPv6; IPv4 ones are rarely larger.
const MOST_BITS: u8 = 24;

pub async fn addresses(options: &Options, tenant: &Cluster, host: &Cluster) -> Checked {
    let ranges =
        tokio::try_join!(address_range(tenant, "default"), address_range(host, &options.settings.host_namespace))?;
    Ok(compare(ranges, "--service-cluster-ip-range"))
}

pub async fn node_ports(options: &Options, tenant: &Cluster, host: &Cluster) -> Checked {
    let ranges = tokio::try_join!(port_range(tenant, "default"), port_range(host, &options.settings.host_namespace))?;
    Ok(compare(ranges, "--service-node-port-range"))
}

fn compare(ranges: (Option<String>, Option<String>), flag: &str) -> super::Seen {
    match ranges {
        (Some(tenant), Some(host)) if tenant == host => ok(format!("{host} on both sides")),
        (Some(tenant), Some(host)) => failure(
            format!("the virtual cluster has {tenant} and the host {host}"),
            format!("start the virtual API server with {flag}={host}"),
        ),
        _ => warning("a dry run does not tell on this release", format!("compare both API servers' {flag}")),
    }
}

async fn dry_run(cluster: &Cluster, namespace: &str, spec: Value) -> Result<Value, Error> {
    let service = json!({"metadata": {"generateName": "podsyncer-doctor-"}, "spec": spec});
    cluster.ask(&format!("{}?dryRun=All", collection(Kind::Service, namespace)), &service).await
}

/// A dry run is given some address of the range. The range is the largest network around it that is all accepted.
async fn address_range(cluster: &Cluster, namespace: &str) -> Result<Option<String>, Error> {
    let sample = dry_run(cluster, namespace, json!({"ports": [{"port": 1}]})).await?;
    let Ok(sample) = sample["spec"]["clusterIP"].text().parse::<IpAddr>() else { return Ok(None) };
    let (bits, mut range) = (IpNet::from(sample).max_prefix_len(), None);
    for network in (3..=MOST_BITS).filter_map(|free| IpNet::new(sample, bits - free).ok()).map(|net| net.trunc()) {
        for address in [network.hosts().nth(1), network.hosts().nth_back(1)] {
            let spec = json!({"ports": [{"port": 1}], "clusterIP": address});
            match dry_run(cluster, namespace, spec).await {
                Err(error) if error.message().contains("already allocated") => {}
                Err(error) if error.message().contains("failed to allocate") => return Ok(range),
                other => drop(other?),
            }
        }
        range = Some(network.to_string());
    }
    Ok(None)
}

/// The refusal of port 1 names the range.
async fn port_range(cluster: &Cluster, namespace: &str) -> Result<Option<String>, Error> {
    match dry_run(cluster, namespace, json!({"type": "NodePort", "ports": [{"port": 1, "nodePort": 1}]})).await {
        Err(error) if error.code() == Some(422) => {
            Ok(error.message().split_once("valid ports is ").map(|(_, range)| range.to_owned()))
        }
        other => other.map(|_| None),
    }
}
