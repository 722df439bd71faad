//! What an idle tenant, and one whose host is down, cost the host.

use std::time::Duration;

use engine::lease::Durations;
use engine::{Api, Host};
use fake_api::Verb;
use model::Side;
use serde_json::json;
use translate::resources::POD;

use super::{SYNCER, clusters, copy, run, wait};
use crate::simulation::daemon::{Daemon, Pairing, options};
use crate::simulation::world::Clusters;

const OPTIONAL: [&str; 5] = ["nodes", "ingressclasses", "priorityclasses", "runtimeclasses", "storageclasses"];

async fn start(clusters: &Clusters) -> Daemon {
    let lease_duration = Some(Durations { shared: Duration::from_secs(15), alone: Duration::from_secs(60) });
    let daemon = Daemon::with(clusters, SYNCER, &crate::Options { lease_duration, ..options(Pairing::default()) });
    wait(10).await;
    daemon
}

async fn calls_in(daemon: &Daemon, seconds: u64) -> u64 {
    let count = || -> u64 {
        let page = daemon.metrics();
        let series = page.lines().filter(|line| line.starts_with(r#"podsyncer_api_requests_total{cluster="host""#));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    };
    let before = count();
    wait(seconds).await;
    count() - before
}

#[tokio::test(start_paused = true)]
async fn idle_tenant_makes_under_ten_calls_a_minute_with_or_without_a_cluster_role() {
    for is_allowed in [true, false] {
        let clusters = clusters();
        for resource in OPTIONAL {
            clusters.host.set_allowed(Verb::List, resource, is_allowed);
        }
        let calls = calls_in(&start(&clusters).await, 3600).await;
        // With the chart, the check of the certificates adds a call every two minutes.
        assert!(calls <= 570, "{calls} calls in an hour");
    }
}

#[tokio::test(start_paused = true)]
async fn host_that_is_down_gets_few_calls_and_every_pod_afterwards() {
    let clusters = clusters();
    let daemon = start(&clusters).await;
    clusters.host.stop();
    for n in 0..100 {
        let pod = json!({"metadata": {"name": format!("web-{n}")}, "spec": {"containers": [{"name": "app"}]}});
        clusters.in_virtual("pods").create(pod).unwrap();
    }
    wait(5).await;
    let calls = calls_in(&daemon, 120).await;
    assert!(calls < 180, "{calls} calls in two minutes");

    clusters.host.start();
    wait(20).await;
    assert!((0..100).all(|n| copy(&clusters, "pods", &format!("web-{n}")).is_some()));
}

#[tokio::test(start_paused = true)]
async fn dry_run_that_keeps_succeeding_is_not_taken_for_a_fight() {
    let pods = run(&clusters(), |builder, settings| {
        Api::<Host>::new(builder.cluster(Side::Host), POD, &settings.host_namespace)
    })
    .await;
    let pod = json!({"metadata": {"name": "web"}, "spec": {"containers": [{"name": "app"}]}});
    for _ in 0..10 {
        assert_eq!(pods.rehearse("", &pod).await.unwrap().metadata.name, "web");
    }
}
