//! An API that a server lacks suspends its own controller, and no other.

use serde_json::json;

use super::{SYNCER, clusters, copy, wait};
use crate::simulation::daemon::{Daemon, Pairing};
use crate::simulation::world::{Clusters, Side};

const BUDGETS: &str = "poddisruptionbudgets";

fn create_budget(clusters: &Clusters) {
    let spec = json!({"minAvailable": 1, "selector": {}});
    clusters
        .in_virtual(BUDGETS)
        .create(json!({"metadata": {"name": "web"}, "spec": spec}))
        .unwrap();
}

async fn pod_is_synced(clusters: &Clusters) -> bool {
    let pod = json!({"metadata": {"name": "web"}, "spec": {"containers": [{"name": "app"}]}});
    clusters.in_virtual("pods").create(pod).unwrap();
    wait(5).await;
    copy(clusters, "pods", "web").is_some()
}

#[tokio::test(start_paused = true)]
async fn pods_sync_without_the_api_of_budgets_and_budgets_begin_when_it_appears() {
    for side in [Side::Virtual, Side::Host] {
        let clusters = clusters();
        create_budget(&clusters);
        let budgets = clusters.server(side).remove_resource(BUDGETS).unwrap();
        let daemon = Daemon::start(&clusters, SYNCER, Pairing::default());
        assert!(pod_is_synced(&clusters).await, "{side:?}");
        wait(60).await;
        assert_eq!(daemon.problems(), [""; 0], "{side:?}");
        assert!(clusters.on_host(BUDGETS).list().is_empty(), "{side:?}");

        clusters.server(side).add_resource(budgets);
        wait(60).await;
        assert_eq!(
            copy(&clusters, BUDGETS, "web").unwrap()["spec"]["minAvailable"],
            1,
            "{side:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn api_that_goes_away_is_not_taken_for_the_deletion_of_its_objects() {
    let clusters = clusters();
    create_budget(&clusters);
    let _daemon = Daemon::start(&clusters, SYNCER, Pairing::default());
    wait(5).await;
    let before = copy(&clusters, BUDGETS, "web").unwrap();

    clusters.virtual_cluster.remove_resource(BUDGETS).unwrap();
    wait(120).await;
    assert_eq!(copy(&clusters, BUDGETS, "web"), Some(before));
    assert!(pod_is_synced(&clusters).await);
}
