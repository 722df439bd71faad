//! An exec or an attach, from the user's request to the last word.

use std::convert::Infallible;
use std::sync::Arc;

use engine::clock;
use jiff::Timestamp;
use tokio::sync::oneshot;
use tracing::debug;
use translate::debug::input;
use translate::debug::lend::{self, Borrower};
use translate::debug::session::{self, Aftermath};
use translate::{Object, marks};

use super::Streams;
use super::backlog::Backlog;
use super::link::Link;
use super::message::{Channel, Channels, Message, Status};
use super::screen::{Ending, Keyboard, Screen};
use super::shell::Shell;
use super::target::Target;
use crate::audit::Entry;
use crate::server::Denial;

/// The exit codes of a program that SIGHUP, SIGKILL or SIGTERM ended.
const SIGNALLED: [i64; 3] = [129, 137, 143];

pub struct Session {
    pub streams: Arc<Streams>,
    pub target: Target,
    /// `exec` or `attach`.
    pub action: &'static str,
    /// Empty for an attach.
    pub command: Vec<String>,
    pub channels: Channels,
}

/// The first connection to the host. It comes before the answer to the user, so that the host's
/// refusal can be that answer.
pub struct Opened {
    host: Link,
    lender: Option<u32>,
}

impl Session {
    fn shell(&self) -> Option<Shell<'_>> {
        let target = &self.target;
        self.command.first().filter(|it| lend::is_offered(it))?;
        Some(Shell {
            target,
            borrower: Borrower::of(&target.config, &target.host, &target.container)?,
            lenders: &self.streams.lenders,
            programs: &self.streams.programs,
            channels: self.channels,
            command: &self.command,
        })
    }

    pub async fn open(&self) -> Result<Opened, Denial> {
        let shell = self.shell();
        let lender = shell.as_ref().and_then(Shell::lender);
        let host = match shell {
            Some(shell) => shell.open(lender).await?,
            None => {
                self.target
                    .open(self.action, self.channels, &self.command)
                    .await?
            }
        };
        Ok(Opened { host, lender })
    }

    /// `screen` and `typed` are the two halves of the link to the user.
    pub async fn run(
        self,
        opened: Opened,
        screen: Screen,
        typed: tokio::sync::mpsc::Receiver<Message>,
    ) {
        let Target {
            config,
            pod,
            host,
            container,
            ..
        } = &self.target;
        let deadline = session::deadline(config, pod, host, container);
        let has_backlog = self.action == "attach"
            && self.channels.stdout
            && session::has_backlog(config, pod, host, container, clock::now());
        if screen.cast.is_some() {
            screen.say("this session is recorded").await;
        }

        let (finish, finished) = oneshot::channel();
        let conversation = async {
            // The user's connection ends when these are dropped.
            let screen = screen;
            let mut keyboard = Keyboard {
                user: typed,
                screen: &screen,
            };
            let ending = tokio::select! {
                ending = self.converse(opened, has_backlog, &mut keyboard) => ending,
                never = self.warn_of(deadline, &screen) => match never {},
            };
            self.end(ending, deadline, &screen).await;
            let _ = finish.send(());
        };
        tokio::join!(conversation, self.stay_present(has_backlog, finished));
    }

    async fn converse(
        &self,
        opened: Opened,
        has_backlog: bool,
        keyboard: &mut Keyboard<'_>,
    ) -> Ending {
        let Opened { mut host, lender } = opened;
        if let Some(shell) = self.shell() {
            return shell.run(host, lender, keyboard).await;
        } else if !has_backlog {
            return keyboard.relay(host).await;
        }
        let backlog = Backlog {
            target: &self.target,
            screen: keyboard.screen,
            from_host: &mut host.incoming,
            to_host: &host.outgoing,
        };
        tokio::select! {
            Ok(ending) | Err(ending) = backlog.follow() => ending,
            ending = keyboard.pass_on(&host.outgoing) => ending,
        }
    }

    async fn warn_of(&self, deadline: Option<Timestamp>, screen: &Screen) -> Infallible {
        let now = clock::now();
        let deadline = deadline.filter(|_| self.target.config.debug.notices);
        if let Some((time, text)) = deadline.and_then(|it| session::notice(it, now)) {
            tokio::time::sleep(time.duration_since(now).unsigned_abs()).await;
            screen.say(&text).await;
        }
        std::future::pending().await
    }

    /// Marks the host pod: that the backlog has been given, and that an interactive debug container
    /// is in use.
    async fn stay_present(&self, has_backlog: bool, mut finished: oneshot::Receiver<()>) {
        let Target {
            config,
            api,
            host,
            container,
            ..
        } = &self.target;
        let mark = async || {
            let patch = input::presence(host, self.action, container, clock::now());
            if let Err(error) = api.merge(&self.target.name(), "", &patch).await {
                debug!(%error, "could not note a session on its host pod");
            }
        };
        let heartbeat = input::heartbeat(config, host, container);
        if has_backlog || heartbeat.is_some() {
            mark().await;
        }
        if let Some(period) = heartbeat {
            while tokio::time::timeout(period, &mut finished).await.is_err() {
                mark().await;
            }
            mark().await;
        }
    }

    async fn end(&self, ending: Ending, deadline: Option<Timestamp>, screen: &Screen) {
        let mut status = match ending {
            Ending::Left => {
                return screen
                    .trail
                    .end(Entry::ended(None, Some("the user left".into())));
            }
            // Without a status, kubectl would take a broken `cp` for a finished one.
            Ending::Cut => Status::failure(
                "the connection to the container ended before its program had reported a result",
            ),
            Ending::Status(status) => status,
        };
        let code = status.exit_code();
        let is_unexplained =
            self.action == "attach" || code.is_none_or(|it| SIGNALLED.contains(&it));
        let mut cause = None;
        if is_unexplained && self.target.config.debug.notices {
            cause = self.cause(deadline).await;
        }
        if let Some(cause) = &cause {
            screen.say(&format!("the session ended: {cause}")).await;
        }
        if !status.is_success() {
            // The details repeat the message, except for an exit code.
            let message = self.target.names().translate(status.message());
            if code.is_none() {
                status = Status::failure(&message);
                cause.get_or_insert(message);
            } else {
                status.0["message"] = message.into();
            }
        }
        let last = Message::Data(Channel::Status, status.0.to_string().into());
        let _ = screen.user.send(last).await;
        // An attach succeeds whatever the container's own exit code.
        screen
            .trail
            .end(Entry::ended(code.filter(|_| self.action == "exec"), cause));
    }

    /// It reads both pods live, since no cache need have seen the cause yet.
    async fn cause(&self, deadline: Option<Timestamp>) -> Option<String> {
        let Target {
            config,
            api,
            pod,
            host,
            container,
        } = &self.target;
        let key = pod.metadata.key();
        let name = self.target.name();
        let (pod_now, host_now) =
            tokio::try_join!(self.streams.pods.fetch(&key), api.fetch(&name)).ok()?;
        let is_copy = |it: &&Object| marks::is_copy_of(config, &it.metadata, &pod.metadata.uid);
        let after = Aftermath {
            pod: pod_now
                .as_ref()
                .filter(|it| it.metadata.uid == pod.metadata.uid),
            host: host_now.as_ref().filter(is_copy),
            container,
            id: session::container_id(host, container),
            deadline,
        };
        session::cause(config, &after, clock::now())
    }
}
