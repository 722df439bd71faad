//! Decides which host claims a restore fills, and what they look like.
//!
//! While a claim is being filled it has neither of the marks by which the syncer knows a copy. So
//! however a restore ends, no pod of the tenant's gets half a volume.

#[cfg(test)]
mod tests;

use serde_json::{Value, json};
use translate::claim::{self, Kept};
use translate::json::Json;
use translate::{
    Config, HostName, Key, Meta, Object, Strings, marks, quantity, resources, tolerations,
};

use crate::volume::Volume;

const MEBIBYTE: u64 = 1 << 20;

/// The claims on both sides, once etcd is restored.
pub struct Claims<'a> {
    pub config: &'a Config,
    pub originals: &'a [Object],
    /// All in the host namespace.
    pub on_host: &'a [Object],
}

#[derive(Default)]
pub struct Plan {
    pub fills: Vec<Fill>,
    /// The host claims that keep their data, though the backup has some for them.
    pub spared: Vec<Object>,
    /// The bound claims whose data is neither on the host nor in the backup.
    pub nowhere: Vec<Key>,
    /// The host claims that a restore of another backup left unfinished.
    pub abandoned: Vec<String>,
}

/// One volume to restore.
pub struct Fill {
    /// Its position in the backup.
    pub position: usize,
    /// The host claim, as it is to be in the end.
    pub claim: Object,
    /// The host claim that is there now.
    pub found: Option<Object>,
}

impl Claims<'_> {
    pub fn plan(&self, volumes: &[Volume], overwrite: bool) -> Plan {
        let mut plan = Plan::default();
        for (position, volume) in volumes.iter().enumerate() {
            let saved = &volume.claim.metadata;
            let Some(key) = marks::recorded_key(saved) else {
                continue;
            };
            let is_its = |it: &&Object| {
                marks::original_uid(saved)
                    .map_or(it.metadata.key() == key, |uid| it.metadata.uid == uid)
            };
            let original = self.originals.iter().find(is_its);
            // Any other was created after etcd was read, or was about to be deleted.
            if original.is_none() && Kept::of(saved).is_none() {
                continue;
            }
            let uid = original
                .map(|it| &*it.metadata.uid)
                .or(marks::original_uid(saved))
                .unwrap_or_default();
            match self.find(&key, uid) {
                Some(found) if has_data(found) && !overwrite => plan.spared.push(found.clone()),
                found => {
                    let name = found.map_or_else(
                        || self.free_name(saved, &key, uid, &plan),
                        |it| it.metadata.name.clone(),
                    );
                    let claim = Object::new(
                        self.metadata(saved, &key, uid, name),
                        self.spec(volume, original),
                    );
                    plan.fills.push(Fill {
                        position,
                        claim,
                        found: found.cloned(),
                    });
                }
            }
        }
        for Object { metadata, .. } in self.originals.iter().filter(|it| claim::is_bound(it)) {
            let is_filled = plan
                .fills
                .iter()
                .any(|it| marks::original_uid(&it.claim.metadata) == Some(&metadata.uid));
            let is_there = self
                .find(&metadata.key(), &metadata.uid)
                .is_some_and(has_data);
            if !is_filled && !is_there && !metadata.is_deleting() {
                plan.nowhere.push(metadata.key());
            }
        }
        let unfinished = self
            .on_host
            .iter()
            .filter(|it| is_unfinished(it))
            .map(|it| it.metadata.name.clone());
        plan.abandoned = unfinished.filter(|name| !plan.names(name)).collect();
        plan
    }

    /// The host claim of an original, whole or not.
    pub fn find(&self, key: &Key, uid: &str) -> Option<&Object> {
        self.on_host.iter().find(|Object { metadata: host, .. }| {
            // A copy's claims have the same UIDs as its original's.
            let is_anothers =
                host.label(marks::CLUSTER).is_some() && !marks::is_ours(self.config, host);
            !is_anothers
                && marks::original_key(self.config, resources::CLAIM, host).as_ref() == Some(key)
                && host
                    .annotation(marks::FILLING)
                    .map_or(marks::is_copy_of(self.config, host, uid), |it| it == uid)
        })
    }

    /// As the syncer chooses one: the usual name may be that of kept data.
    fn free_name(&self, saved: &Meta, key: &Key, uid: &str, plan: &Plan) -> String {
        let usual = self.config.host_name(resources::CLAIM, key);
        let is_taken = |name: &HostName| {
            plan.names(name.as_str())
                || self
                    .on_host
                    .iter()
                    .any(|it| it.metadata.name == name.as_str())
        };
        if is_taken(&usual) || saved.annotation(marks::HOST_NAME).is_some() {
            let original = Meta {
                uid: uid.into(),
                ..Meta::default()
            };
            return claim::spare_name(self.config, &original, is_taken).to_string();
        }
        usual.to_string()
    }

    /// What podsyncer and the tenant wrote. The rest was the host's, and tied the claim to its old
    /// volume.
    fn metadata(&self, saved: &Meta, key: &Key, uid: &str, name: String) -> Meta {
        let own = |all: &Strings, record| -> Strings {
            let is_own = |key: &str| {
                marks::is_reserved(key) || marks::listed(saved, record).any(|sent| sent == key)
            };
            all.clone()
                .into_iter()
                .filter(|(key, _)| is_own(key) && key != marks::HOST_NAME)
                .collect()
        };
        let labels = own(&saved.labels, marks::SENT_LABELS);
        let annotations = own(&saved.annotations, marks::SENT_ANNOTATIONS);
        let mut metadata = Meta {
            name: name.clone(),
            labels,
            annotations,
            ..Meta::default()
        };
        metadata
            .labels
            .insert(marks::CLUSTER.into(), self.config.cluster.to_string());
        metadata.annotate(marks::UID, uid);
        if name != self.config.host_name(resources::CLAIM, key).as_str() {
            metadata.annotate(marks::HOST_NAME, name);
        }
        metadata
    }

    fn spec(&self, volume: &Volume, original: Option<&Object>) -> Value {
        let mut spec = volume.claim.spec.clone();
        let class = claim::shown_class(original.unwrap_or(&volume.claim), &volume.claim);
        if let Some(mapped) = self.config.storage_class_map.get(class) {
            spec["storageClassName"] = mapped.as_str().into();
        }
        // The old volume may have been larger than its claim asked for.
        let bytes = volume.survey.bytes;
        if quantity::value(&bytes.into())
            > quantity::value(&spec["resources"]["requests"]["storage"])
        {
            let overhead = if spec["volumeMode"] == "Block" {
                0
            } else {
                bytes / 8
            };
            let storage = format!("{}Mi", bytes.saturating_add(overhead).div_ceil(MEBIBYTE));
            spec["resources"] = json!({"requests": {"storage": storage}});
        }
        spec
    }
}

impl Plan {
    fn names(&self, name: &str) -> bool {
        self.fills
            .iter()
            .any(|fill| fill.claim.metadata.name == name)
    }
}

impl Fill {
    /// The host claim that has to go first. It is on its way out, or has no volume and may ask for
    /// the wrong class.
    pub fn obstacle(&self) -> Option<&Object> {
        self.found
            .as_ref()
            .filter(|it| it.metadata.is_deleting() || (is_unfinished(it) && !has_volume(it)))
    }

    /// The metadata while the claim is filled, which also serves as a merge patch. It is the
    /// release's meanwhile.
    pub fn while_filling(&self, release: &str) -> Value {
        let mut metadata = json!(self.claim.metadata);
        metadata["annotations"][marks::FILLING] = metadata["annotations"][marks::UID].take();
        metadata["labels"][marks::CLUSTER].take();
        metadata["labels"][marks::RELEASE] = release.into();
        metadata["labels"][marks::COMPONENT] = "restore".into();
        metadata
    }

    /// The merge patch of the metadata that hands the claim to the syncer.
    pub fn when_whole(&self) -> Value {
        let mut metadata = json!(self.claim.metadata);
        metadata["annotations"][marks::FILLING] = Value::Null;
        metadata["labels"][marks::RELEASE] = Value::Null;
        metadata["labels"][marks::COMPONENT] = Value::Null;
        metadata
    }
}

fn is_unfinished(host: &Object) -> bool {
    host.metadata.annotation(marks::FILLING).is_some()
}

fn has_volume(host: &Object) -> bool {
    !host.spec["volumeName"].is_blank()
}

fn has_data(host: &Object) -> bool {
    has_volume(host) && !is_unfinished(host) && !host.metadata.is_deleting()
}

/// The placement of the pod that fills a claim, which may decide where its volume is made. `pod` is
/// a virtual pod that uses the claim, and `others` are the host's names of that pod's other claims.
///
/// The pod's own wishes are only preferred: they may name labels that the tenant gave its Nodes, or
/// another host's.
pub fn placement(config: &Config, mut usual: Value, pod: &Value, others: &[String]) -> Value {
    let spec = &pod["spec"];
    let is_in = |key: &str, value: &Value| json!({"key": key, "operator": "In", "values": [value]});
    let labels: Vec<_> = spec["nodeSelector"]
        .entries()
        .map(|(key, value)| is_in(key, value))
        .collect();
    let required =
        &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let mut terms = required["nodeSelectorTerms"].items().to_vec();
    terms.extend((!labels.is_empty()).then(|| json!({"matchExpressions": labels})));
    terms.extend(
        spec.lookup("nodeName")
            .map(|node| json!({"matchFields": [is_in("metadata.name", node)]})),
    );

    let preferred: Vec<_> = terms
        .iter()
        .map(|term| json!({"weight": 100, "preference": term}))
        .collect();
    usual["affinity"] =
        json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}});
    usual
        .entry("tolerations")
        .list()
        .extend(tolerations::for_host(config, spec["tolerations"].items()));
    // The scheduler minds a volume that no container mounts.
    let volume = |(number, name)| json!({"name": format!("other-{number}"), "persistentVolumeClaim": {"claimName": name}});
    usual["volumes"] = others.iter().enumerate().map(volume).collect();
    usual
}
