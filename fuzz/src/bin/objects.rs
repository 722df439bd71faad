//! Any JSON in any part of any object, through every entry point that takes that object.
#![no_main]

use podsyncer_fuzz::{entry_points, replace_part};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut world = entry_points::world();
    let pointer = replace_part(&mut world, input).unwrap_or_default();
    if let Some(role) = pointer.split('/').nth(1) {
        entry_points::with_role(role, &world);
    }
});
