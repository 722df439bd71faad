//! The host's messages, as they are put in virtual names.
#![no_main]

use podsyncer_fuzz::message::NameMap;
use podsyncer_fuzz::{Config, Meta, resources};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let config = Config::new("demo".parse().unwrap(), "tenant".into());
    let pod = Meta {
        name: "web".into(),
        namespace: "shop".into(),
        ..Meta::default()
    };
    NameMap::new(&config, resources::POD, &pod, None).translate(text);
});
