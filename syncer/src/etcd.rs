//! A client for etcd.
//!
//! It speaks gRPC, as an API server does. An etcd with authentication on refuses a client
//! certificate at its JSON gateway:
//! <https://github.com/etcd-io/etcd/blob/v3.6.5/server/embed/serve.go>

mod grpc;
mod messages;
mod route;
#[cfg(test)]
mod tests;

use std::time::Duration;

use http_body_util::LengthLimitError;
use prost::Message;
use tokio::time::timeout;
use tower::BoxError;

use self::grpc::Channel;
pub use self::messages::KeyValue;
use self::messages::{
    AlarmRequest, CompactionRequest, DeleteRangeRequest, PutRequest, RangeRequest, RangeResponse,
    RequestOp, StatusResponse, TxnRequest,
};
pub use self::route::{Credentials, OWN_ENDPOINT, PORT, Route, own_keys};

/// etcd limits a page by its keys, and not by its bytes. So each page asks for as many as would
/// have filled this.
const PAGE_BYTES: usize = 3 << 20;
const PAGE_KEYS: usize = 100;

/// Within etcd's default limits of 128 operations and 1.5 MiB in a request.
const BATCH_OPERATIONS: usize = 100;
const BATCH_BYTES: usize = 1 << 20;

const RANGE: &str = "KV/Range";
const STATUS: &str = "Maintenance/Status";

/// A call that failed.
#[derive(Debug, thiserror::Error)]
#[error("call etcd's {method}: {}", innermost(.source.as_ref()))]
pub struct Error {
    method: &'static str,
    source: BoxError,
}

impl Error {
    fn is_compacted(&self) -> bool {
        self.source.to_string().contains("has been compacted")
    }
}

/// The outer errors of a failed connection don't say why it failed.
fn innermost<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a dyn std::error::Error {
    std::iter::successors(Some(error), |error| (*error).source())
        .last()
        .unwrap_or(error)
}

/// How full etcd is.
pub struct Status {
    /// The size of its file, which is what its quota limits.
    pub size: u64,
    /// Whether it refuses writes for lack of space.
    pub is_alarmed: bool,
}

/// The calls to one etcd.
pub struct Client {
    channel: Channel,
    /// Writes that wait for [`Self::flush`].
    batch: TxnRequest,
}

/// The request for all the keys below a directory, such as `/registry`.
fn below(directory: &str) -> RangeRequest {
    RangeRequest {
        key: format!("{directory}/"),
        // The character after `/`.
        range_end: format!("{directory}0"),
        ..RangeRequest::default()
    }
}

impl Client {
    /// It connects at the first call.
    pub fn new(route: Route) -> Self {
        Self::on(Channel::new(route))
    }

    fn on(channel: Channel) -> Self {
        Self {
            channel,
            batch: TxnRequest::default(),
        }
    }

    async fn call<R: Message + Default>(
        &self,
        method: &'static str,
        request: &impl Message,
    ) -> Result<R, Error> {
        self.call_within(method, request, usize::MAX).await
    }

    /// Stops reading a reply that is longer than `limit`.
    async fn call_within<R: Message + Default>(
        &self,
        method: &'static str,
        request: &impl Message,
        limit: usize,
    ) -> Result<R, Error> {
        let path = format!("/etcdserverpb.{method}");
        let reply = timeout(time_limit(method), self.channel.call(&path, request, limit)).await;
        let reply = reply.unwrap_or_else(|_| Err("it did not answer in time".into()));
        reply.map_err(|source| Error { method, source })
    }

    /// Reads all that is below a directory, as of one moment.
    pub fn pages(&self, directory: &str) -> Pages<'_> {
        Pages {
            client: self,
            request: Some(below(directory)),
            keys: 1,
        }
    }

    /// How many keys are below a directory.
    pub async fn count(&self, directory: &str) -> Result<u64, Error> {
        let mut request = below(directory);
        request.count_only = true;
        let reply: RangeResponse = self.call(RANGE, &request).await?;
        Ok(reply.count)
    }

    /// The directories right below one, such as `/registry/pods`. It reads one key of each.
    pub async fn directories(&self, parent: &str) -> Result<Vec<String>, Error> {
        let mut request = below(parent);
        request.limit = 1;
        request.keys_only = true;
        let mut found = Vec::new();
        loop {
            let reply: RangeResponse = self.call(RANGE, &request).await?;
            let Some(KeyValue { key, .. }) = reply.kvs.first() else {
                return Ok(found);
            };
            let rest = key.get(parent.len() + 1..);
            request.key = match rest.and_then(|rest| rest.split_once('/')) {
                Some((name, _)) => {
                    found.push(format!("{parent}/{name}"));
                    format!("{parent}/{name}0")
                }
                None => format!("{key}\0"),
            };
        }
    }

    /// Sets a key, by the next [`Self::flush`] at the latest.
    pub async fn put(&mut self, key: String, value: Vec<u8>) -> Result<(), Error> {
        let operation = RequestOp {
            request_put: Some(PutRequest { key, value }),
            request_delete_range: None,
        };
        self.queue(operation).await
    }

    /// Deletes a key, by the next [`Self::flush`] at the latest.
    pub async fn delete(&mut self, key: String) -> Result<(), Error> {
        let range_end = String::new();
        let operation = RequestOp {
            request_put: None,
            request_delete_range: Some(DeleteRangeRequest { key, range_end }),
        };
        self.queue(operation).await
    }

    async fn queue(&mut self, operation: RequestOp) -> Result<(), Error> {
        let bytes = self.batch.encoded_len() + operation.encoded_len();
        if self.batch.success.len() == BATCH_OPERATIONS || bytes > BATCH_BYTES {
            self.flush().await?;
        }
        self.batch.success.push(operation);
        Ok(())
    }

    /// Sends the writes that wait.
    pub async fn flush(&mut self) -> Result<(), Error> {
        let batch = std::mem::take(&mut self.batch);
        if batch.success.is_empty() {
            return Ok(());
        }
        self.call("KV/Txn", &batch).await
    }

    /// Deletes all that is below a directory.
    pub async fn clear(&self, directory: &str) -> Result<(), Error> {
        let RangeRequest { key, range_end, .. } = below(directory);
        let request = DeleteRangeRequest { key, range_end };
        self.call("KV/DeleteRange", &request).await
    }

    /// How full it is. With authentication on, that may take etcd's role `root`.
    pub async fn status(&self) -> Result<Status, Error> {
        let status: StatusResponse = self.call(STATUS, &()).await?;
        Ok(Status {
            size: status.db_size,
            is_alarmed: status.errors.iter().any(|error| error.contains("NOSPACE")),
        })
    }

    /// Gives the space of deleted objects and old versions back, and has etcd take writes again. It
    /// answers nobody meanwhile. The steps are those of
    /// <https://etcd.io/docs/v3.6/op-guide/maintenance/#space-quota>.
    pub async fn reclaim(&self) -> Result<(), Error> {
        let StatusResponse { header, .. } = self.call(STATUS, &()).await?;
        let compaction = CompactionRequest {
            revision: header.revision,
            physical: true,
        };
        match self.call::<()>("KV/Compact", &compaction).await {
            Err(error) if !error.is_compacted() => return Err(error),
            _ => {}
        }
        self.call::<()>("Maintenance/Defragment", &()).await?;
        let disarm = AlarmRequest {
            action: AlarmRequest::DEACTIVATE,
            member_id: header.member_id,
            alarm: AlarmRequest::NOSPACE,
        };
        self.call("Maintenance/Alarm", &disarm).await
    }
}

/// A read that is under way. No page is longer than twice [`PAGE_BYTES`], unless its one value is.
pub struct Pages<'a> {
    client: &'a Client,
    /// None after the last page.
    request: Option<RangeRequest>,
    /// How many the next page asks for.
    keys: usize,
}

impl Pages<'_> {
    /// The next page, if there is one.
    pub async fn next(&mut self) -> Result<Option<Vec<KeyValue>>, Error> {
        let Some(request) = &mut self.request else {
            return Ok(None);
        };
        let page: RangeResponse = loop {
            request.limit = self.keys as u64;
            let limit = if self.keys == 1 {
                usize::MAX
            } else {
                2 * PAGE_BYTES
            };
            match self.client.call_within(RANGE, request, limit).await {
                Err(error) if error.source.is::<LengthLimitError>() => self.keys = 1,
                Err(error) if error.is_compacted() => {
                    let source =
                        "etcd dropped its old versions in the middle of the read; try again".into();
                    return Err(Error { source, ..error });
                }
                reply => break reply?,
            }
        };
        // It grows in steps, since a small value says little of those after it.
        let fitting = self.keys * PAGE_BYTES / page.encoded_len().max(1);
        self.keys = fitting.clamp(1, PAGE_KEYS.min(self.keys * 4));
        match page.kvs.last().filter(|_| page.more) {
            Some(last) => {
                request.key = format!("{}\0", last.key);
                if request.revision == 0 {
                    request.revision = page.header.revision;
                }
            }
            None => self.request = None,
        }
        Ok(Some(page.kvs))
    }
}

/// A server whose disk has stalled still answers pings.
fn time_limit(method: &str) -> Duration {
    match method {
        // These go through all of the data.
        "KV/Compact" | "KV/DeleteRange" | "Maintenance/Defragment" => Duration::from_secs(600),
        _ => Duration::from_secs(60),
    }
}
