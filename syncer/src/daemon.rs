//! The daemon's life: connect, load, work, drain.

use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};
use translate::pairing::Mismatch;

use crate::cluster::Cluster;
use crate::context::Context;
use crate::error::{Error, Fault};
use crate::lease::{Candidate, Term};
use crate::metrics::Metrics;
use crate::{Batching, Options, admin, identity, kubelet, permissions, worker};

/// How long jobs and streams get to finish after the signal to stop.
const DRAIN: Duration = Duration::from_secs(5);

/// How long jobs get instead when a standby is waiting, which will redo whatever is cut short.
const HAND_OVER: Duration = Duration::from_millis(500);

/// A future that is not boxed is compiled into its caller, and the command line's crate is optimised for size.
type Boxed<T> = Pin<Box<dyn Future<Output = T>>>;

/// Syncs one virtual cluster until `stop` resolves, then drains. Background tasks end with the runtime.
pub fn run(options: Options, batching: Arc<Batching>, stop: Boxed<()>) -> Boxed<Result<(), Error>> {
    Box::pin(live(options, batching, stop))
}

async fn live(options: Options, batching: Arc<Batching>, stop: Boxed<()>) -> Result<(), Error> {
    let metrics = Arc::new(Metrics::new()?);
    let tenant = connect("virtual", Some(&options.virtual_kubeconfig), &metrics).await?;
    let host = connect("host", options.host_kubeconfig.as_deref(), &metrics).await?.capped(options.host_qps);
    let certificate = kubelet::Certificate::new(options.tls.as_ref()).map_err(Fault::Certificate)?;
    let admin_listener = listen("--metrics-address", options.metrics_address).await?;
    // The IPv6 wildcard takes IPv4 too, where the machine has IPv6 at all.
    let kubelet_listener = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, options.endpoint.port)).await {
        Ok(listener) => listener,
        Err(_) => listen("--kubelet-port", (Ipv4Addr::UNSPECIFIED, options.endpoint.port).into()).await?,
    };

    let cx = Arc::new(Context::new(options, tenant, host, certificate, metrics, batching));
    let (jobs, streams) = (TaskTracker::new(), TaskTracker::new());
    let endpoint = kubelet::Endpoint::new(cx.clone(), streams.clone())?;
    tokio::spawn(admin::serve(cx.clone(), admin_listener));
    tokio::spawn(with(&cx, async |cx| tokio::join!(cx.tenant.cluster.keep_fresh(), cx.host.cluster.keep_fresh())));
    info!(cluster = %cx.settings.cluster, host_namespace = cx.settings.host_namespace, "starting");

    let (candidate, mut term) = (Candidate::new(&cx), Term::until(None));
    let result = tokio::select! {
        () = stop => Ok(()),
        never = endpoint.serve(kubelet_listener) => match never {},
        mismatch = sync(&cx, candidate.as_ref(), &mut term, &jobs) => Err(mismatch.into()),
    };

    let draining = cx.health.part("shutdown");
    draining.failing("draining");
    let hand_over = async {
        finish(&jobs, if candidate.is_some() { HAND_OVER } else { DRAIN }).await;
        term.end();
        if let Some(candidate) = &candidate
            && !matches!(tokio::time::timeout(HAND_OVER * 2, candidate.release()).await, Ok(Ok(())))
        {
            warn!("could not hand the Lease over; a standby waits for it to lapse");
        }
    };
    tokio::join!(hand_over, finish(&streams, DRAIN));
    result
}

async fn finish(tasks: &TaskTracker, limit: Duration) {
    tasks.close();
    let _ = tokio::time::timeout(limit, tasks.wait()).await;
}

/// Leads, or with an election, leads and stands by in turn. `term` is always the latest.
async fn sync(
    cx: &Arc<Context>,
    candidate: Option<&Candidate<'_>>,
    term: &mut Arc<Term>,
    jobs: &TaskTracker,
) -> Mismatch {
    let starting = cx.health.part("start-up");
    let mut bridged = false;
    let loaded = tokio::select! {
        loaded = load(cx) => loaded,
        never = ride_out(cx, candidate, term, jobs, &mut bridged) => match never {},
    };
    if let Err(mismatch) = loaded {
        return mismatch;
    }
    if bridged {
        worker::queue_everything(cx);
    }
    let Some(candidate) = candidate else {
        cx.metrics.leader.set(1);
        return worker::lead(cx, term, jobs, Some(starting)).await;
    };
    drop(starting);
    loop {
        *term = tokio::select! {
            term = candidate.acquire() => term,
            never = worker::stand_by(cx) => match never {},
        };
        cx.metrics.leader.set(1);
        worker::queue_everything(cx);
        tokio::select! {
            mismatch = worker::lead(cx, term, jobs, None) => return mismatch,
            () = candidate.hold(term) => cx.metrics.leader.set(0),
        }
    }
}

/// If the virtual API server is away at start-up, takes charge of the checkpoints, which need only the host.
async fn ride_out(
    cx: &Arc<Context>,
    candidate: Option<&Candidate<'_>>,
    term: &mut Arc<Term>,
    jobs: &TaskTracker,
    bridged: &mut bool,
) -> Infallible {
    worker::outage(cx).await;
    *bridged = true;
    let Some(candidate) = candidate else { return worker::bridge(cx, term, jobs).await };
    loop {
        *term = candidate.acquire().await;
        tokio::select! {
            never = worker::bridge(cx, term, jobs) => match never {},
            () = candidate.hold(term) => {}
        }
    }
}

/// Waits for all that a leader and a standby both need, however long the servers take.
async fn load(cx: &Arc<Context>) -> Result<(), Mismatch> {
    // Lists are large and slow, and would only be slower for a pause between each piece.
    let _hurry = cx.batching.hurry();
    let loads: Vec<_> = cx.caches.iter().map(|cache| cache.clone().start(&cx.health)).collect();
    tokio::spawn(with(cx, async |cx| permissions::report_missing(&cx).await));

    let establish = || async {
        match cx.identity.establish(cx).await {
            Err(identity::Error::Mismatch(mismatch)) => Ok(Err(mismatch)),
            other => other.map(Ok),
        }
    };
    cx.health.part("identity").persist(establish).await?;
    cx.health.part("host discovery").persist(|| cx.features.discover(&cx.host.cluster)).await;
    for load in loads {
        load.await;
    }
    cx.health.part("serving certificate").persist(|| cx.certificate.refresh(cx)).await;
    tokio::spawn(with(cx, async |cx| cx.certificate.keep_fresh(&cx).await));
    cx.loaded.get_or_init(|| ());
    Ok(())
}

fn with<F: Future>(cx: &Arc<Context>, task: impl FnOnce(Arc<Context>) -> F) -> F {
    task(cx.clone())
}

pub async fn connect(side: &'static str, path: Option<&Path>, metrics: &Arc<Metrics>) -> Result<Cluster, Fault> {
    Cluster::connect(side, path, metrics.clone()).await.map_err(|source| Fault::Kubeconfig {
        side,
        path: path.map(|path| format!(" {}", path.display())).unwrap_or_default(),
        source,
    })
}

async fn listen(flag: &'static str, address: SocketAddr) -> Result<TcpListener, Fault> {
    TcpListener::bind(address).await.map_err(|source| Fault::Listen { flag, address, source })
}
