//! Which key runs next. It is synchronous and is told the time, so it is easy to test.
//!
//! A key never runs twice at once, and holds one place however often it is added. Each priority has
//! a lane for each namespace, and the lanes take turns. The lower priorities have a share of the
//! workers, and a share's last worker is kept for a namespace that has none of it. So busy
//! namespaces leave room for a debug container and for a quiet namespace.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

/// Once in this many starts a lower priority goes first, each in its turn, so that none starves.
const STARTS_PER_REVERSAL: usize = 8;

/// How often in a row one worker may reconcile a key: enough for a new pod's four steps and a last
/// look, if the host is that quick.
const MOST_ROUNDS: u8 = 5;

/// The fewest workers that still leave room for a debug container and for changes.
const FEWEST: usize = 4;
/// The least time between two changes to the number of workers, and how long a priority rests after
/// a 429.
const ADJUSTMENT_INTERVAL: Duration = Duration::from_millis(200);

/// Something that can be queued.
pub trait Namespaced: Clone + Ord + Hash {
    /// The namespace whose share it uses.
    fn namespace(&self) -> &str;
}

/// How soon a key should run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Someone is waiting at a terminal: a debug container.
    Interactive,
    /// An object that is being deleted, or is gone.
    Deletion,
    /// Status and other changes to what exists.
    Normal,
    /// The steps between a new object's copy and its first status, such as a pod's binding.
    Starting,
    /// New objects, and the first look at each after a start.
    Bulk,
}

impl Priority {
    pub(super) const ALL: [Self; 5] = [
        Self::Interactive,
        Self::Deletion,
        Self::Normal,
        Self::Starting,
        Self::Bulk,
    ];

    /// How many of the workers this priority and those below it may have.
    fn share(self, workers: usize) -> usize {
        match self {
            Self::Interactive => workers,
            Self::Deletion | Self::Normal => (workers * 3 / 4).max(1),
            Self::Starting | Self::Bulk => (workers / 2).max(1),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        ["interactive", "deletion", "normal", "starting", "bulk"][self as usize]
    }
}

/// A key that a worker has taken. Hand it back to [`Schedule::done`].
#[derive(Debug)]
pub struct WorkItem<K> {
    /// The key.
    pub key: K,
    /// When the oldest change that it has not dealt with was seen.
    pub since: Instant,
    /// How many reconciles in a row have failed.
    pub failures: u32,
    /// The highest priority of the changes that it deals with.
    pub priority: Priority,
    /// The priority whose worker it has.
    class: Priority,
    round: u8,
}

/// What a reconcile means for its key's run of failures. Of its steps' endings, the greatest
/// counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    /// The run is over.
    #[default]
    Succeeded,
    /// It put its work off, so the run goes on from where it was.
    Deferred,
    /// The run is longer by one.
    Failed,
}

/// What a key needs after a reconcile, if nothing changes meanwhile.
#[derive(Clone, Copy, Debug, Default)]
pub struct Action {
    /// Another reconcile after this long.
    pub requeue_after: Option<Duration>,
    /// How the reconcile ended.
    pub ending: Ending,
    /// Whether a server asked us to slow down.
    pub throttled: bool,
    /// Whether someone at a terminal is waiting for the next reconcile, whatever brought this one
    /// about.
    pub interactive: bool,
}

/// A reconcile that is due.
#[derive(Clone, Copy)]
struct Pending {
    priority: Priority,
    since: Instant,
    /// Which of the key's places in the lanes is the valid one.
    place: u64,
}

#[derive(Default)]
struct State {
    pending: Option<Pending>,
    timer: Option<(Instant, Priority)>,
    running: bool,
    failures: u32,
}

struct Lane<K> {
    places: VecDeque<(K, u64)>,
    running: usize,
}

struct Class<K> {
    lanes: HashMap<Arc<str>, Lane<K>>,
    /// The namespaces whose lanes hold places, next first.
    ring: VecDeque<Arc<str>>,
    running: usize,
    depth: usize,
    /// A 429 comes back at once, so even a single worker would go on to send hundreds of calls in a
    /// second.
    resting_until: Option<Instant>,
}

/// The keys that wait, run or sleep.
pub struct Schedule<K> {
    states: HashMap<K, State>,
    classes: [Class<K>; Priority::ALL.len()],
    timers: BTreeSet<(Instant, K)>,
    /// How many keys may run now: halved by a 429, and regained one at a time up to `most`.
    concurrency: usize,
    most: usize,
    lowered: Option<Instant>,
    raised: Option<Instant>,
    places: u64,
    starts: usize,
}

impl<K: Namespaced> Schedule<K> {
    /// An empty schedule that runs at most `concurrency` keys at once.
    pub fn new(concurrency: usize) -> Self {
        let classes = Priority::ALL.map(|_| Class {
            lanes: HashMap::new(),
            ring: VecDeque::new(),
            running: 0,
            depth: 0,
            resting_until: None,
        });
        Self {
            states: HashMap::new(),
            classes,
            timers: BTreeSet::new(),
            concurrency,
            most: concurrency,
            lowered: None,
            raised: None,
            places: 0,
            starts: 0,
        }
    }

    /// Asks for a reconcile. A key that is running gets one more; one that waits is at most
    /// promoted. Returns whether that gave it a place in a lane.
    pub fn add(&mut self, key: K, priority: Priority, now: Instant) -> bool {
        let state = self.states.entry(key.clone()).or_default();
        let since = match state.pending {
            Some(held) if held.priority <= priority => return false,
            Some(held) => {
                self.classes[held.priority as usize].depth -= 1;
                held.since
            }
            None => now,
        };
        self.places += 1;
        state.pending = Some(Pending {
            priority,
            since,
            place: self.places,
        });
        self.classes[priority as usize].depth += 1;
        if !state.running {
            self.classes[priority as usize].line_up(key, self.places);
        }
        !state.running
    }

    /// The next key that may run, if any.
    pub fn pop(&mut self, now: Instant) -> Option<WorkItem<K>> {
        for class in &mut self.classes {
            class.resting_until.take_if(|until| *until <= now);
        }
        while self.timers.first().is_some_and(|(due, _)| *due <= now) {
            let (_, key) = self.timers.pop_first()?;
            let (_, priority) = self.states.get_mut(&key)?.timer.take()?;
            self.add(key, priority, now);
        }
        let mut order = Priority::ALL;
        if self.starts % STARTS_PER_REVERSAL == STARTS_PER_REVERSAL - 1 {
            let lower = Priority::ALL.len() - 1;
            order.rotate_left(1 + self.starts / STARTS_PER_REVERSAL % lower);
        }
        let item = order
            .into_iter()
            .find_map(|priority| self.pop_from(priority))?;
        self.starts = self.starts.wrapping_add(1);
        Some(item)
    }

    /// Lets a worker reconcile its key again at once if the key asks for that, a few times in a
    /// row. If that is refused, the item is [done](Self::done).
    pub fn extend(&mut self, item: &mut WorkItem<K>, action: Action, now: Instant) -> bool {
        let may_go_on = action.requeue_after == Some(Duration::ZERO)
            && action.ending != Ending::Failed
            && item.round < MOST_ROUNDS;
        let Some(state) = self.states.get_mut(&item.key).filter(|_| may_go_on) else {
            return false;
        };
        // The round will see the changes that have come since the last one began.
        item.since = now;
        if let Some(pending) = state.pending.take() {
            self.classes[pending.priority as usize].depth -= 1;
            item.since = pending.since;
            item.priority = item.priority.min(pending.priority);
        }
        state.failures = 0;
        item.failures = 0;
        item.round += 1;
        true
    }

    /// Ends a work item.
    pub fn done(&mut self, item: WorkItem<K>, action: Action, now: Instant) {
        self.adjust(action.throttled, now);
        let WorkItem {
            key,
            priority,
            class,
            ..
        } = item;
        self.classes[class as usize].finish(key.namespace());
        if action.throttled && class != Priority::Interactive {
            self.classes[class as usize].resting_until = Some(now + ADJUSTMENT_INTERVAL);
        }
        let Some(state) = self.states.get_mut(&key) else {
            return;
        };
        state.running = false;
        state.failures = match action.ending {
            Ending::Succeeded => 0,
            Ending::Deferred => state.failures,
            Ending::Failed => state.failures.saturating_add(1),
        };
        if let Some(Pending {
            priority, place, ..
        }) = state.pending
        {
            self.classes[priority as usize].line_up(key, place);
        } else if let Some(after) = action.requeue_after {
            state.timer = Some((
                now + after,
                if action.interactive {
                    Priority::Interactive
                } else {
                    priority
                },
            ));
            self.timers.insert((now + after, key));
        } else {
            self.states.remove(&key);
        }
    }

    /// When the earliest sleeping key wakes, or a rest ends.
    pub fn next_due(&self) -> Option<Instant> {
        let rests = self.classes.iter().filter_map(|class| class.resting_until);
        rests.chain(self.timers.first().map(|(due, _)| *due)).min()
    }

    pub(super) fn depths(&self) -> [(Priority, usize); Priority::ALL.len()] {
        Priority::ALL.map(|priority| (priority, self.classes[priority as usize].depth))
    }

    fn adjust(&mut self, throttled: bool, now: Instant) {
        let is_past =
            |change: Option<Instant>| change.is_none_or(|last| now >= last + ADJUSTMENT_INTERVAL);
        // The keys that were running together are all throttled together, and that counts once.
        if throttled && is_past(self.lowered) {
            self.concurrency = (self.concurrency / 2).max(FEWEST).min(self.most);
            self.lowered = Some(now);
        } else if !throttled
            && self.concurrency < self.most
            && is_past(self.lowered)
            && is_past(self.raised)
        {
            self.concurrency += 1;
            self.raised = Some(now);
        }
    }

    /// How many more keys of a priority may start.
    fn room(&self, priority: Priority) -> usize {
        let room = |level: Priority| {
            let running = self.classes[level as usize..]
                .iter()
                .map(|class| class.running)
                .sum();
            level.share(self.concurrency).saturating_sub(running)
        };
        Priority::ALL
            .into_iter()
            .filter(|level| *level <= priority)
            .map(room)
            .min()
            .unwrap_or_default()
    }

    fn pop_from(&mut self, priority: Priority) -> Option<WorkItem<K>> {
        let room = self.room(priority);
        if room == 0 || self.classes[priority as usize].resting_until.is_some() {
            return None;
        }
        let (higher, rest) = self.classes.split_at_mut(priority as usize);
        let (class, lower) = rest.split_first_mut()?;
        // The other priority with the same share.
        let partner = match priority {
            Priority::Interactive => None,
            Priority::Deletion | Priority::Starting => lower.first(),
            Priority::Normal | Priority::Bulk => higher.last(),
        };
        // Each new pod brings several more steps. Made at full speed, new pods would outrun those.
        let is_behind = |namespace: &str| {
            let mut ahead = higher.iter().skip(Priority::Deletion as usize);
            priority >= Priority::Starting && ahead.any(|class| class.is_waiting(namespace))
        };
        let share = |namespace: &str| match room {
            1 => usize::from(!partner.is_some_and(|class| class.is_running(namespace))),
            _ if is_behind(namespace) => 1,
            _ => (self.concurrency / 4).max(1),
        };
        let is_valid = |key: &K, place| {
            self.states
                .get(key)
                .and_then(|state| state.pending)
                .is_some_and(|it| it.place == place)
        };
        let key = class.next(share, is_valid)?;

        let state = self.states.get_mut(&key)?;
        let since = state.pending.take()?.since;
        state.running = true;
        if let Some((due, _)) = state.timer.take() {
            self.timers.remove(&(due, key.clone()));
        }
        Some(WorkItem {
            key,
            since,
            failures: state.failures,
            priority,
            class: priority,
            round: 1,
        })
    }
}

impl<K: Namespaced> Class<K> {
    fn line_up(&mut self, key: K, place: u64) {
        let namespace: Arc<str> = key.namespace().into();
        let lane = self.lanes.entry(namespace.clone()).or_insert_with(|| Lane {
            places: VecDeque::new(),
            running: 0,
        });
        if lane.places.is_empty() {
            self.ring.push_back(namespace);
        }
        lane.places.push_back((key, place));
    }

    fn is_running(&self, namespace: &str) -> bool {
        self.lanes
            .get(namespace)
            .is_some_and(|lane| lane.running > 0)
    }

    fn is_waiting(&self, namespace: &str) -> bool {
        self.lanes
            .get(namespace)
            .is_some_and(|lane| !lane.places.is_empty())
    }

    /// Takes a key from the next lane that is under its `share`, dropping places that a promotion
    /// left behind.
    fn next(
        &mut self,
        share: impl Fn(&str) -> usize,
        is_valid: impl Fn(&K, u64) -> bool,
    ) -> Option<K> {
        for _ in 0..self.ring.len() {
            let namespace = self.ring.pop_front()?;
            let lane = self.lanes.get_mut(&namespace)?;
            let mut places = std::iter::from_fn(|| lane.places.pop_front());
            let found = (lane.running < share(&namespace))
                .then(|| places.find(|(key, place)| is_valid(key, *place)))
                .flatten();
            lane.running += usize::from(found.is_some());
            if !lane.places.is_empty() {
                self.ring.push_back(namespace);
            } else if lane.running == 0 {
                self.lanes.remove(&namespace);
            }
            if let Some((key, _)) = found {
                self.running += 1;
                self.depth -= 1;
                return Some(key);
            }
        }
        None
    }

    fn finish(&mut self, namespace: &str) {
        self.running -= 1;
        if let Some(lane) = self.lanes.get_mut(namespace) {
            lane.running -= 1;
            if lane.running == 0 && lane.places.is_empty() {
                self.lanes.remove(namespace);
            }
        }
    }
}
