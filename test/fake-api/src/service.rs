//! The server as a `tower::Service`: the network between it and a client, and the route of a
//! request.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};

use crate::call::Call;
use crate::faults::{Dice, Fate, Loss};
use crate::watch::Watch;
use crate::{Server, Status, Verb, discovery, read};

type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;

impl<B> tower::Service<Request<B>> for Server
where
    B: http_body::Body<Data: Send> + Send + 'static,
{
    type Response = Reply;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Reply>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let server = self.clone();
        let (request, body) = request.into_parts();
        Box::pin(async move {
            let body = body
                .collect()
                .await
                .map_err(|_| io::ErrorKind::InvalidInput)?
                .to_bytes();
            server.exchange(request, body).await
        })
    }
}

impl Server {
    /// A request that its client gives up before it arrives is lost. Only a late delete outlives
    /// its client.
    async fn exchange(self, request: Parts, body: Bytes) -> io::Result<Reply> {
        let (stops, mut dice) = {
            let state = self.lock();
            (state.stops, Dice::new(&state, &request))
        };
        travel(dice.latency()).await;
        self.check_running(stops)?;
        let reply = match dice.fate(&request.method) {
            Fate::Served => self.route(&request, &body, &mut dice, stops).await,
            Fate::Refused(status) => Err(status),
            Fate::Misreported(status) => self
                .route(&request, &body, &mut dice, stops)
                .await
                .and(Err(status)),
            Fate::RequestLost(loss) => return Err(fail(loss).await),
            Fate::ReplyLost(loss) => {
                drop(self.route(&request, &body, &mut dice, stops).await);
                return Err(fail(loss).await);
            }
            Fate::Late(delay) => {
                tokio::spawn(async move {
                    travel(delay).await;
                    drop(self.route(&request, &body, &mut dice, stops).await);
                });
                return Err(fail(Loss::Reset).await);
            }
        };
        travel(dice.latency()).await;
        self.check_running(stops)?;
        Ok(reply.unwrap_or_else(|status| json_reply(status.code, status.to_json().to_string())))
    }

    async fn route(
        &self,
        request: &Parts,
        body: &[u8],
        dice: &mut Dice,
        stops: u64,
    ) -> Result<Reply, Status> {
        let mut call = match self.read(request, body, dice)? {
            Routed::Answered(reply) => return Ok(reply),
            Routed::Write(call) => call,
        };
        self.call_webhooks(&mut call).await?;
        self.check_running(stops)
            .map_err(|_| Status::internal("the server has stopped"))?;
        let code = if call.verb == Verb::Create { 201 } else { 200 };
        let metadata_only = call.metadata_only;
        Ok(json_reply(
            code,
            read::show(&*self.write(*call)?, metadata_only),
        ))
    }

    /// Answers a request, unless it is a write.
    fn read(&self, request: &Parts, body: &[u8], dice: &mut Dice) -> Result<Routed, Status> {
        let mut state = self.lock();
        if let Some(description) = discovery::describe(&state, request.uri.path()) {
            return Ok(Routed::Answered(json_reply(200, description?.to_string())));
        }
        if request.uri.path().starts_with("/api/v1/nodes/")
            && request.uri.path().contains("/proxy/")
        {
            return Err(Status {
                message: state.config.kubelet_answer.into(),
                ..Status::no_such_api()
            });
        }
        let call = Call::parse(request, body, |plural| state.resources.get(plural).copied())?;
        let resource = call.rbac_resource();
        if !state.allows(call.verb.as_str(), &resource) {
            let why = format!(
                "User {:?} cannot {} resource {resource:?}",
                self.user(),
                call.verb.as_str()
            );
            return Err(Status::forbidden(&call.resource, &call.name, &why));
        }
        Ok(Routed::Answered(match call.verb {
            Verb::Get => json_reply(200, read::show(&*state.find(&call)?, call.metadata_only)),
            Verb::List => json_reply(200, read::list(&state, &call, dice.longest_page())?),
            Verb::Watch => watch_reply(Watch::open(self.clone(), &mut state, call, dice)?),
            Verb::Create if resource == "selfsubjectaccessreviews" => {
                json_reply(201, discovery::review(&state, &call.body).to_string())
            }
            _ => return Ok(Routed::Write(Box::new(call))),
        }))
    }
}

enum Routed {
    Answered(Reply),
    Write(Box<Call>),
}

async fn travel(time: Duration) {
    if time.is_zero() {
        tokio::task::yield_now().await;
    } else {
        tokio::time::sleep(time).await;
    }
}

/// What the client sees of a lost connection.
pub(crate) async fn fail(loss: Loss) -> io::Error {
    match loss {
        Loss::Reset => io::ErrorKind::ConnectionReset.into(),
        Loss::Silence => std::future::pending().await,
    }
}

fn reply(body: UnsyncBoxBody<Bytes, io::Error>) -> Reply {
    let mut reply = Response::new(body);
    reply
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply
}

fn json_reply(code: u16, body: String) -> Reply {
    let mut reply = reply(
        Full::new(body.into())
            .map_err(|never| match never {})
            .boxed_unsync(),
    );
    *reply.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    if reply.status() == StatusCode::TOO_MANY_REQUESTS {
        reply.headers_mut().insert(RETRY_AFTER, 1.into());
    }
    reply
}

fn watch_reply(watch: Watch) -> Reply {
    let frames = futures_util::stream::try_unfold(watch, |mut watch| async {
        io::Result::Ok(
            watch
                .next()
                .await?
                .map(|event| (Frame::data(event.into()), watch)),
        )
    });
    reply(StreamBody::new(frames).boxed_unsync())
}
