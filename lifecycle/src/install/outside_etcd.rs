//! A tenant's part of an etcd outside the host, reached while no release is installed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use translate::json::Json;

use crate::error::Result;
use crate::etcd::{self, Etcd};
use crate::etcd_pod;
use crate::host::Place;
use crate::tenant::{Tenant, api_server_flag, container};
use crate::tunnel::API_SERVER;
use crate::wait::Wait;

/// The host ends the gateway's pod after this, should the command be cut off.
const GATEWAY_LIFETIME: Duration = Duration::from_secs(600);
/// The fields of the control plane's pod that still hold without the release. Its PriorityClass,
/// for one, is gone.
const LASTING_FIELDS: [&str; 6] = [
    "automountServiceAccountToken",
    "enableServiceLinks",
    "imagePullSecrets",
    "nodeSelector",
    "securityContext",
    "tolerations",
];

/// As much of the control plane's StatefulSet as leads to the data. It names a Secret, and holds no
/// key.
#[derive(Clone, Deserialize, Serialize)]
pub struct OutsideEtcd(Value);

impl OutsideEtcd {
    /// What lists of a tenant's objects call it.
    pub const KIND: &str = "Data in etcd";

    /// None if the control plane runs its own etcd.
    pub fn of(control_plane: &Value) -> Option<Self> {
        etcd::outside_endpoint(control_plane)?;
        let template = &control_plane["spec"]["template"];
        let flag = |flag: &str| Some(format!("{flag}={}", api_server_flag(control_plane, flag)?));
        let flags: Vec<_> = ["--etcd-servers", "--etcd-prefix"]
            .into_iter()
            .filter_map(flag)
            .collect();
        let api_server = json!({"name": API_SERVER.container, "command": flags});
        let mut spec = template["spec"].pick(&LASTING_FIELDS);
        spec["containers"] = json!([container(control_plane, etcd::LIVE.container), api_server]);
        spec["volumes"] = template["spec"]["volumes"]
            .named("external-etcd")
            .into_iter()
            .cloned()
            .collect();
        let metadata = template["metadata"].pick(&["annotations"]);
        Some(Self(
            json!({"spec": {"template": {"metadata": metadata, "spec": spec}}}),
        ))
    }

    /// What the tenant's keys begin with.
    pub fn prefix(&self) -> &str {
        api_server_flag(&self.0, "--etcd-prefix").unwrap_or_default()
    }

    /// The first endpoint, and the prefix.
    pub fn location(&self) -> String {
        format!(
            "{}{}",
            etcd::outside_endpoint(&self.0).unwrap_or_default(),
            self.prefix()
        )
    }

    pub async fn is_empty(&self, place: &Place, wait: &mut Wait<'_>) -> Result<bool> {
        self.through_gateway(place, wait, Etcd::is_empty).await
    }

    pub async fn clear(&self, place: &Place, wait: &mut Wait<'_>) -> Result<()> {
        self.through_gateway(place, wait, Etcd::clear).await
    }

    async fn through_gateway<T>(
        &self,
        place: &Place,
        wait: &mut Wait<'_>,
        call: impl AsyncFnOnce(&Etcd) -> Result<T>,
    ) -> Result<T> {
        let control_plane = Some(self.0.clone());
        let tenant = Tenant {
            place: place.clone(),
            prefix: place.name.clone(),
            syncer: Value::Null,
            control_plane,
        };
        etcd_pod::stop(&tenant, wait).await?;
        etcd_pod::create(&tenant, Some(GATEWAY_LIFETIME)).await?;
        let outcome = async { call(&etcd_pod::open(&tenant, wait).await?).await }.await;
        let stopped = etcd_pod::stop(&tenant, wait).await;
        outcome.and_then(|value| stopped.map(|()| value))
    }
}
