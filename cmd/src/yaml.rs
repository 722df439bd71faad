//! Reads YAML and JSON as editors save them and as kubectl understands them, within limits.

use std::io::Read;

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, Options};
use translate::json::Json;

const MOST_MIB: usize = 16;
const MOST_BYTES: usize = MOST_MIB << 20;
const DEEPEST: usize = 100;

/// The text of a file in UTF-8, or in UTF-16 with a byte-order mark, which is what PowerShell's `>`
/// writes.
pub fn text(file: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= MOST_BYTES,
        "it is larger than the limit of {MOST_MIB} MiB"
    );
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let line = || {
        text.split(char::REPLACEMENT_CHARACTER)
            .next()
            .unwrap_or_default()
            .split('\n')
            .count()
    };
    ensure!(
        !is_malformed,
        "line {}: it is not {}; save it as UTF-8",
        line(),
        encoding.name()
    );
    // Each of several files that were joined may have brought its own mark.
    Ok(text
        .replace("\r\n", "\n")
        .replace("\n\u{feff}", "\n")
        .trim_start_matches('\u{feff}')
        .to_owned())
}

/// YAML 1.1 as Kubernetes reads it, in which `0644` is octal and `yes` is true.
pub fn options() -> Options {
    let budget = serde_saphyr::budget! {
        max_depth: DEEPEST,
        flow_nesting_limit: DEEPEST + 1,
        max_documents: MOST_BYTES,
        max_nodes: MOST_BYTES / 4,
        max_events: MOST_BYTES / 2,
        enforce_alias_anchor_ratio: false,
    };
    serde_saphyr::options! { budget: budget, legacy_octal_numbers: true, with_snippet: false }
}

/// A parser's error in one line.
pub fn explain(error: &Error) -> anyhow::Error {
    let mut inner = error;
    while let Error::AliasError { error, .. } = inner {
        inner = error;
    }
    let cause = match inner {
        Error::SerdeUnknownField {
            field, expected, ..
        } => unknown("key", field, expected),
        Error::SerdeUnknownVariant {
            variant, expected, ..
        } => unknown("value", variant, expected),
        Error::Budget {
            breach: BudgetBreach::Depth { .. },
            ..
        } => too_deep(),
        Error::Budget { .. } => {
            "it has too many values, counting each that an alias repeats".into()
        }
        _ => {
            let text = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let cause = text.lines().next().unwrap_or_default();
            if cause.contains("recursion limit") {
                too_deep()
            } else {
                cause.split(" at line ").next().unwrap_or(cause).to_owned()
            }
        }
    };
    error.location().map_or_else(
        || anyhow!("{cause}"),
        |at| anyhow!("line {}: {cause}", at.line()),
    )
}

/// Holds JSON, which another parser reads, to the same limit.
pub fn check_depth(value: &Value) -> Result<()> {
    fn depth(value: &Value) -> usize {
        let inner = value
            .items()
            .iter()
            .chain(value.entries().map(|(_, field)| field));
        inner.map(|inner| depth(inner) + 1).max().unwrap_or(0)
    }
    ensure!(depth(value) <= DEEPEST, too_deep());
    Ok(())
}

fn too_deep() -> String {
    format!("it is nested deeper than the limit of {DEEPEST} levels")
}

/// Says that `word` is none of the `valid` ones, and which of them is nearest.
pub fn unknown(what: &str, word: &str, valid: &[impl AsRef<str>]) -> String {
    let plain = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let likeness = |other: &str| {
        strsim::normalized_damerau_levenshtein(&plain(word), &plain(other))
            + strsim::sorensen_dice(&plain(word), &plain(other))
    };
    let nearest = valid
        .iter()
        .map(AsRef::as_ref)
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    format!(
        "unknown {what} {word:?}; the nearest valid one is {:?}",
        nearest.unwrap_or_default()
    )
}
