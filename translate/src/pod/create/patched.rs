//! The fields of a host pod that an operator's patch sets, among those that a tenant can change
//! later: labels, annotations, images and resources. They stay as the patch made them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::config::Patch;
use crate::fields::{AnyObject, Container, Json, Metadata, PodSpec, Resources, names};
use crate::pod::facts::each_container;
use crate::{Meta, Object, Refusal, marks};

/// A value that no patch would write.
const UNTOUCHED: &str = "\0";

/// The fields of one host pod that are the operator's.
#[derive(Default)]
pub(crate) struct Patched(BTreeSet<String>);

impl Patched {
    /// The fields that these patches set or remove. A patch may write the very value that is there,
    /// so they are tried on a pod whose fields all hold a marker.
    pub fn by<'a>(patches: impl Iterator<Item = (usize, &'a Patch)>, pod: &Object) -> Self {
        let mut patches = patches.peekable();
        if patches.peek().is_none() {
            return Self::default();
        }
        let mut probe = json!({"metadata": pod.metadata, "spec": pod.spec});
        each_field(&mut probe, &mut |_, value| *value = UNTOUCHED.into());
        let before = fields(probe.clone());
        for (_, patch) in patches {
            json_patch::merge(&mut probe, &patch.merge.clone().into());
            // One at a time: a `test` fails on the marker, and a cached pod lacks most paths.
            patch
                .json_patch
                .chunks(1)
                .for_each(|operation| drop(json_patch::patch(&mut probe, operation)));
        }
        let after = fields(probe);
        Self(
            before
                .keys()
                .chain(after.keys())
                .filter(|id| before.get(*id) != after.get(*id))
                .cloned()
                .collect(),
        )
    }

    /// Those on a host pod's record.
    pub fn of(host: &Meta) -> Self {
        Self(
            marks::listed(host, marks::PATCHED)
                .map(str::to_owned)
                .collect(),
        )
    }

    pub fn record(&self, host: &mut Meta) {
        if !self.0.is_empty() {
            host.annotate(
                marks::PATCHED,
                marks::join(self.0.iter().map(String::as_str)),
            );
        }
    }

    /// Gives each label and annotation that is the operator's the value that it has on the host.
    pub fn keep_metadata(&self, wanted: &mut Meta, host: &Meta) {
        for (field, key) in self.0.iter().filter_map(|id| id.split_once('/')) {
            let (wanted, found) = match field {
                "labels" => (&mut wanted.labels, &host.labels),
                "annotations" => (&mut wanted.annotations, &host.annotations),
                _ => continue,
            };
            match found.get(key) {
                Some(value) => wanted.insert(key.into(), value.clone()),
                None => wanted.remove(key),
            };
        }
    }

    pub fn has_image(&self, container: &Value) -> bool {
        !self.0.is_empty() && self.0.contains(&image_id(container))
    }

    /// Whether an amount of this container, or with none of the pod itself, is the operator's.
    pub fn has_resource(&self, container: Option<&str>, bound: &str, resource: &str) -> bool {
        !self.0.is_empty() && self.0.contains(&resource_id(container, bound, resource))
    }
}

/// Tells the tenant of each value of theirs that a patch overrides.
pub fn overridden(pod: &Object, host: &Object) -> Vec<Refusal> {
    let Patched(patched) = Patched::of(&host.metadata);
    if patched.is_empty() {
        return Vec::new();
    }
    let own = fields(json!(pod));
    let found = fields(json!(host));
    let lost = own
        .iter()
        .filter(|(id, value)| patched.contains(*id) && found.get(*id) != Some(value));
    let message = |(id, value)| {
        format!("{id} is set by the operator on the host, so {value} has no effect there")
    };
    lost.map(message).map(Refusal::policy).collect()
}

fn image_id(container: &Value) -> String {
    format!("image/{}", container.name())
}

fn resource_id(container: Option<&str>, bound: &str, resource: &str) -> String {
    container.map_or_else(
        || format!("resources.{bound}/{resource}"),
        |name| format!("resources/{name}/{bound}/{resource}"),
    )
}

fn fields(mut pod: Value) -> BTreeMap<String, Value> {
    let mut fields = BTreeMap::new();
    each_field(&mut pod, &mut |id, value| {
        drop(fields.insert(id, value.take()));
    });
    fields
}

fn each_field(pod: &mut Value, visit: &mut impl FnMut(String, &mut Value)) {
    fn entries(map: Option<&mut Value>) -> impl Iterator<Item = (&String, &mut Value)> {
        map.and_then(Value::as_object_mut).into_iter().flatten()
    }
    for field in names!(Metadata: labels, annotations) {
        let strings = pod
            .lookup_mut(AnyObject::metadata)
            .and_then(|metadata| metadata.lookup_mut(field));
        for (key, value) in entries(strings).filter(|(key, _)| !marks::is_reserved(key)) {
            visit(format!("{field}/{key}"), value);
        }
    }
    let Some(spec) = pod.lookup_mut(AnyObject::spec) else {
        return;
    };
    for bound in names!(Resources: requests, limits) {
        let amounts = spec
            .lookup_mut(PodSpec::resources)
            .and_then(|resources| resources.lookup_mut(bound));
        entries(amounts)
            .for_each(|(resource, amount)| visit(resource_id(None, bound, resource), amount));
    }
    each_container(spec, |container| {
        let name = container.name().to_owned();
        let id = image_id(container);
        if let Some(image) = container.lookup_mut(Container::image) {
            visit(id, image);
        }
        for bound in names!(Resources: requests, limits) {
            let amounts = container
                .lookup_mut(Container::resources)
                .and_then(|resources| resources.lookup_mut(bound));
            entries(amounts).for_each(|(resource, amount)| {
                visit(resource_id(Some(&name), bound, resource), amount);
            });
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pod::create::host_pod;
    use crate::pod::update;
    use crate::testing::{config, merged, pod, surroundings};

    fn sized(image: &str, cpu: &str, memory: &str) -> Value {
        json!({"containers": [{"name": "app", "image": image, "resources": {"limits": {"cpu": cpu, "memory": memory}}}]})
    }

    #[test]
    fn pod_level_amount_that_a_patch_sets_is_not_resized() {
        let mut operators = config();
        let budget = |cpu: &str, memory: &str| json!({"spec": {"resources": {"limits": {"cpu": cpu, "memory": memory}}}});
        let patches = json!([{"merge": {"spec": {"resources": {"limits": {"cpu": "1"}}}}}]);
        operators.patches = serde_json::from_value(patches).unwrap();
        let host = host_pod(&operators, &surroundings(), &pod(&budget("2", "1Gi"))).unwrap();
        let now = crate::testing::apply(&host, &update::resize(&pod(&budget("8", "2Gi")), &host));
        assert_eq!(
            now.spec["resources"],
            budget("1", "2Gi")["spec"]["resources"]
        );
    }

    #[test]
    fn what_a_patch_sets_does_not_follow_the_tenant_and_the_rest_does() {
        let mut operators = config();
        let patches = json!([{
            "selector": {"matchLabels": {"app": "web"}},
            "merge": {"metadata": {"labels": {"team": "a"}, "annotations": {"gone": null}}},
            "jsonPatch": [
                {"op": "test", "path": "/spec/containers/0/image", "value": "app:1"},
                {"op": "replace", "path": "/spec/containers/0/image", "value": "vetted:1"},
                {"op": "replace", "path": "/spec/containers/0/resources/limits/cpu", "value": "1"},
            ],
        }]);
        operators.patches = serde_json::from_value(patches).unwrap();
        // The label and the limit already have the patch's values.
        let metadata = json!({"labels": {"app": "web", "team": "a"}, "annotations": {"gone": "1"}});
        let created = pod(&json!({"metadata": metadata, "spec": sized("app:1", "1", "1Gi")}));
        let on_record = host_pod(&operators, &surroundings(), &created).unwrap();
        let metadata = json!({"labels": {"app": null, "team": "b"}, "annotations": {"gone": "2"}});
        let changed = merged(
            &created,
            &json!({"metadata": metadata, "spec": sized("app:2", "8", "2Gi")}),
        );

        for config in [&operators, &config()] {
            let synced = |host: &Object| {
                crate::testing::apply(host, &update::unsent(config, &changed, host))
            };
            let now = synced(&synced(&on_record));
            let Object { metadata, spec, .. } = &now;
            assert_eq!(
                [
                    metadata.label("app"),
                    metadata.label("team"),
                    metadata.annotation("gone")
                ],
                [None, Some("a"), None]
            );
            let fields = |spec: &Value| spec["containers"][0].pick(&["image", "resources"]);
            assert_eq!(fields(spec), fields(&sized("vetted:1", "1", "2Gi")));
        }
        let told: Vec<String> = overridden(&changed, &on_record)
            .into_iter()
            .map(|it| it.message)
            .collect();
        let named: Vec<&str> = told
            .iter()
            .filter_map(|message| message.split(' ').next())
            .collect();
        assert_eq!(
            named,
            [
                "annotations/gone",
                "image/app",
                "labels/team",
                "resources/app/limits/cpu"
            ]
        );
    }
}
