//! One resource of a cluster, as JSON, with errors that name the call.

use kube::api::{
    ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams,
    Preconditions,
};
use kube::{Api, Client, Resource};
use serde_json::{Value, json};
use translate::json::Json;
use translate::{Object, sleep};

use crate::error::{During, Result};

/// The field manager of every write.
const MANAGER: &str = "podsyncer-command";

#[derive(Clone)]
pub struct Objects {
    api: Api<DynamicObject>,
    kind: String,
}

/// Reads the metadata of an object in JSON.
pub trait Metadata {
    fn object_name(&self) -> &str;
    fn label(&self, key: &str) -> &str;
    fn annotation(&self, key: &str) -> &str;
    fn is_deleting(&self) -> bool;
    /// Whether it is a pod that is ready and is not being deleted.
    fn is_ready(&self) -> bool;
}

impl Metadata for Value {
    fn object_name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn label(&self, key: &str) -> &str {
        self["metadata"]["labels"][key].text()
    }

    fn annotation(&self, key: &str) -> &str {
        self["metadata"]["annotations"][key].text()
    }

    fn is_deleting(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }

    fn is_ready(&self) -> bool {
        self["status"].is_true("Ready") && !self.is_deleting()
    }
}

/// The object as the translation takes it.
pub fn parsed(object: &Value) -> Object {
    serde_json::from_value(object.clone()).unwrap_or_default()
}

impl Objects {
    /// An empty namespace stands for all of them, or for none.
    pub fn of<K: Resource<DynamicType = ()>>(client: &Client, namespace: &str) -> Self {
        Self::new(client, &ApiResource::erase::<K>(&()), namespace)
    }

    pub fn new(client: &Client, resource: &ApiResource, namespace: &str) -> Self {
        let api = match namespace {
            "" => Api::all_with(client.clone(), resource),
            _ => Api::namespaced_with(client.clone(), namespace, resource),
        };
        Self {
            api,
            kind: resource.kind.clone(),
        }
    }

    pub fn kind(&self) -> &str {
        &self.kind
    }

    pub async fn find(&self, name: &str) -> Result<Option<Value>> {
        Ok(self
            .api
            .get_opt(name)
            .await
            .during(self.step("read", name))?
            .map(|object| json!(object)))
    }

    pub async fn get(&self, name: &str) -> Result<Value> {
        Ok(json!(
            self.api.get(name).await.during(self.step("read", name))?
        ))
    }

    pub async fn list(&self, labels: &str) -> Result<Vec<Value>> {
        let list = self.api.list(&ListParams::default().labels(labels)).await;
        Ok(list
            .during(format!("list objects of the kind {}", self.kind))?
            .into_iter()
            .map(|it| json!(it))
            .collect())
    }

    /// The same, with only each object's metadata.
    pub async fn list_metadata(&self, labels: &str) -> Result<Vec<Value>> {
        let list = self
            .api
            .list_metadata(&ListParams::default().labels(labels))
            .await;
        Ok(list
            .during(format!("list objects of the kind {}", self.kind))?
            .into_iter()
            .map(|it| json!(it))
            .collect())
    }

    pub async fn create(&self, object: &Value) -> Result<Value> {
        self.post(object, false).await
    }

    pub async fn dry_run(&self, object: &Value) -> Result<Value> {
        self.post(object, true).await
    }

    async fn post(&self, object: &Value, dry_run: bool) -> Result<Value> {
        let step = self.step("create", object.object_name());
        let object = serde_json::from_value(object.clone()).during(&step)?;
        Ok(json!(
            self.api
                .create(
                    &PostParams {
                        dry_run,
                        field_manager: Some(MANAGER.into())
                    },
                    &object
                )
                .await
                .during(step)?
        ))
    }

    pub async fn merge(&self, name: &str, patch: &Value) -> Result<Value> {
        let parameters = PatchParams {
            field_manager: Some(MANAGER.into()),
            ..PatchParams::default()
        };
        Ok(json!(
            self.api
                .patch(name, &parameters, &Patch::Merge(patch))
                .await
                .during(self.step("patch", name))?
        ))
    }

    /// Sends a strategic merge patch to an object's status.
    pub async fn patch_status(&self, name: &str, patch: &Value) -> Result<()> {
        let patched = self
            .api
            .patch_status(name, &PatchParams::default(), &Patch::Strategic(patch))
            .await;
        patched.during(self.step("patch", name)).map(drop)
    }

    /// Patches an object, and leaves its spec to Helm; see [`sleep::disowning`].
    pub async fn merge_unowned(&self, name: &str, patch: &Value) -> Result<()> {
        let mut stored = self.merge(name, patch).await?;
        while let Some(patch) = sleep::disowning(&stored, MANAGER) {
            match self.merge(name, &patch).await {
                Err(error) if error.code() == Some(409) => stored = self.get(name).await?,
                result => return result.map(drop),
            }
        }
        Ok(())
    }

    /// Merges an object into the one of its name, or creates it.
    pub async fn upsert(&self, object: &Value) -> Result<Value> {
        match self.merge(object.object_name(), object).await {
            Err(error) if error.code() == Some(404) => self.create(object).await,
            merged => merged,
        }
    }

    /// What the object would be after a forced server-side apply.
    pub async fn try_apply(&self, object: &Value) -> Result<Value> {
        let name = object.object_name();
        let parameters = PatchParams::apply(MANAGER).force().dry_run();
        let applied = self
            .api
            .patch(name, &parameters, &Patch::Apply(object))
            .await;
        Ok(json!(applied.during(self.step("try a change to", name))?))
    }

    /// Deletes this very object, by its UID. One that is already gone is no error.
    pub async fn delete(&self, object: &Value, grace_period_seconds: Option<u32>) -> Result<()> {
        let name = object.object_name();
        let uid = Some(object["metadata"]["uid"].text().into());
        let preconditions = Some(Preconditions {
            uid,
            resource_version: None,
        });
        let parameters = DeleteParams {
            preconditions,
            grace_period_seconds,
            ..DeleteParams::background()
        };
        match self
            .api
            .delete(name, &parameters)
            .await
            .during(self.step("delete", name))
        {
            Err(error) if !matches!(error.code(), Some(404 | 409)) => Err(error),
            _ => Ok(()),
        }
    }

    fn step(&self, verb: &str, name: &str) -> String {
        format!("{verb} the {} {name}", self.kind)
    }
}
