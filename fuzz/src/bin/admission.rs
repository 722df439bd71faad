//! Admission requests.
#![no_main]

use podsyncer_fuzz::{entry_points, replace_part};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let world = entry_points::world();
    let (new, old) = if input.len() % 2 == 0 {
        ("pod", "hostPod")
    } else {
        ("service", "hostService")
    };
    let mut request = serde_json::json!({
        "operation": "CREATE", "namespace": "shop", "resource": {"resource": "services"}, "subResource": "",
        "object": world[new], "oldObject": world[old],
    });
    replace_part(&mut request, input);
    entry_points::review(&request);
});
