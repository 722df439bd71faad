//! Lists, in pages of a bounded size.

use std::ops::ControlFlow;

use bytes::Bytes;
use kube::api::ListParams;
use kube::core::{ListMeta, Request};
use model::{Object, marks};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Api, ClusterSide, PageSize, Parts};
use crate::cluster::{Cause, Error};
use crate::memory::{Shortage, parsed_size};

/// In a list of metadata, an item that is longer than this is cut down to podsyncer's own marks.
const LONGEST_METADATA: usize = 16 << 10;
const LONGEST_MARK: usize = 1 << 10;
/// The result of a list may take as much as this many of the largest objects.
const LARGEST_LIST: usize = 4;

/// One page of a list. Its items are parsed one at a time.
#[derive(Deserialize)]
pub(crate) struct Page<'a> {
    pub metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

impl Page<'_> {
    /// Each item's JSON.
    pub fn items(&self) -> impl Iterator<Item = &[u8]> {
        self.items
            .iter()
            .flatten()
            .map(|item| item.get().as_bytes())
    }
}

impl<S: ClusterSide> Api<S> {
    /// The objects of a namespace that `selectors` choose. It fails if there is no memory for them
    /// all. With [`Parts::Metadata`], rely on no labels or annotations but podsyncer's own.
    pub async fn list(
        &self,
        namespace: &str,
        selectors: ListParams,
        parts: Parts,
    ) -> Result<Vec<Object>, Error> {
        let mut objects = Vec::new();
        let mut room = Some(
            self.cluster
                .memory
                .largest_object()
                .saturating_mul(LARGEST_LIST),
        );
        let collect = |mut object: Object| {
            let size = if parts == Parts::All {
                parsed_size(&to_json(&object))
            } else {
                abridge(&mut object)
            };
            room = room.and_then(|room| room.checked_sub(size));
            objects.push(object);
            if room.is_some() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        };
        self.visit(namespace, selectors, parts, collect).await?;
        room.map(|_| objects)
            .ok_or_else(|| self.no_room("list", Shortage::LargeObjects))
    }

    /// Shows them to `visit`, one at a time, until it breaks off.
    pub async fn visit(
        &self,
        namespace: &str,
        mut selectors: ListParams,
        parts: Parts,
        mut visit: impl FnMut(Object) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let mut size = PageSize::new(PageSize::USUAL);
        loop {
            let body = self.page(namespace, &selectors, parts, &mut size).await?;
            let page: Page = self.decode("list", &body)?;
            for item in page.items() {
                if visit(self.parse("list", &self.decode("list", item)?)?).is_break() {
                    return Ok(());
                }
            }
            selectors.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if selectors.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// The server's present resource version.
    pub async fn present_version(&self) -> Result<u64, Error> {
        let body = self
            .page(
                "",
                &ListParams::default(),
                Parts::Metadata,
                &mut PageSize::new(1),
            )
            .await?;
        self.version_of(&self.decode::<Page>("list", &body)?.metadata)
    }

    pub(crate) fn version_of(&self, list: &ListMeta) -> Result<u64, Error> {
        self.decode(
            "list",
            list.resource_version
                .as_deref()
                .unwrap_or_default()
                .as_bytes(),
        )
    }

    pub(crate) async fn page(
        &self,
        namespace: &str,
        params: &ListParams,
        parts: Parts,
        size: &mut PageSize,
    ) -> Result<Bytes, Error> {
        loop {
            let request = Request::new(self.collection(namespace));
            let params = params.clone().limit(size.objects);
            let request = if parts == Parts::All {
                request.list(&params)
            } else {
                request.list_metadata(&params)
            };
            let page = self
                .cluster
                .read_at_most(size.most_bytes(), "list", request)
                .await;
            match page.as_ref().map_err(|error| &error.cause) {
                Ok(body) => size.arrived(body.len()),
                Err(Cause::TooLarge) => {
                    size.shrink();
                    continue;
                }
                // The server may be down, which must be reported before the next try.
                Err(Cause::Timeout) => size.shrink(),
                Err(_) => {}
            }
            return page;
        }
    }
}

fn to_json(object: &Object) -> Vec<u8> {
    serde_json::to_vec(object).unwrap_or_default()
}

/// Cuts long metadata down, and returns the memory that it takes then.
fn abridge(object: &mut Object) -> usize {
    let mut length = to_json(object).len();
    if length > LONGEST_METADATA {
        for strings in [
            &mut object.metadata.labels,
            &mut object.metadata.annotations,
        ] {
            strings.retain(|key, value| marks::is_reserved(key) && value.len() <= LONGEST_MARK);
        }
        length = to_json(object).len();
    }
    size_of::<Object>() + length * 2
}
