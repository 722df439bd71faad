//! Every tenant on the host.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, Secret, Service};
use kube::Resource;
use serde::Serialize;
use serde_json::Value;
use translate::json::Json;
use translate::marks::{COMPONENT, RELEASE};
use translate::{marks, sleep};

use crate::error::Result;
use crate::host::Host;
pub use crate::install::note::KeptData;
use crate::install::residents::{self, Resident, Standing};
use crate::objects::{Metadata, Objects, parsed};
use crate::tenant::{container, setting};
use crate::trouble;

/// How a tenant is doing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum State {
    /// The syncer and the control plane are ready.
    Running,
    /// One of them is not, and no pod shows a lasting fault.
    NotReady,
    /// A pod of the chart can't start, or keeps crashing.
    Failing,
    /// The syncer has no replicas.
    Stopped,
    /// A restore is under way, or was cut off.
    Restoring,
    /// Its pods are being stopped for sleep.
    FallingAsleep,
    /// Only the syncer runs, and a request wakes the rest.
    Asleep,
    /// The control plane is starting after sleep.
    Waking,
    /// Its release is gone, and has left data or keys.
    Deleted,
}

/// One tenant.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    /// The Helm release's name.
    pub name: String,
    /// The host namespace.
    pub namespace: String,
    /// How it is doing.
    pub state: State,
    /// What is wrong with one of the chart's pods.
    pub message: Option<String>,
    /// The chart's version.
    pub version: String,
    /// podsyncer's image.
    pub image: String,
    /// How many of the tenant's pods are on the host.
    pub pods: usize,
    /// When the first of the control plane's certificates expires.
    pub certificates_expire: Option<Timestamp>,
    /// What it has left, if it is deleted.
    pub kept: Vec<KeptData>,
}

/// The tenants in a namespace. Without one: all, or those in the context's namespace if that is all
/// one may see.
pub async fn tenants(
    host: &Host,
    namespace: Option<&str>,
    progress: fn(&str),
) -> Result<Vec<Line>> {
    host.reach().await?;
    match in_namespace(host, namespace.unwrap_or_default()).await {
        Err(error) if error.code() == Some(403) && namespace.is_none() => {
            let namespace = &host.config.default_namespace;
            progress(&format!(
                "You may not list all namespaces, so this shows only {namespace}; pass -n for another"
            ));
            in_namespace(host, namespace).await
        }
        listed => listed,
    }
}

async fn in_namespace(host: &Host, namespace: &str) -> Result<Vec<Line>> {
    fn objects<K: Resource<DynamicType = ()>>(host: &Host, namespace: &str) -> Objects {
        Objects::of::<K>(&host.client, namespace)
    }
    let component = |name: &str| format!("{RELEASE},{COMPONENT}={name}");
    // An install that failed at its hook has nothing else.
    let hooks = objects::<Job>(host, namespace)
        .list(&component("keys"))
        .await?;
    let syncers = objects::<Deployment>(host, namespace)
        .list(&component("syncer"))
        .await?;
    let control_planes = objects::<StatefulSet>(host, namespace)
        .list(&component("control-plane"))
        .await?;
    let own_pods = objects::<Pod>(host, namespace)
        .list(&format!("{RELEASE},{COMPONENT}!=backup"))
        .await?;
    let tenant_pods = objects::<Pod>(host, namespace)
        .list_metadata(marks::CLUSTER)
        .await?;
    // Someone who may only view sees no date.
    let kubeconfigs = objects::<Secret>(host, namespace)
        .list_metadata(&component("tenant"))
        .await
        .unwrap_or_default();

    let releases: BTreeMap<_, _> = hooks
        .iter()
        .chain(&syncers)
        .map(|object| (release(object), object))
        .collect();
    let line = |(key, workload): ((&str, &str), &Value)| {
        let is_its = |object: &&Value| release(object) == key;
        let trouble = own_pods
            .iter()
            .filter(is_its)
            .filter_map(trouble::of)
            .max_by_key(|it| it.is_lasting);
        let is_failing = trouble.as_ref().is_some_and(|it| it.is_lasting)
            || workload["status"].is_true("Failed");
        let cluster = setting(workload, "name").unwrap_or_default();
        let is_tenants =
            |pod: &&Value| release(pod).0 == key.0 && pod.label(marks::CLUSTER) == cluster;
        Line {
            name: key.1.into(),
            namespace: key.0.into(),
            state: state(workload, control_planes.iter().find(is_its), is_failing),
            message: trouble.map(|it| it.text),
            version: workload
                .label("helm.sh/chart")
                .trim_start_matches("podsyncer-")
                .into(),
            image: container(workload, workload.label(COMPONENT))["image"]
                .text()
                .into(),
            pods: tenant_pods.iter().filter(is_tenants).count(),
            certificates_expire: kubeconfigs
                .iter()
                .find(is_its)
                .and_then(|it| it.annotation(marks::EXPIRES).parse().ok()),
            kept: Vec::new(),
        }
    };
    let mut lines: Vec<_> = releases.into_iter().map(line).collect();

    // A syncer that runs without the chart has claims too, but unlike a deleted tenant it has
    // Services.
    let services = objects::<Service>(host, namespace)
        .list_metadata(marks::CLUSTER)
        .await?;
    for resident in residents::to_list(host, namespace).await? {
        let is_its =
            |object: &&Value| release(object).0 == resident.namespace && resident.owns_copy(object);
        let has_no_chart = !resident.is_release && services.iter().any(|service| is_its(&service));
        if resident.standing != Standing::Left || has_no_chart {
            continue;
        }
        // A failed install may have made its keys, or have been refused because of the data.
        match lines
            .iter_mut()
            .find(|line| line.namespace == resident.namespace && line.name == resident.name)
        {
            Some(line) => line.kept = resident.kept,
            None => lines.push(deleted(tenant_pods.iter().filter(is_its).count(), resident)),
        }
    }
    lines.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    Ok(lines)
}

/// `helm uninstall` leaves the tenant's `pods` running.
fn deleted(pods: usize, resident: Resident) -> Line {
    Line {
        name: resident.name,
        namespace: resident.namespace,
        state: State::Deleted,
        message: None,
        version: String::new(),
        image: String::new(),
        pods,
        certificates_expire: None,
        kept: resident.kept,
    }
}

fn release(object: &Value) -> (&str, &str) {
    (
        object["metadata"]["namespace"].text(),
        object.label(RELEASE),
    )
}

fn state(syncer: &Value, control_plane: Option<&Value>, is_failing: bool) -> State {
    let is_ready = |workload: &Value| workload["status"]["readyReplicas"].as_u64() > Some(0);
    if !syncer.annotation(marks::RESTORING).is_empty() {
        State::Restoring
    } else if is_failing {
        State::Failing
    } else if syncer["spec"]["replicas"] == 0 {
        State::Stopped
    } else {
        match control_plane.map_or(sleep::State::Awake, |set| sleep::State::of(&parsed(set))) {
            _ if !is_ready(syncer) => State::NotReady,
            sleep::State::FallingAsleep => State::FallingAsleep,
            sleep::State::Asleep => State::Asleep,
            sleep::State::Waking => State::Waking,
            sleep::State::Awake if control_plane.is_none_or(is_ready) => State::Running,
            sleep::State::Awake => State::NotReady,
        }
    }
}
