//! Which job runs next. Synchronous, and told the time, so that it can be simulated.
//!
//! A job never runs twice at once, and holds one place however often it is added. Each priority has a lane for
//! each namespace, and the lanes take turns. No lower priority may take every worker, and a priority's last worker is
//! kept for a lane that has none, so busy namespaces leave room for a debug container and for a quiet namespace.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

/// Every so many turns the lowest priority goes first, so that none starves.
const TURNS_PER_REVERSAL: u64 = 8;

/// The most rounds in one turn: enough for a new pod's four steps and a last look, if the host is that quick.
const ROUNDS: u8 = 5;

/// The fewest workers that still leave one for each priority.
const FEWEST: usize = 4;
/// The least time between two changes to the number of workers, and how long a priority rests after a 429.
const ADJUSTMENT_INTERVAL: Duration = Duration::from_millis(200);

/// Something that can be queued.
pub trait Item: Clone + Ord + Hash {
    /// The namespace whose share it uses.
    fn namespace(&self) -> &str;
}

/// How soon a job should run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Someone is waiting at a terminal: a debug container.
    Interactive,
    /// Status, deletions and other changes to what exists.
    Normal,
    /// New objects, and the first look at each after a start.
    Bulk,
}

impl Priority {
    const ALL: [Self; 3] = [Self::Interactive, Self::Normal, Self::Bulk];

    /// How many of the workers this priority and those below it may have.
    fn share(self, workers: usize) -> usize {
        match self {
            Self::Interactive => workers,
            Self::Normal => (workers * 3 / 4).max(1),
            Self::Bulk => (workers / 2).max(1),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        ["interactive", "normal", "bulk"][self as usize]
    }
}

/// Leave to run a job once. Hand it back to [`Schedule::done`].
#[derive(Debug)]
pub struct Turn<J> {
    /// The job.
    pub job: J,
    /// When the oldest change that it has not dealt with was seen.
    pub since: Instant,
    /// How many turns in a row have failed.
    pub failures: u32,
    /// The highest priority of the changes that it deals with.
    pub priority: Priority,
    /// The priority whose worker it has.
    class: Priority,
    round: u8,
}

/// What a job needs after its turn, if nothing changes meanwhile.
#[derive(Clone, Copy, Debug, Default)]
pub struct Next {
    /// Another turn after this long.
    pub after: Option<Duration>,
    /// Whether the turn failed.
    pub failed: bool,
    /// Whether a server asked us to slow down.
    pub throttled: bool,
    /// Whether someone at a terminal is waiting for the next turn, whatever brought this one about.
    pub interactive: bool,
}

/// A turn that is owed.
#[derive(Clone, Copy)]
struct Wanted {
    priority: Priority,
    since: Instant,
    /// Which of the job's places in the lanes is the valid one.
    place: u64,
}

#[derive(Default)]
struct State {
    wanted: Option<Wanted>,
    timer: Option<(Instant, Priority)>,
    running: bool,
    failures: u32,
}

struct Lane<J> {
    places: VecDeque<(J, u64)>,
    running: usize,
}

struct Class<J> {
    lanes: HashMap<Arc<str>, Lane<J>>,
    /// The namespaces whose lanes hold places, next first.
    ring: VecDeque<Arc<str>>,
    running: usize,
    depth: usize,
    /// A 429 comes back at once, so even a single worker would go on to send hundreds of calls in a second.
    resting_until: Option<Instant>,
}

/// The jobs that wait, run or sleep.
pub struct Schedule<J> {
    states: HashMap<J, State>,
    classes: [Class<J>; 3],
    timers: BTreeSet<(Instant, J)>,
    /// How many jobs may run now: halved by a 429, and regained one at a time up to `most`.
    concurrency: usize,
    most: usize,
    lowered: Option<Instant>,
    raised: Option<Instant>,
    places: u64,
    turns: u64,
}

impl<J: Item> Schedule<J> {
    /// An empty schedule that runs at most `concurrency` jobs at once.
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
            turns: 0,
        }
    }

    /// Asks for a turn. A job that is running gets one more; one that waits is at most promoted.
    /// Returns whether that gave it a place in a lane.
    pub fn add(&mut self, job: J, priority: Priority, now: Instant) -> bool {
        let state = self.states.entry(job.clone()).or_default();
        let since = match state.wanted {
            Some(held) if held.priority <= priority => return false,
            Some(held) => {
                self.classes[held.priority as usize].depth -= 1;
                held.since
            }
            None => now,
        };
        self.places += 1;
        state.wanted = Some(Wanted { priority, since, place: self.places });
        self.classes[priority as usize].depth += 1;
        if !state.running {
            self.classes[priority as usize].line_up(job, self.places);
        }
        !state.running
    }

    /// The next job that may run, if any.
    pub fn pop(&mut self, now: Instant) -> Option<Turn<J>> {
        for class in &mut self.classes {
            class.resting_until.take_if(|until| *until <= now);
        }
        while self.timers.first().is_some_and(|(due, _)| *due <= now) {
            let (_, job) = self.timers.pop_first()?;
            let (_, priority) = self.states.get_mut(&job)?.timer.take()?;
            self.add(job, priority, now);
        }
        let mut order = Priority::ALL;
        if self.turns % TURNS_PER_REVERSAL == TURNS_PER_REVERSAL - 1 {
            order.rotate_left(1 + usize::from(self.turns / TURNS_PER_REVERSAL % 2 == 1));
        }
        let turn = order.into_iter().find_map(|priority| self.pop_from(priority))?;
        self.turns += 1;
        Some(turn)
    }

    /// Lets a job that is getting on have its next turn at once, as another round of this one, a few times in a row.
    /// If that is refused, the turn is [done](Self::done).
    pub fn extend(&mut self, turn: &mut Turn<J>, next: Next, now: Instant) -> bool {
        let may_go_on = next.after == Some(Duration::ZERO) && !next.failed && turn.round < ROUNDS;
        let Some(state) = self.states.get_mut(&turn.job).filter(|_| may_go_on) else { return false };
        // The round will see the changes that have come since the last one began.
        turn.since = now;
        if let Some(wanted) = state.wanted.take() {
            self.classes[wanted.priority as usize].depth -= 1;
            (turn.since, turn.priority) = (wanted.since, turn.priority.min(wanted.priority));
        }
        (state.failures, turn.failures, turn.round) = (0, 0, turn.round + 1);
        true
    }

    /// Ends a turn.
    pub fn done(&mut self, turn: Turn<J>, next: Next, now: Instant) {
        self.adjust(next.throttled, now);
        let Turn { job, priority, class, .. } = turn;
        self.classes[class as usize].finish(job.namespace());
        if next.throttled && class != Priority::Interactive {
            self.classes[class as usize].resting_until = Some(now + ADJUSTMENT_INTERVAL);
        }
        let Some(state) = self.states.get_mut(&job) else { return };
        state.running = false;
        state.failures = if next.failed { state.failures.saturating_add(1) } else { 0 };
        if let Some(Wanted { priority, place, .. }) = state.wanted {
            self.classes[priority as usize].line_up(job, place);
        } else if let Some(after) = next.after {
            state.timer = Some((now + after, if next.interactive { Priority::Interactive } else { priority }));
            self.timers.insert((now + after, job));
        } else {
            self.states.remove(&job);
        }
    }

    /// When the earliest sleeping job wakes, or a rest ends.
    pub fn next_due(&self) -> Option<Instant> {
        let rests = self.classes.iter().filter_map(|class| class.resting_until);
        rests.chain(self.timers.first().map(|(due, _)| *due)).min()
    }

    pub(super) fn depths(&self) -> [(Priority, usize); 3] {
        Priority::ALL.map(|priority| (priority, self.classes[priority as usize].depth))
    }

    fn adjust(&mut self, throttled: bool, now: Instant) {
        let is_past = |change: Option<Instant>| change.is_none_or(|last| now >= last + ADJUSTMENT_INTERVAL);
        // The jobs that were running together are all turned away together, and that counts once.
        if throttled && is_past(self.lowered) {
            (self.concurrency, self.lowered) = ((self.concurrency / 2).max(FEWEST).min(self.most), Some(now));
        } else if !throttled && self.concurrency < self.most && is_past(self.lowered) && is_past(self.raised) {
            (self.concurrency, self.raised) = (self.concurrency + 1, Some(now));
        }
    }

    /// How many more jobs of a priority may start.
    fn room(&self, priority: Priority) -> usize {
        let room = |level: Priority| {
            let running = self.classes[level as usize..].iter().map(|class| class.running).sum();
            level.share(self.concurrency).saturating_sub(running)
        };
        Priority::ALL.into_iter().filter(|level| *level <= priority).map(room).min().unwrap_or_default()
    }

    fn pop_from(&mut self, priority: Priority) -> Option<Turn<J>> {
        let lane_share = match self.room(priority) {
            0 => return None,
            1 => 1,
            _ => (self.concurrency / 4).max(1),
        };
        let class = Some(&mut self.classes[priority as usize]).filter(|class| class.resting_until.is_none())?;
        let is_valid =
            |job: &J, place| self.states.get(job).and_then(|state| state.wanted).is_some_and(|it| it.place == place);
        let job = class.next(lane_share, is_valid)?;

        let state = self.states.get_mut(&job)?;
        let since = state.wanted.take()?.since;
        state.running = true;
        if let Some((due, _)) = state.timer.take() {
            self.timers.remove(&(due, job.clone()));
        }
        Some(Turn { job, since, failures: state.failures, priority, class: priority, round: 1 })
    }
}

impl<J: Item> Class<J> {
    fn line_up(&mut self, job: J, place: u64) {
        let namespace: Arc<str> = job.namespace().into();
        let lane = self.lanes.entry(namespace.clone()).or_insert_with(|| Lane { places: VecDeque::new(), running: 0 });
        if lane.places.is_empty() {
            self.ring.push_back(namespace);
        }
        lane.places.push_back((job, place));
    }

    /// Takes a job from the next lane that is under its `share`, dropping places that a promotion left behind.
    fn next(&mut self, share: usize, is_valid: impl Fn(&J, u64) -> bool) -> Option<J> {
        for _ in 0..self.ring.len() {
            let namespace = self.ring.pop_front()?;
            let lane = self.lanes.get_mut(&namespace)?;
            let mut places = std::iter::from_fn(|| lane.places.pop_front());
            let found = (lane.running < share).then(|| places.find(|(job, place)| is_valid(job, *place))).flatten();
            lane.running += usize::from(found.is_some());
            if !lane.places.is_empty() {
                self.ring.push_back(namespace);
            } else if lane.running == 0 {
                self.lanes.remove(&namespace);
            }
            if let Some((job, _)) = found {
                (self.running, self.depth) = (self.running + 1, self.depth - 1);
                return Some(job);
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
