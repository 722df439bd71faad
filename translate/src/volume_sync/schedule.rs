//! When backups are due.

use std::str::FromStr;

use cronexpr::{Crontab, FallbackTimezoneOption, ParseOptions};
use jiff::{SignedDuration, Timestamp};

/// The schedule of a definition that states none.
pub const DEFAULT: &str = "15m";

const SHORTHANDS: [(&str, &str); 4] = [
    ("@hourly", "0 * * * *"),
    ("@daily", "0 0 * * *"),
    ("@weekly", "0 0 * * 0"),
    ("@monthly", "0 0 1 * *"),
];

/// An interval or a cron expression.
pub enum Schedule {
    /// This long after the last backup ended.
    Every(SignedDuration),
    /// At these minutes, in UTC.
    Cron(Box<Crontab>),
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let fields = SHORTHANDS
            .iter()
            .find(|(short, _)| *short == text)
            .map_or(text, |(_, fields)| fields);
        let mut options = ParseOptions::default();
        options.fallback_timezone_option = FallbackTimezoneOption::UTC;
        let schedule = if fields.split_whitespace().count() == 5 {
            cronexpr::parse_crontab_with(fields, options)
                .ok()
                .map(|cron| Self::Cron(Box::new(cron)))
        } else {
            crate::duration::up_to(SignedDuration::MAX, text).map(Self::Every)
        };
        schedule.filter(|schedule| schedule.next(Timestamp::UNIX_EPOCH).is_some()).ok_or_else(|| {
            format!("the schedule {text:?} is neither an interval of 1s or more nor a cron expression that comes due")
        })
    }
}

impl Schedule {
    /// The first time after `now`.
    pub fn next(&self, now: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Every(interval) => now.checked_add(*interval).ok(),
            Self::Cron(cron) => cron.find_next(now).ok().map(|time| time.timestamp()),
        }
    }

    /// How often the syncer polls the sidecar's log for reports, in seconds.
    pub(crate) fn poll_seconds(&self) -> u64 {
        match self {
            Self::Every(interval) => (interval.as_secs() / 2).clamp(3, 60).unsigned_abs(),
            Self::Cron(_) => 30,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn next_time_follows_the_schedule() {
        let now: Timestamp = "2026-01-01T10:07:30Z".parse().unwrap();
        for (text, wanted) in [
            ("15m", "2026-01-01T10:22:30Z"),
            ("1h30m", "2026-01-01T11:37:30Z"),
            ("*/5 * * * *", "2026-01-01T10:10:00Z"),
            ("0 3 * * MON", "2026-01-05T03:00:00Z"),
            ("@weekly", "2026-01-04T00:00:00Z"),
        ] {
            assert_eq!(
                text.parse::<Schedule>().unwrap().next(now),
                wanted.parse().ok(),
                "{text}"
            );
        }
    }

    #[test]
    fn schedule_that_never_comes_due_is_refused() {
        for text in ["", "15", "0s", "-1m", "61 * * * *", "0 0 31 2 *", "* * * *"] {
            assert!(text.parse::<Schedule>().is_err(), "{text}");
        }
    }
}
