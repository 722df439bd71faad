//! The label and field selectors of a query.
#![no_main]

use translate::selector;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(parsed) = selector::parse(text) {
        selector::matches(&parsed, &[("app".into(), "1".into())].into());
    }
});
