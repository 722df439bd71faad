//! The records of one activity. They are held back until its user is known, or is past waiting for.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use engine::clock;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::info;
use translate::debug::session;
use translate::{HostName, Meta};

use super::{Activity, TARGET, User};
use crate::recording::Cast;

/// Beyond this many, a port-forward's ports are not logged.
const MOST_PORTS: usize = 256;

/// What one record says beyond its activity.
#[derive(Default)]
pub struct Entry {
    outcome: &'static str,
    reason: Option<String>,
    exit_code: Option<i64>,
    port: Option<u16>,
    seconds: Option<f64>,
    /// From and to the user.
    bytes: Option<[u64; 2]>,
}

impl Entry {
    pub fn new(outcome: &'static str) -> Self {
        Self {
            outcome,
            ..Self::default()
        }
    }

    pub fn because(outcome: &'static str, reason: &str) -> Self {
        Self {
            reason: Some(reason.into()),
            ..Self::new(outcome)
        }
    }

    pub fn ended(exit_code: Option<i64>, reason: Option<String>) -> Self {
        Self {
            reason,
            exit_code,
            ..Self::new("ended")
        }
    }
}

pub(super) struct Shared {
    pub activity: Activity,
    host_pod: HostName,
    pub user: OnceLock<User>,
    /// For a stream: who called the kubelet endpoint, which is usually the virtual API server.
    caller: Option<String>,
    /// None once they have been logged.
    held: watch::Sender<Option<Vec<Entry>>>,
    began: Instant,
    bytes: [AtomicU64; 2],
    ports: Mutex<BTreeSet<u16>>,
    is_lent: AtomicBool,
    recording: OnceLock<String>,
}

/// What is held back is logged when the last clone is dropped, at the latest.
#[derive(Clone)]
pub struct Trail(pub(super) Arc<Shared>);

impl Drop for Shared {
    fn drop(&mut self) {
        self.release();
    }
}

impl Shared {
    /// Logs what is held back. Later entries are logged at once.
    pub fn release(&self) {
        let held = self.held.send_replace(None);
        held.iter().flatten().for_each(|entry| self.log(entry));
    }

    /// Drops what is held back, because another trail tells of it.
    pub fn discard(&self) {
        self.held.send_replace(None);
    }

    fn log(&self, entry: &Entry) {
        let activity = &self.activity;
        let user = self.user.get();
        info!(
            target: TARGET,
            parent: None,
            action = activity.action,
            outcome = entry.outcome,
            user = user.map(|user| &user.name).or(self.caller.as_ref()).map_or("unknown", String::as_str),
            impersonator = user.and_then(|user| user.impersonator.as_deref()),
            caller = self.caller,
            pod = activity.pod.to_string(),
            host_pod = self.host_pod.as_str(),
            container = activity.container,
            image = activity.image,
            command = json!(activity.command).to_string(),
            target_container = activity.target,
            capabilities = activity.capabilities,
            inherited = activity.inherited,
            port = entry.port,
            lent = self.is_lent.load(Ordering::Relaxed).then_some(true),
            recording = self.recording.get(),
            reason = entry.reason,
            exit_code = entry.exit_code,
            seconds = entry.seconds,
            bytes_in = entry.bytes.map(|it| it[0]),
            bytes_out = entry.bytes.map(|it| it[1]),
            "audit"
        );
    }
}

impl Trail {
    pub(super) fn new(activity: Activity, host_pod: HostName, caller: Option<String>) -> Self {
        Self(Arc::new(Shared {
            activity,
            host_pod,
            user: OnceLock::new(),
            caller,
            held: watch::Sender::new(Some(Vec::new())),
            began: Instant::now(),
            bytes: Default::default(),
            ports: Mutex::default(),
            is_lent: AtomicBool::default(),
            recording: OnceLock::new(),
        }))
    }

    pub fn note(&self, entry: Entry) {
        self.0.held.send_if_modified(|held| {
            match held {
                Some(held) => held.push(entry),
                None => self.0.log(&entry),
            }
            false
        });
    }

    /// Notes the end of a stream, with its length and its traffic.
    pub fn end(&self, entry: Entry) {
        let seconds = self.0.began.elapsed().as_secs_f64();
        self.note(Entry {
            seconds: Some((seconds * 1000.0).round() / 1000.0),
            bytes: Some(self.0.bytes.each_ref().map(|it| it.load(Ordering::Relaxed))),
            ..entry
        });
    }

    /// Counts bytes from the user.
    pub fn received(&self, length: usize) {
        self.0.bytes[0].fetch_add(length as u64, Ordering::Relaxed);
    }

    /// Counts bytes to the user.
    pub fn sent(&self, length: usize) {
        self.0.bytes[1].fetch_add(length as u64, Ordering::Relaxed);
    }

    /// Notes a port-forward's first connection to a port.
    pub fn connected(&self, port: &str) {
        let mut ports = self.0.ports.lock();
        let port = port.parse().ok();
        if port.is_some_and(|port| ports.len() < MOST_PORTS && ports.insert(port)) {
            self.note(Entry {
                port,
                ..Entry::new("connected")
            });
        }
    }

    /// Notes that the program is run with a lender's tools.
    pub fn lent(&self) {
        self.0.is_lent.store(true, Ordering::Relaxed);
    }

    /// Names the recording in the records, and the user in the recording.
    pub fn recorded(&self, cast: &Cast) {
        self.0.recording.get_or_init(|| cast.id.clone());
        let this = self.clone();
        let cast = cast.clone();
        tokio::spawn(async move {
            if let Some(user) = this.user().await {
                cast.name_user(user).await;
            }
        });
    }

    /// Waits for the user's name.
    pub(super) async fn user(&self) -> Option<String> {
        let _ = self.0.held.subscribe().wait_for(Option::is_none).await;
        self.0.user.get().map(|user| user.name.clone())
    }

    /// The pod's event that says who is in it, once that is known.
    pub fn event(&self, pod: Meta) -> impl Future<Output = Value> + use<> {
        let this = self.clone();
        async move {
            let user = this.user().await;
            let Activity {
                action, container, ..
            } = &this.0.activity;
            session::event(&pod, user.as_deref(), action, container, clock::now())
        }
    }
}
