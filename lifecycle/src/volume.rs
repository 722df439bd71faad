//! A claim's data on its way to a backup, or back. It passes through `exec`, so a Role in one
//! namespace is enough.

mod helper;
pub mod mount;
pub mod pod;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kube::Resource;
use serde_json::Value;
use translate::{Object, marks};

pub use crate::archive::{Denied, Survey, Volume};
use crate::error::Result;
use crate::tenant::Tenant;

/// A host claim under the name by which its tenant knows it.
pub fn shown_name(claim: &Object) -> String {
    marks::recorded_key(&claim.metadata)
        .map_or_else(|| claim.metadata.name.clone(), |key| key.to_string())
}

/// It is drawn only if standard error is a terminal.
fn progress_bar(bytes: u64) -> ProgressBar {
    let template =
        "  {wide_bar} {binary_bytes} of {binary_total_bytes}, {binary_bytes_per_sec}, {eta} left";
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(bytes)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}

/// The host's objects of one kind that the tenant's syncer made.
pub async fn copies<K: Resource<DynamicType = ()>>(tenant: &Tenant) -> Result<Vec<Value>> {
    let ours = format!("{}={}", marks::CLUSTER, tenant.config()?.cluster);
    tenant.place.objects::<K>().list(&ours).await
}
