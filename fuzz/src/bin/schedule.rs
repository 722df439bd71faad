//! Backup schedules.
#![no_main]

use podsyncer_fuzz::volume_sync::schedule::Schedule;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(schedule) = text.parse::<Schedule>() {
        schedule.next(jiff::Timestamp::constant(1_735_689_600, 0));
    }
});
