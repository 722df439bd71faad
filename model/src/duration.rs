//! Durations as people write them, in flags, files, chart values and annotations.

use jiff::{SignedDuration, Span, SpanRelativeTo};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// The most that [`parse`] takes. It is far from overflowing a timestamp.
const LONGEST: SignedDuration = SignedDuration::from_hours(3650 * 24);

/// What [`parse`] takes, to follow "must be" or "is not".
pub const VALID: &str = "a duration from 1s to 3650d, such as 90m, 8h or 30d";

/// Reads a duration from a second to ten years, such as `90s`, `1h30m` or `30d`.
pub fn parse(text: &str) -> Option<SignedDuration> {
    up_to(LONGEST, text)
}

/// The same, with another upper limit. A day has 24 hours. Months and years have no fixed length,
/// and are refused.
pub fn up_to(longest: SignedDuration, text: &str) -> Option<SignedDuration> {
    let span: Span = text.trim().parse().ok()?;
    let duration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    (SignedDuration::from_secs(1)..=longest)
        .contains(&duration)
        .then_some(duration)
}

/// [`parse`], for serde's `deserialize_with`.
pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<SignedDuration, D::Error> {
    let text = String::deserialize(from)?;
    parse(&text).ok_or_else(|| D::Error::custom(format!("{text:?} is not {VALID}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn duration_is_read_in_any_unit_from_seconds_to_days() {
        for (text, seconds) in [
            ("1s", 1),
            ("90m", 5400),
            ("1h30m", 5400),
            ("1.5h", 5400),
            (" 1d ", 86_400),
            ("1d12h", 129_600),
            ("90d", 7_776_000),
            ("3650d", 315_360_000),
            // As one is stored.
            ("PT17520H", 63_072_000),
        ] {
            assert_eq!(parse(text).map(|it| it.as_secs()), Some(seconds), "{text}");
        }
    }

    #[test]
    fn duration_with_no_unit_or_out_of_range_is_refused() {
        for text in [
            "", "5", "d", "soon", "0s", "999ms", "-1h", "1h ago", "3650d1s", "1mo", "1y",
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
