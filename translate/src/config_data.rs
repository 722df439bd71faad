//! Copies of the ConfigMaps and Secrets that pods refer to.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};

use crate::descriptor::{Descriptor, Direction, Update};
use crate::fields::{ConfigData, names};
use crate::{Config, Object, Resource, marks, metadata, resources};

const TOKEN_TYPE: &str = "kubernetes.io/service-account-token";

/// ConfigMaps.
pub const CONFIG_MAP: Descriptor = Descriptor {
    fields: &["data", "binaryData", "immutable"],
    needs_replacing,
    ..Descriptor::new::<ConfigMap>(
        resources::CONFIG_MAP,
        Direction::Down,
        "While a pod refers to it",
    )
};

/// Secrets.
pub const SECRET: Descriptor = Descriptor {
    fields: &["data", "type", "immutable"],
    needs_replacing,
    ..Descriptor::new::<Secret>(
        resources::SECRET,
        Direction::Down,
        "While a pod refers to it",
    )
};

fn needs_replacing(Update { found, diff, .. }: &Update) -> bool {
    let frozen = found.field(ConfigData::immutable) == true;
    diff.pointers()
        .any(|pointer| pointer == "/type" || (frozen && !pointer.starts_with("/metadata/")))
}

/// The host's copy of a ConfigMap or Secret.
pub fn host_copy(config: &Config, kind: Resource, original: &Object) -> Object {
    let mut copy = Object {
        metadata: metadata::copy(config, kind, &original.metadata),
        ..Object::default()
    };
    copy.copy_fields(
        original,
        &names!(ConfigData: data, binaryData, stringData, type_, immutable),
    );
    if copy.field(ConfigData::type_) == TOKEN_TYPE {
        // The host's token controller would fill it with a host token, or delete it.
        // https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/controller/serviceaccount/tokens_controller.go
        copy.rest
            .insert(ConfigData::type_.0.into(), "Opaque".into());
        copy.metadata
            .annotations
            .retain(|key, _| !key.starts_with("kubernetes.io/service-account."));
        marks::record_keys(&mut copy.metadata);
    }
    // Helm knows its records by this label alone, and would run a tenant's manifest with the
    // operator's rights.
    // https://github.com/helm/helm/blob/v4.2.0/pkg/storage/driver/secrets.go
    if copy.metadata.label("owner") == Some("helm") {
        copy.metadata.labels.remove("owner");
        marks::record_keys(&mut copy.metadata);
    }
    copy
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::descriptor::CopyStep;
    use crate::testing::{config, object};

    fn secret(mut fields: Value) -> Object {
        fields["metadata"]["name"] = "key".into();
        fields["metadata"]["namespace"] = "shop".into();
        host_copy(&config(), resources::SECRET, &object(fields))
    }

    #[test]
    fn token_secret_goes_as_opaque_and_names_no_account() {
        let annotations = json!({"kubernetes.io/service-account.name": "default"});
        let copy = secret(json!({"type": TOKEN_TYPE, "metadata": {"annotations": annotations}}));
        assert_eq!(copy.field("type"), "Opaque");
        assert!(!json!(copy).to_string().contains("service-account"));
    }

    #[test]
    fn copy_is_patched_where_it_can_be_and_replaced_where_not() {
        let plan =
            |wanted, found| SECRET.plan(&config(), Some(&secret(wanted)), Some(&secret(found)));
        assert_eq!(plan(json!({"data": {}}), json!({})), CopyStep::Settled);
        assert!(matches!(
            plan(
                json!({"data": {"a": "Mg=="}}),
                json!({"data": {"a": "MQ=="}})
            ),
            CopyStep::Patch(_)
        ));
        assert!(matches!(
            plan(json!({"data": {"a": "Mg=="}}), json!({"immutable": true})),
            CopyStep::Delete(_)
        ));
        assert!(matches!(
            plan(
                json!({"type": "kubernetes.io/tls"}),
                json!({"type": "Opaque"})
            ),
            CopyStep::Delete(_)
        ));
    }

    #[test]
    fn object_that_only_shares_the_name_is_never_touched() {
        let foreign = object(json!({"metadata": {"name": "key-x-shop-x-demo"}}));
        assert_eq!(
            SECRET.plan(&config(), Some(&secret(json!({}))), Some(&foreign)),
            CopyStep::Foreign
        );
        assert_eq!(
            SECRET.plan(&config(), None, Some(&foreign)),
            CopyStep::Settled
        );
    }

    #[test]
    fn copy_cannot_pass_for_a_helm_release() {
        let original = object(
            json!({"metadata": {"name": "a", "namespace": "shop", "labels": {"owner": "helm", "name": "demo"}}}),
        );
        for kind in [resources::SECRET, resources::CONFIG_MAP] {
            let copy = host_copy(&config(), kind, &original).metadata;
            assert_eq!(
                (copy.label("owner"), copy.label("name")),
                (None, Some("demo"))
            );
        }
    }
}
