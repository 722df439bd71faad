//! What the caches say about a claim: where its data is, and where it would be.

use translate::claim::{self, KeptClaim, volume};
use translate::{HostName, Key, Kind, Meta, Object, marks};

use crate::context::Context;
use crate::tracker::claims::Term;

/// The name that a claim's copy has, unless kept data is involved.
pub fn usual_name(cx: &Context, key: &Key) -> HostName {
    cx.settings.host_name(Kind::PersistentVolumeClaim, key)
}

/// The host claims that have this term.
pub fn find(cx: &Context, term: &Term) -> Vec<Object> {
    cx.tracker.claims.on_host.find(term).iter().filter_map(|name| cx.host.claims.get(name)).collect()
}

/// The host claims of the claims that have, or had, this key.
pub fn filed_under(cx: &Context, key: &Key) -> Vec<Object> {
    let mut found = find(cx, &Term::Original(key.clone()));
    found.retain(|host| original_key(cx, &host.metadata).as_ref() == Some(key));
    // One whose marks were edited away is still known by its name.
    found.extend(cx.host.claims.get(&usual_name(cx, key)).filter(|host| original_key(cx, &host.metadata).is_none()));
    found
}

pub fn original_key(cx: &Context, host: &Meta) -> Option<Key> {
    marks::original_key(&cx.settings, Kind::PersistentVolumeClaim, host)
}

/// A claim's copy.
pub fn copy_of(cx: &Context, claim: &Meta) -> Option<Object> {
    filed_under(cx, &claim.key()).into_iter().find(|host| claim::is_copy_of(&host.metadata, claim))
}

/// The name of the copy of the claim that has this key.
pub fn copy_name(cx: &Context, key: &Key) -> Option<HostName> {
    copy_of(cx, &cx.tenant.claims.record(key)?.metadata()).map(|host| HostName::reported(&host.metadata.name))
}

/// The host claim that a pod may name for this one, if any. It may wait on the host for a claim that is yet to come,
/// but must not find another's data in its place.
pub fn mountable(cx: &Context, key: &Key) -> Option<HostName> {
    if cx.tenant.claims.record(key).is_some_and(|claim| claim.deleting) {
        return None;
    }
    copy_name(cx, key).or_else(|| Some(usual_name(cx, key)).filter(|name| cx.host.claims.version(name).is_none()))
}

/// The virtual volume of a host claim.
pub fn volume_of(cx: &Context, host: &Meta) -> Option<Object> {
    cx.tenant.volumes.get(&Key::new("", &volume::name_on_record(host)?))
}

/// Every kept claim.
pub fn kept(cx: &Context) -> Vec<KeptClaim> {
    let kept = find(cx, &Term::Kept).into_iter().filter(|host| claim::Kept::of(&host.metadata).is_some());
    kept.map(|host| KeptClaim { volume: volume_of(cx, &host.metadata), host }).collect()
}

/// Whether a claim names the volume of one of our host claims.
pub fn names_our_volume(cx: &Context, claim: &Object) -> bool {
    claim.spec["volumeName"].as_str().is_some_and(|name| !find(cx, &Term::Volume(name.into())).is_empty())
}

/// Forgets the deletions under this key that no longer decide anything.
pub fn forget_deletions(cx: &Context, key: &Key) {
    let (deleted, copies, original) = (&cx.tracker.claims.deleted, filed_under(cx, key), cx.tenant.claims.record(key));
    for uid in deleted.find(key) {
        let has_copy = copies.iter().any(|host| host.metadata.annotation(marks::UID) == Some(&uid));
        if !has_copy && original.as_ref().is_none_or(|original| original.uid() != uid) {
            deleted.replace(&uid, Some(key.clone()), None);
        }
    }
}
