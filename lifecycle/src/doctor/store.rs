//! Whether the chart's etcd takes the tenant's writes.

use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicy;
use syncer::inspect::{Finding, Verdict};
use translate::json::Json;
use translate::store::{Limit, policy};

use crate::error::Result;
use crate::etcd::{self, Etcd};
use crate::health::STORE_FIX;
use crate::objects::Objects;
use crate::tenant::Tenant;

/// None if etcd is an outside one, or does not answer, which the check of the control plane's pods
/// explains.
pub async fn check(tenant: &Tenant) -> Option<Finding> {
    let control_plane = tenant
        .control_plane
        .as_ref()
        .filter(|it| etcd::outside_endpoint(it).is_none())?;
    let status = Etcd::open(tenant, etcd::LIVE)
        .await
        .ok()?
        .client
        .status()
        .await
        .ok()?;
    let size = format!("etcd's file has {} MiB", status.size.div_ceil(1 << 20));
    let full = if status.is_alarmed {
        Some("the store is full: etcd has raised its NOSPACE alarm".into())
    } else {
        refusal(tenant).await.unwrap_or_default()
    };
    let (seen, verdict) = match (full, etcd::quota(control_plane)) {
        (Some(cause), _) => (
            format!("{size}, and {cause}"),
            Verdict::Failure(STORE_FIX.into()),
        ),
        (None, Some(quota)) => (
            format!("{size}, of {} MiB", quota.allows(Limit::Bytes) >> 20),
            Verdict::Ok,
        ),
        (None, None) => (size, Verdict::Ok),
    };
    Some(Finding {
        check: "store".into(),
        seen,
        verdict,
    })
}

/// What the syncer's policy tells the tenant, if there is one.
async fn refusal(tenant: &Tenant) -> Result<Option<String>> {
    let session = tenant.as_administrator().await?;
    let found = Objects::of::<ValidatingAdmissionPolicy>(&session.client, "")
        .find(policy::NAME)
        .await?;
    Ok(found.map(|it| {
        format!(
            "writes get {:?}",
            it["spec"]["validations"][0]["message"].text()
        )
    }))
}
