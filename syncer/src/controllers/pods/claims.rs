//! Which host claims a pod mounts.

use engine::Error;
use translate::fields::{Json, PodSpec};
use translate::pod::references;
use translate::{HostName, Object, Refusal};

use super::pair::Pair;

impl Pair<'_> {
    /// A generic ephemeral volume must use the claim that was made for this very pod.
    pub(super) fn check_ephemeral_claim(&self, pod: &Object, name: &str) -> Result<(), Error> {
        let claim = self.deps.claims.index.originals.record(&self.key.sibling(name));
        let claim = claim.ok_or(Error::Waiting("the claim of an ephemeral volume does not exist yet"))?.metadata();
        if claim.owner_references.iter().any(|owner| owner.uid == pod.metadata.uid) {
            return Ok(());
        }
        Err(Error::blocked(Refusal::NAME_TAKEN, format!("the claim {name:?} was not created for this pod")))
    }

    /// Gives a new host pod the names that its claims' copies really have.
    pub(super) fn point_at_claims(&self, pod: &Object, wanted: &mut Object) -> Result<(), Error> {
        let index = &self.deps.claims.index;
        for (volume, claim) in references::claim_volumes(pod) {
            let key = self.key.sibling(&claim);
            // An operator's patch may have chosen another.
            if references::mounted_claim(wanted, volume) == Some(index.copies.name_of(&key).as_str()) {
                let name = index.mountable(&key).ok_or(Error::Waiting("a claim has just changed"))?;
                references::mount_claim(wanted, volume, name.as_str());
            }
        }
        Ok(())
    }

    /// Whether the host pod is not scheduled yet, and names a claim that is being deleted or is no longer the pod's.
    pub(super) fn has_stale_claim(&self) -> bool {
        let (index, pods) = (&self.deps.claims.index, self.pod.as_deref().zip(self.host.as_deref()));
        let Some((pod, host)) = pods.filter(|(_, host)| host.spec[PodSpec::nodeName].is_blank()) else { return false };
        references::claim_volumes(pod).any(|(volume, claim)| {
            let key = self.key.sibling(&claim);
            let is_ours = |name: &HostName| {
                *name == index.copies.name_of(&key)
                    || index.filed_under(&key).iter().any(|it| it.metadata.name == name.as_str())
            };
            let mounted = references::mounted_claim(host, volume).map(HostName::reported).filter(is_ours);
            mounted.is_some() && mounted != index.mountable(&key)
        })
    }
}
