//! Lists objects of the whole host. Each answer is parsed once, and straight into what is kept of it.

use kube::Resource;
use kube::api::ListParams;
use kube::core::Request;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{During, Result};
use crate::host::Host;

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
struct List<T> {
    items: Option<Vec<T>>,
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
        let parameters = ListParams::default().labels(&labels);
        let request = match parts {
            Parts::All => collection.list(&parameters),
            Parts::Metadata => collection.list_metadata(&parameters),
        };
        let text = self.host.client.request_text(request.during(&step)?).await;
        let list: List<T> = serde_json::from_str(&text.during(&step)?).during(&step)?;
        Ok(list.items.unwrap_or_default())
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
