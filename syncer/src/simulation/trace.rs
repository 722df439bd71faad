//! What happened in a history, in order, for whoever has to understand its failure.

use std::sync::Arc;
use std::time::Duration;

use fake_api::{Verb, Write};
use serde_json::Value;
use tokio::time::Instant;

use super::json::uid;
use super::world::Side;

/// A body is cut to this many characters.
const LONGEST_BODY: usize = 400;

#[derive(Clone)]
enum Entry {
    Note(String),
    Write(Side, Arc<Write>),
}

#[derive(Clone)]
pub struct Trace {
    began: Instant,
    entries: Vec<(Duration, Entry)>,
}

impl Trace {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            entries: Vec::new(),
        }
    }

    pub fn note(&mut self, note: String) {
        self.entries.push((self.began.elapsed(), Entry::Note(note)));
    }

    pub fn write(&mut self, side: Side, write: &Arc<Write>) {
        self.entries
            .push((self.began.elapsed(), Entry::Write(side, write.clone())));
    }

    pub fn lines(&self) -> Vec<String> {
        let line = |(at, entry): &(Duration, Entry)| match entry {
            Entry::Note(note) => format!("{:8.3} --- {note}", at.as_secs_f64()),
            Entry::Write(side, write) => {
                format!("{:8.3} {}", at.as_secs_f64(), describe(*side, write))
            }
        };
        self.entries.iter().map(line).collect()
    }
}

/// One write, on one line.
pub fn describe(side: Side, write: &Write) -> String {
    let Write {
        user,
        verb,
        resource,
        subresource,
        name,
        ..
    } = write;
    let uid = write
        .after
        .as_deref()
        .or(write.before.as_deref())
        .map_or("-", |object| &uid(object)[..8]);
    let outcome = match (&write.refusal, &write.after) {
        (Some(refusal), _) => format!("refused: {refusal}"),
        (None, None) => "gone".into(),
        (None, Some(_)) => "ok".into(),
    };
    // Certificates are random, and so would make two plays of one seed look different.
    let has_certificate = name.ends_with(".serving") || resource.ends_with("webhookconfigurations");
    let body = if has_certificate {
        &Value::Null
    } else {
        &write.body
    };
    let body = if *verb == Verb::Create && *resource != "pods" {
        body.get("spec").unwrap_or(body)
    } else {
        body
    };
    let body: String = body.to_string().chars().take(LONGEST_BODY).collect();
    format!("{side:?}: {user}: {verb:?} {resource} {name} {subresource} ({uid}) {outcome} {body}")
}
