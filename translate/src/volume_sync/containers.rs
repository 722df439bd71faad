//! The containers that restore a pod's volumes and back them up, as its VolumeSyncs ask.

use serde::Deserialize;
use serde_json::{Value, json};

use super::progress;
use super::progress::Mark;
use crate::config::Level;
use crate::fields::{
    ClaimSource, Container, EmptyDir, Field, Json, Mount, PodSpec, PodStatus, Security, SyncSpec,
};
use crate::pod::facts::CONTAINER_LISTS;
use crate::pod::{account, budget, helper, is_asleep};
use crate::volume_sync::protocol::{self, Orders, Restore};
use crate::volume_sync::schedule::{self, Schedule};
use crate::volume_sync::{self, Direction, Spec, status};
use crate::{Config, Object, Refusal, marks};

const LAST_BACKUP_SECONDS: u16 = 60;
const DEFAULT_GRACE_SECONDS: i64 = 30;
const SEEDED_CLAIM: &str = "afterInitContainer on a claim needs overwrite, or what that container writes would pass for the claim's data";
const UNPROTECTED: &str = "with no passwordSecret and no credentials, whoever can read the store can read a new repository; set passwordSecret";

/// One definition that applies to one pod.
struct SyncedVolume<'a> {
    pod: &'a Object,
    definition: &'a Object,
    spec: Spec,
    mark: Mark,
}

/// Adds the containers to a spec that still has virtual names, and records them in the host pod's
/// metadata.
pub(super) fn inject(
    config: &Config,
    syncs: &[Object],
    pod: &Object,
    copy: &mut Object,
) -> Result<(), Refusal> {
    let metadata = &mut copy.metadata;
    let spec = &mut copy.spec;
    let mut marks = Vec::new();
    for synced in all_synced(syncs, pod)? {
        let image = helper::image(config, "a VolumeSync")?;
        synced
            .inject(config, image, spec)
            .map_err(|cause| volume_sync::refusal(&synced.mark.name, &cause))?;
        marks.push(synced.mark);
    }
    if !marks.is_empty() {
        metadata.annotate(marks::VOLUME_SYNCS, json!(marks).to_string());
        let grace = spec[PodSpec::terminationGracePeriodSeconds]
            .as_i64()
            .unwrap_or(DEFAULT_GRACE_SECONDS);
        spec[PodSpec::terminationGracePeriodSeconds] =
            grace.saturating_add(progress::extra_grace(metadata)).into();
    }
    Ok(())
}

/// Says what the definitions that select a pod miss: its volume, or a secret that would keep its
/// backups private.
pub(super) fn misses<'a>(
    definitions: &'a [Object],
    pod: &'a Object,
) -> impl Iterator<Item = Refusal> + 'a {
    definitions
        .iter()
        .filter(|it| volume_sync::selects(it, &pod.metadata))
        .filter_map(|definition| {
            let name = &definition.metadata.name;
            let spec = &definition.spec;
            if volume(definition, pod).is_none() {
                let cause = format!(
                    "this pod has no volume {}, so nothing is synced",
                    spec[SyncSpec::volume]
                );
                return Some(volume_sync::refusal(name, &cause));
            }
            let has_secret = Spec::deserialize(spec).ok()?.has_secret();
            (!has_secret).then(|| Refusal {
                reason: "VolumeSyncUnprotected",
                ..volume_sync::refusal(name, UNPROTECTED)
            })
        })
}

pub(super) fn applies(definition: &Object, pod: &Object) -> bool {
    volume_sync::selects(definition, &pod.metadata) && volume(definition, pod).is_some()
}

fn volume<'a>(definition: &Object, pod: &'a Object) -> Option<&'a Value> {
    pod.spec[PodSpec::volumes].named(definition.spec[SyncSpec::volume].text())
}

fn all_synced<'a>(
    definitions: &'a [Object],
    pod: &'a Object,
) -> Result<Vec<SyncedVolume<'a>>, Refusal> {
    let mut all_synced: Vec<SyncedVolume> = Vec::new();
    for definition in definitions.iter().filter(|it| applies(it, pod)) {
        let refuse = |cause: String| volume_sync::refusal(&definition.metadata.name, &cause);
        let synced = SyncedVolume::new(definition, pod, all_synced.len()).map_err(refuse)?;
        for SyncedVolume {
            spec: Spec { volume, .. },
            mark,
            ..
        } in &all_synced
        {
            let name = &mark.name;
            if *volume == synced.spec.volume {
                return Err(refuse(format!(
                    "VolumeSync {name} also claims the volume {volume:?}"
                )));
            } else if mark.place() == synced.mark.place() {
                return Err(refuse(format!(
                    "VolumeSync {name} has the same repository for another volume"
                )));
            }
        }
        all_synced.push(synced);
    }
    Ok(all_synced)
}

impl<'a> SyncedVolume<'a> {
    fn new(definition: &'a Object, pod: &'a Object, index: usize) -> Result<Self, String> {
        let name = &definition.metadata.name;
        let spec = Spec::deserialize(&definition.spec).map_err(|error| error.to_string())?;
        let schedule: Schedule = spec
            .schedule
            .as_deref()
            .unwrap_or(schedule::DEFAULT)
            .parse()?;
        let seconds = spec.last_backup_seconds.unwrap_or(LAST_BACKUP_SECONDS);
        let mark = Mark {
            name: name.clone(),
            index,
            repository: spec.location(&pod.metadata)?,
            generated_password: spec
                .password_secret
                .is_none()
                .then(|| format!("volumesync-{name}")),
            poll_seconds: schedule.poll_seconds(),
            grace_seconds: if spec.has(Direction::Backup) {
                seconds
            } else {
                0
            },
        };
        Ok(Self {
            pod,
            definition,
            spec,
            mark,
        })
    }

    fn inject(&self, config: &Config, image: &str, host: &mut Value) -> Result<(), String> {
        let spec = &self.spec;
        let index = self.mark.index;
        let mut at = match &spec.after_init_container {
            None => 0,
            Some(name) => {
                let found = host[PodSpec::initContainers]
                    .elements()
                    .position(|it| it[Container::name] == *name);
                found.ok_or_else(|| format!("the pod has no init container {name:?}"))? + 1
            }
        };
        let password = spec
            .password_secret
            .as_ref()
            .or(self.mark.generated_password.as_ref());
        let secrets = [
            ("password", password, protocol::PASSWORD_DIRECTORY),
            (
                "credentials",
                spec.credentials_secret.as_ref(),
                protocol::CREDENTIALS_DIRECTORY,
            ),
        ];
        let orders = json!(self.orders(config)?).to_string();
        for (direction, command) in [
            (Direction::Restore, "restore"),
            (Direction::Backup, "backup"),
        ] {
            if !spec.has(direction) {
                continue;
            }
            let mut container =
                helper::container(host, image, &self.mark.role(direction), &[command, &orders]);
            self.run_as(config, &mut container[Container::securityContext])?;
            container[Container::resources] = self.resources();
            container.set(
                Container::restartPolicy,
                (direction == Direction::Backup).then_some("Always"),
            );
            let mut data = json!({"name": spec.volume, "mountPath": protocol::DATA, "readOnly": direction == Direction::Backup});
            data.set(Mount::subPath, spec.sub_path.as_str());
            container[Container::volumeMounts].list().push(data);
            // Files, not variables: a Secret that is corrected or rotated then reaches a running
            // container.
            for (role, secret, directory) in secrets {
                let (Some(secret), volume) = (secret, helper::name(&format!("{role}-{index}")))
                else {
                    continue;
                };
                helper::mount(&mut container, &volume, directory);
                helper::add_volume(
                    host,
                    json!({"name": volume, "secret": {"secretName": secret}}),
                )
                .map_err(|it| it.message)?;
            }
            // Sidecars stop in reverse order, so this one outlasts all that start after it.
            helper::insert(host, at, container).map_err(|refusal| refusal.message)?;
            at += 1;
        }
        Ok(())
    }

    fn orders(&self, config: &Config) -> Result<Orders, String> {
        let spec = &self.spec;
        let volume = volume(self.definition, self.pod).unwrap_or(&Value::Null);
        let name = &spec.volume;
        let accounts = &config.service_accounts;
        let source = volume
            .entries()
            .find(|(field, _)| *field != "name")
            .map_or("emptyDir", |(field, _)| field);
        if !matches!(source, "emptyDir" | "ephemeral" | "persistentVolumeClaim") {
            return Err(format!(
                "the volume {name:?} is of type {source}; only an emptyDir or a claim can be synced"
            ));
        }
        if volume[source][ClaimSource::readOnly] == true && spec.has(Direction::Restore) {
            return Err(format!(
                "the volume {name:?} is read-only, so it can't be restored"
            ));
        }
        // A running pod is being translated for its checkpoint, and its stand-in will be no first
        // run.
        let is_running = self.pod.status[PodStatus::phase] == "Running";
        let has_run = status::has_run(self.definition, &self.mark.repository);
        let is_first_run = !is_running && !has_run;
        let is_seeded = spec.after_init_container.is_some() && spec.has(Direction::Restore);
        let restore = match source {
            _ if is_first_run && spec.restore_on_first_run == Some(false) => Restore::Skip,
            _ if spec.overwrite => Restore::Replace,
            "emptyDir" => Restore::Merge,
            "ephemeral" if is_seeded => Restore::Merge,
            _ if is_seeded => return Err(SEEDED_CLAIM.into()),
            _ => Restore::IfEmpty,
        };
        let own_account = (self.pod.metadata.namespace.as_str(), account(self.pod));
        Ok(Orders {
            repository: self.mark.repository.clone(),
            scratch: format!("{}/sync-{}", helper::DIRECTORY, self.mark.index),
            restore,
            generated_password: self.mark.generated_password.is_some(),
            // A pod that wakes from sleep may have run without the definition.
            first_backup: self.mark.backs_up() && !has_run && (!is_running || is_asleep(self.pod)),
            in_memory: volume[source][EmptyDir::medium] == "Memory",
            host_identity: accounts
                .iter()
                .any(|it| (&*it.namespace, &*it.name) == own_account),
            incomplete: spec.restore_incomplete,
            empty: spec.back_up_empty,
            schedule: spec.schedule.as_deref().unwrap_or(schedule::DEFAULT).into(),
            retention: spec.retention.clone(),
        })
    }

    /// Takes on the application's user. If only its image knows who that is, only root can be sure
    /// to serve.
    fn run_as(&self, config: &Config, context: &mut Value) -> Result<(), String> {
        let pod = &self.pod.spec;
        let mut containers = CONTAINER_LISTS
            .iter()
            .rev()
            .flat_map(|list| pod[list].items());
        let application = containers.find(|it| {
            it[Container::volumeMounts]
                .named(&self.spec.volume)
                .is_some()
        });
        let own = &application.unwrap_or(&pod[PodSpec::containers][0])[Container::securityContext];
        let stated = |field: Field| {
            own[field]
                .as_u64()
                .or(pod[PodSpec::securityContext][field].as_u64())
        };

        let user = self.spec.run_as_user.or(stated(Security::runAsUser));
        context[Security::runAsUser] = user.unwrap_or(0).into();
        context.set(
            Security::runAsGroup,
            self.spec.run_as_group.or(stated(Security::runAsGroup)),
        );
        if user.unwrap_or(0) != 0 {
            return Ok(());
        }
        if config.level_in(&self.pod.metadata.namespace) == Level::Restricted {
            return Err("the pod security level is restricted, so restic can't be root; set runAsUser, here or in the pod, to the application's user".into());
        }
        context[Security::runAsNonRoot] = false.into();
        // Without FSETID, a setgid bit is silently dropped from what belongs to another group.
        // https://man7.org/linux/man-pages/man2/chmod.2.html
        context[Security::add] = json!(["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID"]);
        Ok(())
    }

    fn resources(&self) -> Value {
        if self.spec.resources.is_blank() {
            let usual = json!({"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}});
            budget::fit(&self.pod.spec, usual)
        } else {
            self.spec.resources.clone()
        }
    }
}

#[cfg(test)]
mod tests;
