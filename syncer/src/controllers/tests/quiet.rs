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

const OPTIONAL: [&str; 5] = [
    "nodes",
    "ingressclasses",
    "priorityclasses",
    "runtimeclasses",
    "storageclasses",
];

async fn start(clusters: &Clusters) -> Daemon {
    let lease_duration = Some(Durations {
        shared: Duration::from_secs(15),
        alone: Duration::from_secs(60),
    });
    let daemon = Daemon::with(
        clusters,
        SYNCER,
        &crate::Options {
            lease_duration,
            ..options(Pairing::default())
        },
    );
    wait(10).await;
    daemon
}

async fn calls_in(daemon: &Daemon, seconds: u64) -> u64 {
    let count = || -> u64 {
        let page = daemon.metrics();
        let series = page
            .lines()
            .filter(|line| line.starts_with(r#"podsyncer_api_requests_total{cluster="host""#));
        series
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
            .sum()
    };
    let before = count();
    wait(seconds).await;
    count() - before
}

#[tokio::test(start_paused = true)]
async fn idle_tenant_makes_five_calls_a_minute_and_one_more_without_a_cluster_role() {
    for (is_allowed, most) in [(true, 270), (false, 330)] {
        let clusters = clusters();
        for resource in OPTIONAL {
            clusters.host.set_allowed(Verb::List, resource, is_allowed);
        }
        let calls = calls_in(&start(&clusters).await, 3600).await;
        // With the chart, the check of the certificates adds a call every two minutes.
        assert!(calls <= most, "{calls} calls in an hour");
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
    let pods = run(&clusters(), |builder, config| {
        Api::<Host>::new(builder.cluster(Side::Host), POD, &config.host_namespace)
    })
    .await;
    let pod = json!({"metadata": {"name": "web"}, "spec": {"containers": [{"name": "app"}]}});
    for _ in 0..10 {
        assert_eq!(pods.rehearse("", &pod).await.unwrap().metadata.name, "web");
    }
}

#[tokio::test(start_paused = true)]
async fn both_webhooks_are_registered_by_the_time_that_a_new_tenant_is_ready() {
    const WEBHOOKS: [&str; 2] = [
        "mutatingwebhookconfigurations",
        "validatingwebhookconfigurations",
    ];
    let clusters = clusters();
    let bind_role = |is_bound| {
        for plural in WEBHOOKS.into_iter().chain([
            "namespaces",
            "pods",
            "services",
            "secrets",
            "configmaps",
            "nodes",
        ]) {
            clusters
                .virtual_cluster
                .set_allowed(Verb::List, plural, is_bound);
        }
    };
    bind_role(false);
    let daemon = start(&clusters).await;
    wait(60).await;
    bind_role(true);
    while !daemon.problems().is_empty() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    assert_eq!(
        WEBHOOKS.map(|plural| clusters.virtual_cluster.api(plural, "").list().len()),
        [1, 1]
    );
}

#[tokio::test(start_paused = true)]
async fn silent_watch_of_any_kind_on_the_host_is_replaced_within_seventy_seconds() {
    for quiet_seconds in [0, 100, 1000] {
        let clusters = clusters();
        let service = json!({"metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}});
        clusters.in_virtual("services").create(service).unwrap();
        let _daemon = start(&clusters).await;
        wait(30 + quiet_seconds).await;
        clusters.host.silence_watches("services");
        clusters
            .on_host("services")
            .delete("web-x-shop-x-demo", None)
            .unwrap();
        wait(70).await;
        assert!(
            copy(&clusters, "services", "web").is_some(),
            "after {quiet_seconds} s"
        );
    }
}
