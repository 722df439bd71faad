//! Takes jobs from the queue: to run them while in charge, and to let them go while standing by.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio_util::task::TaskTracker;
use tracing::info;
use translate::Kind;
use translate::json::Json;
use translate::pairing::Mismatch;

use crate::cache::collection;
use crate::context::Context;
use crate::health::Part;
use crate::job::Job;
use crate::lease::Term;
use crate::queue::{Next, Priority, Turn};
use crate::reconcile::{self, Pass};

/// Syncs for as long as it is polled and the term lasts. It ends only if the virtual cluster turns out to be
/// another. `starting` is dropped once pods and Services can be served.
pub async fn lead(cx: &Arc<Context>, term: &Arc<Term>, running: &TaskTracker, starting: Option<Part>) -> Mismatch {
    cx.took_charge_at.store(u64::MAX, Ordering::Relaxed);
    let chores = async {
        let pods = format!("{}?limit=1", collection(Kind::Pod, ""));
        let list = cx.health.part("virtual resource version").persist(|| cx.tenant.cluster.read_json(&pods)).await;
        cx.took_charge_at
            .store(list["metadata"]["resourceVersion"].text().parse().unwrap_or(u64::MAX), Ordering::Relaxed);
        cx.health.part("reserved Services").persist(|| reconcile::prepare(cx)).await;
        drop(starting);
        info!("syncing");
    };
    let background = async {
        term.bound(async { tokio::join!(chores, cx.tracker.recorder.run(cx), follow_restores(cx)) }).await;
        std::future::pending().await
    };
    tokio::select! {
        mismatch = work(cx, term, running) => mismatch,
        never = background => never,
    }
}

/// A restore of the virtual cluster may undo what no watch covers: its record of the pairing, and the VolumeSync resource.
async fn follow_restores(cx: &Context) {
    let mut restored = cx.tenant.cluster.restored.subscribe();
    while restored.changed().await.is_ok() {
        for job in [Job::identity(), Job::volume_sync_resource()] {
            cx.tracker.queue.add(job, Priority::Normal);
        }
    }
}

async fn work(cx: &Arc<Context>, term: &Arc<Term>, running: &TaskTracker) -> Mismatch {
    loop {
        let turn = cx.tracker.queue.next().await;
        if let Err(mismatch) = cx.identity.check_cached(cx) {
            return mismatch;
        }
        spawn(cx, term, running, turn);
    }
}

fn spawn(cx: &Arc<Context>, term: &Arc<Term>, running: &TaskTracker, mut turn: Turn<Job>) {
    let (cx, term, jobs) = (cx.clone(), term.clone(), running.clone());
    running.spawn(async move {
        // What must hold for a turn to begin must hold for each of its rounds.
        let may_go_on = || !jobs.is_closed() && cx.identity.check_cached(&cx).is_ok();
        let cut_short = Next { after: Some(Duration::from_secs(1)), ..Next::default() };
        let next = term.bound(Pass::run(&cx, &mut turn, may_go_on)).await.unwrap_or(cut_short);
        cx.tracker.queue.done(turn, next);
    });
}

/// Resolves if there are checkpoints to act on and the virtual API server does not answer.
pub async fn outage(cx: &Context) {
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let host = &cx.host;
        let is_known =
            [&host.pods, &host.secrets, &host.config_maps].into_iter().chain(&host.leases).all(|it| it.is_readable());
        if is_known && !cx.tracker.checkpoints.lock().is_empty() && cx.identity.confirm(cx).await.is_err() {
            return;
        }
    }
}

/// Looks after the checkpoints while the virtual cluster has yet to be loaded. Every other job is let go.
pub async fn bridge(cx: &Arc<Context>, term: &Arc<Term>, running: &TaskTracker) -> Infallible {
    info!("the virtual API server does not answer; keeping pods that have a checkpoint running");
    loop {
        let turn = cx.tracker.queue.next().await;
        if turn.job.kind == Kind::Pod {
            spawn(cx, term, running, turn);
        } else {
            cx.tracker.queue.done(turn, Next::default());
        }
    }
}

/// Keeps the queue empty, and forgets what the leader has finished with.
pub async fn stand_by(cx: &Context) -> Infallible {
    loop {
        let turn = cx.tracker.queue.next().await;
        let key = &turn.job.key;
        let is_gone =
            || cx.tenant.pods.version(key).or(cx.host.pods.version(&cx.settings.host_name(Kind::Pod, key))).is_none();
        if turn.job.kind == Kind::Pod && is_gone() {
            cx.tracker.forget(key);
        }
        if turn.job.kind == Kind::PersistentVolumeClaim {
            crate::claims::forget_deletions(cx, key);
        }
        if turn.job.kind == Kind::VolumeSync {
            cx.tracker.departed.lock().remove(key);
        }
        cx.tracker.end_grace(&turn.job);
        cx.tracker.set_settled(&turn.job, None);
        cx.tracker.queue.done(turn, Next::default());
    }
}

/// Queues every object, since a standby can't know what the last leader left undone.
pub fn queue_everything(cx: &Context) {
    cx.caches.iter().for_each(|cache| cache.replay());
    cx.tracker.needed.queue_all(&cx.tracker.queue);
    for pod in cx.tracker.departed.lock().keys() {
        cx.tracker.queue.add(Job::new(Kind::VolumeSync, pod.clone()), Priority::Bulk);
    }
}
