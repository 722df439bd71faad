//! Gives the first attach what the container wrote before it, once and in order.
//!
//! Only the log has that, and nothing tells at which of its bytes the attached stream begins. So the
//! log is read after attaching, and its end is cut where the live output repeats it. A line reaches
//! the log only once it is whole, so the log is read again when the first live output comes.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::message::{Channel, Message, Status};
use super::screen::{Ending, Screen};
use super::target::Target;

/// How much of the log's end may also be in the live output.
const WINDOW: usize = 1 << 20;
/// After this many lines that agree, the rest is taken to.
const COMPARED: usize = 64;
/// A barrier can be stuck behind input that the program does not read.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Backlog<'a> {
    pub target: &'a Target,
    pub screen: &'a Screen,
    pub from_host: &'a mut mpsc::Receiver<Message>,
    pub to_host: &'a mpsc::Sender<Message>,
}

/// The live messages that wait for the backlog.
#[derive(Default)]
struct Held {
    messages: Vec<Message>,
    /// Their stdout and stderr.
    outputs: [Vec<u8>; 2],
    has_ended: bool,
}

impl Held {
    fn push(&mut self, message: Option<Message>) {
        match &message {
            Some(Message::Data(Channel::Stdout, bytes)) => self.outputs[0].extend(bytes),
            Some(Message::Data(Channel::Stderr, bytes)) => self.outputs[1].extend(bytes),
            Some(Message::Barrier) => return,
            _ => self.has_ended = true,
        }
        self.messages.extend(message);
    }

    fn length(&self) -> usize {
        self.outputs.iter().map(Vec::len).sum()
    }

    fn is_empty(&self) -> bool {
        !self.has_ended && self.length() == 0
    }
}

impl Backlog<'_> {
    /// Shows all of the container's output, until it ends.
    pub async fn follow(mut self) -> Result<Ending, Ending> {
        let mut held = Held::default();
        self.settle(&mut held).await;
        let mut shown = self.catch_up(0, &mut held).await?;
        if held.is_empty() {
            while held.is_empty() {
                held.push(self.from_host.recv().await);
            }
            shown = self.catch_up(shown, &mut held).await?;
        }
        let was_too_late = shown > 0 && held.length() == 0;
        Ok(
            match self
                .screen
                .follow(held.messages, self.from_host, self.to_host)
                .await
            {
                // The container ended first. After a failure, kubectl would print its log a second time.
                Ending::Status(_) if was_too_late => Ending::Status(Status::success()),
                ending => ending,
            },
        )
    }

    /// Holds all that the host has sent until now.
    async fn settle(&mut self, held: &mut Held) {
        let drain = async {
            let _ = self.to_host.send(Message::Barrier).await;
            while held.length() < WINDOW {
                match self.from_host.recv().await {
                    Some(Message::Barrier) => break,
                    None => return held.push(None),
                    message => held.push(message),
                }
            }
        };
        let _ = timeout(PATIENCE, drain).await;
    }

    /// Shows the log from this offset to where the live output begins. Returns the new offset.
    async fn catch_up(&mut self, mut shown: usize, held: &mut Held) -> Result<usize, Ending> {
        let Ok(mut log) = self.target.log().await else {
            return Ok(shown);
        };
        let mut skipped = 0;
        let mut rest = BytesMut::new();
        while let Some(Ok(frame)) = log.frame().await {
            let bytes = frame.into_data().unwrap_or_default();
            let old = bytes.len().min(shown.saturating_sub(skipped));
            skipped += bytes.len();
            rest.extend_from_slice(&bytes[old..]);
            if rest.len() > 2 * WINDOW {
                shown += self.show(rest.split_to(WINDOW).freeze()).await?;
            }
        }
        if !rest.is_empty() {
            self.settle(held).await;
            rest.truncate(missed(&rest, &held.outputs, held.has_ended));
            shown += self.show(rest.freeze()).await?;
        }
        Ok(shown)
    }

    /// Returns its length.
    async fn show(&self, mut log: Bytes) -> Result<usize, Ending> {
        let length = log.len();
        if self.screen.channels.tty {
            // containerd keeps a terminal's carriage returns out of the log.
            let ended = |line| [text(line), if is_whole(line) { b"\r\n" } else { b"" }];
            log = lines(&log).flat_map(ended).flatten().copied().collect();
        }
        while !log.is_empty() {
            let piece = log.split_to(log.len().min(32 * 1024));
            self.screen.show(Channel::Stdout, piece).await?;
        }
        Ok(length)
    }
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}

fn is_whole(line: &[u8]) -> bool {
    line.ends_with(b"\n")
}

/// A line without its end.
fn text(line: &[u8]) -> &[u8] {
    let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n"));
    text.unwrap_or(line)
}

/// How many of the log's bytes come before the `live` stdout and stderr. The log mixes the two, in
/// an order of its own.
fn missed(log: &[u8], live: &[Vec<u8>; 2], has_ended: bool) -> usize {
    let logged: Vec<&[u8]> = lines(log).collect();
    let live = live.each_ref().map(|it| lines(it).collect::<Vec<_>>());
    // When a container ends, its last line is logged, whole or not.
    let is_logged = |line: &[u8]| has_ended || is_whole(line);
    let repeats = |line: &[u8], live: &[u8]| {
        if is_whole(line) {
            is_logged(live) && text(line) == text(live)
        } else {
            live.starts_with(line)
        }
    };

    let earliest = logged.len().saturating_sub(live.iter().map(Vec::len).sum());
    let mut start: usize = logged[..earliest].iter().map(|it| it.len()).sum();
    for (n, line) in logged.iter().enumerate().skip(earliest) {
        for first in live.iter().filter_map(|it| it.first()) {
            // The live output may begin in the middle of a line.
            let cut = text(line).len().saturating_sub(text(first).len());
            let mut next = live.each_ref().map(|it| it.iter().peekable());
            let later = logged[n + 1..].iter().copied().take(COMPARED);
            let is_repeated = [&line[cut..]].into_iter().chain(later).all(|line| {
                next.iter_mut()
                    .any(|it| it.next_if(|live| repeats(line, live)).is_some())
            });
            if is_repeated {
                return start + cut;
            }
        }
        start += line.len();
    }
    log.len()
}

#[test]
fn log_is_cut_where_the_live_output_begins() {
    for (log, stdout, stderr, has_ended, wanted) in [
        ("a\nb\n", "", "", false, "a\nb\n"),
        ("a\nb\n", "c\n", "", false, "a\nb\n"),
        ("a\nb\nc\n", "b\nc\nd\n", "", false, "a\n"),
        ("tick\ntick\ntick\n", "tick\n", "", false, "tick\ntick\n"),
        ("1\n11\n2\n", "2\n", "", false, "1\n11\n"),
        ("wait...done\n", "done\n", "", false, "wait..."),
        ("hello\n/ # \n", "\r\n/ # ", "", false, "hello\n/ # "),
        ("all\n", "l", "", false, "all\n"),
        ("a\nend\n", "end", "", true, "a\n"),
        ("a\nlong", "longer", "", false, "a\n"),
        ("a\nerr\nout\nerr2\n", "out\n", "err\nerr2\n", false, "a\n"),
    ] {
        let length = missed(log.as_bytes(), &[stdout.into(), stderr.into()], has_ended);
        assert_eq!(&log[..length], wanted, "{log:?} {stdout:?}");
    }
}
