//! Plays a recording. It is a tenant's text, so the operator's terminal gets only what draws: no
//! sequence that sets a title or the clipboard, changes a mode, or makes the terminal answer.

use std::fmt::Write as _;
use std::io::{self, BufRead, IsTerminal, Write};
use std::time::Duration;

use anstyle_parse::{Params, Parser, Perform};
use anyhow::{Context, Result};

use crate::output::printable;

const LONGEST_PAUSE_SECONDS: f64 = 2.0;
/// The last bytes of the sequences that move the cursor, erase, scroll and colour.
const DRAWING: &[u8] = b"@ABCDEFGHJKLMPSTXdfm";

/// What may be shown of the bytes that were parsed.
#[derive(Default)]
struct Harmless {
    text: String,
    draws: bool,
}

impl Perform for Harmless {
    fn print(&mut self, character: char) {
        self.text += &printable(character.encode_utf8(&mut [0; 4]));
    }

    fn execute(&mut self, byte: u8) {
        if b"\x08\t\n\r".contains(&byte) {
            self.text.push(byte.into());
        }
    }

    fn csi_dispatch(&mut self, parameters: &Params, private: &[u8], _: bool, action: u8) {
        if self.draws && private.is_empty() && DRAWING.contains(&action) {
            let numbers: Vec<String> = parameters.iter().flatten().map(u16::to_string).collect();
            let _ = write!(
                self.text,
                "\x1b[{}{}",
                numbers.join(";"),
                char::from(action)
            );
        }
    }
}

/// On a terminal it keeps the session's pace. Elsewhere it prints the text at once.
pub fn play(cast: impl BufRead) -> Result<()> {
    let mut out = io::stdout().lock();
    let mut parser = Parser::<anstyle_parse::DefaultCharAccumulator>::new();
    let mut harmless = Harmless {
        draws: out.is_terminal(),
        ..Harmless::default()
    };
    let mut before = 0.0;
    for (number, line) in cast.lines().enumerate().skip(1) {
        let event = serde_json::from_str(&line?);
        let (time, kind, text): (f64, String, String) = event.with_context(|| {
            format!("line {} of the recording is no asciicast event", number + 1)
        })?;
        if harmless.draws {
            std::thread::sleep(Duration::from_secs_f64(
                (time - before).clamp(0.0, LONGEST_PAUSE_SECONDS),
            ));
        }
        before = time;
        match kind.as_str() {
            "o" => text
                .bytes()
                .for_each(|byte| parser.advance(&mut harmless, byte)),
            "m" => eprintln!("\n{}", printable(&text)),
            _ => {}
        }
        out.write_all(std::mem::take(&mut harmless.text).as_bytes())?;
        out.flush()?;
    }
    if harmless.draws {
        out.write_all(b"\x1b[0m")?;
    }
    Ok(())
}

#[test]
fn only_text_and_drawing_reach_the_terminal() {
    let recorded =
        "\x1b[1;31mré\x1b[0m\x1b]52;c;aGk=\x07\x1b[6n\x1b[?1049h\x1bP+q\x1b\\\x05\x1bc!\r\n";
    for (draws, wanted) in [(true, "\x1b[1;31mré\x1b[0m!\r\n"), (false, "ré!\r\n")] {
        let mut parser = Parser::<anstyle_parse::DefaultCharAccumulator>::new();
        let mut harmless = Harmless {
            draws,
            ..Harmless::default()
        };
        recorded
            .bytes()
            .for_each(|byte| parser.advance(&mut harmless, byte));
        assert_eq!(harmless.text, wanted);
    }
}
