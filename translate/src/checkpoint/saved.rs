//! A checkpoint as it is stored: one host Secret for each pod name. This is part of the stored
//! format.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};

use super::{accepted, refusal, stand_in};
use crate::fields::{ConfigData, Json, PodSpec, names};
use crate::pod::create::scheduling;
use crate::pod::{Inputs, create, needs, references};
use crate::{Config, HostName, Key, Meta, Object, Refusal, digest, marks, metadata};

const ROLE: &str = "checkpoint-";
/// The key in the Secret's data.
const KEY: &str = "checkpoint.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Checkpoint {
    version: u32,
    /// The node that the pod ran on.
    node: String,
    /// As much of the virtual pod as the operator's rules read.
    original: Object,
    /// The translated pod, without what those rules add: they are applied as they are when it is
    /// used.
    pod: Object,
}

/// The Secret of a virtual pod's checkpoint.
pub fn name(config: &Config, pod: &Key) -> HostName {
    HostName::own(
        &config.cluster,
        &format!(
            "{ROLE}{}",
            digest::stable(&[pod.namespace(), pod.name()], 16)
        ),
    )
}

/// The virtual pod that a host Secret is the checkpoint of, if it is one.
pub fn pod_key(config: &Config, secret: &Meta) -> Option<Key> {
    marks::recorded_key(secret).filter(|key| name(config, key).as_str() == secret.name)
}

/// Whether a checkpoint was made from the pod as it is now, on both sides.
pub(super) fn is_current(config: &Config, secret: &Meta, pod: &Object, host: &Object) -> bool {
    secret.annotation(marks::SOURCE) == Some(&source(config, pod, host))
}

fn source(config: &Config, pod: &Object, host: &Object) -> String {
    let spec: Vec<_> = pod
        .spec
        .entries()
        .filter(|(field, _)| *field != PodSpec::ephemeralContainers.0)
        .collect();
    let rules = json!([
        config.helper_image,
        config.image_rewrites,
        config.checkpoints.bytes
    ]);
    let mut parts = json!([
        pod.metadata.uid,
        pod.metadata.labels,
        pod.metadata.annotations,
        spec,
        rules
    ]);
    parts.list().extend(
        accepted::lagging(config, pod, host)
            .into_iter()
            .map(|field| json!(field)),
    );
    digest::stable(&[&parts.to_string()], 16)
}

/// The checkpoint of a pod that runs as `host`, which must be whole and not from a cache.
pub fn save(
    config: &Config,
    inputs: &Inputs,
    pod: &Object,
    host: &Object,
) -> Result<Object, Refusal> {
    let meta = &pod.metadata;
    let node = pod.spec[PodSpec::nodeName].text();
    let mut unbound = pod.clone();
    unbound.spec.remove(PodSpec::ephemeralContainers);
    if !scheduling::is_pinned(&host.spec, node) {
        unbound.spec.remove(PodSpec::nodeName);
    }
    let copy =
        create::translate(config, inputs, &unbound).map_err(|cause| refusal(&cause.message))?;
    let mut copy = accepted::restrict(config, pod, host, copy);
    needs::record(&mut copy.metadata, references::in_spec(&unbound.spec));

    let mut metadata = marks::own_for(config, &name(config, &meta.key()), meta);
    metadata.annotate(marks::UID, &meta.uid);
    metadata.annotate(marks::SOURCE, source(config, pod, host));
    needs::record(&mut metadata, needs::listed(&copy.metadata));

    let original = Meta {
        namespace: meta.namespace.clone(),
        labels: meta.labels.clone(),
        ..Meta::default()
    };
    let original = Object::new(
        original,
        pod.spec
            .pick(&names!(PodSpec: priorityClassName, serviceAccountName)),
    );
    let json = json!(Checkpoint {
        version: VERSION,
        node: node.into(),
        original,
        pod: copy
    })
    .to_string();
    let size = json.len();
    let limit = config.checkpoints.bytes;
    if size > limit {
        return Err(refusal(&format!(
            "it would take {size} bytes, and the operator allows {limit}"
        )));
    }
    let data = json!({KEY: STANDARD.encode(json)});
    Ok(Object {
        metadata,
        rest: Map::from_iter([("data".into(), data)]),
        ..Object::default()
    })
}

/// The stand-in for the checkpoint in `secret`, if today's policy admits it.
pub fn restore(config: &Config, secret: &Object, now: Timestamp) -> Result<Object, Refusal> {
    let unusable =
        |cause: String| Refusal::new(Refusal::UNSUPPORTED, format!("the checkpoint {cause}"));
    let bytes = STANDARD
        .decode(secret.field(ConfigData::data)[KEY].text())
        .unwrap_or_default();
    let json: serde_json::Value =
        serde_json::from_slice(&bytes).map_err(|_| unusable("is not JSON".into()))?;
    if json["version"] != VERSION {
        return Err(unusable(format!(
            "has format {}, and this release reads {VERSION}",
            json["version"]
        )));
    }
    let Checkpoint {
        node,
        original,
        mut pod,
        ..
    } = serde_json::from_value(json).map_err(|_| unusable("lacks a part".into()))?;
    let key = marks::original_key(config, crate::resources::POD, &pod.metadata);
    if key != pod_key(config, &secret.metadata) || !pod.spec.is_object() {
        return Err(unusable("is not this pod's".into()));
    }

    metadata::renew(config, &original.metadata.labels, &mut pod.metadata);
    scheduling::renew(&mut pod.spec);
    stand_in::mark(&mut pod.metadata, now);
    scheduling::prefer(&mut pod.spec, &node);
    create::admit(config, &original, pod)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Level;
    use crate::resources;
    use crate::testing::{config, host_pod, merged, object, pod, surroundings};

    fn saved(spec: &serde_json::Value, config: &Config) -> Result<Object, Refusal> {
        let created = pod(&json!({"spec": spec}));
        let running = json!({"spec": {"nodeName": "n1", "ephemeralContainers": [{"name": "debug"}]}, "status": {"phase": "Running"}});
        let host = host_pod(
            &created,
            &json!({"spec": {"nodeName": "n1", "tolerations": [{"key": "hosts-own"}]}}),
        );
        save(config, &surroundings(), &merged(&created, &running), &host)
    }

    #[test]
    fn stand_in_is_the_translated_pod_and_prefers_its_old_node() {
        let secret = saved(
            &json!({"volumes": [{"name": "v", "secret": {"secretName": "key"}}]}),
            &config(),
        )
        .unwrap();
        assert_eq!(
            pod_key(&config(), &secret.metadata),
            Some(Key::new("shop", "web"))
        );
        assert_eq!(
            needs::listed(&secret.metadata).collect::<Vec<_>>(),
            [(resources::SECRET, "key")]
        );
        let stand_in = restore(&config(), &secret, Timestamp::UNIX_EPOCH).unwrap();
        assert_eq!(stand_in.metadata.name, "web-x-shop-x-demo");
        assert_eq!(
            stand_in.spec["volumes"][0]["secret"]["secretName"],
            "key-x-shop-x-demo"
        );
        assert!(stand_in.status.is_null());
        assert_eq!(
            stand_in
                .spec
                .pick(&["nodeName", "ephemeralContainers", "tolerations"]),
            json!({})
        );
        let preference =
            json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]});
        let preferred = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": preference}]});
        assert_eq!(stand_in.spec["affinity"]["nodeAffinity"], preferred);
    }

    #[test]
    fn change_that_the_host_lacks_is_not_saved_until_it_has_it() {
        let sized = |image: &str, cpu: &str| json!({"name": "app", "image": image, "resources": {"limits": {"cpu": cpu}}});
        let version = |label: &str, image: &str, cpu: &str| {
            pod(
                &json!({"metadata": {"labels": {"a/b": label}}, "spec": {"containers": [sized(image, cpu)]}}),
            )
        };
        let created = version("old", "app:1", "1");
        let changed = version("new", "app:2", "2");
        let mut refusing = host_pod(&created, &json!({}));
        refusing.spec["containers"]
            .list()
            .insert(0, json!({"name": "injected"}));
        let pending = json!({"conditions": [{"type": "PodResizePending"}], "containerStatuses": [sized("app:2", "1")]});
        let full = host_pod(&changed, &json!({"status": pending}));
        let willing = host_pod(&changed, &json!({}));

        for (host, wanted) in [
            (&refusing, &created),
            (&full, &version("new", "app:2", "1")),
            (&willing, &changed),
        ] {
            let secret = save(&config(), &surroundings(), &changed, host).unwrap();
            let stand_in = restore(&config(), &secret, Timestamp::UNIX_EPOCH).unwrap();
            assert_eq!(
                stand_in.metadata.label(&metadata::selector_key("a/b")),
                wanted.metadata.label("a/b")
            );
            assert_eq!(
                stand_in.spec["containers"][0].pick(&["name", "image", "resources"]),
                wanted.spec["containers"][0]
            );
            assert_eq!(
                is_current(&config(), &secret.metadata, &changed, &willing),
                host == &willing
            );
        }
    }

    #[test]
    fn node_that_the_tenant_chose_stays_required() {
        let secret = saved(&json!({"nodeName": "n1"}), &config()).unwrap();
        assert!(scheduling::is_pinned(
            &restore(&config(), &secret, Timestamp::UNIX_EPOCH)
                .unwrap()
                .spec,
            "n1"
        ));
    }

    #[test]
    fn todays_policy_applies() {
        let mut before = config();
        let mut now = config();
        before.allow_priority_classes = vec!["high".into()];
        let secret = saved(&json!({"priorityClassName": "high"}), &before).unwrap();
        let class = |config: &Config| {
            Ok(restore(config, &secret, Timestamp::UNIX_EPOCH)?.spec["priorityClassName"].take())
        };
        assert_eq!(class(&before), Ok(json!("high")));
        assert_eq!(class(&now), Ok(json!(null)));
        now.pod_security = Level::Restricted;
        assert_eq!(
            class(&now).map_err(|refusal: Refusal| refusal.reason),
            Err(Refusal::POLICY)
        );
    }

    #[test]
    fn oversized_checkpoint_is_refused() {
        let mut config = config();
        config.checkpoints.bytes = 100;
        assert!(
            saved(&json!({}), &config)
                .unwrap_err()
                .message
                .ends_with("the operator allows 100")
        );
    }

    #[test]
    fn format_one_opens_and_any_other_is_named() {
        let stored = |version: u32| {
            let metadata = |name: &str| {
                let labels =
                    json!({"podsyncer.dev/cluster": "demo", "podsyncer.dev/namespace": "shop"});
                json!({"name": name, "labels": labels, "annotations": {"podsyncer.dev/name": "web", "podsyncer.dev/uid": "u1"}})
            };
            let body = json!({
                "version": version, "node": "n1", "original": {"metadata": {"namespace": "shop"}},
                "pod": {"metadata": metadata("web-x-shop-x-demo"), "spec": {"containers": [{"name": "app"}]}},
            });
            let metadata = metadata("podsyncer-demo.checkpoint-7cb0d844a658ca77f191115ed826ae9f");
            let secret = object(
                json!({"metadata": metadata, "data": {"checkpoint.json": STANDARD.encode(body.to_string())}}),
            );
            restore(&config(), &secret, Timestamp::UNIX_EPOCH)
        };
        assert_eq!(stored(1).unwrap().spec["containers"][0]["name"], "app");
        assert_eq!(
            stored(2).unwrap_err().message,
            "the checkpoint has format 2, and this release reads 1"
        );
    }
}
