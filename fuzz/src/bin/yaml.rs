//! A configuration file, from its bytes to the checks of its values.
#![no_main]

#[path = "../../../cmd/src/yaml.rs"]
mod yaml;

use translate::shaping::Shaping;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(text) = yaml::text(input) else { return };
    if let Ok(value) = serde_saphyr::from_str_with_options(&text, yaml::options()) {
        let _ = yaml::check_depth(&value);
    }
    for key in Shaping::keys() {
        match serde_saphyr::from_str_with_options::<Shaping>(&format!("{key}: {text}"), yaml::options()) {
            Ok(shaping) => drop(shaping.fault()),
            Err(error) => drop(yaml::explain(&error)),
        }
    }
});
