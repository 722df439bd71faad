//! Stored checkpoints: any bytes, and any JSON in any part of a valid one.
#![no_main]

use std::sync::LazyLock;

use podsyncer_fuzz::{Object, entry_points, replace_part};

static STORED: LazyLock<(Object, serde_json::Value)> =
    LazyLock::new(entry_points::stored_checkpoint);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (secret, mut json) = STORED.clone();
    entry_points::restore(secret.clone(), input);
    replace_part(&mut json, input);
    entry_points::restore(secret, json.to_string().as_bytes());
});
