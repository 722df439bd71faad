//! Carries out [`translate::service::range`].

use std::time::Duration;

use engine::cluster::Error;
use engine::{Api, ClusterSide, Parts};
use kube::api::ListParams;
use serde_json::{Value, json};
use tracing::info;
use translate::Object;
use translate::fields::ServiceSpec;
use translate::service::{addresses, range};

use super::Services;

/// How often, and how far apart, the virtual API server is asked whether it has noticed a new
/// range.
const POLLS: u32 = 40;
const POLL: Duration = Duration::from_millis(50);

impl Services {
    /// Has the virtual cluster accept the addresses in a host Service's spec, if it can be made to.
    pub(super) async fn follow_ranges(&self, host: &Value) -> Result<(), Error> {
        let ranges = match self
            .ranges
            .list("", ListParams::default(), Parts::All)
            .await
        {
            // ServiceCIDRs came with 1.33:
            // https://kubernetes.io/docs/tasks/network/extend-service-ip-ranges/
            Err(error) if error.code() == Some(404) => return Ok(()),
            listed => listed?,
        };
        let missing = range::missing(&ranges, host);
        if missing.is_empty()
            || is_out_of_range(&self.copies, "", &json!(range::sample(&ranges))).await?
        {
            return Ok(());
        }
        for (name, range) in missing {
            match self.ranges.create(&name, &range).await {
                Ok(added) => {
                    info!(range = %added.spec, "the host has a further Service range; added it");
                }
                Err(error) if error.code() == Some(409) => {}
                Err(error) => return Err(error),
            }
        }
        for _ in 0..POLLS {
            if !is_out_of_range(&self.originals, "default", &host[ServiceSpec::clusterIP])
                .await
                .unwrap_or(false)
            {
                break;
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }
}

/// Whether a server says that an address is outside its ranges. A call that it did not judge is an
/// error.
pub async fn is_out_of_range<S: ClusterSide>(
    services: &Api<S>,
    namespace: &str,
    address: &Value,
) -> Result<bool, Error> {
    let spec = json!({"clusterIP": address, "ports": [{"port": 1}]});
    let says_so = |answer: Result<Object, Error>| match answer {
        Err(error) if addresses::is_out_of_range(error.message()) => Ok(true),
        Err(error) if error.is_rejection() || error.code() == Some(409) => Ok(false),
        // An API server calls this a fault of its own.
        Err(error) if error.message().contains("resourceVersion") => Ok(false),
        answer => answer.map(|_| false),
    };
    // A dry run tries only one of the ranges, picked at random, so its refusal is checked by a real
    // create. That one has an invalid name and a version: the webhook reserves nothing for it, and
    // it is never stored.
    // https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/registry/core/service/ipallocator/cidrallocator.go
    let trial = json!({"metadata": {"name": "podsyncer-probe"}, "spec": spec});
    let real =
        json!({"metadata": {"name": "podsyncer.probe", "resourceVersion": "1"}, "spec": spec});
    Ok(says_so(services.dry_run(namespace, &trial).await)?
        && says_so(
            services
                .cluster
                .ask(&services.collection(namespace), &real)
                .await,
        )?)
}
