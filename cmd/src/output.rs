//! Text for a terminal.

use std::io::{self, IsTerminal, Write};

use clap::ValueEnum;
use serde::Serialize;

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Table,
    Json,
}

/// Escapes what a terminal would obey. The text may be a tenant's.
pub fn printable(text: &str) -> String {
    let is_layout = |c: char| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|c| {
            if c.is_control() || is_layout(c) {
                c.escape_default().to_string()
            } else {
                c.into()
            }
        })
        .collect()
}

/// An error or a step, for the terminal. An API server that refuses a name gives the rule in words
/// and examples, and then as a regular expression, which is left out.
/// <https://github.com/kubernetes/apimachinery/blob/v0.34.3/pkg/util/validation/validation.go>
pub fn message(text: &str) -> String {
    let mut parts = text.split("regex used for validation is '");
    let first = parts.next().unwrap_or_default().to_owned();
    let shortened = parts.fold(first, |before, part| {
        let after = part.split_once("')").map_or("", |(_, after)| after);
        match before.strip_suffix(" (") {
            Some(rule) => format!("{rule}{after}"),
            None => format!("{}){after}", before.trim_end_matches([',', ' '])),
        }
    });
    printable(&shortened)
}

/// Prints rows in aligned columns.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<[String; N]> = [header.map(str::to_owned)]
        .into_iter()
        .chain(rows.map(|row| row.map(|cell| printable(&cell))))
        .collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let mut out = io::stdout().lock();
    rows.iter().try_for_each(|row| {
        let cells: Vec<String> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        writeln!(out, "{}", cells.join("   ").trim_end())
    })
}

/// Prints lines as a table or as JSON.
pub fn print<T: Serialize, const N: usize>(
    format: Format,
    header: [&str; N],
    lines: Vec<T>,
    row: fn(T) -> [String; N],
) -> anyhow::Result<()> {
    match format {
        Format::Table => Ok(table(header, lines.into_iter().map(row))?),
        Format::Json => Ok(writeln!(
            io::stdout(),
            "{}",
            serde_json::to_string_pretty(&lines)?
        )?),
    }
}

/// Prints what is about to be deleted or kept, each as whether it goes, its kind and its name.
pub fn deletions<'a>(objects: impl Iterator<Item = (bool, String, &'a str)>) -> anyhow::Result<()> {
    let rows = objects.map(|(goes, kind, name)| {
        [
            if goes { "delete" } else { "keep" }.into(),
            kind,
            name.into(),
        ]
    });
    // Not an `io::Error`: a reader that left early must not pass for a deletion that was done.
    table(["ACTION", "KIND", "NAME"], rows).map_err(|error| {
        anyhow::anyhow!("nothing was deleted, since the list could not be printed: {error}")
    })
}

/// Asks a question whose answer is no by default.
pub fn agrees(question: &str) -> io::Result<bool> {
    eprint!("{} [y/N] ", printable(question));
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    if !io::stdin().is_terminal() {
        // Nothing echoed the answer's line break.
        eprintln!();
    }
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Whether the reader has left, as `head` does.
pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

#[test]
fn control_characters_are_shown_and_not_obeyed() {
    assert_eq!(printable("café\x1b[2J\nnext"), "café\\u{1b}[2J\\nnext");
}

#[test]
fn api_servers_refusal_keeps_its_words_and_loses_its_patterns() {
    let said = "a: bad (e.g. 'x',  or 'y', regex used for validation is '([a-z])?'), \
        b: bad (regex used for validation is '[0-9]+'). Fix that";
    assert_eq!(
        message(said),
        "a: bad (e.g. 'x',  or 'y'), b: bad. Fix that"
    );
}
