//! Lists objects of the whole host. Each answer is parsed once, and straight into what is kept of it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::Resource;
use kube::api::ListParams;
use kube::core::Request;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{During, Result};
use crate::host::Host;

/// One answer with all of a large host's pods would cost its API server and us too much memory.
const PAGE_SIZE: u32 = 2000;

/// A list; none if the caller may not read it.
pub type Listed<T = Value> = Option<Vec<T>>;

pub struct Reader<'a> {
    pub host: &'a Host,
    /// Empty for all of them.
    pub namespace: &'a str,
}

pub enum Parts {
    All,
    Metadata,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

/// A list as far as it has been read.
struct Pages<T> {
    items: Vec<T>,
    /// What to ask for; none after the last page.
    next: Option<ListParams>,
}

impl<T: DeserializeOwned> Pages<T> {
    fn new(labels: &str) -> Self {
        Self {
            items: Vec::new(),
            next: Some(ListParams::default().labels(labels).limit(PAGE_SIZE)),
        }
    }

    fn add(&mut self, text: &str) -> serde_json::Result<()> {
        let page: Page<T> = serde_json::from_str(text)?;
        self.items.extend(page.items.into_iter().flatten());
        let token = page.metadata.continue_.filter(|it| !it.is_empty());
        let next = self.next.take().zip(token);
        self.next = next.map(|(parameters, token)| parameters.continue_token(&token));
        Ok(())
    }
}

impl Reader<'_> {
    pub async fn list<K: Resource<DynamicType = ()>, T: DeserializeOwned>(
        &self,
        labels: String,
        parts: Parts,
    ) -> Result<Vec<T>> {
        let step = format!("list objects of the kind {}", K::kind(&()));
        let namespace = Some(self.namespace).filter(|it| !it.is_empty());
        let collection = Request::new(K::url_path(&(), namespace));
        let mut pages = Pages::new(&labels);
        while let Some(parameters) = &pages.next {
            let request = match parts {
                Parts::All => collection.list(parameters),
                Parts::Metadata => collection.list_metadata(parameters),
            };
            let text = self.host.client.request_text(request.during(&step)?).await;
            pages.add(&text.during(&step)?).during(&step)?;
        }
        Ok(pages.items)
    }

    pub async fn whole<K: Resource<DynamicType = ()>, T: DeserializeOwned>(
        &self,
        labels: String,
    ) -> Result<Listed<T>> {
        unless_refused(Box::pin(self.list::<K, T>(labels, Parts::All)).await)
    }

    pub async fn metadata<K: Resource<DynamicType = ()>>(&self, labels: String) -> Result<Listed> {
        unless_refused(Box::pin(self.list::<K, _>(labels, Parts::Metadata)).await)
    }
}

/// None if the caller lacks the permission.
pub fn unless_refused<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(error) if error.code() == Some(403) => Ok(None),
        read => read.map(Some),
    }
}

#[test]
fn list_goes_on_until_a_page_has_no_token() {
    let mut pages = Pages::<u8>::new("a=b");
    for (page, token) in [
        (r#"{"metadata": {"continue": "x"}, "items": [1]}"#, "x"),
        (r#"{"metadata": {"continue": "y"}, "items": null}"#, "y"),
    ] {
        pages.add(page).unwrap();
        let next = pages.next.as_ref().unwrap();
        assert_eq!(next.continue_token.as_deref(), Some(token));
        assert_eq!(next.label_selector.as_deref(), Some("a=b"));
    }
    let last = r#"{"metadata": {"continue": ""}, "items": [2]}"#;
    pages.add(last).unwrap();
    assert!(pages.next.is_none());
    assert_eq!(pages.items, [1, 2]);
}
