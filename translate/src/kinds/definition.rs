//! The CustomResourceDefinitions that the virtual cluster needs for the synced kinds.

use serde_json::{Value, json};

use crate::descriptor::Rule;
use crate::json::Json;
use crate::{Config, HostName, Object, Resource, digest, marks, resources};

/// What keeping them takes.
pub const RULE: Rule = Rule::in_virtual(resources::DEFINITION, "", "get create patch");
/// An API server demands it for a group under `k8s.io`.
/// <https://github.com/kubernetes/enhancements/pull/1111>
const APPROVAL: &str = "api-approved.kubernetes.io";

/// The resources that are synced and are not built in.
pub fn needed(config: &Config) -> impl Iterator<Item = Resource> {
    let resources = super::enabled(config)
        .filter(super::SyncedKind::is_configured)
        .map(|kind| kind.descriptor.resource);
    resources
        .filter(|resource| !["networking.k8s.io", "resource.k8s.io"].contains(&resource.group()))
}

/// Whether it is needed even if the host does not serve it.
pub fn is_only_virtual(resource: Resource) -> bool {
    resource == super::resources::REFERENCE_GRANT
}

/// The virtual definition for a resource as the host serves it. Without the `host`'s own, it has no
/// schema.
pub fn wanted(config: &Config, resource: Resource, host: Option<&Object>) -> Object {
    let used = resource.api_version.rsplit('/').next().unwrap_or_default();
    let open = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let assumed = json!({
        "names": {"kind": resource.kind, "plural": resource.plural},
        "versions": [{"name": used, "served": true, "schema": open}],
    });
    let from = host
        .map(|host| &host.spec)
        .filter(|spec| spec["versions"].named(used).is_some())
        .unwrap_or(&assumed);
    // The host's conversion webhook is out of the tenant's reach.
    let is_convertible = from["conversion"]["strategy"] != "Webhook";
    let versions = from["versions"]
        .elements()
        .filter(|it| it.name() == used || (is_convertible && it["served"] == true));
    let version = |version: &Value| {
        let mut version = version.clone();
        version.set("storage", version.name() == used);
        *version.entry("subresources").entry("status") = json!({});
        version
    };
    let spec = json!({
        "group": resource.group(), "scope": "Namespaced", "names": from["names"], "versions": versions.map(version).collect::<Value>(),
    });
    let mut metadata = marks::own(config, &HostName::reported(&resource.qualified_name()));
    metadata.annotate(marks::SOURCE, digest::stable(&[&spec.to_string()], 8));
    if resource.group().ends_with("k8s.io") {
        metadata.annotate(
            APPROVAL,
            host.and_then(|host| host.metadata.annotation(APPROVAL))
                .unwrap_or("unapproved, made by podsyncer"),
        );
    }
    Object::new(metadata, spec)
}

/// Whether a definition is ours, and is not the wanted one. One that the tenant installed is left
/// alone.
pub fn is_outdated(config: &Config, wanted: &Object, found: &Object) -> bool {
    marks::is_ours(config, &found.metadata)
        && found.metadata.annotation(marks::SOURCE) != wanted.metadata.annotation(marks::SOURCE)
}

/// An API server refuses to drop a version in which it has stored objects.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/staging/src/k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/validation/validation.go>
pub fn keeping_stored_versions(mut wanted: Object, found: Option<&Object>) -> Object {
    let Some(found) = found else { return wanted };
    for name in found.status["storedVersions"].elements().map(Json::text) {
        if let (None, Some(mut old)) = (
            wanted.spec["versions"].named(name),
            found.spec["versions"].named(name).cloned(),
        ) {
            old.set("served", false);
            old.set("storage", false);
            wanted.spec.entry("versions").list().push(old);
        }
    }
    wanted
}
