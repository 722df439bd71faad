//! Decides when each test starts. Tests mostly wait, so more are started for as long as the
//! processors have time to spare.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// How many tests wait for their turn or run.
pub const THREADS: usize = 16;
/// This many stories run at once. Their control planes can take all of a small machine, and with
/// more, Leases lapse.
const MOST_STORIES: usize = 5;
/// Below this load, a test starts however busy the machine is.
const LEAST_LOAD: usize = 5;
/// At this load, no test starts however idle the machine is: those that run may all wake at once.
const MOST_LOAD: usize = 12;
/// In between, one test starts after each period in which the processors were idle for
/// [`SPARE_PERCENT`] of the time.
const PERIOD: Duration = Duration::from_secs(1);
const SPARE_PERCENT: u64 = 20;

/// Each kind has a queue of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Runs the chart's control planes on the real node, for minutes. It counts twice in the load.
    Story,
    /// Has the two machines to itself. They cost even when idle, so the next follows at once.
    Machines,
    Plain,
}

#[derive(Default)]
pub struct Schedule(Mutex<State>);

impl Schedule {
    /// Waits until a test may start. Of those that wait, the one with the lowest `rank` goes first.
    pub fn turn(&self, kind: Kind, rank: usize) -> Turn<'_> {
        self.state().waiting.insert((kind, rank));
        loop {
            sleep(Duration::from_millis(50));
            let mut state = self.state();
            let is_next = state.waiting.range((kind, 0)..).next() == Some(&(kind, rank));
            if is_next && state.has_room(kind) {
                state.waiting.remove(&(kind, rank));
                state.running.insert((kind, rank));
                // What was measured so far says nothing about the machine with this test on it.
                state.sample = Sample::take();
                return Turn {
                    schedule: self,
                    test: (kind, rank),
                };
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A test counts as running until this is dropped.
pub struct Turn<'a> {
    schedule: &'a Schedule,
    test: (Kind, usize),
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.schedule.state().running.remove(&self.test);
    }
}

#[derive(Default)]
struct State {
    waiting: BTreeSet<(Kind, usize)>,
    running: BTreeSet<(Kind, usize)>,
    sample: Option<Sample>,
}

impl State {
    fn has_room(&mut self, kind: Kind) -> bool {
        let running = |kind| self.running.iter().filter(|test| test.0 == kind).count();
        let stories = running(Kind::Story);
        let load = self.running.len() + stories;
        match kind {
            Kind::Story => stories < MOST_STORIES,
            Kind::Machines => running(Kind::Machines) == 0,
            Kind::Plain => load < LEAST_LOAD || (load < MOST_LOAD && self.had_time_to_spare()),
        }
    }

    fn had_time_to_spare(&mut self) -> bool {
        let Some(before) = self
            .sample
            .take_if(|sample| sample.taken.elapsed() >= PERIOD)
        else {
            return false;
        };
        self.sample = Sample::take();
        self.sample.as_ref().is_some_and(|now| {
            now.spare.saturating_sub(before.spare) * 100
                > now.total.saturating_sub(before.total) * SPARE_PERCENT
        })
    }
}

/// The processors' time since boot, in ticks.
struct Sample {
    taken: Instant,
    spare: u64,
    total: u64,
}

impl Sample {
    /// The format is in <https://man7.org/linux/man-pages/man5/proc_stat.5.html>.
    fn take() -> Option<Self> {
        let text = std::fs::read_to_string("/proc/stat").ok()?;
        let ticks: Vec<u64> = text
            .split_whitespace()
            .skip(1)
            .map_while(|word| word.parse().ok())
            .take(8)
            .collect();
        let [_user, nice, _system, idle, iowait, ..] = ticks[..] else {
            return None;
        };
        Some(Self {
            taken: Instant::now(),
            spare: nice + idle + iowait,
            total: ticks.iter().sum(),
        })
    }
}
