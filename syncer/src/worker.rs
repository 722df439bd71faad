//! Runs the queue's jobs until told to stop.

use std::sync::Arc;

use tokio_util::task::TaskTracker;

use crate::context::Context;
use crate::identity::Mismatch;
use crate::reconcile::Pass;

/// Starts each job on `running` as its turn comes. It ends only if the virtual cluster turns out to be another.
pub async fn work(cx: &Arc<Context>, running: &TaskTracker) -> Mismatch {
    cx.took_charge_at.get_or_init(|| cx.tenant.pods.watermark());
    loop {
        let turn = cx.tracker.queue.next().await;
        if let Err(mismatch) = cx.identity.check_cached(cx) {
            return mismatch;
        }
        let cx = cx.clone();
        running.spawn(async move {
            let next = Pass::run(&cx, &turn).await;
            cx.tracker.queue.done(turn, next);
        });
    }
}
