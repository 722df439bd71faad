//! Compares the two clusters' Service ranges. No API shows them to a Role, so dry runs and refusals
//! find them out.

use std::net::IpAddr;
use std::sync::Arc;

use engine::cluster::{Cluster, Error};
use engine::{Api, Parts, Virtual};
use kube::api::ListParams;
use model::Side;
use serde_json::{Value, json};
use translate::config::IpNet;
use translate::fields::{Json, ServiceSpec};
use translate::service::range;
use translate::{Object, resources};

use super::{Checked, failure, ok, warning};
use crate::controllers::is_out_of_range;
use crate::options::Options;

/// An API server allows a range at most this many bits for its addresses, on IPv6; IPv4 ones are
/// rarely larger.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/cmd/kube-apiserver/app/options/validation.go>
const MOST_BITS: u8 = 24;

/// A host's ranges, as far as it tells them.
pub struct Ranges {
    /// Its `--service-cluster-ip-range`; of two, the first.
    pub addresses: Option<String>,
    /// Its `--service-node-port-range`.
    pub node_ports: Option<String>,
}

impl Ranges {
    /// Asks in a namespace in which the client may create Services. None is created.
    pub async fn of_host(client: kube::Client, namespace: &str) -> Self {
        let host = Arc::new(Cluster::with_client(Side::Host, client, Arc::default()));
        let (addresses, node_ports) = tokio::join!(
            address_range(&host, namespace, None),
            port_range(&host, namespace)
        );
        Self {
            addresses: addresses.ok().flatten(),
            node_ports: node_ports.ok().flatten(),
        }
    }
}

pub async fn addresses(
    options: &Options,
    virtual_cluster: &Arc<Cluster>,
    host: &Arc<Cluster>,
) -> Checked {
    let listed = Api::<Virtual>::new(virtual_cluster, resources::SERVICE_RANGE, "");
    // Where these can be listed, podsyncer adds to them whatever else the host has.
    let listed = listed
        .list("", ListParams::default(), Parts::All)
        .await
        .unwrap_or_default();
    let theirs =
        address_range(host, &options.config.host_namespace, range::sample(&listed)).await?;
    let wider = theirs.as_deref().and_then(|it| it.parse::<IpNet>().ok());
    let ours = match (range::own(&listed), wider) {
        (Some(own), Some(wider)) if own != wider && wider.contains(&own) => {
            return Ok(ok(format!(
                "the virtual cluster has {own}, and follows the host into the rest of {wider}"
            )));
        }
        (Some(own), _) => Some(own.to_string()),
        (None, _) => address_range(virtual_cluster, "default", None).await?,
    };
    Ok(compare((ours, theirs), "--service-cluster-ip-range"))
}

pub async fn node_ports(
    options: &Options,
    virtual_cluster: &Arc<Cluster>,
    host: &Arc<Cluster>,
) -> Checked {
    let ranges = tokio::try_join!(
        port_range(virtual_cluster, "default"),
        port_range(host, &options.config.host_namespace)
    )?;
    Ok(compare(ranges, "--service-node-port-range"))
}

fn compare(ranges: (Option<String>, Option<String>), flag: &str) -> super::Seen {
    match ranges {
        (Some(ours), Some(host)) if ours == host => ok(format!("{host} on both sides")),
        (Some(ours), Some(host)) => failure(
            format!("the virtual cluster has {ours} and the host {host}"),
            format!("start the virtual API server with {flag}={host}"),
        ),
        _ => warning(
            "an API server does not tell its range",
            format!("compare both API servers' {flag}"),
        ),
    }
}

/// The largest network that is all accepted, around the `likely` address or else around one that a
/// dry run is given.
async fn address_range(
    cluster: &Arc<Cluster>,
    namespace: &str,
    likely: Option<IpAddr>,
) -> Result<Option<String>, Error> {
    let services = Api::<Virtual>::new(cluster, resources::SERVICE, namespace);
    let trial = json!({"metadata": {"generateName": "podsyncer-doctor-"}, "spec": {"ports": [{"port": 1}]}});
    let Ok(given) = services.dry_run("", &trial).await?.spec[ServiceSpec::clusterIP]
        .text()
        .parse::<IpAddr>()
    else {
        // Old releases allocate nothing in a dry run. This address is set aside for documentation.
        // https://github.com/kubernetes/kubernetes/pull/67038
        let spec = json!({"ports": [{"port": 1}], "clusterIP": "192.0.2.1"});
        return range_in_refusal(cluster, namespace, spec, "valid IPs is ").await;
    };
    let sample = match likely.filter(|likely| likely.is_ipv6() == given.is_ipv6()) {
        Some(likely) if !is_out_of_range(&services, "", &json!(likely)).await? => likely,
        _ => given,
    };
    let bits = IpNet::from(sample).max_prefix_len();
    let mut range = None;
    for network in (3..=MOST_BITS)
        .filter_map(|free| IpNet::new(sample, bits - free).ok())
        .map(|net| net.trunc())
    {
        for address in [network.hosts().nth(1), network.hosts().nth_back(1)] {
            if is_out_of_range(&services, "", &json!(address)).await? {
                return Ok(range);
            }
        }
        range = Some(network.to_string());
    }
    Ok(None)
}

/// A dry run takes any node port.
async fn port_range(cluster: &Arc<Cluster>, namespace: &str) -> Result<Option<String>, Error> {
    let ports = [1, u16::MAX]
        .map(|port| json!({"name": format!("p{port}"), "port": port, "nodePort": port}));
    range_in_refusal(
        cluster,
        namespace,
        json!({"type": "NodePort", "ports": ports}),
        "valid ports is ",
    )
    .await
}

/// Asks in earnest for something out of range, and returns what follows `lead` in the refusal.
async fn range_in_refusal(
    cluster: &Arc<Cluster>,
    namespace: &str,
    spec: Value,
    lead: &str,
) -> Result<Option<String>, Error> {
    let services = Api::<Virtual>::new(cluster, resources::SERVICE, namespace).collection("");
    // The webhook reserves nothing for the first name, which is invalid. Old releases object to
    // that before they look at the range.
    for name in ["podsyncer.doctor", "podsyncer-doctor"] {
        // An object that comes with a version is never stored, even if it is in range after all.
        let service = json!({"metadata": {"name": name, "resourceVersion": "1"}, "spec": spec});
        let Err(error) = cluster.ask::<Object>(&services, &service).await else {
            continue;
        };
        match error.message().split_once(lead) {
            Some((_, range)) => return Ok(Some(range.to_owned())),
            None if error.code() == Some(422) || error.message().contains("resourceVersion") => {}
            None => return Err(error),
        }
    }
    Ok(None)
}
