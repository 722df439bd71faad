//! Text for a terminal.

use std::io::{self, Write};

/// Escapes what a terminal would obey. The text may be a tenant's.
pub fn printable(text: &str) -> String {
    let is_layout = |c: char| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|c| if c.is_control() || is_layout(c) { c.escape_default().to_string() } else { c.into() })
        .collect()
}

/// Prints rows in aligned columns.
pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> io::Result<()> {
    let rows: Vec<[String; N]> =
        [header.map(str::to_owned)].into_iter().chain(rows.map(|row| row.map(|cell| printable(&cell)))).collect();
    let widths: [usize; N] = std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let mut out = io::stdout().lock();
    rows.iter().try_for_each(|row| {
        let cells: Vec<String> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        writeln!(out, "{}", cells.join("   ").trim_end())
    })
}

/// Whether the reader has left, as `head` does.
pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

#[test]
fn control_characters_are_shown_and_not_obeyed() {
    assert_eq!(printable("café\x1b[2J\nnext"), "café\\u{1b}[2J\\nnext");
}
