//! The daemon's life: connect, listen, sync, drain.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use engine::{Builder, Metrics};
use model::Side;
use tokio::net::TcpListener;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use crate::certificate::{self, Certificate};
use crate::connect::connect;
use crate::control_plane::Caretaker;
use crate::controllers::Controllers;
use crate::error::{Error, Fault};
use crate::former_people::Pruner;
use crate::leader::Replica;
use crate::options::Options;
use crate::server::wake::WakeListener;
use crate::server::{Server, admin, any_address};
use crate::setup::Installer;
use crate::sleep_driver::Driver;
use crate::store::Keeper;
use crate::traffic::Traffic;
use crate::{api_server, discovery, permissions};

/// How long reconciles and streams get to finish after the signal to stop.
const DRAIN: Duration = Duration::from_secs(5);

/// How long reconciles get instead when a standby is waiting, which will redo whatever is cut
/// short.
const HAND_OVER: Duration = Duration::from_millis(500);

/// Syncs one virtual cluster until `stop` resolves, then drains. Background tasks end with the
/// runtime.
pub async fn run(options: Options, stop: impl Future<Output = ()>) -> Result<(), Error> {
    // kube's clients take the process's provider. This fails only if it has one already.
    let _ = Arc::unwrap_or_clone(certificate::provider()).install_default();
    let config = &options.config;
    let metrics = Arc::<Metrics>::default();
    let virtual_cluster =
        connect(Side::Virtual, Some(&options.virtual_kubeconfig), &metrics).await?;
    let host = connect(Side::Host, options.host_kubeconfig.as_deref(), &metrics).await?;
    let host = host.capped(options.host_qps);
    let mut builder = Builder::new(config.tenancy.clone(), virtual_cluster, host);
    let certificate = Certificate::new(&mut builder, &options).map_err(Fault::Certificate)?;
    let controllers = Controllers::add(&mut builder, &options, &certificate);
    let server = Server::new(&mut builder, &options, &certificate, &controllers)?;
    let audit = controllers.audit.clone();
    let metrics_api = controllers.metrics_api.clone();

    let admin_addresses = match options.metrics_address {
        SocketAddr::V6(address) if address.ip().is_unspecified() => {
            any_address(address.port()).into()
        }
        address => vec![address],
    };
    let admin_listener = listen("--metrics-address", &admin_addresses).await?;
    let kubelet_listener = listen("--kubelet-port", &any_address(options.endpoint.port)).await?;
    for cluster in [Side::Virtual, Side::Host].map(|side| builder.cluster(side).clone()) {
        tokio::spawn(async move { cluster.keep_fresh().await });
    }
    tokio::spawn(permissions::report_missing(
        options.clone(),
        builder.cluster(Side::Host).clone(),
        metrics.clone(),
    ));
    let sleep = controllers.pods.sleep.tenant.clone();
    let mut driver = None;
    if let Some(prefix) = &options.control_plane {
        let socket = listen("--chart-prefix", &any_address(api_server::PORT)).await?;
        let listener = WakeListener::new(sleep.clone());
        tokio::spawn(Caretaker::new(&mut builder, prefix, listener.clone()).run());
        tokio::spawn(Pruner::new(&mut builder, prefix).run());
        tokio::spawn(Keeper::new(&mut builder, prefix).run());
        tokio::spawn(Installer::new(&mut builder, prefix, sleep.clone()).run());
        tokio::spawn(listener.serve(metrics.clone(), socket));
        let traffic = Traffic::new(&mut builder, config);
        driver = Some(Driver::share(
            &mut builder,
            prefix,
            options.sleep_after_idle,
            &controllers.pods,
            traffic,
        ));
    }
    let [virtual_cluster, host] =
        [Side::Virtual, Side::Host].map(|side| builder.cluster(side).clone());
    let replica = Replica::new(
        builder,
        controllers,
        certificate,
        options.lease_duration,
        seat(&admin_listener),
    );
    let engine = replica.engine.clone();
    tokio::spawn(admin::serve(engine.clone(), sleep, metrics, admin_listener));
    if let Some(driver) = driver {
        tokio::spawn(Driver::run(
            driver,
            engine.clone(),
            server.streams().clone(),
            api_server::Finder::new(options.virtual_kubeconfig.clone()),
        ));
    }
    let own = config.clone();
    tokio::spawn(async move {
        // First, or the watches of custom resources would begin by finding them missing.
        let has_all = discovery::resolve(&own, &virtual_cluster, &host).await;
        tokio::join!(
            engine.watch(),
            discovery::keep_resolved(&own, &virtual_cluster, &host, has_all)
        )
    });
    info!(cluster = %config.cluster, host_namespace = config.host_namespace, "starting");

    let result = tokio::select! {
        () = stop => Ok(()),
        never = server.clone().serve(kubelet_listener) => match never {},
        mismatch = replica.sync() => Err(mismatch.into()),
    };

    let draining = replica.engine.health.part("shutdown");
    draining.failing("draining");
    let hand_over = async {
        finish(
            &replica.engine.running,
            if options.lease_duration.is_some() {
                HAND_OVER
            } else {
                DRAIN
            },
        )
        .await;
        // Before the Lease is free, or this could remove what the next leader has just found in
        // place.
        let _ = tokio::time::timeout(HAND_OVER * 2, metrics_api.withdraw("podsyncer is stopping"))
            .await;
        if !matches!(
            tokio::time::timeout(HAND_OVER * 2, replica.resign()).await,
            Ok(Ok(()))
        ) {
            warn!("could not hand the Lease over; a standby waits for it to lapse");
        }
    };
    tokio::join!(hand_over, finish(server.streams(), DRAIN));
    audit.flush();
    result
}

/// Names a socket that this process holds until it ends. A leader that held the same one is dead.
fn seat(listener: &TcpListener) -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let network = std::fs::read_link("/proc/self/ns/net").ok()?;
    let address = listener.local_addr().ok()?;
    Some(format!(
        "_{}",
        translate::digest::stable(&[&boot, network.to_str()?, &address.to_string()], 8)
    ))
}

async fn finish(tasks: &TaskTracker, limit: Duration) {
    tasks.close();
    let _ = tokio::time::timeout(limit, tasks.wait()).await;
}

async fn listen(flag: &'static str, choices: &[SocketAddr]) -> Result<TcpListener, Fault> {
    TcpListener::bind(choices)
        .await
        .map_err(|source| Fault::Listen {
            flag,
            address: choices[choices.len() - 1],
            source,
        })
}
