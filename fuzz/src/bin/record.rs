//! Objects as a cache reads them from a server.
#![no_main]

use engine::cache::Record;
use podsyncer_fuzz::{entry_points, replace_part};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut pod = entry_points::world()["pod"].take();
    pod["metadata"]["resourceVersion"] = "1".into();
    let pointer = replace_part(&mut pod, input).unwrap_or_default();
    let record = Record::of(&pod.to_string());
    // A server checks metadata. Nothing else may keep an object out of a cache.
    assert!(record.is_ok() || pointer.is_empty() || pointer.starts_with("/metadata"));
    for record in [record, Record::of(&String::from_utf8_lossy(input))]
        .into_iter()
        .flatten()
    {
        assert_eq!(record.open().metadata.uid, record.uid());
    }
});
