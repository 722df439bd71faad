//! Controllers one at a time, between two in-memory API servers on paused time.

mod claims;
mod config_data;
mod memory;
mod missing_apis;
mod quiet;
mod second_tries;
mod services;

use std::sync::Arc;
use std::time::Duration;

use engine::Builder;
use engine::lease::Term;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use translate::Config;

use crate::simulation::daemon::{self, Pairing};
use crate::simulation::world::Clusters;

const SYNCER: &str = "syncer";

fn clusters() -> Clusters {
    Clusters::new(0, false)
}

/// Runs the controllers that `add` builds, and no others, until the test ends.
async fn run<T>(clusters: &Clusters, add: impl FnOnce(&mut Builder, &Arc<Config>) -> T) -> T {
    let config = Arc::new(daemon::options(Pairing::default()).config);
    let mut builder = daemon::builder(&config, clusters, SYNCER, &CancellationToken::new());
    let kube_system = clusters
        .in_virtual("namespaces")
        .get("kube-system")
        .unwrap();
    builder
        .identity
        .establish(kube_system["metadata"]["uid"].as_str().unwrap());
    let added = add(&mut builder, &config);
    let engine = builder.build();
    tokio::spawn(async move {
        let term = Term::until(None);
        tokio::join!(biased; engine.watch(), engine.lead(&term))
    });
    wait(1).await;
    added
}

/// Paused time moves on only when nothing else can, so after this the controllers have done all
/// that was due.
async fn wait(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

/// The copy of the tenant's object of this name, under its usual name.
fn copy(clusters: &Clusters, plural: &str, name: &str) -> Option<Arc<Value>> {
    clusters
        .on_host(plural)
        .get(&format!("{name}-x-shop-x-demo"))
}
