//! What the caches say about a claim: where its data is, and where it would be. A host claim's name
//! need not follow from its original's, since kept data can pass to another claim.

use std::sync::Arc;

use engine::cache::{Cache, Record, Source, Watch};
use engine::mirror::Mirror;
use engine::{Builder, Host, Index, Shared, Virtual};
use translate::claim::{self, Kept, KeptClaim, volume};
use translate::fields::ClaimSpec;
use translate::resources::{CLAIM, VOLUME};
use translate::{Config, HostName, Key, Meta, Object, marks};

/// Something by which a host claim is found.
#[derive(Hash)]
enum Lookup {
    /// The key of its original, present or past.
    Original(Key),
    /// The name of its virtual volume.
    Volume(String),
    /// It is on record as kept.
    Kept,
}

pub struct ClaimIndex {
    pub config: Arc<Config>,
    pub originals: Arc<Cache<Virtual>>,
    pub copies: Arc<Mirror<Host>>,
    pub volumes: Arc<Mirror<Virtual>>,
    by_lookup: Index<Lookup, HostName>,
    /// The UIDs of the claims under each key that were seen to be deleted, for as long as their
    /// copies remain.
    deleted: Index<Key, String>,
}

impl ClaimIndex {
    pub fn share(builder: &mut Builder, config: &Arc<Config>) -> Shared<Self> {
        let this = builder.share(|builder| Self {
            config: config.clone(),
            originals: builder.watch(Watch::all(CLAIM)),
            copies: Mirror::new(builder, &claim::DESCRIPTOR, Watch::ours(CLAIM)),
            volumes: Mirror::new(builder, &volume::DESCRIPTOR, Watch::ours(VOLUME)),
            by_lookup: Index::default(),
            deleted: Index::default(),
        });
        this.on(&this.originals, |this, change| {
            // A claim that a list lacks may never have been deleted, and a restore may undo a
            // deletion that we saw.
            let is_deleted = change.new.deleting || (change.gone && change.source == Source::Watch);
            let key = Some(change.name.clone());
            this.deleted.replace(
                &change.new.uid().to_owned(),
                key.clone(),
                key.filter(|_| is_deleted),
            );
        });
        this.on(&this.copies, |this, change| {
            let [old, new] = change
                .records()
                .map(|host| host.map(|host| this.lookups(host)).unwrap_or_default());
            this.by_lookup.replace(&change.name, old, new);
        });
        this
    }

    fn lookups(&self, host: &Record) -> Vec<Lookup> {
        let host = host.metadata();
        let Some(key) = self.original_key(&host) else {
            return Vec::new();
        };
        let more = [
            volume::name_on_record(&host).map(Lookup::Volume),
            Kept::of(&host).map(|_| Lookup::Kept),
        ];
        more.into_iter()
            .flatten()
            .chain([Lookup::Original(key)])
            .collect()
    }

    fn find(&self, lookup: &Lookup) -> Vec<Object> {
        self.by_lookup
            .find(lookup)
            .iter()
            .filter_map(|name| self.copies.get(name))
            .collect()
    }

    /// The host claims of the claims that have, or had, this key.
    pub fn filed_under(&self, key: &Key) -> Vec<Object> {
        let mut found = self.find(&Lookup::Original(key.clone()));
        found.retain(|host| self.original_key(&host.metadata).as_ref() == Some(key));
        // One whose marks were edited away is still known by its name.
        found.extend(
            self.copies
                .get(&self.copies.name_of(key))
                .filter(|host| self.original_key(&host.metadata).is_none()),
        );
        found
    }

    pub fn original_key(&self, host: &Meta) -> Option<Key> {
        marks::original_key(&self.config, CLAIM, host)
    }

    /// A claim's copy.
    pub fn copy_of(&self, claim: &Meta) -> Option<Object> {
        self.filed_under(&claim.key())
            .into_iter()
            .find(|host| marks::is_copy_of(&self.config, &host.metadata, &claim.uid))
    }

    /// The name of the copy of the claim that has this key.
    pub fn copy_name(&self, key: &Key) -> Option<HostName> {
        self.copy_of(&self.originals.record(key)?.metadata())
            .map(|host| HostName::reported(&host.metadata.name))
    }

    /// The host claim that a pod may name for this one, if any. It may wait on the host for a claim
    /// that is yet to come, but must not find another's data in its place.
    pub fn mountable(&self, key: &Key) -> Option<HostName> {
        if self
            .originals
            .record(key)
            .is_some_and(|claim| claim.deleting)
        {
            return None;
        }
        self.copy_name(key).or_else(|| {
            Some(self.copies.name_of(key)).filter(|name| self.copies.version(name).is_none())
        })
    }

    /// The virtual volume of a host claim.
    pub fn volume_of(&self, host: &Meta) -> Option<Object> {
        self.volumes
            .get(&Key::new("", &volume::name_on_record(host)?))
    }

    /// The host claim of a virtual volume.
    pub fn behind(&self, volume: &str) -> Option<Object> {
        self.find(&Lookup::Volume(volume.into())).pop()
    }

    /// Every kept claim.
    pub fn kept(&self) -> Vec<KeptClaim> {
        let kept = self
            .find(&Lookup::Kept)
            .into_iter()
            .filter(|host| Kept::of(&host.metadata).is_some());
        kept.map(|host| KeptClaim {
            volume: self.volume_of(&host.metadata),
            host,
        })
        .collect()
    }

    /// Whether a claim names the volume of one of our host claims.
    pub fn names_our_volume(&self, claim: &Object) -> bool {
        claim.spec[ClaimSpec::volumeName]
            .as_str()
            .is_some_and(|name| self.behind(name).is_some())
    }

    /// Whether we saw the deletion of the claim, under this key, of which this is the copy.
    pub fn saw_deletion(&self, key: &Key, host: &Meta) -> bool {
        self.deleted
            .find(key)
            .iter()
            .any(|uid| marks::original_uid(host) == Some(uid))
    }

    /// Forgets the deletions under this key that no longer decide anything.
    pub fn forget_deletions(&self, key: &Key) {
        let copies = self.filed_under(key);
        let original = self.originals.record(key);
        for uid in self.deleted.find(key) {
            let has_copy = copies
                .iter()
                .any(|host| marks::is_copy_of(&self.config, &host.metadata, &uid));
            if !has_copy
                && original
                    .as_ref()
                    .is_none_or(|original| original.uid() != uid)
            {
                self.deleted.replace(&uid, Some(key.clone()), None);
            }
        }
    }
}
