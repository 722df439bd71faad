//! Reads what a release wants in its virtual cluster, from the ConfigMap and the Secret that the
//! chart renders.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use tower::BoxError;
use translate::{marks, setup};

/// Where one release keeps those objects.
pub struct Source {
    config_maps: Api<ConfigMap>,
    secrets: Api<Secret>,
    name: String,
}

impl Source {
    /// `prefix` is what the names of the release's objects begin with.
    pub fn new(host: Client, namespace: &str, prefix: &str) -> Self {
        Self {
            config_maps: Api::namespaced(host.clone(), namespace),
            secrets: Api::namespaced(host, namespace),
            name: format!("{prefix}-setup"),
        }
    }

    /// The chart's own objects, such as RBAC and CoreDNS.
    pub async fn of_chart(&self) -> Result<Vec<Value>, BoxError> {
        documents(&self.config_maps.get(&self.name).await?)
    }

    /// Those, and then the operator's. It fails until the host has the ones that `request` means.
    pub(super) async fn all(&self, request: &str) -> Result<Vec<Value>, BoxError> {
        let chart = self.config_maps.get(&self.name).await?;
        let operator = self.secrets.get(&self.name).await?;
        for annotations in [chart.annotations(), operator.annotations()] {
            let digest = annotations.get(marks::SETUP);
            if !digest.is_some_and(|digest| request.ends_with(digest)) {
                return Err(format!("{} is of another revision of the release", self.name).into());
            }
        }
        let mut manifests = Vec::new();
        for file in operator.data.iter().flat_map(|data| data.values()) {
            manifests.extend(serde_json::from_slice::<Vec<Value>>(&file.0)?);
        }
        setup::sort(&mut manifests);
        Ok([documents(&chart)?, manifests].concat())
    }
}

fn documents(files: &ConfigMap) -> Result<Vec<Value>, BoxError> {
    let mut objects = Vec::new();
    for text in files.data.iter().flat_map(|data| data.values()) {
        objects.extend(serde_saphyr::from_multiple::<Value>(text)?);
    }
    Ok(objects)
}
