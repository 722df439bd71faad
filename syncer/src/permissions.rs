//! Checks that the syncer is allowed what [`translate::kinds`] says that it needs.

use std::sync::Arc;

use engine::cluster::{Cluster, Error};
use engine::{Metrics, retry};
use model::Side;
use tokio::time::sleep;
use tracing::{debug, error};
use translate::kinds;

use crate::options::Options;

/// What is not allowed on one side, each as a verb and a resource.
pub async fn missing(options: &Options, cluster: &Cluster) -> Result<Vec<String>, Error> {
    let namespace = if cluster.side == Side::Host {
        &options.config.host_namespace
    } else {
        ""
    };
    let rules: Vec<_> = kinds::rules(&options.config)
        .chain(options.lease_duration.map(|_| kinds::ELECTION_RULE))
        .collect();
    let mut missing = Vec::new();
    for rule in rules.iter().filter(|rule| rule.side == cluster.side) {
        for verb in rule.verbs.split(' ') {
            let permission = format!("{verb} {}", rule.path());
            if !missing.contains(&permission) && !cluster.allows(namespace, rule, verb).await? {
                missing.push(permission);
            }
        }
    }
    Ok(missing)
}

/// Names each missing host permission at start-up, rather than when a tenant first needs it.
pub async fn report_missing(options: Options, host: Arc<Cluster>, metrics: Arc<Metrics>) {
    let namespace = &options.config.host_namespace;
    let mut failures = 0;
    let missing = loop {
        match missing(&options, &host).await {
            Ok(missing) => break missing,
            Err(error) => {
                debug!(%error, "could not check the host permissions");
                if error.is_rejection() {
                    return;
                }
            }
        }
        failures += 1;
        sleep(retry::delay(failures)).await;
    };
    for permission in missing {
        metrics.error("missing_permission");
        error!(
            permission,
            namespace, "a host permission is missing; add it to the syncer's Role"
        );
    }
}
