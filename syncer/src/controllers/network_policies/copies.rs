//! Keeps the copy of each of the tenant's policies.

use std::collections::BTreeMap;
use std::sync::Arc;

use engine::cache::Record;
use engine::mirror::Copier;
use engine::{Error, Reconcile};
use futures_util::future::join_all;
use model::descriptor::CopyStep;
use translate::kinds::network_policy::{self, DESCRIPTOR, Enforced, HostPolicy, Network};
use translate::resources::NETWORK_POLICY;
use translate::{Config, HostName, Key, Object, marks, metadata};

use super::NetworkPolicies;
use super::settled::{Records, Settled};

/// How many policies are written side by side.
const AT_ONCE: usize = 8;

/// The tenant's policies as they were when a reconcile began.
pub type Known = BTreeMap<Key, (Arc<Record>, Object)>;

/// What the host has of one of them.
pub struct Followed<'a> {
    pub policy: Enforced<'a>,
    /// Whether that isolates the pods that it should.
    pub is_isolating: bool,
    /// Nothing is to be done until one of these changes.
    pub settled: Option<Records>,
}

impl<'a> Followed<'a> {
    fn isolating(policy: Enforced<'a>, settled: Option<Records>) -> Self {
        Self {
            policy,
            is_isolating: true,
            settled,
        }
    }
}

/// One reconcile, with the network as it was when it began.
pub struct Rewriter<'a> {
    pub config: &'a Config,
    pub network: &'a Network,
}

impl Copier for Rewriter<'_> {
    fn copy(&self, original: &Object, found: Option<&Object>) -> Result<Option<Object>, Error> {
        let is_own =
            |copy: &&Object| marks::is_copy_of(self.config, &copy.metadata, &original.metadata.uid);
        let wanted = network_policy::translate(self.config, self.network, original).object;
        // A refused policy keeps the copy that it has. If it has none, it gets one that only
        // isolates its pods.
        let would_change = |copy: &Object| DESCRIPTOR.as_sent(copy).spec != wanted.spec;
        if found.filter(is_own).is_some_and(would_change) {
            network_policy::check(self.config, original)?;
        }
        Ok(Some(wanted))
    }

    fn permitted(&self, original: &Object, copy: Object) -> Option<Object> {
        let wanted = network_policy::translate(self.config, self.network, original).object;
        let is_current = DESCRIPTOR
            .fields
            .iter()
            .all(|field| translate::json::same(copy.at(field), wanted.at(field)));
        (is_current || !network_policy::forbids(self.config, original, &copy))
            .then(|| metadata::without_denied(self.config, copy))
    }
}

impl NetworkPolicies {
    /// Keeps the copies of the tenant's policies, but for those that were `settled` and still are.
    pub(super) async fn follow_all<'a>(
        &self,
        run: &Reconcile,
        rewriter: &Rewriter<'_>,
        known: &'a Known,
        mut settled: Settled,
    ) -> BTreeMap<&'a Key, Followed<'a>> {
        let mut all = BTreeMap::new();
        let mut changed = Vec::new();
        for (key, (record, original)) in known {
            match settled.take(key, original, || self.records(key, record)) {
                Some((policy, records)) => {
                    all.insert(key, Followed::isolating(policy, Some(records)));
                }
                None => changed.push((key, record, original)),
            }
        }
        // While a copy that the cache has left out is being fetched, the reconcile may write nothing.
        let at_once = if self.copies.is_complete() {
            AT_ONCE
        } else {
            1
        };
        for batch in changed.chunks(at_once) {
            let writes = batch
                .iter()
                .map(|(_, record, original)| self.follow(run, rewriter, record, original));
            let followed = join_all(writes).await;
            all.extend(batch.iter().map(|(key, ..)| *key).zip(followed));
        }
        all
    }

    fn records(&self, key: &Key, original: &Arc<Record>) -> Option<Records> {
        let copy = self.copies.find(&self.copies.name_of(key))?;
        Some([original.clone(), copy])
    }

    /// Keeps the copy of one of them.
    async fn follow<'a>(
        &self,
        run: &Reconcile,
        rewriter: &Rewriter<'_>,
        record: &Arc<Record>,
        original: &'a Object,
    ) -> Followed<'a> {
        let key = original.metadata.key();
        let HostPolicy {
            object: wanted,
            warnings,
            ..
        } = network_policy::translate(&self.config, rewriter.network, original);
        let enforced = |copy: &Object, is_current| Enforced {
            original,
            copy: network_policy::closed(copy),
            is_current,
        };
        let Err(error) = self
            .copies
            .follow(run, &key, &self.originals, rewriter)
            .await
        else {
            for warning in &warnings {
                self.recorder
                    .warn(NETWORK_POLICY, &original.metadata, warning);
            }
            let is_settled = |[_, copy]: &Records| {
                let step = DESCRIPTOR.plan(&self.config, Some(&wanted), Some(&copy.open()));
                matches!(step, CopyStep::Settled)
            };
            let records = self.records(&key, record).filter(is_settled);
            return Followed::isolating(enforced(&wanted, true), records);
        };
        self.failed(run, &error);
        let (policy, is_isolating) = match self
            .fetch_or_close(run, &self.copies.name_of(&key), &wanted)
            .await
        {
            // A pod that no copy on the host selects is still open, whatever a refused change says.
            Ok(copy) if marks::is_copy_of(&self.config, &copy.metadata, &original.metadata.uid) => {
                let copy = DESCRIPTOR.as_sent(&copy);
                let is_alike = network_policy::isolate_alike(&copy, &wanted);
                (enforced(&copy, copy.spec == wanted.spec), is_alike)
            }
            Ok(_) => (enforced(&wanted, false), false),
            Err(error) => {
                self.failed(run, &error);
                (enforced(&wanted, false), false)
            }
        };
        Followed {
            policy,
            is_isolating,
            settled: None,
        }
    }

    async fn fetch_or_close(
        &self,
        run: &Reconcile,
        name: &HostName,
        wanted: &Object,
    ) -> Result<Object, Error> {
        match self.copies.fetch(name).await? {
            Some(found) => Ok(found),
            None => {
                self.copies
                    .apply(run, name, &network_policy::closed(wanted), None)
                    .await
            }
        }
    }
}
