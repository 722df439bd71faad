//! Shares out the process's memory, so that nothing a tenant stores can exhaust it.
//!
//! The caches of the virtual cluster get a quarter of the limit, and those of the host a little
//! more, since a copy is larger than its original. The rest is for the program, for lists, and for
//! the objects that are being worked on.

mod size;

use std::sync::OnceLock;

use model::Side;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

pub(crate) use self::size::{Size, parsed_size};

/// Objects that cost more get only half of a side's share, so that they can't crowd out ordinary
/// ones.
const LARGE_COST: usize = 32 << 10;
/// Objects that take more when parsed count against the memory for work in progress.
pub(crate) const HEAVY: usize = 128 << 10;
/// However low the limit, the largest Secret can be read.
const LEAST_WORK_BYTES: usize = 4 << 20;
/// How many large requests are read and reviewed at once.
const LARGE_REQUESTS: usize = 4;

/// Why there is no room for an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Shortage {
    /// It would not fit even alone.
    #[error(
        "the object is too large for podsyncer's memory; make it smaller, or ask the operator to raise the syncer's \
         memory limit"
    )]
    TooLarge,
    /// The share for large objects is used up.
    #[error(
        "podsyncer's memory has no room for more large objects; delete or shrink those with long annotations or specs, \
         or ask the operator to raise the syncer's memory limit"
    )]
    LargeObjects,
    /// The whole share is.
    #[error(
        "podsyncer's memory has no room for more objects; delete some, such as finished pods, or ask the operator to \
         raise the syncer's memory limit"
    )]
    Objects,
    /// A cache has left out something that a reconcile asked for.
    #[error(
        "podsyncer's memory has no room for this object or one that it refers to, so the host's copy stays as it is; \
         delete large objects, or ask the operator to raise the syncer's memory limit"
    )]
    Unknown,
}

/// How much of a share a demand may fill, in eighths.
#[derive(Clone, Copy)]
pub(crate) enum Ceiling {
    /// A copy is made only while the cache is sure to take it.
    NewCopy = 7,
    Usual = 8,
    /// A full cache must still take changes of status, and the deletions that empty it.
    Reserve = 9,
}

/// What a cache asks for.
#[derive(Clone, Copy)]
pub(crate) struct Demand {
    pub size: Size,
    /// The cost of the version that it replaces.
    pub held: u32,
    pub ceiling: Ceiling,
}

/// What one side's caches hold.
#[derive(Clone, Copy, Default)]
struct Pool {
    all: usize,
    large: usize,
}

impl Pool {
    fn replaced(self, old: usize, new: usize) -> Self {
        let if_large = |cost| if cost > LARGE_COST { cost } else { 0 };
        Self {
            all: (self.all + new).saturating_sub(old),
            large: (self.large + if_large(new)).saturating_sub(if_large(old)),
        }
    }
}

struct Limit {
    /// What this side's caches may hold.
    share: usize,
    /// The parsed size of the heavy objects that may be reconciled at once. A reconcile holds about
    /// six copies of each.
    work_bytes: usize,
    /// A permit for each KiB of that.
    work: Semaphore,
    large_requests: Semaphore,
}

/// The memory for one side's objects. It has no limit until it is given one.
pub struct Memory {
    side: Side,
    limit: OnceLock<Limit>,
    pool: Mutex<Pool>,
}

impl Memory {
    pub(crate) fn new(side: Side) -> Self {
        Self {
            side,
            limit: OnceLock::new(),
            pool: Mutex::default(),
        }
    }

    /// Takes this side's share of the limit of the whole process, if there is one.
    pub fn limit_to(&self, bytes: Option<u64>) {
        let Some(bytes) = bytes.and_then(|bytes| usize::try_from(bytes).ok()) else {
            return;
        };
        let work_bytes = LEAST_WORK_BYTES.max(bytes / 32);
        self.limit.get_or_init(|| Limit {
            share: bytes / 16 * if self.side == Side::Host { 5 } else { 4 },
            work_bytes,
            work: Semaphore::new(work_bytes >> 10),
            large_requests: Semaphore::new(LARGE_REQUESTS),
        });
    }

    /// The most that one object may take when parsed.
    pub(crate) fn largest_object(&self) -> usize {
        self.limit
            .get()
            .map_or(usize::MAX, |limit| limit.work_bytes)
    }

    /// Whether this JSON is safe to parse, given that it holds so many objects.
    pub fn can_parse(&self, json: &[u8], objects: usize) -> bool {
        let most = self.largest_object().saturating_mul(objects);
        json.len() < most / size::MOST_GROWTH || parsed_size(json) <= most
    }

    /// Whether an object of this much JSON surely fits, which saves measuring it.
    pub fn has_plenty_for(&self, json: &[u8]) -> bool {
        let pool = *self.pool.lock();
        let is_roomy = |limit: &Limit| pool.all < limit.share / 2 && pool.large < limit.share / 4;
        self.limit
            .get()
            .is_none_or(|limit| json.len() < LARGE_COST && is_roomy(limit))
    }

    pub(crate) fn check(
        &self,
        Demand {
            size,
            held,
            ceiling,
        }: Demand,
    ) -> Result<(), Shortage> {
        let Some(limit) = self.limit.get() else {
            return Ok(());
        };
        let most = limit.share / 8 * ceiling as usize;
        let pool = self.pool.lock().replaced(held as usize, size.cost as usize);
        if size.parsed as usize > limit.work_bytes {
            Err(Shortage::TooLarge)
        } else if size.cost <= held {
            Ok(())
        } else if size.cost as usize > LARGE_COST && pool.large > most / 2 {
            Err(Shortage::LargeObjects)
        } else if pool.all > most {
            Err(Shortage::Objects)
        } else {
            Ok(())
        }
    }

    /// A cache has replaced an object of one cost with one of another.
    pub(crate) fn replace(&self, old: usize, new: usize) {
        let mut pool = self.pool.lock();
        *pool = pool.replaced(old, new);
    }

    /// Waits until objects of this parsed size can be worked on. The caller must hold no lock.
    pub(crate) async fn reserve_work(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        let limit = self.limit.get().filter(|_| bytes > HEAVY)?;
        limit
            .work
            .acquire_many((bytes.min(limit.work_bytes) >> 10).try_into().ok()?)
            .await
            .ok()
    }

    /// Waits until a request with a body of this length, if that is known, can be read.
    pub async fn reserve_request(&self, length: Option<u64>) -> Option<SemaphorePermit<'_>> {
        let is_large = length.is_none_or(|length| length > HEAVY as u64 / 2);
        self.limit
            .get()
            .filter(|_| is_large)?
            .large_requests
            .acquire()
            .await
            .ok()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn memory() -> Memory {
        let memory = Memory::new(Side::Virtual);
        memory.limit_to(Some(256 << 20));
        memory
    }

    /// How many more objects of this cost fit, and why the next does not.
    fn fill(memory: &Memory, cost: u32, ceiling: Ceiling) -> (usize, Shortage) {
        let mut count = 0;
        loop {
            match memory.check(Demand {
                size: Size { cost, parsed: cost },
                held: 0,
                ceiling,
            }) {
                Ok(()) => memory.replace(0, cost as usize),
                Err(shortage) => return (count, shortage),
            }
            count += 1;
        }
    }

    #[test]
    fn large_objects_leave_room_for_small_ones_and_those_for_deletions() {
        let memory = memory();
        assert_eq!(
            fill(&memory, 9 << 20, Ceiling::Usual),
            (0, Shortage::TooLarge)
        );
        assert_eq!(
            fill(&memory, 1 << 20, Ceiling::Usual),
            (32, Shortage::LargeObjects)
        );
        assert_eq!(
            fill(&memory, 2 << 10, Ceiling::Usual),
            (16_384, Shortage::Objects)
        );
        assert_eq!(
            fill(&memory, 2 << 10, Ceiling::Reserve),
            (4096, Shortage::Objects)
        );

        memory.replace(1 << 20, 0);
        assert_eq!(fill(&memory, 2 << 10, Ceiling::Reserve).0, 512);
    }

    #[tokio::test(start_paused = true)]
    async fn heavy_work_waits_its_turn_and_light_work_does_not() {
        let memory = memory();
        let starts = async |bytes| {
            tokio::time::timeout(Duration::from_secs(1), memory.reserve_work(bytes))
                .await
                .is_ok()
        };
        let all = memory.reserve_work(usize::MAX).await;
        assert_eq!(
            [starts(HEAVY).await, starts(HEAVY + 1).await],
            [true, false]
        );
        drop(all);
        assert!(starts(HEAVY + 1).await);
    }
}
