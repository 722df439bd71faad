//! The pod, or the ephemeral container, in which the helper gets at a volume.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use translate::json::Json;
use translate::{Object, digest, marks};

use crate::tenant::container as container_of;

pub const HELPER: &str = "/podsyncer-helper";
/// Where the volume is, as a directory or as a device.
pub const PATH: &str = "/volume";
pub const CONTAINER: &str = "volume";
/// The seconds after which a pod ends if no command runs in it.
const PATIENCE: &str = "180";
const NOBODY: u32 = 65534;

/// Who the helper runs as.
#[derive(Clone, Debug, PartialEq)]
pub enum User {
    /// Root, with only those capabilities for files that the baseline Pod Security Standard allows.
    Root,
    /// A user that the restricted standard allows.
    Plain {
        /// The user and the group. If none, those of the release's own pods.
        ids: Option<(u32, u32)>,
        groups: BTreeSet<u32>,
    },
}

impl User {
    pub const RELEASE: Self = Self::Plain {
        ids: None,
        groups: BTreeSet::new(),
    };

    /// The user who comes closest to reading one more file, with this owner.
    pub fn like(&self, (user, group): (u32, u32)) -> Self {
        let (ids, mut groups) = match self.clone() {
            Self::Root => (None, BTreeSet::new()),
            Self::Plain { ids, groups } => (ids, groups),
        };
        groups.insert(group);
        let user = Some(user)
            .filter(|user| *user != 0)
            .or(ids.map(|(user, _)| user));
        Self::Plain {
            ids: Some((user.unwrap_or(NOBODY), group)),
            groups,
        }
    }
}

/// What the helper is to do with which claim.
pub struct Request<'a> {
    /// The syncer's Deployment, whose image holds the helper.
    pub syncer: &'a Value,
    pub claim: &'a Object,
    pub user: &'a User,
    pub writes: bool,
}

impl Request<'_> {
    /// The pod's spec. `placement` is the fields of one that choose its node.
    pub fn pod_spec(&self, placement: &Value, with_limits: bool) -> Value {
        let template = &self.syncer["spec"]["template"]["spec"];
        let mut container = self.container(CONTAINER, &[HELPER, "hold", PATIENCE]);
        // A limit on memory would count the files that are written and not yet on the disk.
        let parts: &[&str] = if with_limits {
            &["requests", "limits"]
        } else {
            &["requests"]
        };
        container["resources"] = container_of(self.syncer, "syncer")["resources"].pick(parts);

        // No fsGroup, by which a kubelet would change the files.
        let mut security = template["securityContext"].pick(&["runAsUser", "runAsGroup"]);
        security.set(
            "seLinuxOptions",
            placement["securityContext"]["seLinuxOptions"].clone(),
        );
        if let User::Plain { ids, groups } = self.user {
            security["supplementalGroups"] = json!(groups);
            if self.writes {
                // Without it, only root may write to most new volumes.
                let own = &template["securityContext"]["fsGroup"];
                security["fsGroup"] = ids.map_or_else(|| own.clone(), |(_, group)| group.into());
            }
        }

        let mut spec = placement.clone();
        let source = json!({"claimName": self.claim.metadata.name, "readOnly": !self.writes});
        spec.entry("volumes")
            .list()
            .push(json!({"name": CONTAINER, "persistentVolumeClaim": source}));
        spec["containers"] = json!([container]);
        spec["securityContext"] = security;
        spec["restartPolicy"] = "Never".into();
        spec["automountServiceAccountToken"] = false.into();
        spec["enableServiceLinks"] = false.into();
        spec["imagePullSecrets"] = template["imagePullSecrets"].clone();
        // The class keeps the pod out of the tenant's quota.
        spec["priorityClassName"] = template["priorityClassName"].clone();
        spec
    }

    /// The spec of a pod with no volume, which succeeds at once if the helper knows these commands.
    pub fn trial_spec(&self, placement: &Value, with_limits: bool) -> Value {
        let mut spec = self.pod_spec(placement, with_limits);
        spec.remove("volumes");
        spec["containers"][0].remove("volumeMounts");
        spec["containers"][0]["command"] = json!([HELPER, "hold", "0"]);
        spec
    }

    /// The annotations that the operator gives the release's pods, such as one that keeps a sidecar
    /// out.
    pub fn annotations(&self) -> Value {
        let all = self.syncer["spec"]["template"]["metadata"]["annotations"].entries();
        all.filter(|(key, _)| !marks::is_reserved(key))
            .map(|(key, value)| (key, value.clone()))
            .collect()
    }

    /// A container for a pod that already has the claim. None can be removed, so it runs on, for
    /// the next backup.
    pub fn ephemeral_container(&self, pod: &Value) -> Value {
        let volume = volume_of(pod, &self.claim.metadata.name).map_or("", Json::name);
        let mut container = self.container(volume, &[HELPER, "hold"]);
        let stem = format!(
            "podsyncer-backup-{}",
            digest::stable(&[&container.to_string()], 4)
        );
        let has_ended = |name: &String| {
            let status = pod["status"]["ephemeralContainerStatuses"].named(name);
            status.is_some_and(|status| status["state"]["terminated"].is_object())
        };
        container["name"] = (0..u32::MAX)
            .map(|number| format!("{stem}-{number}"))
            .find(|it| !has_ended(it))
            .into();
        container
    }

    fn container(&self, volume: &str, command: &[&str]) -> Value {
        let mut security = json!({
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "seccompProfile": {"type": "RuntimeDefault"},
            "runAsNonRoot": *self.user != User::Root,
            "capabilities": {"drop": ["ALL"]},
        });
        let ids = match self.user {
            User::Root => {
                let to_write = [
                    "DAC_OVERRIDE",
                    "CHOWN",
                    "FOWNER",
                    "FSETID",
                    "MKNOD",
                    "SETFCAP",
                ];
                security["capabilities"]["add"] = json!(if self.writes {
                    &to_write[..]
                } else {
                    &to_write[..1]
                });
                Some((0, 0))
            }
            User::Plain { ids, .. } => *ids,
        };
        if let Some((user, group)) = ids {
            security["runAsUser"] = user.into();
            security["runAsGroup"] = group.into();
        }

        let mut container = container_of(self.syncer, "syncer").pick(&["image", "imagePullPolicy"]);
        container["name"] = CONTAINER.into();
        container["command"] = json!(command);
        container["securityContext"] = security;
        container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
        if self.claim.spec["volumeMode"] == "Block" {
            container["volumeDevices"] = json!([{"name": volume, "devicePath": PATH}]);
        } else {
            container["volumeMounts"] =
                json!([{"name": volume, "mountPath": PATH, "readOnly": !self.writes}]);
        }
        container
    }
}

/// The volume by which a pod names a claim.
pub fn volume_of<'a>(pod: &'a Value, claim: &str) -> Option<&'a Value> {
    pod["spec"]["volumes"]
        .elements()
        .find(|volume| volume["persistentVolumeClaim"]["claimName"] == claim)
}

/// The placement beside a pod. Most volumes are attached to one node at a time.
pub fn beside(pod: &Value) -> Value {
    let mut placement = pod["spec"].pick(&["nodeName", "securityContext"]);
    placement["tolerations"] = json!([{"operator": "Exists"}]);
    placement
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::objects::parsed;

    fn syncer() -> Value {
        let container = json!({"name": "syncer", "image": "image:1", "resources": {"limits": {"memory": "1Mi"}}});
        let security = json!({"runAsUser": 9, "fsGroup": 9, "runAsNonRoot": true});
        let spec = json!({"containers": [container], "securityContext": security, "priorityClassName": "exempt"});
        json!({"spec": {"template": {"spec": spec}}})
    }

    #[test]
    fn reading_changes_nothing_and_takes_no_quota_or_token() {
        let claim = parsed(&json!({"metadata": {"name": "data"}}));
        let user = User::RELEASE.like((7, 8));
        let request = Request {
            syncer: &syncer(),
            claim: &claim,
            user: &user,
            writes: false,
        };
        let app = json!({"spec": {"nodeName": "node", "securityContext": {"fsGroup": 5}}});
        let spec = request.pod_spec(&beside(&app), false);
        assert_eq!(
            spec["securityContext"],
            json!({"runAsUser": 9, "supplementalGroups": [8]})
        );
        assert_eq!(
            spec["volumes"][0]["persistentVolumeClaim"],
            json!({"claimName": "data", "readOnly": true})
        );
        assert_eq!(
            spec.pick(&[
                "nodeName",
                "priorityClassName",
                "automountServiceAccountToken"
            ]),
            json!({"nodeName": "node", "priorityClassName": "exempt", "automountServiceAccountToken": false})
        );
    }

    #[test]
    fn block_volume_is_a_device_and_an_ephemeral_container_is_used_again_until_it_ends() {
        let claim = parsed(&json!({"metadata": {"name": "data"}, "spec": {"volumeMode": "Block"}}));
        let request = Request {
            syncer: &syncer(),
            claim: &claim,
            user: &User::Root,
            writes: false,
        };
        let mut pod = json!({"spec": {"volumes": [{"name": "disk", "persistentVolumeClaim": {"claimName": "data"}}]}});
        let first = request.ephemeral_container(&pod);
        assert_eq!(
            first["volumeDevices"],
            json!([{"name": "disk", "devicePath": PATH}])
        );
        for (state, is_same) in [("running", true), ("terminated", false)] {
            pod["status"]["ephemeralContainerStatuses"] =
                json!([{"name": first["name"], "state": {state: {}}}]);
            assert_eq!(request.ephemeral_container(&pod) == first, is_same);
        }
    }

    #[test]
    fn plain_user_gathers_groups_and_never_becomes_root() {
        let plain = |ids, groups: &[u32]| User::Plain {
            ids: Some(ids),
            groups: groups.iter().copied().collect(),
        };
        assert_eq!(User::Root.like((0, 6)), plain((NOBODY, 6), &[6]));
        assert_eq!(
            User::RELEASE.like((7, 8)).like((0, 0)),
            plain((7, 0), &[0, 8])
        );
    }
}
