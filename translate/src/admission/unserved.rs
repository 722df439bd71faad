//! Warnings about a new object that nothing will act on.

use serde_json::{Value, json};

use super::Request;
use crate::claim::volume::DRIVER;
use crate::fields::StorageClass;
use crate::kinds::{self, devices};
use crate::resources::{
    GATEWAY, GATEWAY_CLASS, GRPC_ROUTE, HTTP_ROUTE, INGRESS, INGRESS_CLASS, RESOURCE_CLAIM,
    SNAPSHOT, STORAGE_CLASS,
};
use crate::{Config, Key, Object, Refusal, Resource, marks};

/// The kinds that take effect only if the operator syncs them, or the tenant has a controller.
const OPTIONAL: [Resource; 6] = [
    INGRESS,
    HTTP_ROUTE,
    GRPC_ROUTE,
    SNAPSHOT,
    RESOURCE_CLAIM,
    devices::TEMPLATE,
];

const STORAGE: &str = "all volumes come from the host's drivers and classes";
const DEVICES: &str = "all devices come from the host's drivers and classes";
/// The kinds that only a node, a scheduler or a storage driver would act on, and why none does.
const NEVER: [(&str, &[&str], &str); 4] = [
    (
        "storage.k8s.io",
        &[
            "csidrivers",
            "csistoragecapacities",
            "volumeattachments",
            "volumeattributesclasses",
        ],
        STORAGE,
    ),
    (
        "snapshot.storage.k8s.io",
        &["volumesnapshotclasses", "volumesnapshotcontents"],
        STORAGE,
    ),
    (
        "groupsnapshot.storage.k8s.io",
        &["volumegroupsnapshots"],
        "only single claims can have a snapshot",
    ),
    (
        "resource.k8s.io",
        &["deviceclasses", "devicetaintrules", "resourceslices"],
        DEVICES,
    ),
];

fn missing_flag(config: &Config, resource: Resource) -> Option<&'static str> {
    let kind = kinds::KINDS
        .iter()
        .find(|it| it.descriptor.resource == resource)?;
    kind.missing_flag(config)
}

/// The webhook's rules for these kinds.
pub(super) fn rules(config: &Config) -> impl Iterator<Item = Value> {
    let rule = |group: &str, resources: &[&str]| json!({"apiGroups": [group], "apiVersions": ["*"], "resources": resources, "operations": ["CREATE"], "scope": "*"});
    let off = OPTIONAL
        .into_iter()
        .filter(|it| missing_flag(config, *it).is_some());
    off.chain([STORAGE_CLASS, GATEWAY])
        .map(move |it| rule(it.group(), &[it.plural]))
        .chain(NEVER.map(|(group, resources, _)| rule(group, resources)))
}

/// The resource whose objects would show that the tenant has a controller for this one.
pub fn evidence(request: &Request) -> Option<Resource> {
    if request.is_for(INGRESS) {
        Some(INGRESS_CLASS)
    } else if request.is_for(GATEWAY) {
        Some(GATEWAY_CLASS)
    } else {
        (request.is_for(HTTP_ROUTE) || request.is_for(GRPC_ROUTE)).then_some(GATEWAY)
    }
}

/// The warning, if one is due. `evidence` are the keys of all objects of that [`evidence`].
pub fn warning(config: &Config, request: &Request, evidence: &[Key]) -> Option<Refusal> {
    let cause = match OPTIONAL.into_iter().find(|it| request.is_for(*it)) {
        Some(resource) => {
            let flag = missing_flag(config, resource)?;
            let lack = lack(resource, &request.object, evidence)?;
            format!("nothing will serve this {resource}: the operator has not set {flag}{lack}")
        }
        None if request.is_for(GATEWAY) => {
            let class = request.object.spec["gatewayClassName"].as_str()?;
            let is_shown = request.object.metadata.label(marks::FROM_HOST).is_some();
            (!is_shown && !evidence.iter().any(|it| it.name() == class)).then(|| {
                format!("nothing will serve this Gateway: none reaches the host, and there is no GatewayClass {class:?}")
            })?
        }
        None if request.is_for(STORAGE_CLASS) => {
            let provisioner = request.object.field(StorageClass::provisioner);
            (provisioner != DRIVER).then(|| {
                format!(
                    "the provisioner and parameters of this StorageClass have no effect: {STORAGE}"
                )
            })?
        }
        None => {
            let plural = request.resource.as_str();
            let (.., cause) = NEVER.iter().find(|(group, resources, _)| {
                *group == request.group && resources.contains(&plural)
            })?;
            format!("{plural} have no effect on the pods that podsyncer runs: {cause}")
        }
    };
    Some(Refusal::new(Refusal::UNSUPPORTED, cause))
}

/// What the tenant lacks to serve an object itself; none if it evidently does.
fn lack(resource: Resource, object: &Object, evidence: &[Key]) -> Option<String> {
    match resource {
        INGRESS => {
            let old_style = object.metadata.annotation("kubernetes.io/ingress.class");
            // A class that podsyncer lists counts too, since its controller watches this cluster.
            match object.spec["ingressClassName"].as_str().or(old_style) {
                Some(class) => (!evidence.iter().any(|it| it.name() == class))
                    .then(|| format!(", and there is no IngressClass {class:?}")),
                None => evidence
                    .is_empty()
                    .then(|| ", and there is no IngressClass".into()),
            }
        }
        HTTP_ROUTE | GRPC_ROUTE => {
            let is_served = kinds::has_own_parent(object, |gateway| evidence.contains(gateway));
            (!is_served).then(|| ", and it names no Gateway that exists".into())
        }
        _ => Some(String::new()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::Json;
    use crate::testing::{config, configured};

    fn said(config: &Config, name: &str, mut object: Value, evidence: &[Key]) -> String {
        let (resource, group) = name.split_once('.').unwrap();
        object["metadata"]["name"] = "web".into();
        let mut request = json!({"resource": {"group": group, "resource": resource}, "namespace": "shop", "object": object});
        let is_asked = |rule: Value| rule["resources"].items().contains(&resource.into());
        warning(config, &Request::take(&mut request).unwrap(), evidence)
            .filter(|_| rules(config).any(is_asked))
            .map_or_else(String::new, |warning| warning.message)
    }

    #[test]
    fn what_nothing_serves_is_named_unless_the_tenant_has_a_controller() {
        let own = [Key::new("", "own"), Key::new("shop", "own")];
        let class = |name: &str| json!({"spec": {"ingressClassName": name}});
        let parent = |parent: Value| json!({"spec": {"parentRefs": [parent]}});
        let [ingress, route] = [
            "ingresses.networking.k8s.io",
            "httproutes.gateway.networking.k8s.io",
        ];
        let gateway = "gateways.gateway.networking.k8s.io";
        for (name, object, evidence, wanted) in [
            (
                ingress,
                json!({}),
                &[][..],
                "sync.ingresses, and there is no IngressClass",
            ),
            (ingress, class("nginx"), &own, "no IngressClass \"nginx\""),
            (ingress, class("own"), &own, ""),
            (
                route,
                parent(json!({"name": "other"})),
                &own,
                "sync.httpRoutes",
            ),
            (route, parent(json!({"name": "own"})), &own, ""),
            (
                route,
                parent(json!({"kind": "Service", "name": "meshed"})),
                &[],
                "",
            ),
            (
                "volumesnapshots.snapshot.storage.k8s.io",
                json!({}),
                &[],
                "sync.volumeSnapshots",
            ),
            (
                "resourceclaims.resource.k8s.io",
                json!({}),
                &[],
                "sync.resourceClaims",
            ),
            (
                "resourceclaimtemplates.resource.k8s.io",
                json!({}),
                &[],
                "sync.resourceClaims",
            ),
            (
                gateway,
                json!({"spec": {"gatewayClassName": "istio"}}),
                &own,
                "no GatewayClass \"istio\"",
            ),
            (
                gateway,
                json!({"spec": {"gatewayClassName": "own"}}),
                &own,
                "",
            ),
            ("csidrivers.storage.k8s.io", json!({}), &[], STORAGE),
            ("deviceclasses.resource.k8s.io", json!({}), &[], DEVICES),
            (
                "storageclasses.storage.k8s.io",
                json!({"provisioner": "nfs"}),
                &[],
                STORAGE,
            ),
            (
                "storageclasses.storage.k8s.io",
                json!({"provisioner": DRIVER}),
                &[],
                "",
            ),
        ] {
            let said = said(&config(), name, object, evidence);
            assert!(
                said.contains(wanted) && said.is_empty() == wanted.is_empty(),
                "{name}: {said}"
            );
        }
        let syncing = configured(json!({"sync": {"ingresses": {"enabled": true}}}));
        assert_eq!(said(&syncing, ingress, json!({}), &[]), "");
    }
}
