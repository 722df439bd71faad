//! Gives a virtual Service the address and node ports that work, where the webhook did not.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use serde_json::{Value, json};
use tracing::{error, info};
use translate::service::{Pinned, addresses, parking};
use translate::{HostName, Key, Kind, Object, Refusal};

use crate::cache::{Record, collection};
use crate::cluster::{self, Write};
use crate::context::Context;
use crate::job::Job;
use crate::queue::Priority;
use crate::reconcile::{Direction, Error, Pass};

/// How many turns a Service waits for another to give up an address, before the tenant is told.
const PATIENCE: u32 = 5;
/// How many turns it stays parked for that.
const PARKED_PATIENCE: u32 = 8;
const HELD: &str = "another Service of this cluster shows the same address or port";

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
    let key = &pass.job.key;
    let written = parking::as_written(&pass.settings, shown.clone(), Some(copy)).spec;
    let wanted = addresses::aligned(&written, &copy.spec);
    if wanted == shown.spec {
        return Ok(());
    }
    let in_the_way = holders(pass, key, &wanted);
    let may_be_forged = parking::is_parked(&shown) && !parking::is_on_record(&shown, copy);
    if !parking::is_parked(&shown) {
        check_range(pass, &wanted, copy).await?;
        if waits_for_itself(pass, &in_the_way) {
            // Parked, it holds nothing, so the others can go first. The host's Services are never given up for this.
            park(pass, &shown, copy).await?;
            for other in in_the_way {
                pass.tracker.queue.add(Job::new(Kind::Service, other), Priority::Normal);
            }
            return Ok(());
        } else if !in_the_way.is_empty() {
            // The other is most likely about to be repaired too.
            return Err(if pass.failures < PATIENCE { Error::Waiting(HELD) } else { stuck(copy, HELD) });
        } else if parking::is_needed(&written, &wanted) {
            shown = park(pass, &shown, copy).await?;
        }
    } else if !in_the_way.is_empty() && pass.failures < PARKED_PATIENCE {
        return Err(Error::Waiting(HELD));
    }
    match settle(pass, &shown, &wanted).await {
        Ok(()) => pass.wrote(Direction::Up),
        Err(error) if error.is_rejection() => {
            if parking::is_parked(&shown) {
                unpark(pass, &shown, &written, may_be_forged).await?;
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

async fn park(pass: &Pass<'_>, shown: &Object, copy: &Object) -> Result<Object, cluster::Error> {
    let name = HostName::reported(&copy.metadata.name);
    pass.host.services.write(&name, "", Write::merge_patch(&parking::record(shown, copy))).await?;
    pass.tenant.services.write(&pass.job.key, "", Write::json_patch(&parking::park(shown)).intending(&"park")).await
}

async fn settle(pass: &Pass<'_>, shown: &Object, spec: &Value) -> Result<(), cluster::Error> {
    pass.tenant.services.write(&pass.job.key, "", Write::json_patch(&parking::settle(shown, spec))).await.map(drop)
}

/// A Service with the wrong address still beats one that is left as ExternalName. But if the host has no record that we
/// parked it, and the virtual cluster refuses it every way back, then ExternalName is what the tenant made it.
async fn unpark(pass: &Pass<'_>, shown: &Object, written: &Value, may_be_forged: bool) -> Result<(), cluster::Error> {
    if settle(pass, shown, written).await.is_ok() {
        return Ok(());
    }
    match settle(pass, shown, &addresses::unallocated(written)).await {
        Err(error) if error.is_rejection() && may_be_forged => settle(pass, shown, &shown.spec).await,
        settled => settled,
    }
}

/// Whether the Services in this one's way wait, directly or through others, for what this one shows.
fn waits_for_itself(pass: &Pass<'_>, in_the_way: &[Key]) -> bool {
    let (mut seen, mut next) = (BTreeSet::new(), in_the_way.to_vec());
    while let Some(other) = next.pop() {
        if let Some(copy) = pass
            .host
            .services
            .get(&pass.settings.host_name(Kind::Service, &other))
            .filter(|_| seen.insert(other.clone()))
        {
            next.extend(holders(pass, &other, &copy.spec));
        }
    }
    seen.contains(&pass.job.key)
}

/// Makes sure that the virtual cluster will take `wanted`, before the Service gives up what it has.
async fn check_range(pass: &Pass<'_>, wanted: &Value, copy: &Object) -> Result<(), Error> {
    if pass.ranges_differ.load(Ordering::Relaxed) {
        return Err(addresses::range_mismatch(&copy.spec).into());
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
    !holders(cx, key, spec).is_empty()
}

fn holders(cx: &Context, key: &Key, spec: &Value) -> Vec<Key> {
    let asked = addresses::held(spec);
    let holds_one = |record: &Record| {
        asked.iter().any(|one| record.mentions(one))
            && addresses::held(&record.open().spec).iter().any(|one| asked.contains(one))
    };
    cx.tenant
        .services
        .select(|other, record| other != key && holds_one(record))
        .into_iter()
        .map(|(key, _)| key)
        .collect()
}
