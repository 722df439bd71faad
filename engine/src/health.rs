//! Readiness: the daemon is ready while none of its parts reports a problem.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{info, warn};

use crate::retry;

const STARTING: &str = "starting";
/// How long a part may wait for its first success before that is worth a warning. In a new install,
/// the syncer starts before the virtual API server does.
const START_UP: Duration = Duration::from_secs(180);

/// The problems of all parts.
#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<BTreeMap<String, String>>>);

impl Health {
    /// Registers a part, which is not ready until it says so or is dropped.
    pub fn part(&self, name: impl Into<String>) -> Part {
        let part = Part {
            health: self.clone(),
            name: name.into(),
            starting_since: Mutex::new(Some(Instant::now())),
        };
        self.0.lock().insert(part.name.clone(), STARTING.into());
        part
    }

    /// One line for each part that is not ready.
    pub fn problems(&self) -> Vec<String> {
        self.0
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
            .0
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
            .0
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
            tokio::time::sleep(retry::delay(failures)).await;
        }
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.health.0.lock().remove(&self.name);
    }
}
