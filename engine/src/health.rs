//! Readiness: the daemon is ready while none of its parts reports a problem.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{info, warn};

use crate::retry;
use crate::signal::Signal;

const STARTING: &str = "starting";
/// How long a part may wait for its first success before that is worth a warning. In a new install,
/// the syncer starts before the virtual API server does.
const START_UP: Duration = Duration::from_secs(180);

/// The problems of all parts.
#[derive(Clone, Default)]
pub struct Health {
    problems: Arc<Mutex<BTreeMap<String, String>>>,
    news: Signal,
}

impl Health {
    /// Registers a part, which is not ready until it says so or is dropped.
    pub fn part(&self, name: impl Into<String>) -> Part {
        let part = Part {
            health: self.clone(),
            name: name.into(),
            starting_since: Mutex::new(Some(Instant::now())),
        };
        self.problems
            .lock()
            .insert(part.name.clone(), STARTING.into());
        part
    }

    /// A server may have come up, so each part that backs off tries again now.
    pub fn retry_now(&self) {
        self.news.raise();
    }

    /// One line for each part that is not ready.
    pub fn problems(&self) -> Vec<String> {
        self.problems
            .lock()
            .iter()
            .map(|(part, problem)| format!("{part}: {problem}"))
            .collect()
    }
}

/// One part of the daemon, which reports whether it is ready.
pub struct Part {
    health: Health,
    name: String,
    /// None once it has been ready, or has been warned about.
    starting_since: Mutex<Option<Instant>>,
}

impl Part {
    /// The part works.
    pub fn ready(&self) {
        self.starting_since.lock().take();
        if self
            .health
            .problems
            .lock()
            .remove(&self.name)
            .is_some_and(|problem| problem != STARTING)
        {
            info!(part = self.name, "recovered");
        }
    }

    /// The part does not work. A problem is logged once, however often it is reported.
    pub fn failing(&self, problem: impl Display) {
        let problem = problem.to_string();
        let is_new = self
            .health
            .problems
            .lock()
            .insert(self.name.clone(), problem.clone())
            .as_ref()
            != Some(&problem);
        let mut starting_since = self.starting_since.lock();
        let is_overdue = starting_since
            .take_if(|since| since.elapsed() > START_UP)
            .is_some();
        if is_new && starting_since.is_some() {
            info!(part = self.name, problem, "not ready; retrying");
        } else if is_new || is_overdue {
            warn!(part = self.name, problem, "not ready; retrying");
        }
    }

    /// Tries until `attempt` succeeds, reporting each failure.
    pub async fn retry<T, E: Display, F: Future<Output = Result<T, E>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> T {
        let mut failures = 0;
        loop {
            match attempt().await {
                Ok(value) => {
                    self.ready();
                    return value;
                }
                Err(problem) => self.failing(problem),
            }
            failures += 1;
            self.back_off(retry::delay(failures), &mut failures).await;
        }
    }

    /// Waits before another try. [`Health::retry_now`] ends the wait, and the run of `failures`.
    pub(crate) async fn back_off(&self, pause: Duration, failures: &mut u32) {
        let mut news = self.health.news.subscribe();
        if tokio::time::timeout(pause, news.recv()).await.is_ok() {
            *failures = 0;
        }
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.health.problems.lock().remove(&self.name);
    }
}

#[tokio::test(start_paused = true)]
async fn news_ends_a_long_back_off_and_the_next_ones_are_short() {
    let health = Health::default();
    let began = Instant::now();
    let is_up = || began.elapsed() > Duration::from_millis(100_200);
    let part = health.part("server");
    let connect = part.retry(|| async { is_up().then_some(()).ok_or("refused") });
    let announce = async {
        tokio::time::sleep(Duration::from_secs(100)).await;
        health.retry_now();
    };
    tokio::join!(connect, announce);
    assert!(began.elapsed() < Duration::from_millis(100_500));
}
