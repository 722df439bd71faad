//! What a cache leaves out for lack of memory.
//!
//! To its readers, that is a watch that lags: they see the version before, or none. A reconcile
//! that is told of none changes nothing on the host until it has read the object live; see
//! [`crate::scope`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use model::{Key, Meta, Refusal, Side, fingerprint, marks};
use tracing::warn;

use super::{Cache, Record, Retention};
use crate::api::ClusterSide;
use crate::memory::{Ceiling, Demand, HEAVY, Memory, Shortage};
use crate::scope;
use crate::wire::Wire;

/// What every cache may hold, however full the others are. The Lease and the like always fit.
const GUARANTEED_BYTES: usize = 512 << 10;
/// A change that adds no more is taken for one of status.
const SMALL_GROWTH: u32 = 4 << 10;
/// How often a cache that has left objects out checks whether it has room for one.
const RECHECK_INTERVAL: Duration = Duration::from_secs(5);

/// One cache's accounts. Objects go by fingerprint, since there may be no room for their names
/// either.
#[derive(Default)]
pub(super) struct Ledger {
    cost: usize,
    left_out: BTreeMap<u64, Seen<Demand>>,
    /// The parsed sizes of the heavy objects, cached or not, by the key of their original.
    heavy: BTreeMap<u64, Seen<u32>>,
    list: u32,
}

struct Seen<T> {
    value: T,
    /// The list during or after which it was last seen.
    list: u32,
}

impl Ledger {
    pub fn begin_list(&mut self) {
        self.list += 1;
    }

    pub fn end_list(&mut self) {
        self.left_out.retain(|_, seen| seen.list == self.list);
        self.heavy.retain(|_, seen| seen.list == self.list);
    }

    pub fn parsed_size(&self, key: &Key) -> usize {
        if self.heavy.is_empty() {
            return 0;
        }
        // A namespace's labels are on each of its pods' copies.
        let keys = [key, &Key::new("", key.namespace())].map(fingerprint);
        keys.iter()
            .filter_map(|key| self.heavy.get(key))
            .map(|seen| seen.value as usize)
            .sum()
    }

    fn note_size<S: ClusterSide>(&mut self, meta: &Meta, parsed: u32) {
        let is_heavy = parsed as usize > HEAVY;
        if !is_heavy && self.heavy.is_empty() {
            return;
        }
        let key = if S::SIDE == Side::Host {
            marks::recorded_key(meta)
        } else {
            None
        };
        let key = fingerprint(&key.unwrap_or_else(|| meta.key()));
        if is_heavy {
            self.heavy.insert(
                key,
                Seen {
                    value: parsed,
                    list: self.list,
                },
            );
        } else {
            self.heavy.remove(&key);
        }
    }
}

fn demand(new: &Record, old: Option<&Record>) -> Demand {
    let held = old.map_or(0, |old| old.size.cost);
    let is_small_change = old.is_some() && new.size.cost <= held.saturating_add(SMALL_GROWTH);
    if is_small_change && new.deleting && old.is_some_and(|old| !old.deleting) {
        // This happens once to an object, and is the way out of a full cache.
        return Demand {
            size: new.size,
            held: new.size.cost,
            ceiling: Ceiling::Reserve,
        };
    }
    let ceiling = if is_small_change || new.deleting {
        Ceiling::Reserve
    } else {
        Ceiling::Usual
    };
    Demand {
        size: new.size,
        held,
        ceiling,
    }
}

/// The record of an object that is yet to be stored, and so may have no version.
fn draft(json: &[u8], retention: Retention, parsed_copies: usize) -> Option<Arc<Record>> {
    let mut wire: Wire = serde_json::from_slice(json).ok()?;
    wire.metadata.resource_version = "0".into();
    Some(Record::pack(wire, retention, parsed_copies).ok()?.0)
}

/// Whether the virtual cluster's caches would take this object in place of the `old` one. Both are
/// JSON. `parsed_copies` is as in its [`super::Watch`].
pub fn check_room(
    memory: &Memory,
    object: &str,
    old: Option<&str>,
    parsed_copies: usize,
) -> Result<(), Shortage> {
    let record = |json: &str| draft(json.as_bytes(), Retention::Whole, parsed_copies);
    let old = old.and_then(record);
    // One that is too large already must still be able to shrink, or to lose its finalizers.
    let grows = |new: &Record| {
        !new.deleting && old.as_ref().is_none_or(|old| new.size.cost > old.size.cost)
    };
    let Some(new) = record(object).filter(|new| grows(new)) else {
        return Ok(());
    };
    memory.check(demand(&new, old.as_deref()))
}

impl<S: ClusterSide> Cache<S> {
    /// Whether it has left out no object, and no version of one.
    pub fn is_complete(&self) -> bool {
        self.ledger.lock().left_out.is_empty()
    }

    /// Decides whether a version that has arrived is stored, and keeps the accounts of those that
    /// are not.
    pub(super) fn admit(
        &self,
        name: &S::Name,
        new: &Record,
        old: Option<&Record>,
        gone: bool,
    ) -> bool {
        let id = self.fingerprint(name);
        let meta = new.metadata();
        let demand = demand(new, old);
        let verdict = if gone { Ok(()) } else { self.check(demand) };
        let mut ledger = self.ledger.lock();
        ledger.note_size::<S>(&meta, if gone { 0 } else { new.size.parsed });
        let Err(shortage) = verdict else {
            ledger.left_out.remove(&id);
            return true;
        };
        if ledger.left_out.is_empty() {
            let cluster = S::SIDE.as_label();
            warn!(cluster, kind = self.resource.plural, first = %name, "leaving objects out of a cache; raise --memory-limit to sync them");
        }
        let seen = Seen {
            value: demand,
            list: ledger.list,
        };
        if ledger.left_out.insert(id, seen).is_none() {
            self.cluster.metrics.error("memory_limit");
            self.objects_left_out.raise();
            if let Some(recorder) = self.recorder.get().filter(|_| S::SIDE == Side::Virtual) {
                let refusal = Refusal::new(
                    "MemoryLimit",
                    format!("this version is not synced: {shortage}"),
                );
                recorder.warn(self.served(), &meta, &refusal);
            }
        }
        false
    }

    fn check(&self, demand: Demand) -> Result<(), Shortage> {
        let is_guaranteed = self.ledger.lock().cost + demand.size.cost as usize <= GUARANTEED_BYTES;
        if is_guaranteed {
            Ok(())
        } else {
            self.cluster.memory.check(demand)
        }
    }

    /// Whether a copy may be made from this JSON. Those with only their metadata cached serve a pod
    /// that has passed this.
    pub(super) fn check_new_copy(&self, json: &[u8]) -> Result<(), Shortage> {
        if S::SIDE == Side::Virtual
            || matches!(self.watch.retention, Retention::Metadata)
            || self.cluster.memory.has_plenty_for(json)
        {
            return Ok(());
        }
        let Some(new) = draft(json, self.watch.retention, self.watch.parsed_copies) else {
            return Ok(());
        };
        self.check(Demand {
            size: new.size,
            held: 0,
            ceiling: Ceiling::NewCopy,
        })
    }

    /// The store has replaced one record with another.
    pub(super) fn account(&self, records: [Option<&Record>; 2]) {
        let [old, new] = records.map(|record| record.map_or(0, |record| record.size.cost as usize));
        let mut ledger = self.ledger.lock();
        ledger.cost = ledger.cost + new - old;
        self.cluster.memory.replace(old, new);
        let [old, new] = records.map(|it| it.map_or(0, |it| it.bytes().try_into().unwrap_or(0)));
        self.cluster.metrics.cache_bytes.add(new - old);
    }

    /// The store has no record under a name that was asked for.
    pub(super) fn note_miss(&self, name: &S::Name) {
        let ledger = self.ledger.lock();
        if !ledger.left_out.is_empty() && ledger.left_out.contains_key(&self.fingerprint(name)) {
            scope::note_missed(self.fingerprint(name));
        }
    }

    /// All records were asked for. Where a controller decides on the whole, it must not on a part.
    pub(super) fn note_scan(&self) {
        if self.watch.parsed_copies > 0 {
            self.ledger
                .lock()
                .left_out
                .keys()
                .next()
                .copied()
                .into_iter()
                .for_each(scope::note_missed);
        }
    }

    /// Resolves when an object that was left out would fit. Only a list can bring it back.
    pub(super) async fn until_room(&self) {
        loop {
            self.objects_left_out.until(|| !self.is_complete()).await;
            tokio::time::sleep(RECHECK_INTERVAL).await;
            let ledger = self.ledger.lock();
            if ledger
                .left_out
                .values()
                .any(|seen| self.cluster.memory.check(seen.value).is_ok())
            {
                return;
            }
        }
    }
}
