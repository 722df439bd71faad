//! Quantities, as a claim's size.
#![no_main]

use podsyncer_fuzz::{entry_points, world_with};

libfuzzer_sys::fuzz_target!(|text: &str| {
    entry_points::claims(&world_with(
        &["/claim/spec/resources/requests/storage"],
        text,
    ));
});
