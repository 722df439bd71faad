//! Reads a whole collection once, for what has no cache.

use std::ops::ControlFlow;

use serde::Deserialize;
use translate::Object;

use super::{Cluster, Error};

#[derive(Deserialize)]
struct Page {
    metadata: serde_json::Value,
    items: Option<Vec<Object>>,
}

impl Cluster {
    /// Shows `visit` each object that the selectors in `query` choose, a page at a time, until it breaks off.
    pub async fn visit(
        &self,
        collection: &str,
        query: &[(&str, &str)],
        accept: &'static str,
        mut visit: impl FnMut(Object) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let mut next = String::new();
        loop {
            let pairs = query.iter().copied().chain([("limit", "250"), ("continue", &next)]);
            let path = format!(
                "{collection}?{}",
                form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
            );
            let page: Page = self.decode("list", &path, &self.read("list", &path, accept).await?)?;
            let is_done = page.items.into_iter().flatten().try_for_each(&mut visit).is_break();
            match page.metadata["continue"].as_str() {
                Some(token) if !is_done && !token.is_empty() => token.clone_into(&mut next),
                _ => return Ok(()),
            }
        }
    }

    /// The objects that the selectors in `query` choose.
    pub async fn list(
        &self,
        collection: &str,
        query: &[(&str, &str)],
        accept: &'static str,
    ) -> Result<Vec<Object>, Error> {
        let mut objects = Vec::new();
        let collect = |object| {
            objects.push(object);
            ControlFlow::Continue(())
        };
        self.visit(collection, query, accept, collect).await.map(|()| objects)
    }
}
