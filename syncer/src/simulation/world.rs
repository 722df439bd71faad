//! The two clusters as a pod's life needs them, the people and kubelets who act on them, and the invariants.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};
use translate::json::Json;
use translate::pairing::{Consent, Copies, HostRecord, Survey, VirtualRecord};
use translate::pod::checkpoint::{self, STAND_IN, WANTED};
use translate::pod::{is_finished, is_placed};
use translate::{Deletion, Key, Kind, Object, Settings, marks};

/// Few names, so that they are reused often.
const NAMES: [&str; 2] = ["a", "b"];

/// Pods by their virtual name, and everything that has happened to them.
#[derive(Default)]
pub struct Server {
    pub pods: BTreeMap<Key, Object>,
    pub version: u64,
    /// Each version of each pod, and whether it was its deletion.
    pub log: Vec<(Key, Object, bool)>,
}

impl Server {
    pub fn put(&mut self, key: &Key, mut pod: Object) -> Object {
        self.version += 1;
        pod.metadata.resource_version = self.version.to_string();
        if pod.metadata.uid.is_empty() {
            pod.metadata.uid = format!("uid-{}", self.log.len());
        }
        self.pods.insert(key.clone(), pod.clone());
        self.log.push((key.clone(), pod.clone(), false));
        pod
    }

    pub fn edit(&mut self, key: &Key, edit: impl FnOnce(&mut Object)) -> Option<Object> {
        let mut pod = self.pods.get(key)?.clone();
        edit(&mut pod);
        Some(if self.pods[key] == pod { pod } else { self.put(key, pod) })
    }

    fn delete(&mut self, key: &Key, grace: Option<i64>) -> Option<Object> {
        let mut pod = self.edit(key, |pod| {
            let grace = if pod.spec["nodeName"].is_null() || is_finished(pod) { 0 } else { grace.unwrap_or(30) };
            let meta = &mut pod.metadata;
            meta.deletion_grace_period_seconds =
                Some(meta.deletion_grace_period_seconds.map_or(grace, |old| old.min(grace)));
            meta.deletion_timestamp = Some("2030-01-01T00:00:00Z".into());
        })?;
        if pod.metadata.deletion_grace_period_seconds == Some(0) {
            self.version += 1;
            pod.metadata.resource_version = self.version.to_string();
            self.pods.remove(key);
            self.log.push((key.clone(), pod.clone(), true));
        }
        Some(pod)
    }
}

pub struct World {
    pub settings: Settings,
    pub tenant: Server,
    pub host: Server,
    /// The checkpoints on the host.
    pub saved: BTreeMap<Key, Object>,
    /// The virtual API server is down.
    pub is_away: bool,
    pub stand_ins: usize,
    pub seconds: u32,
    /// How many writes the syncer has sent.
    pub writes: usize,
    /// Deletes that the syncer gave up on, and that the network still holds; `true` for the host's.
    pub late: Vec<(bool, Key, Deletion)>,
    /// The virtual UIDs that the tenant saw start.
    seen_started: BTreeSet<String>,
    /// The virtual UIDs that the syncer has shown as finished, or has stopped on the host.
    seen_over: BTreeSet<String>,
    honour_preconditions: bool,
    /// The virtual cluster's pods and version at its last backup.
    backup: (BTreeMap<Key, Object>, u64),
}

fn any_key(rng: &mut Rng) -> Key {
    Key::new("shop", NAMES[rng.usize(..NAMES.len())])
}

fn original_uid(host: &Object) -> Option<&str> {
    host.metadata.annotation(marks::UID)
}

/// Whether a host pod was started from a checkpoint.
fn stands_in(host: &Object) -> bool {
    [STAND_IN, "podsyncer.dev/adopted"].iter().any(|mark| host.metadata.annotation(mark).is_some())
}

impl World {
    pub fn new(honour_preconditions: bool) -> Self {
        let mut settings = Settings::new("demo".parse().unwrap(), "tenant".into());
        settings.checkpoints.grace_seconds = 5;
        let (tenant, host) = Default::default();
        Self {
            settings,
            tenant,
            host,
            saved: BTreeMap::new(),
            is_away: false,
            stand_ins: 0,
            seen_over: BTreeSet::new(),
            seconds: 0,
            writes: 0,
            late: Vec::new(),
            seen_started: BTreeSet::new(),
            honour_preconditions,
            backup: Default::default(),
        }
    }

    pub fn back_up(&mut self) {
        self.backup = (self.tenant.pods.clone(), self.tenant.version);
    }

    /// Takes the virtual cluster back to its backup. No watch hears of it, and what the tenant saw since is forgotten.
    pub fn restore(&mut self) {
        (self.tenant.pods, self.tenant.version) = self.backup.clone();
        let uids = |counts: fn(&Object) -> bool| {
            self.backup.0.values().filter(move |pod| counts(pod)).map(|pod| pod.metadata.uid.clone())
        };
        self.seen_started = uids(|pod| pod.status["phase"] != "Pending").collect();
        self.seen_over = uids(is_finished).collect();
    }

    /// Someone starts a syncer under another name, or against an empty namespace or host. It would take every pod
    /// that has started for lost, so it must refuse, even if the tenant has deleted its record of the pairing.
    pub fn start_mispaired(&self, rng: &mut Rng) -> Result<(), String> {
        let started = self.tenant.pods.iter().filter(|(_, pod)| is_placed(pod) && !is_finished(pod));
        let mut survey = Survey {
            cluster_uid: "c1".into(),
            virtual_record: rng.bool().then(|| VirtualRecord::new(&self.settings, "id1")),
            copies: if rng.bool() { Copies::None } else { Copies::Anonymous },
            workloads: started.map(|(key, _)| key.to_string()).collect(),
            ..Survey::default()
        };
        let mut settings = self.settings.clone();
        match rng.u8(..4) {
            0 => settings.cluster = "typo".parse().unwrap(),
            1 => settings.host_namespace = "typo".into(),
            2 => survey.host_record = Some(HostRecord { cluster_uid: "c2".into(), id: None }),
            _ => {}
        }
        match survey.judge(&settings, &Consent::default()) {
            Ok(verdict) if !survey.workloads.is_empty() => {
                Err(format!("a wrong pairing passed as {verdict:?}: {survey:?}"))
            }
            _ => Ok(()),
        }
    }

    pub fn tenant_acts(&mut self, rng: &mut Rng) {
        let key = any_key(rng);
        if self.is_away {
            return;
        } else if !self.tenant.pods.contains_key(&key) {
            let mut spec = json!({"containers": [{"name": "app"}], "restartPolicy": "Never"});
            spec.set("nodeName", rng.bool().then_some("node"));
            let metadata =
                json!({"namespace": "shop", "name": key.name(), "annotations": {WANTED: rng.bool().to_string()}});
            let pod = json!({"metadata": metadata, "spec": spec, "status": {"phase": "Pending"}});
            self.tenant.put(&key, serde_json::from_value(pod).unwrap());
            return;
        }
        let text = rng.u8(..3).to_string();
        match rng.u8(..8) {
            0 => self.tenant.delete(&key, Some(rng.i64(1..40))),
            1 => self.tenant.delete(&key, Some(0)),
            2 => self.tenant.edit(&key, |pod| pod.metadata.labels.clear()),
            3 => self.tenant.edit(&key, |pod| pod.metadata.labels.extend([(text.clone(), text)])),
            4 => self.tenant.edit(&key, |pod| pod.spec["ephemeralContainers"] = json!([{"name": "debug"}])),
            _ => None,
        };
    }

    pub fn host_acts(&mut self, rng: &mut Rng) -> Result<(), String> {
        let key = any_key(rng);
        match (self.host.pods.get(&key).map(|pod| pod.status["phase"] == "Running"), rng.u8(..10)) {
            (None, 0) => {
                let name = self.settings.host_name(Kind::Pod, &key).to_string();
                Some(self.host.put(&key, serde_json::from_value(json!({"metadata": {"name": name}})).unwrap()))
            }
            (Some(_), 0) => self.host.delete(&key, None),
            (Some(_), 1) => self.host.delete(&key, Some(0)),
            (Some(true), 2) => self.host.edit(&key, |pod| pod.status["phase"] = "Succeeded".into()),
            _ => return self.kubelet_steps(&key),
        };
        Ok(())
    }

    /// Foreign pods leave, late deletes land, and the scheduler and kubelet each do their next step.
    pub fn host_catches_up(&mut self, rng: &mut Rng) -> Result<(), String> {
        while !self.late.is_empty() {
            self.deliver_late_delete(rng)?;
        }
        for (key, pod) in self.host.pods.clone() {
            if original_uid(&pod).is_none() {
                self.host.delete(&key, Some(0));
            }
            self.kubelet_steps(&key)?;
        }
        Ok(())
    }

    fn kubelet_steps(&mut self, key: &Key) -> Result<(), String> {
        let Some((pod, uid)) = self.host.pods.get(key).and_then(|pod| Some((pod, original_uid(pod)?))) else {
            return Ok(());
        };
        if pod.metadata.is_deleting() && is_finished(pod) {
            self.host.delete(key, Some(0));
        } else if pod.metadata.is_deleting() {
            self.host.edit(key, |pod| pod.status["phase"] = "Succeeded".into());
        } else if pod.spec["nodeName"].is_null() {
            let is_moved = stands_in(pod) && self.host.version.is_multiple_of(2);
            self.host.edit(key, |pod| bind(pod, if is_moved { "other" } else { "node" }));
        } else if pod.status["phase"] == "Pending" {
            if self.seen_started.contains(uid) && !stands_in(pod) {
                return Err(format!("started {uid} again, after the tenant saw it start"));
            }
            self.host.edit(key, |pod| pod.status["phase"] = "Running".into());
        }
        Ok(())
    }

    /// The syncer's create of a stand-in. The name keeps a second from running beside the first.
    pub fn start_stand_in(&mut self, key: &Key, pod: Object) -> Result<Option<Object>, String> {
        let uid = original_uid(&pod).unwrap_or_default();
        if self.seen_over.contains(uid) {
            return Err(format!("started a stand-in for {uid}, which was over"));
        }
        self.stand_ins += 1;
        Ok((!self.host.pods.contains_key(key)).then(|| self.host.put(key, pod)))
    }

    /// The syncer's status patch.
    pub fn patch_status(&mut self, key: &Key, patch: &Value) -> Option<Object> {
        self.tenant.pods.get(key).filter(|pod| patch["metadata"]["uid"] == pod.metadata.uid)?;
        let pod = self.tenant.edit(key, |pod| {
            let mut changes = patch["status"].clone();
            for condition in changes.remove("conditions").items() {
                let conditions = pod.status["conditions"].list();
                conditions.retain(|old| old["type"] != condition["type"]);
                if condition.get("$patch").is_none() {
                    let fields =
                        condition.entries().filter(|(field, value)| !value.is_null() || field.ends_with("Time"));
                    conditions.push(fields.map(|(field, value)| (field, value.clone())).collect());
                }
            }
            json_patch::merge(&mut pod.status, &changes);
        })?;
        if is_finished(&pod) {
            self.seen_over.insert(pod.metadata.uid.clone());
        }
        if pod.status["phase"] != "Pending" {
            self.seen_started.insert(pod.metadata.uid.clone());
        }
        Some(pod)
    }

    pub fn deliver_late_delete(&mut self, rng: &mut Rng) -> Result<(), String> {
        if !self.late.is_empty() {
            let (on_host, key, deletion) = self.late.swap_remove(rng.usize(..self.late.len()));
            self.delete(on_host, &key, &deletion)?;
        }
        Ok(())
    }

    /// The syncer's delete, checked against what is true at the moment that it lands.
    pub fn delete(&mut self, on_host: bool, key: &Key, deletion: &Deletion) -> Result<Option<Object>, String> {
        let (pod, host) = (self.tenant.pods.get(key), self.host.pods.get(key));
        let target = if on_host { host } else { pod };
        let Some(target) = target.filter(|it| it.metadata.uid == deletion.uid || !self.honour_preconditions) else {
            return Ok(None);
        };
        let pair = pod.zip(host).filter(|(pod, host)| original_uid(host) == Some(&pod.metadata.uid));
        let wrong = match (on_host, pair) {
            (true, _) if original_uid(target).is_none() => Some("a foreign pod"),
            // A stand-in that is not adopted yet may be retired, and a pod that was lost is still lost.
            (true, Some((_, host))) if host.metadata.annotation(STAND_IN).is_some() => None,
            (false, Some((pod, host))) if stands_in(host) && !is_finished(pod) && deletion.grace != Some(0) => None,
            (true, Some((pod, _))) if !pod.metadata.is_deleting() => Some("a live host pod"),

            (false, Some((pod, host))) if !host.metadata.is_deleting() && !pod.metadata.is_deleting() => {
                Some("a live virtual pod")
            }
            (false, _) if is_finished(target) && !target.metadata.is_deleting() => Some("a finished pod's result"),
            (false, _) if deletion.grace == Some(0) && !is_finished(target) => Some("a pod without a terminal phase"),
            _ => None,
        };
        if let Some(wrong) = wrong {
            return Err(format!("deleted {wrong}: {} against {}", json!(pod), json!(host)));
        }
        if on_host && target.metadata.annotation(STAND_IN).is_none() {
            self.seen_over.extend(original_uid(target).map(str::to_owned));
        }
        Ok(if on_host { &mut self.host } else { &mut self.tenant }.delete(key, deletion.grace))
    }

    pub fn check_converged(&self) -> Result<(), String> {
        for key in NAMES.map(|name| Key::new("shop", name)) {
            let (pod, host) = (self.tenant.pods.get(&key), self.host.pods.get(&key));
            let agrees = match (pod, host) {
                (Some(pod), _) if pod.metadata.is_deleting() => false,
                (Some(pod), Some(host)) => {
                    let labels = host.metadata.labels.iter().filter(|(key, _)| !marks::is_reserved(key));
                    original_uid(host) == Some(&pod.metadata.uid)
                        && labels.eq(&pod.metadata.labels)
                        && host.metadata.annotation(STAND_IN).is_none()
                        && pod.spec["ephemeralContainers"].items().len()
                            <= host.spec["ephemeralContainers"].items().len()
                        && pod.status["phase"] == host.status["phase"]
                        && (pod.spec["nodeName"] == host.spec["nodeName"] || (stands_in(host) && is_finished(host)))
                }
                (Some(pod), None) => is_finished(pod),
                (None, host) => host.is_none(),
            };
            let is_due =
                pod.is_some_and(|pod| checkpoint::is_wanted(&pod.metadata) && pod.status["phase"] == "Running");
            if !agrees || is_due != self.saved.contains_key(&key) {
                return Err(format!("the sides differ: {} against {}", json!(pod), json!(host)));
            }
        }
        Ok(())
    }
}

/// What a Binding does.
pub fn bind(pod: &mut Object, node: &str) {
    pod.spec["nodeName"] = node.into();
    pod.status["conditions"] = json!([{"type": "PodScheduled", "status": "True"}]);
}
