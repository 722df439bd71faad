//! Remembers which policies need no work, so that a change to one does not translate them all again.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use engine::cache::Record;
use serde_json::Value;
use translate::kinds::network_policy::{Enforced, Network};
use translate::{Key, Meta, Object};

/// A policy and its copy, as the caches have them.
pub type Records = [Arc<Record>; 2];

/// The policies whose copies were right at the last reconcile.
#[derive(Default)]
pub struct Settled {
    /// What they were translated for.
    pub network: Network,
    policies: BTreeMap<Key, Policy>,
}

struct Policy {
    /// A cache makes a new record for each change. A version would prove less, since a restore from
    /// backup uses versions again.
    records: [Weak<Record>; 2],
    /// The spec of its [`Enforced::copy`].
    isolation: Value,
}

impl Settled {
    /// None yet.
    pub fn within(network: Network) -> Self {
        let policies = BTreeMap::new();
        Self { network, policies }
    }

    pub fn note(&mut self, key: &Key, records: &Records, policy: &Enforced) {
        let policy = Policy {
            records: records.each_ref().map(Arc::downgrade),
            isolation: policy.copy.spec.clone(),
        };
        self.policies.insert(key.clone(), policy);
    }

    /// What the host has of a policy, unless it or its copy has changed.
    pub fn take<'a>(
        &mut self,
        key: &Key,
        original: &'a Object,
        records: impl FnOnce() -> Option<Records>,
    ) -> Option<(Enforced<'a>, Records)> {
        let policy = self.policies.remove(key)?;
        let records = records()?;
        let mut pairs = policy.records.iter().zip(&records);
        let is_unchanged = pairs.all(|(then, now)| then.as_ptr() == Arc::as_ptr(now));
        let policy = Enforced {
            original,
            copy: Object::new(Meta::default(), policy.isolation),
            is_current: true,
        };
        is_unchanged.then_some((policy, records))
    }
}
