//! Has the virtual API server call the kubelet endpoint, as it does for `kubectl logs`.

use std::sync::Arc;

use engine::cluster::{Cluster, Error};
use engine::{Api, Virtual};
use tokio::net::TcpListener;
use translate::node::probe;
use translate::{Deletion, Object, resources};

use super::{Checked, failure, ok, warning};
use crate::options::Options;
use crate::server::any_address;

pub async fn check(options: &Options, virtual_cluster: &Arc<Cluster>) -> Checked {
    let node = probe::trial_node(&options.endpoint);
    let nodes = Api::<Virtual>::new(virtual_cluster, resources::NODE, "");
    let Object { metadata: node, .. } = virtual_cluster.ask(&nodes.collection(""), &node).await?;
    let seen = call(
        options,
        virtual_cluster,
        &nodes.path(&node.key(), probe::PATH),
    )
    .await;
    nodes
        .delete(&node.key(), &Deletion::of(&node, "the check is over"))
        .await?;
    seen
}

async fn call(options: &Options, virtual_cluster: &Cluster, path: &str) -> Checked {
    let port = options.endpoint.port;
    let place = format!(
        "{} port {}",
        options.endpoint.address, options.endpoint.port
    );
    // If the port is free, no syncer runs here yet, and the call's arrival is all that can be
    // shown.
    let listener = TcpListener::bind(&any_address(port)[..]).await;
    let arrival = async { listener.as_ref().ok()?.accept().await.ok() };
    let answer = tokio::select! {
        Some(_) = arrival => return Ok(ok(format!("the virtual API server reaches {place}; podsyncer does not run there yet"))),
        answer = virtual_cluster.get(path) => answer,
    };
    let said = |error: &Error, text: &str| error.message().contains(text);
    Ok(match answer {
        Err(error) if said(&error, probe::ANSWER) => {
            ok(format!("the virtual API server is served at {place}"))
        }
        Err(error) if said(&error, "cannot get resource") => return Err(error),
        Err(error) if said(&error, "address not allowed") => warning(
            "an API server does not proxy to a loopback address",
            "try kubectl logs on a pod",
        ),
        Err(error) if matches!(error.code(), Some(401 | 403)) => failure(
            format!(
                "podsyncer turned the virtual API server away: {}",
                error.message()
            ),
            "give it a --kubelet-client-certificate from its --client-ca-file, whose user may use nodes/proxy",
        ),
        other => failure(
            format!(
                "the virtual API server does not reach podsyncer at {place}: {}",
                other.map_or_else(
                    |error| error.cause.to_string(),
                    |_| "something else answers".into()
                )
            ),
            "check --advertise-address and --kubelet-port, and any NetworkPolicy or firewall on the way",
        ),
    })
}
