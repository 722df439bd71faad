//! Finds or adds a container's lender; see [`translate::debug::lend`]. Every replica does this, for
//! the streams and the admission requests that it serves.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use engine::Error;
use parking_lot::Mutex;
use serde_json::Value;
use tracing::info;
use translate::debug::lend::{Borrower, Identity, Obstacle, Report};
use translate::fields::{ContainerStatus, Json, PodSpec, State, Waiting};
use translate::{HostName, Object, Refusal, pod};

use crate::controllers::pods::copies::PodCopies;

/// The helper's image may have to be pulled.
const PATIENCE: Duration = Duration::from_secs(120);
/// How often the cache is looked at, and a log that is still empty is read.
const POLL: Duration = Duration::from_millis(20);
const MOST_KNOWN: usize = 1024;

/// A lender through which a program did not start.
#[derive(Clone, Copy)]
pub struct Unfit {
    pub pid: u32,
    pub obstacle: Obstacle,
}

pub struct Lenders {
    copies: Arc<PodCopies>,
    /// By the ID of the container that borrows.
    known: Mutex<HashMap<String, Report>>,
}

fn failure(message: impl Into<String>) -> Error {
    Error::blocked(Refusal::HOST, message)
}

impl Lenders {
    pub(in crate::controllers::pods) fn new(copies: &Arc<PodCopies>) -> Arc<Self> {
        Arc::new(Self {
            copies: copies.clone(),
            known: Mutex::default(),
        })
    }

    /// The process of the lender that this container was last seen to have.
    pub fn known(&self, borrower: &Borrower) -> Option<u32> {
        self.known.lock().get(borrower.id())?.pid
    }

    /// The report of a lender that runs as the container's user.
    pub async fn lend(
        &self,
        borrower: &Borrower<'_>,
        unfit: Option<Unfit>,
    ) -> Result<Report, Error> {
        if unfit.is_some() {
            self.known.lock().remove(borrower.id());
        } else if let Some(report) = self.known.lock().get(borrower.id()) {
            return Ok(*report);
        }
        let report = tokio::time::timeout(PATIENCE, self.find(borrower, unfit)).await;
        let report = report.map_err(|_| failure("its helper did not start in time"))??;
        let mut known = self.known.lock();
        if known.len() == MOST_KNOWN {
            known.clear();
        }
        known.insert(borrower.id().into(), report);
        Ok(report)
    }

    /// Goes through the lenders in order. What each reports decides whom the next runs as.
    async fn find(&self, borrower: &Borrower<'_>, unfit: Option<Unfit>) -> Result<Report, Error> {
        let mut identity = borrower.identity();
        for name in borrower.lenders() {
            if matches!(identity, Identity::Known(ids) if ids.uid == 0) && !borrower.may_be_root() {
                return Err(failure("it runs as root, which its security level forbids"));
            }
            let mut added = self.add(borrower, &name, identity).await;
            if identity == Identity::Root && added.as_ref().is_err_and(Error::is_final) {
                // The host's own level may be stricter than the operator's.
                added = self.add(borrower, &name, Identity::Guess).await;
            }
            added?;
            let (report, is_running) = self.report(borrower, &name).await?;
            let Some(report) = report else { continue };
            let unfit = unfit.filter(|it| Some(it.pid) == report.pid);
            identity = match unfit.map(|it| it.obstacle) {
                None if is_running && report.pid.is_some() => return Ok(report),
                Some(Obstacle::Denied) if report.ids.uid != 0 => Identity::OF_ROOT,
                Some(Obstacle::Denied) => {
                    return Err(failure("the container may not read the helper's files"));
                }
                _ => Identity::Known(report.ids),
            };
        }
        Err(failure(
            "its helper has been ended too often; restart the container",
        ))
    }

    fn latest(&self, borrower: &Borrower) -> Result<Arc<Object>, Error> {
        let asked = &borrower.host().metadata;
        let cached = self.copies.cache.shared(&HostName::reported(&asked.name));
        let cached = cached.filter(|it| it.metadata.uid == asked.uid && !it.metadata.is_deleting());
        cached.ok_or_else(|| failure("the pod is being deleted"))
    }

    async fn add(
        &self,
        borrower: &Borrower<'_>,
        name: &str,
        identity: Identity,
    ) -> Result<(), Error> {
        let has_it = |host: &Object| {
            host.spec[PodSpec::ephemeralContainers]
                .named(name)
                .is_some()
        };
        let host = self.latest(borrower)?;
        if has_it(&host) {
            return Ok(());
        }
        let Err(error) = self
            .copies
            .add_helper(&host, borrower.lender(name, identity))
            .await
        else {
            info!(
                host_pod = host.metadata.name,
                container = name,
                "added a container that lends a shell"
            );
            return Ok(());
        };
        // Another session may have been first.
        let now = self
            .copies
            .cache
            .fetch(&HostName::reported(&host.metadata.name))
            .await?;
        now.filter(has_it).map(drop).ok_or(error)
    }

    /// Waits for a lender's report, of which an ended one may have none. Also returns whether it runs.
    async fn report(
        &self,
        borrower: &Borrower<'_>,
        name: &str,
    ) -> Result<(Option<Report>, bool), Error> {
        let pods = &self.copies.cache;
        loop {
            let host = self.latest(borrower)?;
            if pod::has_debug_container(&host, name) {
                // The tenant has taken the name.
                return Ok((None, false));
            }
            let state = &pod::status_of(&host, name)[ContainerStatus::state];
            let is_running = state[State::running].is_object();
            if is_running || state[State::terminated].is_object() {
                let path = pods.path(&HostName::reported(&host.metadata.name), "log");
                let log = pods
                    .cluster
                    .get(&format!("{path}?container={name}&limitBytes=1024"))
                    .await;
                // The log of an ended container may have been removed.
                let log = if is_running {
                    log?
                } else {
                    log.unwrap_or_default()
                };
                let log = String::from_utf8_lossy(&log);
                match log
                    .lines()
                    .next()
                    .map(|line| (serde_json::from_str(line), line))
                {
                    Some((Ok(report), _)) => return Ok((Some(report), is_running)),
                    Some((_, line)) if line.starts_with("podsyncer-helper:") => {
                        return Err(failure(line));
                    }
                    _ if !is_running => return Ok((None, false)),
                    _ => {}
                }
            } else if let Some(reason) = obstacle(state) {
                return Err(failure(format!(
                    "its helper did not start ({reason}); tell the operator"
                )));
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

fn obstacle(state: &Value) -> Option<&str> {
    let reason = state[State::waiting][Waiting::reason].as_str();
    reason.filter(|it| !matches!(*it, "ContainerCreating" | "PodInitializing"))
}
