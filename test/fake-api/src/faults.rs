//! What can go wrong between a client and the server, and the seeded choice of what does.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use fastrand::Rng;
use http::Method;
use http::request::Parts;

use crate::Status;
use crate::state::State;

/// A watch may last for half an hour, and must break while a test is still busy.
const LATEST_BREAK: Duration = Duration::from_secs(60);

/// How unreliable a server is. Each chance is from 0 to 1, and the default is a perfect server.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// The most that a request, or a reply, takes. Most take far less, so they overtake each other.
    pub latency: Duration,
    /// The chance that a request never arrives.
    pub lost_requests: f32,
    /// The chance that a request is carried out, and the client gets no answer or a 500.
    pub lost_replies: f32,
    /// The chance that a request is refused with a 429 or a 500.
    pub refusals: f32,
    /// The chance that a delete fails for its client, and arrives later all the same.
    pub late_deletes: f32,
    /// The most by which such a delete is late.
    pub delete_delay: Duration,
    /// The most by which a watch is behind. Each watch has a lag of its own.
    pub watch_lag: Duration,
    /// The chance that a watch is cut, or goes silent, before its time is up.
    pub broken_watches: f32,
    /// The chance that a list that allows paging comes one object at a time.
    pub short_pages: f32,
}

/// How a connection fails.
#[derive(Clone, Copy)]
pub(crate) enum Loss {
    Reset,
    /// The client hears nothing, and has to give up by itself.
    Silence,
}

/// What becomes of one call.
pub(crate) enum Fate {
    Served,
    RequestLost(Loss),
    ReplyLost(Loss),
    Refused(Status),
    /// It is carried out, and then reported as failed.
    Misreported(Status),
    Late(Duration),
}

/// The luck of one call.
pub(crate) struct Dice {
    faults: Faults,
    rng: Rng,
}

impl Dice {
    /// The seed is the call and its time, so the order of calls within one instant changes nobody's
    /// luck.
    pub fn new(state: &State, request: &Parts) -> Self {
        let mut hasher = DefaultHasher::new();
        (
            state.config.seed,
            state.started.elapsed(),
            &request.method,
            request.uri.path(),
        )
            .hash(&mut hasher);
        Self {
            faults: state.faults,
            rng: Rng::with_seed(hasher.finish()),
        }
    }

    fn happens(&mut self, chance: f32) -> bool {
        self.rng.f32() < chance
    }

    /// Up to `most`, and mostly a small part of it.
    fn delay(&mut self, most: Duration) -> Duration {
        most.mul_f64(self.rng.f64().powi(4))
    }

    fn loss(&mut self) -> Loss {
        if self.happens(0.2) {
            Loss::Silence
        } else {
            Loss::Reset
        }
    }

    pub fn latency(&mut self) -> Duration {
        self.delay(self.faults.latency)
    }

    pub fn fate(&mut self, method: &Method) -> Fate {
        let Faults {
            lost_requests,
            lost_replies,
            refusals,
            late_deletes,
            delete_delay,
            ..
        } = self.faults;
        let timed_out = || Status::internal("etcdserver: request timed out");
        if method == Method::DELETE && self.happens(late_deletes) {
            Fate::Late(delete_delay.mul_f64(self.rng.f64()))
        } else if self.happens(lost_requests) {
            Fate::RequestLost(self.loss())
        } else if self.happens(lost_replies) {
            if self.happens(0.3) {
                Fate::Misreported(timed_out())
            } else {
                Fate::ReplyLost(self.loss())
            }
        } else if self.happens(refusals) {
            Fate::Refused(if self.rng.bool() {
                Status::too_many_requests()
            } else {
                timed_out()
            })
        } else {
            Fate::Served
        }
    }

    pub fn longest_page(&mut self) -> usize {
        if self.happens(self.faults.short_pages) {
            1
        } else {
            usize::MAX
        }
    }

    pub fn watch_lag(&mut self) -> Duration {
        self.delay(self.faults.watch_lag)
    }

    /// When and how a watch that should last for `life` breaks, if it does.
    pub fn watch_break(&mut self, life: Duration) -> Option<(Duration, Loss)> {
        self.happens(self.faults.broken_watches)
            .then(|| (life.min(LATEST_BREAK).mul_f64(self.rng.f64()), self.loss()))
    }
}
