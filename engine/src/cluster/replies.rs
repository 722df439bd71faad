//! Reads the bodies of replies, and only a few large ones at a time.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use kube::client::Body;
use tokio::sync::Semaphore;

use super::Cause;
use crate::memory::HEAVY;
use crate::scope;

/// How many large bodies arrive at once. Every cache lists at start-up.
const READING: usize = 2;
/// How many reconciles work on large objects that they have read. No cache knows the size of a
/// Secret in advance.
const HOLDING: usize = 3;

pub(super) struct Replies {
    reading: Semaphore,
    holding: Arc<Semaphore>,
}

impl Default for Replies {
    fn default() -> Self {
        Self {
            reading: Semaphore::new(READING),
            holding: Arc::new(Semaphore::new(HOLDING)),
        }
    }
}

impl Replies {
    /// Reads a body. The call's deadline covers the waits too, so none of them can last.
    pub async fn read(
        &self,
        verb: &str,
        mut body: Body,
        most_bytes: usize,
    ) -> Result<Bytes, Cause> {
        let mut bytes = Vec::new();
        let mut turn = None;
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(Cause::transport)?.into_data() else {
                continue;
            };
            let length = bytes.len() + data.len();
            if length > most_bytes {
                return Err(Cause::TooLarge);
            }
            if length > HEAVY && turn.is_none() {
                if verb == "get" {
                    scope::hold(&self.holding).await;
                }
                turn = Some(self.reading.acquire().await);
            }
            bytes.extend_from_slice(&data);
        }
        Ok(bytes.into())
    }
}
