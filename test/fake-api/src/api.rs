//! Direct calls, for the people and controllers that a test plays.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::call::Call;
use crate::{Server, Status, Verb, patch};

/// One resource in one namespace. Neither faults, outages nor permissions affect its calls.
#[derive(Clone, Copy)]
pub struct Api<'a> {
    server: &'a Server,
    plural: &'a str,
    namespace: &'a str,
    subresource: &'a str,
}

impl<'a> Api<'a> {
    pub(crate) fn new(server: &'a Server, plural: &'a str, namespace: &'a str) -> Self {
        Self {
            server,
            plural,
            namespace,
            subresource: "",
        }
    }

    /// The same, with its patches going to a subresource.
    #[must_use]
    pub fn subresource(self, subresource: &'a str) -> Self {
        Self {
            subresource,
            ..self
        }
    }

    /// An object, if it exists.
    pub fn get(&self, name: &str) -> Option<Arc<Value>> {
        let call = self.call(Verb::Get, name, Value::Null).ok()?;
        self.server.lock().find(&call).ok()
    }

    /// The objects, in order of name. With an empty namespace, those of all namespaces.
    pub fn list(&self) -> Vec<Arc<Value>> {
        let is_listed = |object: &&Arc<Value>| {
            self.namespace.is_empty()
                || object["metadata"]
                    .get("namespace")
                    .is_none_or(|it| it == self.namespace)
        };
        self.server
            .lock()
            .store
            .all(self.plural)
            .filter(is_listed)
            .cloned()
            .collect()
    }

    /// Creates an object.
    pub fn create(&self, object: Value) -> Result<Arc<Value>, Status> {
        self.server.write(self.call(Verb::Create, "", object)?)
    }

    /// Applies a JSON merge patch.
    pub fn patch(&self, name: &str, patch: Value) -> Result<Arc<Value>, Status> {
        self.server.write(self.call(Verb::Patch, name, patch)?)
    }

    /// Like [`Self::create`], once the webhooks have had their say. That may take time.
    pub async fn create_reviewed(&self, object: Value) -> Result<Arc<Value>, Status> {
        self.write_reviewed(self.call(Verb::Create, "", object)?)
            .await
    }

    /// Likewise for [`Self::patch`].
    pub async fn patch_reviewed(&self, name: &str, patch: Value) -> Result<Arc<Value>, Status> {
        self.write_reviewed(self.call(Verb::Patch, name, patch)?)
            .await
    }

    async fn write_reviewed(&self, mut call: Call) -> Result<Arc<Value>, Status> {
        self.server.call_webhooks(&mut call).await?;
        self.server.write(call)
    }

    /// Binds a pod to a node.
    pub fn bind(&self, name: &str, node: &str) -> Result<Arc<Value>, Status> {
        self.server.write(self.subresource("binding").call(
            Verb::Create,
            name,
            json!({"target": {"name": node}}),
        )?)
    }

    /// Deletes an object, within `grace` seconds or its own grace period.
    pub fn delete(&self, name: &str, grace: Option<i64>) -> Result<Arc<Value>, Status> {
        self.server
            .write(self.call(Verb::Delete, name, json!({"gracePeriodSeconds": grace}))?)
    }

    fn call(&self, verb: Verb, name: &str, body: Value) -> Result<Call, Status> {
        let resource = self
            .server
            .lock()
            .resources
            .get(self.plural)
            .copied()
            .ok_or_else(Status::no_such_api)?;
        Ok(Call {
            subresource: self.subresource.into(),
            patch_type: Some(patch::Type::Merge),
            body,
            ..Call::new(verb, resource, self.namespace, name)
        })
    }
}
