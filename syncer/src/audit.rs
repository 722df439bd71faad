//! Who debugged what: one log record for each debug container, exec, attach and port-forward.
//!
//! podsyncer carries these out, but only the virtual API server knows for whom. So a record has two
//! halves, which may come in either order: the user's request, and our action. A half that finds no
//! partner in time is logged alone.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::info;
use translate::fields::{Container, Json};
use translate::{HostName, Key, Tenancy, resources};

/// The target of the records, which are written at every log level.
pub const TARGET: &str = "podsyncer::audit";
/// How long a half waits for the other. An API server sends its audit events in batches.
const PATIENCE: Duration = Duration::from_secs(5);
/// A debug container may wait long for its pod to reach the host. Its request is logged, and then
/// kept for the name.
const DEBUG_PATIENCE: Duration = Duration::from_secs(3600);
/// Beyond this many waiting halves, the oldest is logged alone.
const MOST_WAITING: usize = 1024;

/// What was asked for, or done.
pub struct Activity {
    /// `debug`, `exec`, `attach` or `portforward`.
    pub action: &'static str,
    pub pod: Key,
    /// Empty if there is none, or if a request leaves the choice to the API server.
    pub container: String,
    pub image: String,
    pub command: Vec<String>,
}

impl Activity {
    /// An activity that concerns this container, and whose command is the container's own.
    pub fn of_container(action: &'static str, pod: Key, container: &Value) -> Self {
        let words = container[Container::command]
            .elements()
            .chain(container[Container::args].items());
        let image = container[Container::image].text().into();
        let command = words.map(|it| it.text().into()).collect();
        Self {
            action,
            pod,
            container: container.name().into(),
            image,
            command,
        }
    }

    /// How well this action fits a request: 2 with the same command, 1 with another, and 0 if not
    /// at all.
    fn fit(&self, request: &Self) -> u8 {
        let is_same_place = (self.action, &self.pod) == (request.action, &request.pod)
            && (request.container.is_empty() || request.container == self.container);
        u8::from(is_same_place)
            * if self.action != "exec" || self.command == request.command {
                2
            } else {
                1
            }
    }
}

/// The tenant's user.
#[derive(Clone)]
pub struct User {
    pub name: String,
    /// Who acted under that name, with `kubectl --as`.
    pub impersonator: Option<String>,
    /// Whether the API server carried the request out. One that is seen at admission may yet be
    /// refused.
    pub was_allowed: bool,
}

/// One half. It is logged when its last holder drops it, at the latest.
struct Record {
    activity: Activity,
    host_pod: HostName,
    is_action: bool,
    /// It has been logged, or an action has taken it over.
    is_done: AtomicBool,
    user: OnceLock<User>,
    /// For a stream: who called the kubelet endpoint, which is usually the virtual API server.
    caller: Option<String>,
    length: OnceLock<Duration>,
    bytes: [AtomicU64; 2],
}

impl Drop for Record {
    fn drop(&mut self) {
        self.log();
    }
}

impl Record {
    fn log(&self) {
        if self.is_done.swap(true, Ordering::Relaxed) {
            return;
        }
        let Activity {
            action,
            pod,
            container,
            image,
            command,
        } = &self.activity;
        let user = self.user.get();
        let [bytes_in, bytes_out] = self
            .bytes
            .each_ref()
            .map(|it| self.length.get().map(|_| it.load(Ordering::Relaxed)));
        info!(
            target: TARGET,
            parent: None,
            action,
            outcome = if self.is_action { "started" } else { "requested" },
            user = user.map(|user| &user.name).or(self.caller.as_ref()).map_or("unknown", String::as_str),
            impersonator = user.and_then(|user| user.impersonator.as_deref()),
            caller = self.caller,
            pod = pod.to_string(),
            host_pod = self.host_pod.as_str(),
            container,
            image,
            command = json!(command).to_string(),
            seconds = self.length.get().map(|length| (length.as_secs_f64() * 1000.0).round() / 1000.0),
            bytes_in,
            bytes_out,
            "audit"
        );
    }
}

/// The record of an open stream. Dropping it ends the stream's length.
pub struct Stream {
    record: Arc<Record>,
    opened: Instant,
}

impl Stream {
    /// Counts bytes from the user.
    pub fn received(&self, bytes: &[u8]) {
        self.record.bytes[0].fetch_add(bytes.len() as u64, Ordering::Relaxed);
    }

    /// Counts bytes to the user.
    pub fn sent(&self, bytes: &[u8]) {
        self.record.bytes[1].fetch_add(bytes.len() as u64, Ordering::Relaxed);
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.record.length.get_or_init(|| self.opened.elapsed());
    }
}

/// The halves that wait for a partner, oldest first.
pub struct Audit {
    tenancy: Tenancy,
    waiting: Mutex<Vec<Arc<Record>>>,
}

impl Audit {
    pub fn new(tenancy: Tenancy) -> Arc<Self> {
        Arc::new(Self {
            tenancy,
            waiting: Mutex::default(),
        })
    }

    /// The virtual API server says that a user asked for this.
    pub fn requested(self: &Arc<Self>, activity: Activity, user: User) {
        let request = self.record(activity, false, None);
        request.user.get_or_init(|| user);
        self.pair(&request);
    }

    /// A debug container was added to a host pod.
    pub fn added(self: &Arc<Self>, activity: Activity) {
        self.pair(&self.record(activity, true, None));
    }

    /// A stream was opened.
    pub fn opened(self: &Arc<Self>, activity: Activity, caller: String) -> Stream {
        let record = self.record(activity, true, Some(caller));
        self.pair(&record);
        Stream {
            record,
            opened: Instant::now(),
        }
    }

    /// Stops waiting, because the process is about to end.
    pub fn flush(&self) {
        self.waiting.lock().clear();
    }

    fn record(&self, activity: Activity, is_action: bool, caller: Option<String>) -> Arc<Record> {
        let host_pod = self.tenancy.host_name(resources::POD, &activity.pod);
        Arc::new(Record {
            activity,
            host_pod,
            is_action,
            is_done: AtomicBool::default(),
            user: OnceLock::default(),
            caller,
            length: OnceLock::default(),
            bytes: [AtomicU64::new(0), AtomicU64::new(0)],
        })
    }

    fn pair(self: &Arc<Self>, new: &Arc<Record>) {
        let mut waiting = self.waiting.lock();
        let rank = |(at, other): (usize, &Arc<Record>)| {
            let (action, request) = if new.is_action {
                (new, other)
            } else {
                (other, new)
            };
            let was_allowed = request.user.get()?.was_allowed;
            // An API server may read a query differently, so a request that it carried out can
            // stand for another command.
            let fit = Some(action.activity.fit(&request.activity))
                .filter(|fit| *fit > u8::from(!was_allowed))?;
            // The oldest, unless that may be a request which the API server went on to refuse.
            Some((
                fit,
                if was_allowed || other.is_action {
                    MOST_WAITING - at
                } else {
                    at
                },
                at,
            ))
        };
        let others = waiting
            .iter()
            .enumerate()
            .filter(|(_, other)| other.is_action != new.is_action);
        if let Some(other) = others
            .filter_map(rank)
            .max()
            .map(|(.., at)| waiting.remove(at))
        {
            let (action, request) = if new.is_action {
                (new, &other)
            } else {
                (&other, new)
            };
            request.is_done.store(true, Ordering::Relaxed);
            request
                .user
                .get()
                .inspect(|user| _ = action.user.set((*user).clone()));
            return;
        }
        if waiting.len() == MOST_WAITING {
            waiting.remove(0);
        }
        waiting.push(new.clone());
        let this = self.clone();
        let expired = Arc::downgrade(new);
        tokio::spawn(async move {
            tokio::time::sleep(PATIENCE).await;
            let is_debug_request =
                |it: &Arc<Record>| !it.is_action && it.activity.action == "debug";
            if expired
                .upgrade()
                .filter(is_debug_request)
                .inspect(|request| request.log())
                .is_some()
            {
                tokio::time::sleep(DEBUG_PATIENCE).await;
            }
            this.waiting
                .lock()
                .retain(|it| !std::ptr::eq(Arc::as_ptr(it), expired.as_ptr()));
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exec(container: &str, command: &str) -> Activity {
        let pod = Key::new("shop", "web");
        let command = vec![command.into()];
        Activity {
            action: "exec",
            pod,
            container: container.into(),
            image: String::new(),
            command,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn action_takes_the_user_of_its_own_request_whichever_comes_first() {
        let audit = Audit::new(Tenancy {
            cluster: "demo".parse().unwrap(),
            host_namespace: "tenant".into(),
        });
        let request = |activity, name: &str| {
            audit.requested(
                activity,
                User {
                    name: name.into(),
                    impersonator: None,
                    was_allowed: false,
                },
            );
        };
        let user = |stream: &Stream| stream.record.user.get().map(|user| user.name.clone());

        request(exec("app", "sh"), "refused");
        request(exec("", "sh"), "alice");
        request(exec("app", "ls"), "bob");
        assert_eq!(
            user(&audit.opened(exec("app", "sh"), "server".into())).as_deref(),
            Some("alice")
        );

        tokio::time::sleep(PATIENCE * 2).await;
        let stream = audit.opened(exec("app", "sh"), "server".into());
        assert_eq!(user(&stream), None);
        request(exec("app", "sh"), "carol");
        assert_eq!(user(&stream).as_deref(), Some("carol"));
        assert!(audit.waiting.lock().is_empty());
    }
}
