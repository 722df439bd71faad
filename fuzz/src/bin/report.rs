//! The helper's reports, in a log or a termination message.
#![no_main]

use podsyncer_fuzz::volume_sync::protocol::Report;
use podsyncer_fuzz::volume_sync::status;
use podsyncer_fuzz::{Object, replace_part};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut report = serde_json::json!({
        "direction": "backup", "last": true, "time": "2025-01-01T00:00:00Z", "outcome": "Failed", "message": "no",
    });
    replace_part(&mut report, input);
    let reports: Vec<_> =
        Report::all_in(&format!("{report}\n{}", String::from_utf8_lossy(input))).collect();
    status::update(&Object::default(), "s3:example.com", "web", &reports);
});
