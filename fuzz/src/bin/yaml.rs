//! A configuration file, from its bytes to the checks of its values.
#![no_main]

#[path = "../../../cmd/src/yaml.rs"]
mod yaml;

use translate::Config;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(text) = yaml::text(input) else { return };
    if let Ok(value) = serde_saphyr::from_str_with_options(&text, yaml::options()) {
        let _ = yaml::check_depth(&value);
    }
    for key in Config::keys() {
        match serde_saphyr::from_str_with_options::<Config>(
            &format!("{key}: {text}"),
            yaml::options(),
        ) {
            Ok(config) => drop(config.fault()),
            Err(error) => drop(yaml::explain(&error)),
        }
    }
});
