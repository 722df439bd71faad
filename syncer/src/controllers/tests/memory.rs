//! A tenant that stores more than the syncer has memory for, with no webhook to stop it.

use std::sync::Arc;

use fake_api::Verb;
use serde_json::{Value, json};

use super::{SYNCER, clusters, copy, wait};
use crate::Options;
use crate::simulation::daemon::{Daemon, Pairing, options};
use crate::simulation::world::Clusters;

/// With this, large objects get 2 MiB in the virtual cluster.
const LIMIT: u64 = 16 << 20;
const LARGE: usize = 16;

async fn start(clusters: &Clusters, memory_limit: Option<u64>) -> Daemon {
    let daemon = Daemon::with(
        clusters,
        SYNCER,
        &Options {
            memory_limit,
            ..options(Pairing::default())
        },
    );
    wait(60).await;
    assert_eq!(daemon.problems(), [""; 0]);
    daemon
}

fn noise() -> Value {
    let mut rng = fastrand::Rng::with_seed(1);
    json!({"noise": std::iter::repeat_with(|| rng.alphanumeric()).take(200_000).collect::<String>()})
}

fn service(name: &str, annotations: &Value) -> Value {
    json!({"metadata": {"name": name, "annotations": annotations}, "spec": {"clusterIP": "None", "ports": [{"port": 80}]}})
}

fn pod(name: &str, annotations: &Value) -> Value {
    let spec = json!({"containers": [{"name": "app", "envFrom": [{"secretRef": {"name": name}}]}]});
    json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec})
}

fn names() -> impl Iterator<Item = String> {
    (0..LARGE).map(|n| format!("large-{n:02}"))
}

fn copied(clusters: &Clusters, plural: &str) -> Vec<String> {
    names()
        .filter(|name| copy(clusters, plural, name).is_some())
        .collect()
}

fn warned_of(clusters: &Clusters) -> Vec<String> {
    let events = clusters.in_virtual("events").list();
    let is_about = |event: &Arc<Value>, name: &str| event["involvedObject"]["name"] == name;
    names()
        .filter(|name| {
            events
                .iter()
                .any(|it| it["reason"] == "MemoryLimit" && is_about(it, name))
        })
        .collect()
}

#[tokio::test(start_paused = true)]
async fn objects_past_the_limit_are_refused_and_synced_once_others_go() {
    let clusters = clusters();
    let _daemon = start(&clusters, Some(LIMIT)).await;
    let services = clusters.in_virtual("services");
    let noise = noise();
    for name in names() {
        services.create(service(&name, &noise)).unwrap();
    }
    services.create(service("small", &json!({}))).unwrap();
    wait(30).await;
    let synced = copied(&clusters, "services");
    assert!((LARGE / 2..LARGE).contains(&synced.len()), "{synced:?}");
    assert_eq!(
        [synced.clone(), warned_of(&clusters)].concat(),
        names().collect::<Vec<_>>()
    );

    // A refused change leaves the copy as it is.
    let before = copy(&clusters, "services", "small").unwrap();
    services
        .patch("small", json!({"metadata": {"annotations": noise}}))
        .unwrap();
    wait(30).await;
    assert_eq!(copy(&clusters, "services", "small").unwrap(), before);

    services.delete("small", None).unwrap();
    for name in &synced {
        services.delete(name, None).unwrap();
    }
    wait(30).await;
    assert_eq!(copied(&clusters, "services"), warned_of(&clusters));
    assert_eq!(copy(&clusters, "services", "small"), None);
}

#[tokio::test(start_paused = true)]
async fn start_with_too_little_memory_destroys_nothing_and_deletions_still_work() {
    const KINDS: [&str; 3] = ["services", "pods", "secrets"];
    let clusters = clusters();
    let roomy = start(&clusters, None).await;
    let noise = noise();
    for name in names() {
        clusters
            .in_virtual("services")
            .create(service(&name, &noise))
            .unwrap();
        clusters
            .in_virtual("secrets")
            .create(json!({"metadata": {"name": name}}))
            .unwrap();
        clusters
            .in_virtual("pods")
            .create(pod(&name, &noise))
            .unwrap();
    }
    wait(60).await;
    assert_eq!(
        KINDS.map(|plural| copied(&clusters, plural).len()),
        [LARGE; 3]
    );
    drop(roomy);

    let writes_before = clusters.host.writes().len();
    let _daemon = start(&clusters, Some(LIMIT)).await;
    clusters
        .in_virtual("pods")
        .create(pod("small", &json!({})))
        .unwrap();
    wait(300).await;
    assert_ne!(warned_of(&clusters), [""; 0]);
    assert!(copy(&clusters, "pods", "small").is_some());
    assert!(
        !clusters.host.writes()[writes_before..]
            .iter()
            .any(|write| write.verb == Verb::Delete)
    );

    for name in names() {
        clusters.in_virtual("services").delete(&name, None).unwrap();
        clusters.in_virtual("pods").delete(&name, Some(0)).unwrap();
    }
    wait(300).await;
    assert_eq!(KINDS.map(|plural| copied(&clusters, plural).len()), [0; 3]);
}
