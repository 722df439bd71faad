//! Image names, as they are rewritten for the host and shown again in a status.
#![no_main]

use podsyncer_fuzz::{entry_points, world_with};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let places = [
        "/pod/spec/containers/0/image",
        "/hostPod/status/containerStatuses/0/image",
    ];
    entry_points::pods(&world_with(&places, text));
});
