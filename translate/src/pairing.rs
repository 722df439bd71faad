//! Whether a syncer may start: is this the virtual cluster, the name and the host namespace that
//! belong together?
//!
//! With any one of them wrong, every object on one side looks as if it had been deleted on the
//! other. So each side has a record of the pairing, and both records are part of the stored format.
//! The tenant can delete or forge its side's. That can keep its own syncer from starting, but never
//! gets it another tenant's host objects.

use serde_json::{Value, json};

use crate::fields::{ConfigData, Json};
use crate::{Config, HostName, Key, Object, Tenancy, digest, marks};

/// The keys of the host record's data.
const CLUSTER_UID: &str = "virtual-cluster-uid";
const ID: &str = "pairing";

/// The host's record, a ConfigMap.
#[derive(Clone, Debug, PartialEq)]
pub struct HostRecord {
    /// The UID of the virtual cluster's `kube-system` namespace.
    pub cluster_uid: String,
    /// A random value that both records hold. It tells two hosts apart. A record may lack it, as it
    /// does during a [`RollCall`].
    pub id: Option<String>,
}

impl HostRecord {
    /// The ConfigMap's name.
    pub fn name(config: &Config) -> HostName {
        HostName::own(&config.cluster, "identity")
    }

    /// Reads the ConfigMap.
    pub fn read(config_map: &Object) -> Self {
        let data = config_map.field(ConfigData::data);
        Self {
            cluster_uid: data[CLUSTER_UID].text().into(),
            id: data[ID].as_str().map(str::to_owned),
        }
    }

    /// The ConfigMap, which also serves as a merge patch.
    pub fn object(&self, config: &Config) -> Value {
        json!({"metadata": marks::own(config, &Self::name(config)), "data": {CLUSTER_UID: self.cluster_uid, ID: self.id}})
    }
}

/// How a command finds out whether any syncer runs: it takes the id out of the host's record, and
/// waits for it to return. Every replica puts it back, leader or not. That needs no Lease, no clock
/// and no write while nobody asks.
pub struct RollCall {
    /// Empty if the record has none.
    id: String,
}

impl RollCall {
    /// A call on this ConfigMap. It takes over one that was cut off.
    pub fn new(config_map: &Object) -> Self {
        let id = HostRecord::read(config_map)
            .id
            .or_else(|| Some(Self::open_in(config_map)?.id));
        Self {
            id: id.unwrap_or_default(),
        }
    }

    /// The call that waits for an answer. The ConfigMap's metadata is enough.
    pub fn open_in(config_map: &Object) -> Option<Self> {
        Some(Self {
            id: config_map.metadata.annotation(marks::ROLL_CALL)?.into(),
        })
    }

    /// The merge patch that opens it.
    pub fn question(&self) -> Value {
        json!({"metadata": {"annotations": {marks::ROLL_CALL: self.id}}, "data": {ID: null}})
    }

    /// The merge patch that closes it.
    pub fn answer(&self) -> Value {
        let id = (!self.id.is_empty()).then_some(&self.id);
        json!({"metadata": {"annotations": {marks::ROLL_CALL: null}}, "data": {ID: id}})
    }

    /// Whether somebody has answered. A leader that merely repairs the record has, too.
    pub fn is_answered(config_map: &Object) -> bool {
        Self::open_in(config_map).is_none() || HostRecord::read(config_map).id.is_some()
    }
}

/// The virtual cluster's record. It is a Lease, which every release's ClusterRole may write, and it
/// never expires.
#[derive(Clone, Debug, PartialEq)]
pub struct VirtualRecord {
    /// The virtual cluster's name.
    pub name: String,
    /// The host namespace.
    pub host_namespace: String,
    /// See [`HostRecord::id`].
    pub id: String,
}

impl VirtualRecord {
    /// The Lease's namespace and name.
    pub fn key() -> Key {
        Key::new("kube-system", "podsyncer-pairing")
    }

    /// The record of a pairing with this configuration.
    pub fn new(config: &Config, id: &str) -> Self {
        Self {
            name: config.cluster.to_string(),
            host_namespace: config.host_namespace.clone(),
            id: id.into(),
        }
    }

    /// Reads the Lease. One that has lost a part records nothing.
    pub fn read(lease: &Object) -> Option<Self> {
        let part = |key| lease.metadata.annotation(key).map(str::to_owned);
        Some(Self {
            name: part(marks::CLUSTER)?,
            host_namespace: part(marks::HOST_NAMESPACE)?,
            id: part(marks::PAIRING)?,
        })
    }

    /// The Lease, which also serves as a merge patch.
    pub fn object(&self) -> Value {
        let annotations = json!({marks::CLUSTER: self.name, marks::HOST_NAMESPACE: self.host_namespace, marks::PAIRING: self.id});
        json!({"metadata": {"name": Self::key().name(), "annotations": annotations}})
    }
}

/// What the host namespace holds under this name. Where the host's record is missing, this is used
/// instead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Copies {
    /// Nothing.
    #[default]
    None,
    /// A syncer has run here, but nothing shows for which virtual cluster.
    Anonymous,
    /// Pods or claims of this virtual cluster.
    OfThisCluster,
    /// Pods, and none of them has its original in this virtual cluster.
    OfAnotherCluster,
}

/// What was read from both sides, the virtual one first.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// The UID of the virtual cluster's `kube-system` namespace.
    pub cluster_uid: String,
    /// Whether both kubeconfigs lead to one cluster.
    pub is_host: bool,
    /// The virtual cluster's record.
    pub virtual_record: Option<VirtualRecord>,
    /// The host's record.
    pub host_record: Option<HostRecord>,
    /// What else the host has. It is read only if a record is missing.
    pub copies: Copies,
    /// A few of the virtual cluster's started pods and bound claims, such as `pod shop/web`.
    /// Likewise.
    pub workloads: Vec<String>,
    /// Whether pods have started, and none of the host's is a copy of one. Likewise.
    pub pods_run_elsewhere: bool,
}

/// The operator's confirmation that a difference is intended.
#[derive(Clone, Debug, Default)]
pub struct Consent {
    /// The value of `--restored-cluster`.
    pub restored_cluster: Option<String>,
    /// The value of `--new-pairing`.
    pub new_pairing: Option<String>,
}

/// Why a start may go ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing is on record, and nothing can be lost.
    First,
    /// It is the pairing from before.
    Same,
    /// The operator accepted a restored copy of the virtual cluster.
    Restored,
    /// The operator asked for a new pairing.
    New,
}

/// Why a start must not go ahead.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{difference}, so nothing was changed; {advice}")]
pub struct Mismatch {
    /// What differs.
    pub difference: String,
    /// What to check, and how to go on deliberately.
    pub advice: String,
}

impl Mismatch {
    /// The host's objects belong to the virtual cluster `recorded`, and not to `found`.
    pub fn other_cluster(recorded: &str, found: &str) -> Self {
        Self {
            difference: format!(
                "the host's objects belong to the virtual cluster {recorded}, but the virtual kubeconfig leads to {found}"
            ),
            advice: format!(
                "check --virtual-kubeconfig and --name, or if that cluster is a restored copy, pass --restored-cluster={found}"
            ),
        }
    }
}

impl Findings {
    /// Decides whether a syncer with this configuration may start.
    pub fn judge(&self, config: &Config, consent: &Consent) -> Result<Verdict, Mismatch> {
        if self.is_host {
            let difference = "the virtual kubeconfig leads to the host cluster itself".into();
            return Err(Mismatch {
                difference,
                advice: "check --virtual-kubeconfig and --host-kubeconfig".into(),
            });
        }
        let code = self.code(config);
        let refuse_unless_asked = |difference: String, check: &str| {
            let advice = format!(
                "check {check}, or to pair them all the same, pass --new-pairing={code}: pods that podsyncer ran \
                 elsewhere are then deleted, and claims wait for their data"
            );
            let is_asked = consent.new_pairing.as_ref() == Some(&code);
            if is_asked {
                Ok(Verdict::New)
            } else {
                Err(Mismatch { difference, advice })
            }
        };
        let moved = self
            .moved(config)
            .map(|(difference, check)| refuse_unless_asked(difference, check))
            .transpose()?;
        if let Some(recorded) = self.other_cluster() {
            let is_accepted = consent.restored_cluster.as_ref() == Some(&self.cluster_uid);
            // The flag may be left over from a restore that was for another host.
            let is_other_host = self.host_record.is_some()
                && self
                    .virtual_record
                    .as_ref()
                    .is_some_and(|it| !self.is_host_of(it));
            if !is_accepted {
                return Err(Mismatch::other_cluster(recorded, &self.cluster_uid));
            } else if is_other_host {
                let difference = "the restored virtual cluster is paired with another host".into();
                refuse_unless_asked(difference, "--host-kubeconfig")?;
            }
            return Ok(Verdict::Restored);
        }
        match (moved, &self.virtual_record) {
            (Some(verdict), _) => Ok(verdict),
            (None, Some(record)) if !self.is_host_of(record) => {
                let difference = format!(
                    "the virtual cluster is paired with the namespace {} of another host, or that namespace has been emptied",
                    config.host_namespace
                );
                refuse_unless_asked(difference, "--host-kubeconfig")
            }
            (None, Some(_)) => Ok(Verdict::Same),
            // An earlier mistake or pairing may have left both behind.
            _ if (self.host_record.is_some() || self.copies == Copies::OfThisCluster)
                && !self.pods_run_elsewhere =>
            {
                Ok(Verdict::Same)
            }
            _ if self.workloads.is_empty() => Ok(Verdict::First),
            _ => {
                let workloads = self.workloads.join(", ");
                let Tenancy {
                    cluster,
                    host_namespace,
                } = &config.tenancy;
                let difference = format!(
                    "the virtual cluster has started pods or bound claims ({workloads}) that podsyncer did not make \
                     under the name {cluster} in the host namespace {host_namespace}"
                );
                refuse_unless_asked(difference, "both kubeconfigs, --name and --host-namespace")
            }
        }
    }

    /// The id that the pairing has, if it has one yet. A new pairing never takes the old host's.
    pub fn id(&self, verdict: Verdict) -> Option<&str> {
        let inherited = self
            .virtual_record
            .as_ref()
            .filter(|_| verdict == Verdict::Same)
            .map(|record| &*record.id);
        self.host_record
            .as_ref()
            .and_then(|record| record.id.as_deref())
            .or(inherited)
    }

    /// The value for `--new-pairing`. It covers the record that it replaces, so one that is left in
    /// a configuration file does not excuse a later mistake.
    fn code(&self, config: &Config) -> String {
        let replaced = self.virtual_record.as_ref().map_or("", |record| &record.id);
        let parts = [
            &self.cluster_uid,
            config.cluster.as_str(),
            &config.host_namespace,
            replaced,
        ];
        // With a letter in front, YAML never reads it as a number.
        format!("p{}", digest::stable(&parts, 5))
    }

    /// How the name or the host namespace differs from the virtual record, and the flag to check.
    fn moved(&self, config: &Config) -> Option<(String, &'static str)> {
        let VirtualRecord {
            name,
            host_namespace,
            ..
        } = self.virtual_record.as_ref()?;
        let check = match (
            *name == config.cluster.as_str(),
            *host_namespace == config.host_namespace,
        ) {
            (true, true) => return None,
            (false, true) => "--name",
            (true, false) => "--host-namespace",
            (false, false) => "--virtual-kubeconfig, --name and --host-namespace",
        };
        let difference = format!(
            "the virtual cluster is paired under the name {name:?} with the host namespace {host_namespace:?}, not under \
             \"{}\" with {:?}",
            config.cluster, config.host_namespace
        );
        Some((difference, check))
    }

    /// The virtual cluster that the host's objects belong to, if it is another.
    fn other_cluster(&self) -> Option<&str> {
        match &self.host_record {
            Some(record) => {
                Some(&*record.cluster_uid).filter(|recorded| *recorded != self.cluster_uid)
            }
            None => (self.copies == Copies::OfAnotherCluster).then_some("whose record was deleted"),
        }
    }

    fn is_host_of(&self, record: &VirtualRecord) -> bool {
        match (&self.host_record, self.copies) {
            (Some(host), _) => host.id.as_ref().is_none_or(|id| *id == record.id),
            (None, Copies::OfThisCluster) => true,
            (None, Copies::Anonymous) => self.workloads.is_empty(),
            (None, _) => false,
        }
    }
}

#[cfg(test)]
mod tests;
