//! An exec of a shell or a usual tool, which is run again with a lender's if the image has none.
//!
//! A runtime says that a program is missing only inside the stream, after it has taken some input.
//! So input is kept until the program shows that it runs.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::timeout;
use translate::debug::lend::{self, Borrower, Obstacle};

use super::link::Link;
use super::message::{Channel, Channels, Message, Status};
use super::screen::{Ending, Keyboard};
use super::target::Target;
use crate::controllers::{Lenders, Unfit};
use crate::server::Denial;

/// Beyond this much input, a second exec asks whether the program exists.
const MOST_KEPT: usize = 256 * 1024;
/// The image's program, a lender that has died or has the wrong user, and a new one.
const ATTEMPTS: usize = 3;
/// An exec that asks whether a program exists may go to a node that has just failed.
const PROBE_LIMIT: Duration = Duration::from_secs(30);
const MOST_PROGRAMS: usize = 1024;

/// Whether a program was seen to exist, by its container's ID and its name.
#[derive(Default)]
pub struct Programs(Mutex<HashMap<(String, String), bool>>);

impl Programs {
    fn has(&self, borrower: &Borrower, program: &str) -> Option<bool> {
        let key = (borrower.id().into(), program.into());
        self.0.lock().get(&key).copied()
    }

    fn note(&self, borrower: &Borrower, program: &str, exists: bool) {
        let mut all = self.0.lock();
        if all.len() == MOST_PROGRAMS {
            all.clear();
        }
        all.insert((borrower.id().into(), program.into()), exists);
    }
}

pub struct Shell<'a> {
    pub target: &'a Target,
    pub borrower: Borrower<'a>,
    pub lenders: &'a Lenders,
    pub programs: &'a Programs,
    pub channels: Channels,
    /// What the user asked for.
    pub command: &'a [String],
}

/// The input that has been sent, for as long as it may have to be sent again.
#[derive(Default)]
struct Kept {
    messages: Vec<Message>,
    length: usize,
}

/// The first of a program's messages, and what they say if it did not start.
struct Start {
    messages: Vec<Message>,
    obstacle: Option<(Obstacle, String)>,
    /// Whether the connection ended before either was clear.
    is_cut: bool,
}

impl Shell<'_> {
    fn command_with(&self, lender: Option<u32>) -> Vec<String> {
        lender.map_or_else(
            || self.command.to_vec(),
            |pid| lend::command(pid, self.command),
        )
    }

    /// The container's lender, if it is known to have one and to lack the program.
    pub fn lender(&self) -> Option<u32> {
        let is_missing = self.programs.has(&self.borrower, &self.command[0]) == Some(false);
        self.lenders.known(&self.borrower).filter(|_| is_missing)
    }

    pub async fn open(&self, lender: Option<u32>) -> Result<Link, Denial> {
        let command = self.command_with(lender);
        self.target.open("exec", self.channels, &command).await
    }

    /// Carries on from a first attempt, which was [opened](Self::open) with this lender.
    pub async fn run(
        &self,
        mut host: Link,
        mut lender: Option<u32>,
        keyboard: &mut Keyboard<'_>,
    ) -> Ending {
        let screen = keyboard.screen;
        let failure = |cause: &str| {
            let program = &self.command[0];
            let message =
                format!("the image has no {program}, and podsyncer could not lend one: {cause}");
            Ending::Status(Status::failure(&message))
        };
        let mut kept = Kept::default();
        for attempt in 1.. {
            if lender.is_some() {
                screen.trail.lent();
            }
            let program = &self.command_with(lender)[0];
            let (obstacle, said) = match self.attempt(host, program, &mut kept, keyboard).await {
                Ok(ending) => return ending,
                Err(obstacle) => obstacle,
            };
            if attempt == ATTEMPTS {
                return failure(&said);
            }
            self.programs.note(&self.borrower, &self.command[0], false);
            let unfit = lender.map(|pid| Unfit { pid, obstacle });
            lender = match self.lenders.lend(&self.borrower, unfit).await {
                Ok(report) => report.pid,
                Err(error) => {
                    let refusal = error.refusal(&self.target.names());
                    return failure(
                        refusal
                            .as_ref()
                            .map_or("the host does not answer", |it| &it.message),
                    );
                }
            };
            if keyboard.user.is_closed() {
                return Ending::Left;
            }
            host = match self.open(lender).await {
                Ok(host) => host,
                Err(Denial(_, cause)) => return failure(&cause),
            };
        }
        Ending::Cut
    }

    /// Fails only if the program did not start, so that the user has seen nothing of it.
    async fn attempt(
        &self,
        mut host: Link,
        program: &str,
        kept: &mut Kept,
        keyboard: &mut Keyboard<'_>,
    ) -> Result<Ending, (Obstacle, String)> {
        let screen = keyboard.screen;
        let has_started = AtomicBool::new(false);
        let output = async {
            let start = self.start(&mut host.incoming, program).await;
            // A program that did start may have printed those words itself.
            if let Some(obstacle) = start.obstacle
                && !(self.borrower.fails_in_output() && self.probe(program).await.is_none())
            {
                return Err(obstacle);
            }
            // A runtime that closes with input unread resets the connection, which may lose its
            // last word. A lender that is missing now may have started the program before it died.
            if start.is_cut
                && self.channels.stdin
                && program == self.command[0]
                && let Some(obstacle) = self.probe(program).await
            {
                return Err(obstacle);
            }
            has_started.store(true, Ordering::Relaxed);
            Ok(screen
                .follow(start.messages, &mut host.incoming, &host.outgoing)
                .await)
        };
        let input = async {
            for message in &kept.messages {
                let _ = host.outgoing.send(message.clone()).await;
            }
            while kept.length < MOST_KEPT && !has_started.load(Ordering::Relaxed) {
                let Some(message) = keyboard.next().await else {
                    return Ending::Left;
                };
                kept.length += size_of::<Message>();
                kept.messages.push(match &message {
                    Message::Data(channel, bytes) => {
                        kept.length += bytes.len();
                        // A slice would keep its whole buffer alive.
                        Message::Data(*channel, bytes.to_vec().into())
                    }
                    other => other.clone(),
                });
                let _ = host.outgoing.send(message).await;
            }
            if !has_started.load(Ordering::Relaxed) && self.probe(program).await.is_some() {
                return std::future::pending().await;
            }
            kept.messages = Vec::new();
            keyboard.pass_on(&host.outgoing).await
        };
        let outcome = tokio::select! {
            biased;
            outcome = output => outcome,
            ending = input => Ok(ending),
        };
        match outcome {
            Err((_, said)) if kept.messages.is_empty() && kept.length > 0 => {
                Ok(Ending::Status(Status::failure(&said)))
            }
            outcome => outcome,
        }
    }

    /// Reads until it is clear whether the program has started.
    async fn start(&self, host: &mut mpsc::Receiver<Message>, program: &str) -> Start {
        // A program of the image's own that may not be run is not for podsyncer to replace.
        let obstacle = |said: &str| {
            let found = lend::obstacle(program, said);
            let found = found.filter(|it| *it == Obstacle::Missing || program != self.command[0]);
            found.map(|it| (it, self.target.names().translate(said.trim())))
        };
        let mut messages = Vec::new();
        let mut status = Vec::new();
        let mut printed = None;
        let (obstacle, is_cut) = loop {
            let Some(message) = host.recv().await else {
                break (None, true);
            };
            messages.push(message.clone());
            match message {
                Message::Data(Channel::Status, bytes) => status.extend(bytes),
                Message::Data(_, bytes) if printed.is_none() && self.borrower.fails_in_output() => {
                    printed = obstacle(&String::from_utf8_lossy(&bytes));
                    if printed.is_none() {
                        break (None, false);
                    }
                }
                Message::Data(..) => break (None, false),
                _ => {}
            }
            if let Some(status) = Status::parse(&status) {
                let said = status
                    .exit_code()
                    .is_none()
                    .then(|| obstacle(status.message()));
                let obstacle = said.flatten().or(printed).filter(|_| !status.is_success());
                break (obstacle, false);
            }
        };
        Start {
            messages,
            obstacle,
            is_cut,
        }
    }

    /// What keeps the program from starting, as far as an exec with no input can tell. A `tar` that
    /// unpacks prints nothing, and its input can't all be kept.
    async fn probe(&self, program: &str) -> Option<(Obstacle, String)> {
        if self.programs.has(&self.borrower, program) == Some(true) {
            return None;
        }
        let channels = Channels {
            stdout: true,
            stderr: true,
            ..Channels::default()
        };
        let command = [program.into(), "--help".into()];
        let probe = async {
            let mut host = self.target.open("exec", channels, &command).await.ok()?;
            Some(self.start(&mut host.incoming, program).await)
        };
        let start = timeout(PROBE_LIMIT, probe).await.ok()??;
        if !start.is_cut {
            let exists = start.obstacle.is_none();
            self.programs.note(&self.borrower, program, exists);
        }
        start.obstacle
    }
}
