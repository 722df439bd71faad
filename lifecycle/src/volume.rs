//! A claim's data on its way to a backup, or back. It passes through `exec`, so a Role in one namespace is enough.

mod helper;
pub mod mount;
pub mod pod;

use std::collections::BTreeSet;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kube::Resource;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use translate::{Object, marks};

use crate::error::Result;
use crate::tenant::Tenant;

/// What a backup says of one volume. This is part of the stored format.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Volume {
    /// The host claim.
    pub claim: Object,
    pub survey: Survey,
}

/// What the helper found in a volume before it read it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Survey {
    /// The size of the content, without holes.
    pub bytes: u64,
    /// The user and the group of the first file that is not root's.
    pub owner: Option<(u32, u32)>,
    /// The files' groups.
    pub groups: BTreeSet<u32>,
    #[serde(skip_serializing)]
    pub denied: Option<Denied>,
}

/// A file that the helper may not read.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Denied {
    pub path: String,
    /// Its user and its group.
    pub owner: (u32, u32),
}

/// A host claim under the name by which its tenant knows it.
pub fn shown_name(claim: &Object) -> String {
    marks::recorded_key(&claim.metadata).map_or_else(|| claim.metadata.name.clone(), |key| key.to_string())
}

/// It is drawn only if standard error is a terminal.
fn progress_bar(bytes: u64) -> ProgressBar {
    let template = "  {wide_bar} {binary_bytes} of {binary_total_bytes}, {binary_bytes_per_sec}, {eta} left";
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(bytes).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// The host's objects of one kind that the tenant's syncer made.
pub async fn copies<K: Resource<DynamicType = ()>>(tenant: &Tenant) -> Result<Vec<Value>> {
    let ours = format!("{}={}", marks::CLUSTER, tenant.settings()?.cluster);
    tenant.place.objects::<K>().list(&ours).await
}
