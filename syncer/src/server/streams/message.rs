//! What an exec or an attach carries, whatever its protocol.

use bytes::Bytes;
use serde_json::{Value, json};

/// One of a session's streams. A WebSocket numbers them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Stdin,
    Stdout,
    Stderr,
    /// One `Status`, when the program has ended.
    Status,
    /// The terminal's size, as JSON, whenever it changes.
    Resize,
}

impl Channel {
    pub const ALL: [Self; 5] = [
        Self::Stdin,
        Self::Stdout,
        Self::Stderr,
        Self::Status,
        Self::Resize,
    ];
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    Data(Channel, Bytes),
    /// The sender has no more on this channel.
    Close(Channel),
    /// Sent to the host, it comes back after all that the host had sent by then.
    Barrier,
}

/// The channels that a request asks for.
#[derive(Clone, Copy, Debug, Default)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "they are the query's own flags"
)]
pub struct Channels {
    pub stdin: bool,
    pub stdout: bool,
    pub stderr: bool,
    pub tty: bool,
}

impl Channels {
    /// Reads them from a query for the host's API server.
    pub fn of(query: &str) -> Self {
        let is_set = |wanted: &str| {
            let mut pairs = form_urlencoded::parse(query.as_bytes());
            pairs.any(|(name, value)| name == wanted && value == "1")
        };
        Self {
            stdin: is_set("stdin"),
            stdout: is_set("stdout"),
            // A terminal shows both outputs as one.
            stderr: is_set("stderr") && !is_set("tty"),
            tty: is_set("tty"),
        }
    }

    pub fn has(self, channel: Channel) -> bool {
        match channel {
            Channel::Stdin => self.stdin,
            Channel::Stdout => self.stdout,
            Channel::Stderr => self.stderr,
            Channel::Status => true,
            Channel::Resize => self.tty,
        }
    }

    /// The query that asks for them, and for this command.
    pub fn query(self, container: &str, command: &[String]) -> String {
        let flags = [
            ("stdin", self.stdin),
            ("stdout", self.stdout),
            ("stderr", self.stderr),
            ("tty", self.tty),
        ];
        let flags = flags.into_iter().filter(|(_, is_set)| *is_set);
        form_urlencoded::Serializer::new(String::new())
            .append_pair("container", container)
            .extend_pairs(flags.map(|(name, _)| (name, "1")))
            .extend_pairs(command.iter().map(|word| ("command", word)))
            .finish()
    }
}

/// How a program ended: a `metav1.Status`.
#[derive(Clone, Debug, PartialEq)]
pub struct Status(pub Value);

impl Status {
    pub fn success() -> Self {
        Self(json!({"metadata": {}, "status": "Success"}))
    }

    pub fn failure(message: &str) -> Self {
        Self(
            json!({"metadata": {}, "status": "Failure", "reason": "InternalError", "message": message, "code": 500}),
        )
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes)
            .ok()
            .filter(Value::is_object)
            .map(Self)
    }

    pub fn is_success(&self) -> bool {
        self.0["status"] == "Success"
    }

    pub fn message(&self) -> &str {
        self.0["message"].as_str().unwrap_or_default()
    }

    /// None if the program did not run to its end.
    pub fn exit_code(&self) -> Option<i64> {
        if self.is_success() {
            return Some(0);
        }
        let mut causes = self.0["details"]["causes"].as_array()?.iter();
        let cause = causes.find(|cause| cause["reason"] == "ExitCode")?;
        cause["message"].as_str()?.parse().ok()
    }

    /// As the protocols before version 4 give it: a failure's text, and nothing for a success.
    pub fn plain(bytes: &[u8]) -> Bytes {
        let failure = Self::parse(bytes).filter(|it| !it.is_success());
        failure
            .map(|it| it.message().to_owned())
            .unwrap_or_default()
            .into()
    }
}
