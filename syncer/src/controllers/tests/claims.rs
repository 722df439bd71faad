//! The controller of claims destroys data only on evidence.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{clusters, copy, run, wait};
use crate::controllers::{ClaimIndex, Claims};
use crate::simulation::world::{CLAIMS, Clusters, VOLUMES};

fn create_claim(clusters: &Clusters) -> Arc<Value> {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    clusters
        .in_virtual(CLAIMS)
        .create(json!({"metadata": {"name": "data"}, "spec": spec}))
        .unwrap()
}

fn delete_claim(clusters: &Clusters) {
    let claims = clusters.in_virtual(CLAIMS);
    claims.delete("data", None).unwrap();
    claims
        .patch("data", json!({"metadata": {"finalizers": null}}))
        .unwrap();
}

async fn run_claims(clusters: &Clusters) {
    run(clusters, |builder, config| {
        let index = ClaimIndex::share(builder, config);
        Claims::add(builder, &index)
    })
    .await;
}

/// Starts the controller, and has it bind the claim `data`.
async fn bind_claim(clusters: &Clusters) {
    create_claim(clusters);
    run_claims(clusters).await;
    let status = json!({"status": {"phase": "Bound", "capacity": {"storage": "1Gi"}}});
    clusters
        .on_host(CLAIMS)
        .subresource("status")
        .patch("data-x-shop-x-demo", status)
        .unwrap();
    wait(1).await;
    assert_eq!(
        clusters.in_virtual(CLAIMS).get("data").unwrap()["status"]["phase"],
        "Bound"
    );
}

fn host_metadata(clusters: &Clusters) -> Value {
    copy(clusters, CLAIMS, "data").unwrap()["metadata"].clone()
}

#[tokio::test(start_paused = true)]
async fn deleted_claim_takes_its_data_along_unless_its_volume_is_retained() {
    for (policy, is_deleted, kept) in [
        ("Delete", true, Value::Null),
        ("Retain", false, json!("retained")),
    ] {
        let clusters = clusters();
        bind_claim(&clusters).await;
        let volumes = clusters.in_virtual(VOLUMES);
        let patch = json!({"spec": {"persistentVolumeReclaimPolicy": policy}});
        volumes
            .patch(
                volumes.list()[0]["metadata"]["name"].as_str().unwrap(),
                patch,
            )
            .unwrap();
        delete_claim(&clusters);
        wait(1).await;

        let host = host_metadata(&clusters);
        assert_eq!(
            host["deletionTimestamp"].is_string(),
            is_deleted,
            "{policy}"
        );
        assert_eq!(host["annotations"]["podsyncer.dev/kept"], kept);
    }
}

#[tokio::test(start_paused = true)]
async fn data_of_a_claim_that_a_restore_lost_is_kept_until_a_namesake_asks_for_it() {
    let clusters = clusters();
    let backup = clusters.virtual_cluster.back_up();
    bind_claim(&clusters).await;
    clusters.virtual_cluster.restore(&backup);
    wait(10).await;
    let namesake = create_claim(&clusters);
    wait(10).await;
    assert_eq!(
        host_metadata(&clusters)["annotations"]["podsyncer.dev/kept"],
        "deletion_not_seen"
    );
    assert_eq!(clusters.copy_of(CLAIMS, &namesake), None);

    let answer = json!({"metadata": {"annotations": {"podsyncer.dev/kept-data": "reuse"}}});
    clusters.in_virtual(CLAIMS).patch("data", answer).unwrap();
    wait(1).await;
    assert_eq!(
        host_metadata(&clusters)["annotations"]["podsyncer.dev/uid"],
        namesake["metadata"]["uid"]
    );
}

#[tokio::test(start_paused = true)]
async fn data_is_kept_if_a_restore_loses_the_volume_that_said_whether_to_retain_it() {
    let clusters = clusters();
    let backup = clusters.virtual_cluster.back_up();
    bind_claim(&clusters).await;
    // The claim's finalizer holds it, as it does while a pod stops.
    clusters.in_virtual(CLAIMS).delete("data", None).unwrap();
    wait(1).await;

    let volumes = clusters.in_virtual(VOLUMES);
    let patch = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    volumes
        .patch(
            volumes.list()[0]["metadata"]["name"].as_str().unwrap(),
            patch,
        )
        .unwrap();
    clusters.virtual_cluster.restore(&backup);
    wait(60).await;

    let host = host_metadata(&clusters);
    assert_eq!(host["deletionTimestamp"], Value::Null);
    assert_eq!(
        host["annotations"]["podsyncer.dev/kept"],
        "deletion_not_seen"
    );
}

#[tokio::test(start_paused = true)]
async fn claim_whose_data_is_gone_gets_an_empty_volume_only_when_asked_each_time() {
    let clusters = clusters();
    bind_claim(&clusters).await;
    let originals = clusters.in_virtual(CLAIMS);
    let copies = clusters.on_host(CLAIMS);
    for _ in 0..2 {
        copies.delete("data-x-shop-x-demo", None).unwrap();
        copies
            .patch(
                "data-x-shop-x-demo",
                json!({"metadata": {"finalizers": null}}),
            )
            .unwrap();
        wait(60).await;
        assert_eq!(copy(&clusters, CLAIMS, "data"), None);

        originals
            .patch(
                "data",
                json!({"metadata": {"annotations": {"podsyncer.dev/start-empty": "true"}}}),
            )
            .unwrap();
        wait(1).await;
        assert_eq!(
            host_metadata(&clusters)["annotations"]["podsyncer.dev/name"],
            "data"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn restored_claim_does_not_share_a_volume_with_the_claim_that_got_its_data() {
    let clusters = clusters();
    let claim = create_claim(&clusters);
    let own_volume = format!("pvc-{}", claim["metadata"]["uid"].as_str().unwrap());
    let marks = json!({
        "podsyncer.dev/name": "heir",
        "podsyncer.dev/uid": "another",
        "podsyncer.dev/host-name": "data-x-shop-x-demo",
        "podsyncer.dev/volume": own_volume,
    });
    let labels = json!({"podsyncer.dev/cluster": "demo", "podsyncer.dev/namespace": "shop"});
    let metadata = json!({"name": "data-x-shop-x-demo", "labels": labels, "annotations": marks});
    clusters
        .on_host(CLAIMS)
        .create(json!({"metadata": metadata, "spec": claim["spec"]}))
        .unwrap();
    run_claims(&clusters).await;

    let copy = clusters.copy_of(CLAIMS, &claim).unwrap();
    assert_eq!(
        copy["metadata"]["annotations"]["podsyncer.dev/volume"],
        format!("{own_volume}x")
    );
}
