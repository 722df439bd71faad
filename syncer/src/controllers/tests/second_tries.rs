//! What a restore or a passing fault has left wrong is put right without a restart.

use fake_api::Denial;
use serde_json::json;

use super::{SYNCER, clusters, copy, wait};
use crate::simulation::daemon::{Daemon, Pairing};

#[tokio::test(start_paused = true)]
async fn secret_is_copied_again_if_a_restore_gives_its_version_to_other_data() {
    let clusters = clusters();
    let secrets = clusters.in_virtual("secrets");
    secrets
        .create(json!({"metadata": {"name": "key"}}))
        .unwrap();
    let spec = json!({"containers": [{"name": "app"}], "imagePullSecrets": [{"name": "key"}]});
    clusters
        .in_virtual("pods")
        .create(json!({"metadata": {"name": "web"}, "spec": spec}))
        .unwrap();
    let _daemon = Daemon::start(&clusters, SYNCER, Pairing::default());
    wait(5).await;
    let backup = clusters.virtual_cluster.back_up();
    let lost = secrets
        .patch("key", json!({"data": {"key": "MQ=="}}))
        .unwrap();
    wait(1).await;

    clusters.virtual_cluster.restore(&backup);
    let edited = secrets
        .patch("key", json!({"data": {"key": "Mg=="}}))
        .unwrap();
    assert_eq!(edited["metadata"], lost["metadata"]);
    wait(30).await;
    assert_eq!(
        copy(&clusters, "secrets", "key").unwrap()["data"]["key"],
        "Mg=="
    );
}

#[tokio::test(start_paused = true)]
async fn record_of_what_was_sent_is_written_once_the_host_takes_it() {
    const RECORD: &str = "podsyncer.dev/sent-fields";
    let clusters = clusters();
    let service = json!({"metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}});
    clusters.in_virtual("services").create(service).unwrap();
    let _daemon = Daemon::start(&clusters, SYNCER, Pairing::default());
    wait(30).await;
    let has_record = || {
        copy(&clusters, "services", "web").unwrap()["metadata"]["annotations"][RECORD].is_string()
    };

    clusters.host.set_policy(|it| {
        if it.user == SYNCER {
            Err(Denial::Forbidden("frozen"))
        } else {
            Ok(())
        }
    });
    let removal = json!({"metadata": {"annotations": {RECORD: null}}});
    clusters
        .on_host("services")
        .patch("web-x-shop-x-demo", removal)
        .unwrap();
    wait(5).await;
    assert!(!has_record());
    clusters.host.set_policy(|_| Ok(()));
    wait(40).await;
    assert!(has_record());
}
