//! Load balancers. To keep an annotation off the host must not open one that asked to be closed.

use serde_json::Value;

use crate::fields::ServiceSpec;
use crate::{Config, Meta, Object, Refusal, marks, metadata};

/// Words in the key or value of an annotation that limits who can reach a load balancer.
const LIMITS: [&str; 14] = [
    "acl",
    "allow-rules",
    "allowed",
    "deny",
    "disable-public",
    "firewall",
    "inner",
    "internal",
    "intranet",
    "prefix-list",
    "private",
    "security-group",
    "source-range",
    "subnet",
];

/// The AWS Load Balancer Controller, which these values of its `type` choose, makes an internal
/// balancer unless its `scheme` says otherwise.
/// <https://kubernetes-sigs.github.io/aws-load-balancer-controller/latest/guide/service/annotations/#lb-scheme>
const INTERNAL_TYPES: [&str; 2] = ["external", "nlb-ip"];
const AWS_TYPE: &str = "service.beta.kubernetes.io/aws-load-balancer-type";
const AWS_SCHEME: &str = "service.beta.kubernetes.io/aws-load-balancer-scheme";

pub(super) fn is_balanced(spec: &Value) -> bool {
    spec[ServiceSpec::type_] == "LoadBalancer"
}

fn is_limit(service: &Meta, key: &str, value: &str) -> bool {
    if key == AWS_TYPE {
        return INTERNAL_TYPES.contains(&value) && service.annotation(AWS_SCHEME).is_none();
    }
    // Not the prefix, in which `oraclecloud.com` would count for an ACL.
    let name = key.rsplit('/').next().unwrap_or_default();
    let text = format!("{name} {value}").to_lowercase();
    value != "false" && LIMITS.iter().any(|word| text.contains(word))
}

/// Refuses a load balancer that asks for a limit which would not reach the host.
pub fn check(config: &Config, original: &Object) -> Result<(), Refusal> {
    let meta = &original.metadata;
    let lost = meta.annotations.iter().find(|(key, value)| {
        is_balanced(&original.spec)
            && (metadata::is_of_balancer(key) || config.denies_annotation(key))
            && !metadata::passes_annotation(config, key)
            && is_limit(meta, key, value)
    });
    lost.map_or(Ok(()), |(key, _)| {
        Err(Refusal::policy(format!(
            "the operator does not allow the annotation {key}, and without it the load balancer could be open to more than you asked for"
        )))
    })
}

/// Gives the `wanted` copy the annotations with which its load balancer already runs, until the
/// tenant removes them. If none runs yet, it must pass the [`check`].
pub fn keep_running(
    config: &Config,
    original: &Object,
    found: Option<&Object>,
    wanted: &mut Object,
) -> Result<(), Refusal> {
    let checked = check(config, original);
    let running = found.filter(|found| {
        is_balanced(&original.spec)
            && is_balanced(&found.spec)
            && marks::original_uid(&found.metadata).is_some()
            && marks::is_copy_of(config, &found.metadata, &original.metadata.uid)
    });
    let Some(running) = running else {
        return checked;
    };
    // A limit that has been rewritten in another way has not been given up.
    keep(config, &running.metadata, &mut wanted.metadata, |key| {
        original.metadata.annotation(key).is_some() || checked.is_err()
    });
    Ok(())
}

/// Gives `wanted` the chosen ones of the annotations that outlast their allowance on a copy.
pub(super) fn keep(config: &Config, copy: &Meta, wanted: &mut Meta, chosen: impl Fn(&str) -> bool) {
    let mut sent: Vec<String> = marks::listed(wanted, marks::SENT_ANNOTATIONS)
        .map(String::from)
        .collect();
    for key in marks::listed(copy, marks::SENT_ANNOTATIONS) {
        if let Some(value) = copy.annotation(key)
            && metadata::outlasts_allowance(config, key)
            && chosen(key)
        {
            wanted.annotate(key, value);
            sent.push(key.into());
            sent.sort();
            sent.dedup();
            wanted.annotate(marks::SENT_ANNOTATIONS, sent.join(","));
        }
    }
}

/// A Service's metadata without the annotations that its copy has too, and that so take effect.
pub(super) fn unsent(original: &Meta, copy: Option<&Object>) -> Meta {
    let mut meta = original.clone();
    if let Some(copy) = copy {
        meta.annotations
            .retain(|key, value| copy.metadata.annotation(key) != Some(value.as_str()));
    }
    meta
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::service::{host_service, omissions, permitted};
    use crate::testing::{config, merged, service};

    const INTERNAL: &str = "service.beta.kubernetes.io/aws-load-balancer-internal";

    fn balancer(annotations: &Value) -> Object {
        merged(
            &service(json!({"type": "LoadBalancer"})),
            &json!({"metadata": {"annotations": annotations}}),
        )
    }

    fn lenient() -> Config {
        let mut config = config();
        config.allow_annotations = vec!["*".into()];
        config
    }

    #[test]
    fn balancer_is_not_made_without_a_limit_that_it_asks_for() {
        for (annotations, is_made) in [
            (json!({INTERNAL: "true"}), false),
            (json!({INTERNAL: "false"}), true),
            (json!({AWS_SCHEME: "internal"}), false),
            (json!({AWS_TYPE: "external"}), false),
            (
                json!({AWS_TYPE: "external", AWS_SCHEME: "internet-facing"}),
                true,
            ),
            (
                json!({"networking.gke.io/load-balancer-type": "Internal"}),
                false,
            ),
            (
                json!({"service.beta.kubernetes.io/load-balancer-source-ranges": "192.0.2.0/24"}),
                false,
            ),
            (json!({"metallb.io/address-pool": "private"}), false),
            (
                json!({"oci.oraclecloud.com/load-balancer-type": "nlb"}),
                true,
            ),
            (json!({"example.com/note": "internal"}), true),
        ] {
            let original = balancer(&annotations);
            assert_eq!(
                check(&config(), &original).is_ok(),
                is_made,
                "{annotations}"
            );
            assert!(check(&lenient(), &original).is_ok(), "{annotations}");
        }
    }

    #[test]
    fn running_balancer_keeps_its_annotations_until_the_tenant_gives_them_up() {
        let before = balancer(&json!({INTERNAL: "true"}));
        let running = host_service(&lenient(), &before);
        for (annotations, kept) in [
            (json!({INTERNAL: "true"}), Some("true")),
            (json!({INTERNAL: "false"}), Some("true")),
            (json!({AWS_SCHEME: "internal"}), Some("true")),
            (json!({}), None),
        ] {
            let now = balancer(&annotations);
            let mut wanted = host_service(&config(), &now);
            keep_running(&config(), &now, Some(&running), &mut wanted).unwrap();
            assert_eq!(wanted.metadata.annotation(INTERNAL), kept, "{annotations}");
            assert_eq!(wanted.metadata.annotation(AWS_SCHEME), None);
        }
        assert_eq!(permitted(&config(), running.clone()), running);
        assert_eq!(omissions(&config(), &before, Some(&running)).count(), 0);

        let namesake = merged(&before, &json!({"metadata": {"uid": "u2"}}));
        let mut wanted = host_service(&config(), &namesake);
        assert!(keep_running(&config(), &namesake, Some(&running), &mut wanted).is_err());
    }
}
