//! Makes sure that no syncer runs before its objects are deleted. It would take the deletions for
//! evictions, delete the tenant's own pods, and make the rest again.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use syncer::inspect::Presence;
use translate::json::Json;
use translate::marks::{COMPONENT, RELEASE};
use translate::{Config, marks};

use crate::error::{Result, require, unmet};
use crate::host::Host;
use crate::objects::{Metadata, Objects};
use crate::tenant::setting;

/// Fails if the host shows a syncer: one of a release, even while it crashes or starts, or a
/// leader. It writes nothing.
pub async fn check(host: &Host, config: &Config) -> Result<()> {
    check_besides("", host, config).await
}

/// The same, but for one release whose syncer has been stopped for good.
pub(super) async fn check_besides(stopped: &str, host: &Host, config: &Config) -> Result<()> {
    let cluster = config.cluster.as_str();
    let namespace = &config.host_namespace;
    let selector = format!("{RELEASE},{RELEASE}!={stopped},{COMPONENT}=syncer");
    let deployments = match Objects::of::<Deployment>(&host.client, namespace)
        .list(&selector)
        .await
    {
        // The syncer's own Role can't read them. It still sees their pods.
        Err(error) if error.code() == Some(403) => Vec::new(),
        listed => listed?,
    };
    let pods = Objects::of::<Pod>(&host.client, namespace)
        .list(&selector)
        .await?;
    if let Some(release) = running_release(cluster, &deployments, &pods) {
        return Err(unmet!(
            "the release {release} runs a syncer for {cluster}; stop it first, or run `podsyncer delete {release} -n {namespace}`"
        ));
    }
    let has_leader = Presence::new(config, &host.access())
        .await?
        .has_leader()
        .await?;
    require!(
        !has_leader,
        "a syncer for {cluster} holds its Lease; stop it first"
    );
    Ok(())
}

/// [`check`], and then it calls on every syncer to answer, wherever it runs and whether or not it
/// leads.
pub async fn confirm(host: &Host, config: &Config) -> Result<()> {
    check(host, config).await?;
    let answers = Presence::new(config, &host.access())
        .await?
        .answers()
        .await?;
    require!(
        !answers,
        "a syncer for {} is running; stop it first",
        config.cluster
    );
    Ok(())
}

/// The pods count too, because those from before a failed upgrade run on with their own
/// configuration.
fn running_release<'a>(
    cluster: &str,
    deployments: &'a [Value],
    pods: &'a [Value],
) -> Option<&'a str> {
    let syncs = |workload: &Value| setting(workload, "name").is_some_and(|name| name == cluster);
    let will_run =
        |it: &&Value| it["spec"]["replicas"] != 0 || !it.annotation(marks::RESTORING).is_empty();
    let runs = |pod: &&Value| !matches!(pod["status"]["phase"].text(), "Failed" | "Succeeded");
    let deployment = deployments
        .iter()
        .filter(will_run)
        .find(|deployment| syncs(deployment));
    let pod = pods
        .iter()
        .filter(runs)
        .find(|pod| syncs(&json!({"spec": {"template": pod}})));
    deployment.or(pod).map(|found| found.label(RELEASE))
}

#[test]
fn release_is_found_by_its_clusters_name_whether_it_runs_or_is_about_to() {
    let metadata =
        json!({"labels": {RELEASE: "shop"}, "annotations": {"podsyncer.dev/config": "name: demo"}});
    let deployment = |replicas: u32, restoring: &str| {
        json!({
            "metadata": {"labels": {RELEASE: "shop"}, "annotations": {marks::RESTORING: restoring}},
            "spec": {"replicas": replicas, "template": {"metadata": metadata}},
        })
    };
    let pod = |phase: &str| json!({"metadata": metadata, "status": {"phase": phase}});
    assert_eq!(
        running_release("demo", &[deployment(1, "")], &[]),
        Some("shop")
    );
    assert_eq!(
        running_release("demo", &[deployment(0, "{}")], &[]),
        Some("shop")
    );
    assert_eq!(
        running_release("demo", &[deployment(0, "")], &[pod("Pending")]),
        Some("shop")
    );
    assert_eq!(
        running_release("demo", &[deployment(0, "")], &[pod("Failed")]),
        None
    );
    assert_eq!(
        running_release("shop", &[deployment(1, "")], &[pod("Running")]),
        None
    );
}
