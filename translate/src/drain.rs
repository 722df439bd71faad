//! How long a tenant's disruption budgets may hold up a drain of the host.
//!
//! A host node that stays cordoned for [`PATIENCE`] has its pods marked, and no budget's copy selects
//! a marked pod. That also ends the wait for a pod that two budgets select, which Kubernetes never
//! evicts. podsyncer itself evicts nothing, since a cordon need not mean a drain.

use std::time::Duration;

use serde_json::{Value, json};

use crate::fields::{Json, NodeSpec, Taint};
use crate::{Deletion, Meta, Refusal, marks};

/// As long as GKE honours a budget during an upgrade.
/// <https://cloud.google.com/kubernetes-engine/docs/concepts/node-pool-upgrade-strategies>
pub const PATIENCE: Duration = Duration::from_secs(3600);

/// The taints that autoscalers use in place of a cordon.
const TAINTS: [&str; 2] = ["karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler"];

/// Whether the host may be emptying the node that has this spec.
pub fn is_cordoned(spec: &Value) -> bool {
    let mut taints = spec[NodeSpec::taints].elements();
    spec[NodeSpec::unschedulable] == true
        || taints.any(|it| TAINTS.contains(&it[Taint::key].text()))
}

/// What a budget's copy asks of its pods.
pub(crate) fn unmarked() -> Value {
    json!({"key": marks::OVERDUE, "operator": "DoesNotExist"})
}

/// The merge patch that marks a host pod or takes its mark off, if it needs one.
pub fn patch(host: &Meta, is_overdue: bool) -> Option<Value> {
    let labels = json!({marks::OVERDUE: is_overdue.then_some("true")});
    (host.label(marks::OVERDUE).is_some() != is_overdue)
        .then(|| json!({"metadata": {"uid": host.uid, "labels": labels}}))
}

/// The deletion that ends the wait for a pod on such a node, which the tenant has deleted with a
/// longer grace period. An eviction would not shorten that.
pub fn hurry(host: &Meta) -> Option<Deletion> {
    let most = i64::try_from(PATIENCE.as_secs()).ok()?;
    let reason = "it is being deleted, and its node has been cordoned for an hour";
    (host.deletion_grace_period_seconds? > most)
        .then(|| Deletion::of(host, reason).within(Some(most)))
}

/// Tells the tenant of a pod's mark.
pub fn warning() -> Refusal {
    Refusal::new(
        "DrainOverdue",
        "the host cordoned this pod's node an hour ago, so no disruption budget keeps it from being evicted",
    )
}
