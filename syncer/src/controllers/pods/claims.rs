//! Which host claims a pod mounts.
//!
//! The host's scheduler can't see that a virtual claim is being deleted. So a new pod that names
//! one is held back, and a host pod that is not scheduled yet is withdrawn.

use engine::Error;
use translate::fields::{Json, PodSpec};
use translate::pod::references;
use translate::{HostName, Object, Refusal};

use crate::controllers::ClaimIndex;

/// A generic ephemeral volume must use the claim that was made for this very pod.
pub fn check_ephemeral_claim(index: &ClaimIndex, pod: &Object, name: &str) -> Result<(), Error> {
    let claim = index.originals.record(&pod.metadata.key().sibling(name));
    let claim = claim
        .ok_or(Error::Waiting(
            "the claim of an ephemeral volume does not exist yet",
        ))?
        .metadata();
    if claim
        .owner_references
        .iter()
        .any(|owner| owner.uid == pod.metadata.uid)
    {
        return Ok(());
    }
    Err(Error::blocked(
        Refusal::NAME_TAKEN,
        format!("the claim {name:?} was not created for this pod"),
    ))
}

/// Gives a new host pod the names that its claims' copies really have.
pub fn point_at_claims(index: &ClaimIndex, pod: &Object, wanted: &mut Object) -> Result<(), Error> {
    for (volume, claim) in references::claim_volumes(pod) {
        let key = pod.metadata.key().sibling(&claim);
        // An operator's patch may have chosen another.
        if references::mounted_claim(wanted, volume) == Some(index.copies.name_of(&key).as_str()) {
            let name = index
                .mountable(&key)
                .ok_or(Error::Waiting("a claim has just changed"))?;
            references::mount_claim(wanted, volume, name.as_str());
        }
    }
    Ok(())
}

/// Whether the host pod is not scheduled yet, and names a claim that is being deleted or is no
/// longer the pod's.
pub fn has_stale_claim(index: &ClaimIndex, pod: &Object, host: &Object) -> bool {
    if !host.spec[PodSpec::nodeName].is_blank() {
        return false;
    }
    references::claim_volumes(pod).any(|(volume, claim)| {
        let key = pod.metadata.key().sibling(&claim);
        let is_ours = |name: &HostName| {
            *name == index.copies.name_of(&key)
                || index
                    .filed_under(&key)
                    .iter()
                    .any(|it| it.metadata.name == name.as_str())
        };
        let mounted = references::mounted_claim(host, volume)
            .map(HostName::reported)
            .filter(is_ours);
        mounted.is_some() && mounted != index.mountable(&key)
    })
}
