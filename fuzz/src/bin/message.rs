//! The host's messages, as they are put in virtual names.
#![no_main]

use podsyncer_fuzz::message::NameMap;
use podsyncer_fuzz::{Meta, Settings, resources};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let settings = Settings::new("demo".parse().unwrap(), "tenant".into());
    let pod = Meta { name: "web".into(), namespace: "shop".into(), ..Meta::default() };
    NameMap::new(&settings, resources::POD, &pod, None).translate(text);
});
