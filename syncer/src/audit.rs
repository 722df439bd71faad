//! Who debugged what: log records for each debug container, exec, attach and port-forward.
//!
//! podsyncer carries these out, but only the virtual API server knows for whom. So there are two
//! halves, which may come in either order: the user's request, and our action. A half that finds no
//! partner in time is logged alone.

mod activity;
mod trail;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use translate::{Tenancy, resources};

pub use self::activity::Activity;
pub use self::trail::{Entry, Trail};

/// The target of the records, which are written at every log level.
pub const TARGET: &str = "podsyncer::audit";
/// How long a half waits for the other. An API server sends its audit events in batches.
const PATIENCE: Duration = Duration::from_secs(5);
/// A debug container may wait long for its pod to reach the host. Its request is logged, and then
/// kept for the name.
const DEBUG_PATIENCE: Duration = Duration::from_secs(3600);
/// Beyond this many waiting halves, the oldest is logged alone.
const MOST_WAITING: usize = 1024;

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

/// The halves that wait for a partner, oldest first. The requests are those that have a user.
pub struct Audit {
    tenancy: Tenancy,
    waiting: Mutex<Vec<Trail>>,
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
        let request = self.trail(activity, None);
        request.0.user.get_or_init(|| user);
        self.pair(request, Entry::new("requested"));
    }

    /// A user's request was refused before it was stored or passed on.
    pub fn refused(&self, activity: Activity, user: User, reason: &str) {
        let request = self.trail(activity, None);
        request.0.user.get_or_init(|| user);
        request.note(Entry::because("refused", reason));
    }

    /// podsyncer or the host refused what the virtual API server had allowed.
    pub fn not_done(self: &Arc<Self>, activity: Activity, caller: Option<String>, reason: &str) {
        self.pair(
            self.trail(activity, caller),
            Entry::because("refused", reason),
        );
    }

    /// A debug container was added to the host.
    pub fn added(self: &Arc<Self>, activity: Activity) -> Trail {
        self.pair(self.trail(activity, None), Entry::new("added"))
    }

    /// A debug container that an earlier leader added, for a user who is no longer known.
    pub fn found(&self, activity: Activity) -> Trail {
        let trail = self.trail(activity, None);
        trail.0.release();
        trail
    }

    /// A stream was opened.
    pub fn opened(self: &Arc<Self>, activity: Activity, caller: String) -> Trail {
        self.pair(self.trail(activity, Some(caller)), Entry::new("started"))
    }

    /// Stops waiting, because the process is about to end.
    pub fn flush(&self) {
        self.waiting.lock().drain(..).for_each(|it| it.0.release());
    }

    fn trail(&self, activity: Activity, caller: Option<String>) -> Trail {
        let host_pod = self.tenancy.host_name(resources::POD, &activity.pod);
        Trail::new(activity, host_pod, caller)
    }

    fn pair(self: &Arc<Self>, new: Trail, first: Entry) -> Trail {
        new.note(first);
        let is_request = |trail: &Trail| trail.0.user.get().is_some();
        let is_new_request = is_request(&new);
        let sorted = |other: &Trail| {
            let mut halves = [new.0.clone(), other.0.clone()];
            halves.rotate_left(is_new_request.into());
            halves
        };
        let rank = |(at, other): (usize, &Trail)| {
            let [action, request] = sorted(other);
            let was_allowed = request.user.get()?.was_allowed;
            // An API server may read a query differently, so a request that it carried out can
            // stand for another command.
            let fit = Some(action.activity.fit(&request.activity))
                .filter(|fit| *fit > u8::from(!was_allowed))?;
            // The oldest, unless that may be a request which the API server went on to refuse.
            let is_oldest_best = was_allowed || is_new_request;
            Some((
                fit,
                if is_oldest_best {
                    MOST_WAITING - at
                } else {
                    at
                },
                at,
            ))
        };

        let mut waiting = self.waiting.lock();
        let others = waiting.iter().enumerate();
        let others = others.filter(|(_, other)| is_request(other) != is_new_request);
        if let Some((.., at)) = others.filter_map(rank).max() {
            let [action, request] = sorted(&waiting.remove(at));
            if let Some(user) = request.user.get() {
                action.user.get_or_init(|| user.clone());
            }
            request.discard();
            action.release();
            return new;
        }
        if waiting.len() == MOST_WAITING {
            waiting.remove(0).0.release();
        }
        waiting.push(new.clone());
        let is_kept = is_new_request && new.0.activity.is_container();
        tokio::spawn(self.clone().expire(Arc::downgrade(&new.0), is_kept));
        new
    }

    async fn expire(self: Arc<Self>, half: std::sync::Weak<trail::Shared>, is_kept: bool) {
        tokio::time::sleep(PATIENCE).await;
        let is_waiting = half.upgrade().inspect(|it| it.release()).is_some();
        if is_kept && is_waiting {
            tokio::time::sleep(DEBUG_PATIENCE).await;
        }
        let is_other = |it: &Trail| !std::ptr::eq(Arc::as_ptr(&it.0), half.as_ptr());
        self.waiting.lock().retain(is_other);
    }
}

#[cfg(test)]
mod tests {
    use translate::Key;

    use super::*;

    fn exec(container: &str, command: &str) -> Activity {
        Activity::of_stream(
            "exec",
            Key::new("shop", "web"),
            container.into(),
            vec![command.into()],
        )
    }

    #[tokio::test(start_paused = true)]
    async fn action_takes_the_user_of_its_own_request_whichever_comes_first() {
        let audit = Audit::new(Tenancy {
            cluster: "demo".parse().unwrap(),
            host_namespace: "tenant".into(),
        });
        let request = |activity, name: &str| {
            let user = User {
                name: name.into(),
                impersonator: None,
                was_allowed: false,
            };
            audit.requested(activity, user);
        };
        let open = || audit.opened(exec("app", "sh"), "server".into());

        request(exec("app", "sh"), "refused");
        request(exec("", "sh"), "alice");
        request(exec("app", "ls"), "bob");
        assert_eq!(open().user().await.as_deref(), Some("alice"));

        tokio::time::sleep(PATIENCE * 2).await;
        assert_eq!(open().user().await, None);
        tokio::time::sleep(PATIENCE).await;
        let stream = open();
        request(exec("app", "sh"), "carol");
        assert_eq!(stream.user().await.as_deref(), Some("carol"));
        assert!(audit.waiting.lock().is_empty());
    }
}
