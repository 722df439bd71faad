//! What a session shows its user. Everything passes through the recording first.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::link::Link;
use super::message::{Channel, Channels, Message, Status};
use crate::audit::Trail;
use crate::recording::Cast;

/// How a session ended.
#[derive(Debug, PartialEq)]
pub enum Ending {
    /// The program ended, or never began.
    Status(Status),
    /// The connection to the host ended with no word of the program.
    Cut,
    /// The user has gone.
    Left,
}

pub struct Screen {
    pub user: mpsc::Sender<Message>,
    pub channels: Channels,
    pub trail: Trail,
    pub cast: Option<Cast>,
}

impl Screen {
    /// Shows a program's output.
    pub async fn show(&self, channel: Channel, bytes: Bytes) -> Result<(), Ending> {
        if let Some(cast) = &self.cast {
            let recorded = cast.output(channel == Channel::Stderr, bytes.clone()).await;
            recorded.map_err(|cause| Ending::Status(Status::failure(&cause)))?;
        }
        self.trail.sent(bytes.len());
        let sent = self.user.send(Message::Data(channel, bytes)).await;
        sent.map_err(|_| Ending::Left)
    }

    /// Shows a line of podsyncer's own, on stderr or the terminal. It never goes into piped output.
    pub async fn say(&self, text: &str) {
        let text = text.replace(char::is_control, " ");
        let (channel, line) = match self.channels {
            Channels {
                tty: true,
                stdout: true,
                ..
            } => (Channel::Stdout, format!("\r\npodsyncer: {text}\r\n")),
            Channels { stderr: true, .. } => (Channel::Stderr, format!("podsyncer: {text}\n")),
            _ => return,
        };
        // Whatever fails here fails again for the program's next output.
        let _ = self.show(channel, line.into()).await;
    }

    /// Shows the host's messages, beginning with those that were `held` back, until there are no more.
    pub async fn follow(
        &self,
        held: Vec<Message>,
        host: &mut mpsc::Receiver<Message>,
        to_host: &mpsc::Sender<Message>,
    ) -> Ending {
        let mut held = held.into_iter();
        let mut status = Vec::new();
        let mut open = Channel::ALL[1..4].to_vec();
        open.retain(|channel| self.channels.has(*channel));
        let may_hang = self.channels.stdin && open.len() > 1;
        while !open.is_empty() {
            let message = match held.next() {
                Some(message) => Some(message),
                None if may_hang && open == [Channel::Status] => unless_stuck(host, to_host).await,
                None => host.recv().await,
            };
            match message {
                Some(Message::Data(Channel::Status, bytes)) if status.len() < LONGEST_STATUS => {
                    status.extend(bytes);
                }
                Some(Message::Data(channel @ (Channel::Stdout | Channel::Stderr), bytes)) => {
                    if let Err(ending) = self.show(channel, bytes).await {
                        return ending;
                    }
                }
                Some(Message::Close(channel)) => open.retain(|it| *it != channel),
                Some(_) => {}
                None => break,
            }
        }
        Status::parse(&status).map_or(Ending::Cut, Ending::Status)
    }
}

/// The next message, for as long as the runtime still answers a ping. If a program exits with its
/// input unread, containerd may close the outputs, and then wait for ever to write the rest.
async fn unless_stuck(
    host: &mut mpsc::Receiver<Message>,
    to_host: &mpsc::Sender<Message>,
) -> Option<Message> {
    let ask = async {
        sleep(Duration::from_secs(1)).await;
        let _ = to_host.send(Message::Barrier).await;
        std::future::pending().await
    };
    tokio::select! {
        message = timeout(STUCK, host.recv()) => message.ok()?,
        never = ask => never,
    }
}

const STUCK: Duration = Duration::from_secs(10);
/// A failure's message repeats the command.
const LONGEST_STATUS: usize = 1 << 20;

/// The user's input.
pub struct Keyboard<'a> {
    pub user: mpsc::Receiver<Message>,
    pub screen: &'a Screen,
}

impl Keyboard<'_> {
    /// The next message for the host; none once the user has gone.
    pub async fn next(&mut self) -> Option<Message> {
        loop {
            let message = self.user.recv().await?;
            match &message {
                Message::Data(Channel::Stdin, bytes) => self.screen.trail.received(bytes.len()),
                Message::Data(Channel::Resize, size) => {
                    self.screen.cast.iter().for_each(|cast| cast.resize(size));
                }
                Message::Close(Channel::Stdin) => {}
                _ => continue,
            }
            return Some(message);
        }
    }

    /// Passes all further input on, until the user has gone.
    pub async fn pass_on(&mut self, host: &mpsc::Sender<Message>) -> Ending {
        while let Some(message) = self.next().await {
            // If the host takes no more, its last output may still be on the way.
            let _ = host.send(message).await;
        }
        Ending::Left
    }

    /// Connects the user to a program, until either ends.
    pub async fn relay(&mut self, mut host: Link) -> Ending {
        let screen = self.screen;
        tokio::select! {
            ending = screen.follow(Vec::new(), &mut host.incoming, &host.outgoing) => ending,
            ending = self.pass_on(&host.outgoing) => ending,
        }
    }
}
