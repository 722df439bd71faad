//! Trades a little latency for much CPU, but only while the servers are slow and busy with our calls.
//!
//! Much of what a reply or a watch event costs is waking up for it, with cold processor caches. So when many calls are
//! waiting, the thread pauses before it looks for input, and finds several things to do at once. A network card does
//! the same with its interrupts. With little to do, with servers that answer quickly, or while someone is waiting
//! at a terminal, nothing is delayed.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// With fewer calls in flight, a pause would gather too little.
const BUSY: usize = 4;
/// A pause is this part of the time that a call takes.
const PARTS: u32 = 3;
/// So servers that answer within 15 ms never cause one.
const SHORTEST: Duration = Duration::from_millis(5);
const LONGEST: Duration = Duration::from_millis(40);

#[derive(Default)]
struct Load {
    calls: usize,
    /// How many things are going on that someone is waiting for.
    hurries: usize,
    /// A moving average.
    latency: Duration,
}

/// The load that one daemon puts on its servers.
#[derive(Default)]
pub struct Batching(Mutex<Load>);

impl Batching {
    /// Blocks the thread while input gathers, if that is worth it. A runtime calls it when it has nothing left to run.
    pub fn gather(&self) {
        if let Some(pause) = self.pause() {
            std::thread::sleep(pause);
        }
    }

    /// Counts a call as in flight until the guard is dropped.
    pub(crate) fn call(&self) -> InFlight<'_> {
        self.0.lock().calls += 1;
        InFlight { batching: self, began: Instant::now() }
    }

    /// Rules out any pause until the guard is dropped.
    pub(crate) fn hurry(&self) -> Hurry<'_> {
        self.0.lock().hurries += 1;
        Hurry(self)
    }

    fn pause(&self) -> Option<Duration> {
        let load = self.0.lock();
        Some(load.latency / PARTS).filter(|pause| load.calls >= BUSY && load.hurries == 0 && *pause >= SHORTEST)
    }
}

/// See [`Batching::call`].
pub(crate) struct InFlight<'a> {
    batching: &'a Batching,
    began: Instant,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let mut load = self.batching.0.lock();
        load.calls -= 1;
        // Capped here, so that a call that hung is soon forgotten.
        load.latency = (load.latency * 7 + self.began.elapsed().min(LONGEST * PARTS)) / 8;
    }
}

/// See [`Batching::hurry`].
pub(crate) struct Hurry<'a>(&'a Batching);

impl Drop for Hurry<'_> {
    fn drop(&mut self) {
        self.0.0.lock().hurries -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn pause_is_short_and_only_for_many_slow_calls_and_no_hurry() {
        let batching = Batching::default();
        for (latency, calls, pause) in [(60, 8, Some(20)), (60, 3, None), (15_000, 8, Some(40)), (14, 32, None)] {
            for _ in 0..50 {
                let _call = batching.call();
                tokio::time::advance(Duration::from_millis(latency)).await;
            }
            let _waiting: Vec<_> = (0..calls).map(|_| batching.call()).collect();
            let rounded = batching.pause().map(|pause| (pause + Duration::from_micros(500)).as_millis());
            assert_eq!(rounded, pause, "{calls} calls of {latency} ms");

            let _hurry = batching.hurry();
            assert_eq!(batching.pause(), None);
        }
        assert_eq!(batching.0.lock().calls, 0);
    }
}
