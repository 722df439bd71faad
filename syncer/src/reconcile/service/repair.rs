//! Gives a virtual Service the address and node ports that work, where the webhook did not.

use std::sync::atomic::Ordering;

use serde_json::{Value, json};
use tracing::{error, info};
use translate::service::{Pinned, addresses};
use translate::{Key, Kind, Object, Refusal};

use crate::cache::collection;
use crate::cluster::Write;
use crate::context::Context;
use crate::reconcile::{Direction, Error, Pass};

/// How many turns a Service waits for another to give up an address, before it asks the host for a new one.
const PATIENCE: u32 = 5;

pub async fn align(pass: &Pass<'_>, shown: Object, copy: &Object) -> Result<(), Error> {
    exchange(pass, shown, copy).await.map_err(|error| match error {
        Error::Api(error) if error.side != "host" && error.is_rejection() => stuck(copy, error.message()),
        other => other,
    })
}

fn stuck(copy: &Object, cause: &str) -> Error {
    let held = addresses::held(&copy.spec).join(", ");
    Error::Blocked(Refusal::new(
        Refusal::UNSUPPORTED,
        format!("this Service is reachable at {held}, but can't show that yet: {cause}"),
    ))
}

async fn exchange(pass: &Pass<'_>, mut shown: Object, copy: &Object) -> Result<(), Error> {
    let (key, services) = (&pass.job.key, &pass.tenant.services);
    let written = addresses::as_written(shown.clone()).spec;
    let wanted = addresses::aligned(&written, &copy.spec);
    if wanted == shown.spec {
        return Ok(());
    }
    if !addresses::is_parked(&shown) {
        check(pass, &wanted, copy).await?;
        if addresses::needs_parking(&written, &wanted) {
            shown = services.write(key, "", Write::json_patch(&addresses::park(&shown)).intending(&"park")).await?;
        }
    }
    match services.write(key, "", Write::json_patch(&addresses::settle(&shown, &wanted))).await {
        Ok(_) => pass.wrote(Direction::Up),
        Err(error) if error.is_rejection() => {
            // A Service with the wrong address still beats one that is left as ExternalName.
            if addresses::is_parked(&shown)
                && services.write(key, "", Write::json_patch(&addresses::settle(&shown, &written))).await.is_err()
            {
                services
                    .write(key, "", Write::json_patch(&addresses::settle(&shown, &addresses::unallocated(&written))))
                    .await?;
            }
            return Err(if addresses::is_out_of_range(error.message()) {
                ranges_differ(pass, copy)
            } else {
                error.into()
            });
        }
        Err(error) => return Err(error.into()),
    }
    info!(service = %key, "gave the virtual Service the host's addresses");
    if let Some(exchange) = addresses::exchange(&written, &wanted).filter(|_| Pinned::of(key).is_none()) {
        pass.tracker.recorder.warn(Kind::Service, &shown.metadata, &exchange);
    }
    Ok(())
}

/// Makes sure that the virtual cluster will take `wanted`, before the Service gives up what it has.
async fn check(pass: &Pass<'_>, wanted: &Value, copy: &Object) -> Result<(), Error> {
    if pass.ranges_differ.load(Ordering::Relaxed) {
        return Err(addresses::range_mismatch(&copy.spec).into());
    }
    if is_held_by_another(pass, &pass.job.key, wanted) {
        // The other is most likely about to be repaired too. Pods know a pinned address, so that one stays.
        if pass.failures >= PATIENCE && Pinned::of(&pass.job.key).is_none() {
            let name = pass.settings.host_name(Kind::Service, &pass.job.key);
            pass.host.services.delete(&name, &copy.metadata.uid, None).await?;
        }
        let cause = "another Service of this cluster shows the same address or port";
        return Err(if pass.failures < PATIENCE { Error::Waiting(cause) } else { stuck(copy, cause) });
    }
    let probe = json!({"metadata": {"name": "podsyncer-probe"}, "spec": {"clusterIP": wanted["clusterIP"], "ports": [{"port": 1}]}});
    match pass.tenant.cluster.ask(&format!("{}?dryRun=All", collection(Kind::Service, "default")), &probe).await {
        Err(error) if addresses::is_out_of_range(error.message()) => Err(ranges_differ(pass, copy)),
        _ => Ok(()),
    }
}

fn ranges_differ(cx: &Context, copy: &Object) -> Error {
    let refusal: Refusal = addresses::range_mismatch(&copy.spec);
    if !cx.ranges_differ.swap(true, Ordering::Relaxed) {
        error!(
            allocated = addresses::held(&copy.spec).join(","),
            "the host's service range is not the virtual cluster's; give both the same --service-cluster-ip-range and \
             --service-node-port-range, then restart"
        );
    }
    refusal.into()
}

/// Whether a virtual Service other than `key` holds an address or node port of this spec.
pub fn is_held_by_another(cx: &Context, key: &Key, spec: &Value) -> bool {
    addresses::held(spec).iter().any(|one| {
        let holders = cx.tenant.services.select(|other, record| other != key && record.mentions(one));
        holders.iter().any(|(_, record)| addresses::held(&record.open().spec).contains(one))
    })
}
