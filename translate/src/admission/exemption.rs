//! Keeps a tenant's fail-closed webhook from blocking its own start.
//!
//! After a restore or a sleep, the webhook's Service may need another address, and its pod a Node,
//! a binding and a token. Each of those writes may have to pass the webhook. A write to a webhook's
//! configuration never does, so the way out is a match condition that lets through just those
//! writes, until the webhook can answer.

use serde_json::{Value, json};

use crate::fields::{Endpoint, Json, ServiceSpec, Slice, Webhook};
use crate::{Key, Object, marks, service};

/// The syncer, and the components that allocate addresses and run controllers.
const USERS: &str = "['podsyncer', 'system:apiserver', 'system:kube-controller-manager']";
const POD_CONTROLLERS: &str =
    "^system:serviceaccount:kube-system:(replicaset|statefulset|daemon-set)-controller$";

/// Whether a server's message says that a webhook could not be asked, as opposed to one that said
/// no.
pub fn is_unreachable(message: &str) -> bool {
    message.contains("failed calling webhook")
}

/// The webhooks of a configuration that have the exemption, by name.
pub fn exempted(configuration: &Object) -> impl Iterator<Item = &str> {
    configuration
        .field("webhooks")
        .elements()
        .filter(|webhook| has_exemption(webhook))
        .map(Json::name)
}

/// Whether a webhook has it.
pub fn has_exemption(webhook: &Value) -> bool {
    webhook[Webhook::matchConditions]
        .named(marks::STARTING)
        .is_some()
}

/// The Service behind a webhook that fails closed.
pub fn service_of(webhook: &Value) -> Option<Key> {
    let service = webhook[Webhook::clientConfig].lookup("service")?;
    (webhook[Webhook::failurePolicy] != "Ignore")
        .then(|| Key::new(service["namespace"].text(), service.name()))
}

/// Whether the address that a Service shows leads to no ready pod. `slices` are those of its copy.
pub fn is_down(shown: &Object, copy: Option<&Object>, slices: &[Object]) -> bool {
    if service::is_external_name(&shown.spec) && !service::parking::is_parked(shown) {
        return false;
    }
    let address = |service: &Object| service.spec[ServiceSpec::clusterIP].clone();
    let mut endpoints = slices
        .iter()
        .flat_map(|slice| slice.field(Slice::endpoints).elements());
    copy.map(address) != Some(address(shown))
        || endpoints.all(|it| it[Endpoint::conditions]["ready"] == false)
}

/// Gives a webhook the exemption for the pods of the Services that must `start`, or with none takes
/// it away. Those are the Services of all webhooks that are down, since each could refuse another's
/// pod, and the DNS that they may need.
pub fn set(webhook: &mut Value, start: Option<&[Object]>) {
    let mut conditions = webhook[Webhook::matchConditions].items().to_vec();
    conditions.retain(|condition| condition.name() != marks::STARTING);
    conditions.extend(
        start.map(|services| json!({"name": marks::STARTING, "expression": expression(services)})),
    );
    webhook.set(
        Webhook::matchConditions,
        (!conditions.is_empty()).then_some(conditions),
    );
}

/// True for the requests that must still pass the webhook. Of new pods, only those that a Service
/// selects need not.
fn expression(services: &[Object]) -> String {
    let is_system = format!("request.userInfo.username in {USERS}");
    let selections: Vec<_> = services.iter().filter_map(selection).collect();
    if selections.is_empty() {
        return format!("!({is_system})");
    }
    format!(
        "!({is_system} || request.userInfo.username.matches('{POD_CONTROLLERS}') && request.operation == 'CREATE' \
         && request.resource.resource == 'pods' && has(object.metadata.labels) && ({}))",
        selections.join(" || "),
    )
}

/// True for a pod that the Service selects.
fn selection(service: &Object) -> Option<String> {
    // A JSON string is a CEL string too, so the tenant's text stays text.
    let has_label = |(key, value): (&String, &Value)| {
        let key = json!(key);
        format!("{key} in object.metadata.labels && object.metadata.labels[{key}] == {value}")
    };
    let labels: Vec<_> = service.spec[ServiceSpec::selector]
        .entries()
        .map(has_label)
        .collect();
    let namespace = json!(service.metadata.namespace);
    (!labels.is_empty()).then(|| {
        format!(
            "request.namespace == {namespace} && {}",
            labels.join(" && ")
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::service::parking;
    use crate::testing::{patched, service};

    fn slice(is_ready: bool) -> Object {
        serde_json::from_value(json!({"endpoints": [{"conditions": {"ready": is_ready}}]})).unwrap()
    }

    #[test]
    fn service_is_down_until_it_shows_the_hosts_address_and_has_a_ready_pod() {
        let old = service(json!({"clusterIP": "10.96.0.7"}));
        let new = service(json!({"clusterIP": "10.96.0.8"}));
        let parked = patched(&old, parking::park(&old, &new));
        let alias = service(json!({"type": "ExternalName"}));
        for (shown, copy, slices, wanted) in [
            (&new, Some(&new), vec![slice(false), slice(true)], false),
            (&new, Some(&new), vec![slice(false)], true),
            (&new, Some(&new), vec![], true),
            (&new, None, vec![], true),
            (&old, Some(&new), vec![slice(true)], true),
            (&parked, Some(&new), vec![slice(true)], true),
            (&alias, Some(&alias), vec![], false),
        ] {
            assert_eq!(is_down(shown, copy, &slices), wanted, "{}", shown.spec);
        }
    }

    #[test]
    fn webhook_is_as_the_tenant_wrote_it_once_the_exemption_is_gone() {
        for written in [
            json!({"name": "a"}),
            json!({"matchConditions": [{"name": "own", "expression": "true"}]}),
        ] {
            let mut webhook = written.clone();
            set(
                &mut webhook,
                Some(&[service(json!({"selector": {"app": "guard"}}))]),
            );
            assert!(has_exemption(&webhook));
            set(&mut webhook, None);
            assert_eq!(webhook, written);
        }
    }
}
