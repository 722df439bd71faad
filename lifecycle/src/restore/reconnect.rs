//! Fits a restored virtual cluster to the release and the host that it is in now, before the syncer
//! sees it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod};
use kube::Client;
use serde_json::{Value, json};
use syncer::setup::{Failure, Source, apply};
use translate::json::Json;
use translate::pairing::{HostRecord, VirtualRecord};
use translate::sleep::State;
use translate::{Object, marks, sleep};

use crate::error::{Result, unmet};
use crate::objects::{Metadata, Objects, parsed};
use crate::revoke::publish_authorities;
use crate::setup;
use crate::tenant::Tenant;
use crate::wait::Wait;

pub async fn run(tenant: &Tenant, client: &Client, wait: &mut Wait<'_>) -> Result<()> {
    wait.until("the pairing to be recorded", async || {
        pair(tenant, client).await
    })
    .await?;
    wait.until("the CAs to be published", async || {
        publish_authorities(tenant, client).await
    })
    .await?;
    set_up(tenant, client).await
}

/// The operator has asked for this pairing, which is what `--restored-cluster` and `--new-pairing`
/// would say.
async fn pair(tenant: &Tenant, client: &Client) -> Result<()> {
    let config = tenant.config()?;
    let config_maps = tenant.place.objects::<ConfigMap>();
    let found = config_maps.find(HostRecord::name(&config).as_str()).await?;
    let found = found.and_then(|found| serde_json::from_value::<Object>(found).ok());
    let id = found
        .and_then(|found| HostRecord::read(&found).id)
        .unwrap_or_else(|| format!("{:032x}", fastrand::u128(..)));
    let cluster_uid = Objects::of::<Namespace>(client, "")
        .get("kube-system")
        .await?["metadata"]["uid"]
        .text()
        .into();
    config_maps
        .upsert(
            &HostRecord {
                cluster_uid,
                id: Some(id.clone()),
            }
            .object(&config),
        )
        .await?;
    let leases = Objects::of::<Lease>(client, VirtualRecord::key().namespace());
    leases
        .upsert(&VirtualRecord::new(&config, &id).object())
        .await
        .map(drop)
}

/// The backup may be from another version of the chart, whose RBAC this syncer can't start with.
/// Later, a tenant's webhook might refuse the change until its pods run, which takes the syncer.
async fn set_up(tenant: &Tenant, client: &Client) -> Result<()> {
    let place = &tenant.place;
    let source = Source::new(place.host.client.clone(), &place.namespace, &tenant.prefix);
    let objects = source.of_chart().await;
    let objects = objects.map_err(|error| unmet!("read the chart's RBAC and DNS: {error}"))?;
    if let Some(problem) = Failure::summary(&apply(client, objects).await) {
        place.say(format!(
            "The syncer will try again to apply {}",
            problem.message
        ));
    }
    setup::repeat(tenant).await
}

/// The syncer deletes a running pod whose host pod is gone, and leaves it to its controller to make
/// another. A pod with no controller would be lost, where a kubelet would start it again. If sleep
/// took the host pods, none is lost.
pub async fn save_stopped_pods(tenant: &Tenant, client: &Client) -> Result<()> {
    let ours = format!("{}={}", marks::CLUSTER, tenant.config()?.cluster);
    let copies = tenant.place.objects::<Pod>().list_metadata(&ours).await?;
    let running: BTreeSet<_> = copies
        .iter()
        .filter(|it| !it.is_deleting())
        .map(|it| it.annotation(marks::UID))
        .collect();
    for pod in Objects::of::<Pod>(client, "").list("").await? {
        let original = parsed(&pod);
        if running.contains(original.metadata.uid.as_str()) || translate::pod::is_asleep(&original)
        {
            continue;
        }
        let namespace = pod["metadata"]["namespace"].text();
        let name = pod.object_name();
        let pods = Objects::of::<Pod>(client, namespace);
        if let Some(mark) = sleep::pods::mark(&original, Timestamp::now())
            .filter(|_| tenant.sleep_state() != State::Awake)
        {
            if let Err(error) = pods.patch_status(name, &mark).await {
                tenant.place.say(format!(
                    "The pod {namespace}/{name} can't be started again: {error}"
                ));
            }
            continue;
        }
        let Some(new) = replacement(&pod) else {
            continue;
        };
        match pods.dry_run(&new).await {
            // Admission comes before the conflict.
            Err(error) if error.code() == Some(409) => {
                pods.merge(name, &json!({"metadata": {"finalizers": null}}))
                    .await?;
                pods.delete(&pod, Some(0)).await?;
                pods.create(&new).await?;
            }
            Err(error) => tenant.place.say(format!(
                "The pod {namespace}/{name} can't be started again: {error}"
            )),
            Ok(_) => {}
        }
    }
    Ok(())
}

/// The pod as its author would create it, if it has no controller and is meant to keep running.
fn replacement(pod: &Value) -> Option<Value> {
    let has_controller = pod["metadata"]["ownerReferences"]
        .items()
        .iter()
        .any(|owner| owner["controller"] == true);
    let is_live =
        matches!(pod["status"]["phase"].text(), "Running" | "Pending") && !pod.is_deleting();
    if has_controller
        || !is_live
        || pod["spec"]["restartPolicy"] == "Never"
        || !pod["status"].is_true("PodScheduled")
    {
        return None;
    }
    let mut spec = pod["spec"].clone();
    spec["nodeName"] = Value::Null;
    spec["ephemeralContainers"] = Value::Null;
    let metadata = pod["metadata"].pick(&[
        "name",
        "namespace",
        "labels",
        "annotations",
        "ownerReferences",
        "finalizers",
    ]);
    Some(json!({"metadata": metadata, "spec": spec}))
}
