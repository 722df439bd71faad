//! The template of a VolumeSync's repository.
#![no_main]

use podsyncer_fuzz::pod::Inputs;
use podsyncer_fuzz::{Features, admission, entry_points, world_with};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let world = world_with(&["/volumeSync/spec/repository"], &format!("s3:{text}"));
    let [pod, sync] =
        ["pod", "volumeSync"].map(|role| serde_json::from_value(world[role].clone()).unwrap());
    let syncs = [sync];
    let features = Features::for_translation(&syncs, None);
    let _ = admission::new_pod(
        &entry_points::config(),
        &pod,
        &Inputs::example(&features.list()),
    );
});
