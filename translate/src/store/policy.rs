//! The admission policy that the virtual cluster has while its store is full.
//!
//! The API server evaluates it by itself, so podsyncer is in no request's path. If the tenant
//! removes it, the syncer puts it back, and etcd's own quota holds meanwhile.

use serde_json::{Value, json};

use super::{Limit, Quota};

/// The name of the policy and of its binding.
pub const NAME: &str = "podsyncer-store-full";
const VERSION: &str = "admissionregistration.k8s.io/v1";

/// Kubernetes' own controllers and podsyncer go on, so that what runs keeps running.
const IS_TENANT: &str = "!(request.userInfo.username in \
    ['podsyncer', 'podsyncer-setup', 'system:apiserver', 'system:kube-controller-manager']) \
    && !request.userInfo.username.matches('^system:serviceaccount:kube-system:\
    (.*-controller|(generic|pod)-garbage-collector|horizontal-pod-autoscaler|root-ca-cert-publisher)$')";
/// The tenant's controllers must keep their Leases, and remove their finalizers.
const IS_HARMLESS: &str = "request.operation == 'UPDATE' \
    && (request.resource.group == 'coordination.k8s.io' || has(object.metadata.deletionTimestamp))";

/// The policy. A status can be as large as any object, so it is covered. Scaling, tokens and
/// evictions pass.
pub fn policy(quota: Quota, exceeded: Limit) -> Value {
    let resources = ["*", "*/status"];
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "resources": resources, "operations": ["CREATE", "UPDATE"]});
    let spec = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [{"name": "tenant", "expression": IS_TENANT}],
        "validations": [{"expression": IS_HARMLESS, "reason": "Forbidden", "message": message(quota, exceeded)}],
    });
    json!({"apiVersion": VERSION, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": NAME}, "spec": spec})
}

/// Its binding.
pub fn binding() -> Value {
    let spec = json!({"policyName": NAME, "validationActions": ["Deny"]});
    json!({"apiVersion": VERSION, "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": NAME}, "spec": spec})
}

fn message(quota: Quota, exceeded: Limit) -> String {
    format!(
        "this cluster's store is full: {}; delete objects, or ask the operator to raise its quota",
        cause(quota, exceeded)
    )
}

pub(super) fn cause(quota: Quota, exceeded: Limit) -> String {
    let most = quota.allows(exceeded);
    match exceeded {
        Limit::Bytes => format!("its objects take more than {} MiB", most >> 20),
        Limit::Objects => format!("it has more than {most} objects"),
        Limit::Decoded => {
            format!(
                "its custom resources and their definitions need more than {} MiB of memory",
                most >> 20
            )
        }
    }
}
