//! The metrics address: `/metrics`, `/healthz` and `/readyz`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use engine::{Engine, Metrics};
use http::StatusCode;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::listener::{self, Response};
use crate::sleep::Sleep;

const MAX_CONNECTIONS: usize = 64;
const CONNECTION_LIFE: Duration = Duration::from_secs(30);

/// Serves for as long as the process lives, so that probes are answered during a drain too.
pub async fn serve(
    engine: Arc<Engine>,
    sleep: Arc<Sleep>,
    metrics: Arc<Metrics>,
    socket: TcpListener,
) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let (stream, slot) = listener::accept(&metrics, &socket, &slots).await;
        let engine = engine.clone();
        let sleep = sleep.clone();
        tokio::spawn(async move {
            let service = service_fn(|request| {
                std::future::ready(Ok::<_, Infallible>(answer(
                    &engine,
                    &sleep,
                    request.uri().path(),
                )))
            });
            let connection = listener::builder()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            let _ = tokio::time::timeout(CONNECTION_LIFE, connection).await;
            drop(slot);
        });
    }
}

fn answer(engine: &Engine, sleep: &Sleep, path: &str) -> Response {
    match path {
        "/healthz" => listener::text(StatusCode::OK, "ok"),
        // The API's Service leads only to a pod that is ready.
        "/readyz" if sleep.status().state.lacks_api() => listener::text(StatusCode::OK, "ok"),
        "/readyz" => match engine.health.problems() {
            problems if problems.is_empty() => listener::text(StatusCode::OK, "ok"),
            problems => listener::text(StatusCode::SERVICE_UNAVAILABLE, problems.join("\n")),
        },
        "/metrics" => match engine.metrics_page() {
            Ok(text) => listener::full(StatusCode::OK, prometheus::TEXT_FORMAT, text),
            Err(error) => listener::text(StatusCode::INTERNAL_SERVER_ERROR, error),
        },
        _ => listener::text(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
    }
}
