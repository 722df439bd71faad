//! Finds objects by something other than their name, without looking at the others.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::marker::PhantomData;

use model::fingerprint;
use parking_lot::Mutex;

/// The names `N` that are filed under each term `T`.
pub struct Index<T, N> {
    /// Terms are kept as fingerprints. No entry's name is `None`: that only marks where a term's
    /// names begin.
    entries: Mutex<BTreeSet<(u64, Option<N>)>>,
    terms: PhantomData<fn(T)>,
}

impl<T, N> Default for Index<T, N> {
    fn default() -> Self {
        Self {
            entries: Mutex::default(),
            terms: PhantomData,
        }
    }
}

impl<T: Hash, N: Clone + Ord> Index<T, N> {
    /// Moves a name from some terms to others.
    pub fn replace(
        &self,
        name: &N,
        old: impl IntoIterator<Item = T>,
        new: impl IntoIterator<Item = T>,
    ) {
        let mut entries = self.entries.lock();
        let entry = |term: T| (fingerprint(&term), Some(name.clone()));
        for term in old {
            entries.remove(&entry(term));
        }
        entries.extend(new.into_iter().map(entry));
    }

    /// The names under a term. Two terms may share a fingerprint, so check the objects where that
    /// would matter.
    pub fn find(&self, term: &T) -> Vec<N> {
        let entries = self.entries.lock();
        let wanted = fingerprint(term);
        let found = entries
            .range((wanted, None)..)
            .take_while(|(term, _)| *term == wanted);
        found.filter_map(|(_, name)| name.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn name_is_found_under_its_present_terms_only() {
        let index = Index::default();
        index.replace(&1, [], ["a", "b"]);
        index.replace(&2, [], ["b"]);
        index.replace(&1, ["a", "b"], ["b", "c"]);
        assert_eq!(
            ["a", "b", "c"].map(|term| index.find(&term)),
            [vec![], vec![1, 2], vec![1]]
        );

        index.replace(&1, ["b", "c"], []);
        index.replace(&2, ["b"], []);
        assert!(index.entries.lock().is_empty());
    }
}
