//! A Secret is on the host only while a pod refers to it.

mod shares;

use serde_json::json;

use super::{clusters, copy, run, wait};
use crate::controllers::config_data::ConfigData;
use crate::controllers::referrers::Referrers;

#[tokio::test(start_paused = true)]
async fn secret_is_copied_for_as_long_as_a_pod_or_its_debug_container_needs_it() {
    let clusters = clusters();
    let pods = clusters.in_virtual("pods");
    let secrets = clusters.in_virtual("secrets");
    let names = ["pull", "debug", "unused"];
    for name in names {
        secrets
            .create(json!({"metadata": {"name": name}, "data": {"key": "MQ=="}}))
            .unwrap();
    }
    let copied = || names.map(|name| copy(&clusters, "secrets", name).is_some());
    run(&clusters, |builder, config| {
        let referrers = Referrers::share(builder, config);
        ConfigData::secrets(builder, config, &referrers)
    })
    .await;

    let spec = json!({"containers": [{"name": "app"}], "imagePullSecrets": [{"name": "pull"}]});
    pods.create(json!({"metadata": {"name": "web"}, "spec": spec}))
        .unwrap();
    wait(1).await;
    assert_eq!(copied(), [true, false, false]);

    let debug = json!({"name": "debug", "envFrom": [{"secretRef": {"name": "debug"}}]});
    pods.subresource("ephemeralcontainers")
        .patch("web", json!({"spec": {"ephemeralContainers": [debug]}}))
        .unwrap();
    secrets
        .patch("pull", json!({"data": {"key": "Mg=="}}))
        .unwrap();
    wait(1).await;
    assert_eq!(copied(), [true, true, false]);
    assert_eq!(
        copy(&clusters, "secrets", "pull").unwrap()["data"]["key"],
        "Mg=="
    );

    pods.delete("web", None).unwrap();
    wait(1).await;
    assert_eq!(
        copied(),
        [true, true, false],
        "the next pod of a rollout should find them in place"
    );
    wait(10).await;
    assert_eq!(copied(), [false; 3]);
}

#[tokio::test(start_paused = true)]
async fn secret_stays_while_something_that_the_host_refuses_keeps_asking_for_it() {
    let clusters = clusters();
    clusters
        .in_virtual("secrets")
        .create(json!({"metadata": {"name": "tls"}}))
        .unwrap();
    let secrets = run(&clusters, |builder, config| {
        let referrers = Referrers::share(builder, config);
        ConfigData::secrets(builder, config, &referrers)
    })
    .await;
    for _ in 0..3 {
        secrets
            .require(&translate::Key::new("shop", "tls"))
            .await
            .unwrap();
        wait(10).await;
        assert!(copy(&clusters, "secrets", "tls").is_some());
    }
    wait(30).await;
    assert_eq!(copy(&clusters, "secrets", "tls"), None);
}

#[tokio::test(start_paused = true)]
async fn namesake_that_gets_the_same_version_after_a_restore_is_copied() {
    let clusters = clusters();
    let secrets = clusters.in_virtual("secrets");
    let spec = json!({"containers": [{"name": "app"}], "imagePullSecrets": [{"name": "pull"}]});
    clusters
        .in_virtual("pods")
        .create(json!({"metadata": {"name": "web"}, "spec": spec}))
        .unwrap();
    let backup = clusters.virtual_cluster.back_up();
    let create = |data: &str| {
        secrets
            .create(json!({"metadata": {"name": "pull"}, "data": {"key": data}}))
            .unwrap()
    };
    let first = create("MQ==");
    run(&clusters, |builder, config| {
        let referrers = Referrers::share(builder, config);
        ConfigData::secrets(builder, config, &referrers)
    })
    .await;

    clusters.virtual_cluster.restore(&backup);
    let second = create("Mg==");
    assert_eq!(
        first["metadata"]["resourceVersion"],
        second["metadata"]["resourceVersion"]
    );
    wait(120).await;
    assert_eq!(
        copy(&clusters, "secrets", "pull").unwrap()["data"]["key"],
        "Mg=="
    );
}
