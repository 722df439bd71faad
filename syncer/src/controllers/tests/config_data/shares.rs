//! What the host shares is shown for as long as it is shared, and never at the cost of an object of
//! the tenant's.

use std::time::Duration;

use fake_api::Faults;
use serde_json::{Value, json};

use crate::controllers::tests::{SYNCER, clusters, wait};
use crate::simulation::daemon::{Daemon, Pairing, options};
use crate::simulation::world::Clusters;

async fn start(clusters: &Clusters) -> Daemon {
    let mut options = options(Pairing::default());
    let sync = json!({"fromHost": {"secrets": [{"from": "registry", "to": "shop/registry"}]}});
    options.config.sync = serde_json::from_value(sync).unwrap();
    let daemon = Daemon::with(clusters, SYNCER, &options);
    wait(2).await;
    daemon
}

fn secret(secret_type: &str) -> Value {
    json!({"metadata": {"name": "registry"}, "type": secret_type})
}

#[tokio::test(start_paused = true)]
async fn shared_secret_comes_back_even_if_no_watch_saw_it_come_or_go() {
    let clusters = clusters();
    let _daemon = start(&clusters).await;
    clusters.virtual_cluster.silence_watches("secrets");
    clusters
        .on_host("secrets")
        .create(secret("Opaque"))
        .unwrap();
    wait(1).await;
    clusters
        .in_virtual("secrets")
        .delete("registry", None)
        .unwrap();
    clusters.virtual_cluster.compact();
    wait(60).await;
    assert!(clusters.in_virtual("secrets").get("registry").is_some());
}

#[tokio::test(start_paused = true)]
async fn tenants_own_secret_is_left_alone_however_narrowly_it_takes_the_name() {
    for delay in (0..).step_by(2).map(Duration::from_millis) {
        let clusters = clusters();
        let _daemon = start(&clusters).await;
        clusters.host.set_faults(Faults {
            latency: Duration::from_millis(100),
            ..Faults::default()
        });
        clusters
            .on_host("secrets")
            .create(secret("Opaque"))
            .unwrap();
        tokio::time::sleep(delay).await;
        let Ok(own) = clusters
            .in_virtual("secrets")
            .create(secret("example.com/own"))
        else {
            return assert!(!delay.is_zero(), "the tenant never came first");
        };
        wait(2).await;
        assert_eq!(
            clusters.in_virtual("secrets").get("registry"),
            Some(own),
            "after {delay:?}"
        );
    }
}
