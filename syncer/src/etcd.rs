//! etcd's JSON gateway: <https://etcd.io/docs/v3.6/dev-guide/api_grpc_gateway/>.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Deserialize;
use serde_json::{Value, json};
use tower::BoxError;
use translate::json::Json;

/// etcd limits a page by its keys, and not by its bytes. So each page asks for as many as would
/// have filled this.
const PAGE_BYTES: usize = 3 << 20;
const PAGE_KEYS: usize = 100;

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

    /// Before 3.4.17, etcd's gateway has a limit of its own, gRPC's default of 4 MiB.
    /// <https://github.com/etcd-io/etcd/pull/13077>
    fn is_too_long(&self) -> bool {
        self.source.is::<LengthLimitError>()
            || self.source.to_string().contains("message larger than max")
    }
}

/// The outer errors of a failed connection don't say why it failed.
fn innermost<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a dyn std::error::Error {
    std::iter::successors(Some(error), |error| (*error).source())
        .last()
        .unwrap_or(error)
}

/// A key and its value.
pub struct Stored {
    /// The whole key.
    pub key: String,
    /// In base64.
    pub value: String,
    /// Whether it has a lease, and so goes by itself.
    pub expires: bool,
}

/// How full etcd is.
pub struct Status {
    /// The size of its file, which is what its quota limits.
    pub size: u64,
    /// Whether it refuses writes for lack of space.
    pub is_alarmed: bool,
}

/// The calls to one etcd.
pub struct Gateway(pub kube::Client);

/// A CA, a client certificate and its key, in PEM.
pub type Credentials = [Option<String>; 3];

/// Those for the chart's own etcd.
pub async fn own_keys(store: &keys::Store) -> Result<Credentials, keys::Error> {
    let mut files = store.credentials().await?;
    Ok([
        Some(store.authority().await?.etcd_ca()?),
        files.remove("etcd-client.crt"),
        files.remove("etcd-client.key"),
    ])
}

/// Puts them in a client's configuration.
pub fn sign_in(config: &mut kube::Config, [authority, certificate, key]: Credentials) {
    config.root_cert = Some(keys::certificates(&authority.unwrap_or_default()));
    config.auth_info.client_certificate_data = certificate.map(|pem| STANDARD.encode(pem));
    config.auth_info.client_key_data = key.map(|pem| STANDARD.encode(pem).into());
}

/// The request for all the keys below a directory, such as `/registry`.
pub fn below(directory: &str) -> Value {
    // `0` is the character after `/`.
    json!({"key": STANDARD.encode(format!("{directory}/")), "range_end": STANDARD.encode(format!("{directory}0"))})
}

impl Gateway {
    /// Calls a method such as `kv/txn`.
    pub async fn call(&self, method: &'static str, request: &Value) -> Result<Value, Error> {
        Ok(self.call_within(method, request, usize::MAX).await?.0)
    }

    /// Returns the reply and its length. It stops reading one that is longer than `limit`.
    async fn call_within(
        &self,
        method: &'static str,
        request: &Value,
        limit: usize,
    ) -> Result<(Value, usize), Error> {
        let call = async {
            let request = http::Request::post(format!("/v3/{method}"))
                .body(request.to_string().into_bytes().into())?;
            let (head, body) = self.0.send(request).await?.into_parts();
            let body = Limited::new(body, limit).collect().await?.to_bytes();
            let reply = serde_json::from_slice::<Value>(&body);
            if head.status.is_success() {
                return Ok((reply?, body.len()));
            }
            let reply = reply.unwrap_or_default();
            Err(reply["message"]
                .as_str()
                .unwrap_or(head.status.as_str())
                .into())
        };
        call.await.map_err(|source| Error { method, source })
    }

    /// Reads all that is below a directory, as of one moment.
    pub fn pages(&self, directory: &str) -> Pages<'_> {
        Pages {
            gateway: self,
            request: Some(below(directory)),
            keys: 1,
        }
    }

    /// How many keys are below a directory.
    pub async fn count(&self, directory: &str) -> Result<u64, Error> {
        let mut request = below(directory);
        request["count_only"] = true.into();
        // The gateway leaves a zero out.
        Ok(self.call("kv/range", &request).await?["count"]
            .text()
            .parse()
            .unwrap_or_default())
    }

    /// The directories right below one, such as `/registry/pods`. It reads one key of each.
    pub async fn directories(&self, parent: &str) -> Result<Vec<String>, Error> {
        let mut request = below(parent);
        request["limit"] = 1.into();
        request["keys_only"] = true.into();
        let mut found = Vec::new();
        while let Some(first) = self.call("kv/range", &request).await?["kvs"]
            .items()
            .first()
        {
            let key = key_of(first)?;
            let next = match key
                .get(parent.len() + 1..)
                .and_then(|rest| rest.split_once('/'))
            {
                Some((name, _)) => {
                    found.push(format!("{parent}/{name}"));
                    format!("{parent}/{name}0")
                }
                None => key + "\0",
            };
            request["key"] = STANDARD.encode(next).into();
        }
        Ok(found)
    }

    /// How full it is.
    pub async fn status(&self) -> Result<Status, Error> {
        let status = self.call("maintenance/status", &json!({})).await?;
        Ok(Status {
            size: status["dbSize"].text().parse().unwrap_or_default(),
            is_alarmed: status["errors"]
                .elements()
                .any(|error| error.text().contains("NOSPACE")),
        })
    }

    /// Gives the space of deleted objects and old versions back, and has etcd take writes again. It
    /// answers nobody meanwhile. The steps are those of
    /// <https://etcd.io/docs/v3.6/op-guide/maintenance/#space-quota>.
    pub async fn reclaim(&self) -> Result<(), Error> {
        let header = self.call("maintenance/status", &json!({})).await?["header"].take();
        match self
            .call(
                "kv/compaction",
                &json!({"revision": header["revision"], "physical": true}),
            )
            .await
        {
            Err(error) if !error.is_compacted() => return Err(error),
            _ => {}
        }
        self.call("maintenance/defragment", &json!({})).await?;
        let disarm =
            json!({"action": "DEACTIVATE", "alarm": "NOSPACE", "memberID": header["member_id"]});
        self.call("maintenance/alarm", &disarm).await.map(drop)
    }
}

/// A read that is under way. No page is longer than twice [`PAGE_BYTES`], unless its one value is.
pub struct Pages<'a> {
    gateway: &'a Gateway,
    /// None after the last page.
    request: Option<Value>,
    /// How many the next page asks for.
    keys: usize,
}

impl Pages<'_> {
    /// The next page, if there is one.
    pub async fn next(&mut self) -> Result<Option<Vec<Stored>>, Error> {
        let Some(request) = &mut self.request else {
            return Ok(None);
        };
        let (mut page, length) = loop {
            request["limit"] = self.keys.into();
            let limit = if self.keys == 1 {
                usize::MAX
            } else {
                2 * PAGE_BYTES
            };
            match self.gateway.call_within("kv/range", request, limit).await {
                Err(error) if self.keys > 1 && error.is_too_long() => self.keys = 1,
                Err(error) if error.is_compacted() => {
                    let source =
                        "etcd dropped its old versions in the middle of the read; try again".into();
                    return Err(Error { source, ..error });
                }
                reply => break reply?,
            }
        };
        // It grows in steps, since a small value says little of those after it.
        self.keys = (self.keys * PAGE_BYTES / length).clamp(1, PAGE_KEYS.min(self.keys * 4));
        let stored = page
            .items_mut("kvs")
            .iter_mut()
            .map(stored)
            .collect::<Result<Vec<_>, _>>()?;
        match stored.last().filter(|_| page["more"] == true) {
            Some(last) => {
                request["key"] = STANDARD.encode(format!("{}\0", last.key)).into();
                if request["revision"].is_null() {
                    request["revision"] = page["header"]["revision"].take();
                }
            }
            None => self.request = None,
        }
        Ok(Some(stored))
    }
}

fn stored(found: &mut Value) -> Result<Stored, Error> {
    let value = String::deserialize(found["value"].take()).unwrap_or_default();
    Ok(Stored {
        key: key_of(found)?,
        value,
        expires: !matches!(found["lease"].text(), "" | "0"),
    })
}

fn key_of(found: &Value) -> Result<String, Error> {
    let key = STANDARD
        .decode(found["key"].text())
        .ok()
        .and_then(|key| String::from_utf8(key).ok());
    key.ok_or_else(|| Error {
        method: "kv/range",
        source: "it holds a key that is not text".into(),
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use kube::client::Body;

    use super::*;

    /// Answers `kv/range` from keys and the lengths of their values.
    fn etcd(content: impl IntoIterator<Item = (String, usize)>) -> Gateway {
        let content = Arc::new(BTreeMap::from_iter(content));
        let range = move |request: http::Request<Body>| {
            let content = content.clone();
            async move {
                let request: Value =
                    serde_json::from_slice(&request.into_body().collect_bytes().await?)?;
                let bound = |field: &str| key_of(&json!({"key": request[field]}));
                let mut found = content.range(bound("key")?..bound("range_end")?);
                let page = found.by_ref().take(usize::deserialize(&request["limit"])?);
                let page: Value = page
                    .map(|(key, length)| json!({"key": STANDARD.encode(key), "value": "A".repeat(*length)}))
                    .collect();
                let reply = json!({"header": {"revision": "7"}, "kvs": page, "more": found.next().is_some()});
                Ok::<_, BoxError>(http::Response::new(Body::from(
                    reply.to_string().into_bytes(),
                )))
            }
        };
        Gateway(kube::Client::new(tower::service_fn(range), ""))
    }

    #[tokio::test]
    async fn pages_stay_small_when_large_values_follow_tiny_ones() {
        let length = |number| {
            if (500..512).contains(&number) {
                2 << 20
            } else {
                8
            }
        };
        let content: Vec<_> = (0..1000)
            .map(|number| (format!("/registry/x/{number:04}"), length(number)))
            .collect();
        let gateway = etcd(content.clone());
        let mut pages = gateway.pages("/registry");
        let mut read = Vec::new();
        let mut count = 0;
        while let Some(page) = pages.next().await.unwrap() {
            assert!(page.iter().map(|it| it.value.len()).sum::<usize>() <= 2 * PAGE_BYTES);
            read.extend(page.into_iter().map(|it| (it.key, it.value.len())));
            count += 1;
        }
        assert_eq!(read, content);
        assert!(count < 40, "{count} pages");
    }

    #[tokio::test]
    async fn each_directory_is_found_once() {
        let keys = [
            "/other/a/1",
            "/r/a.io/x/1",
            "/r/a.io/y/1",
            "/r/a/1",
            "/r/a/2",
            "/r/a0/1",
            "/r/health",
            "/r/z/1",
        ];
        let found = etcd(keys.map(|key| (key.to_owned(), 0)))
            .directories("/r")
            .await
            .unwrap();
        assert_eq!(found, ["/r/a.io", "/r/a", "/r/a0", "/r/z"]);
    }
}
