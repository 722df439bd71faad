//! The metrics address: `/metrics`, `/healthz` and `/readyz`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use translate::claim::Kept;

use crate::context::Context;
use crate::server::{self, Response};

const MAX_CONNECTIONS: usize = 64;
const CONNECTION_LIFE: Duration = Duration::from_secs(30);

/// Serves for as long as the process lives, so that probes are answered during a drain too.
pub async fn serve(cx: Arc<Context>, listener: TcpListener) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let (stream, slot) = server::accept(&cx, &listener, &slots).await;
        let cx = cx.clone();
        tokio::spawn(async move {
            let service =
                service_fn(|request| std::future::ready(Ok::<_, Infallible>(answer(&cx, request.uri().path()))));
            let connection = server::http().keep_alive(false).serve_connection(TokioIo::new(stream), service);
            let _ = tokio::time::timeout(CONNECTION_LIFE, connection).await;
            drop(slot);
        });
    }
}

fn answer(cx: &Context, path: &str) -> Response {
    match path {
        "/healthz" => server::text(StatusCode::OK, "ok"),
        "/readyz" => match cx.health.problems() {
            problems if problems.is_empty() => server::text(StatusCode::OK, "ok"),
            problems => server::text(StatusCode::SERVICE_UNAVAILABLE, problems.join("\n")),
        },
        "/metrics" => {
            for (priority, depth) in cx.tracker.queue.depths() {
                cx.metrics.queue_depth.with_label_values(&[priority.name()]).set(depth.try_into().unwrap_or(i64::MAX));
            }
            cx.metrics.checkpoints.set(cx.tracker.checkpoints.lock().len().try_into().unwrap_or(i64::MAX));
            let kept = crate::claims::kept(cx);
            for reason in Kept::ALL {
                let count = kept.iter().filter(|it| Kept::of(&it.host.metadata) == Some(reason)).count();
                cx.metrics
                    .kept_claims
                    .with_label_values(&[reason.as_label()])
                    .set(count.try_into().unwrap_or(i64::MAX));
            }
            match cx.metrics.encode() {
                Ok(text) => server::full(StatusCode::OK, prometheus::TEXT_FORMAT, text),
                Err(error) => server::text(StatusCode::INTERNAL_SERVER_ERROR, error),
            }
        }
        _ => server::text(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
    }
}
