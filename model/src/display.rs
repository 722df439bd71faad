//! `Display` for types that are shown as one piece of text.

/// Implements `Display`, given how to get the text: `display!(Side, |side| side.as_label())`.
#[macro_export]
macro_rules! display {
    ($shown:ty, |$value:ident| $text:expr) => {
        impl std::fmt::Display for $shown {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let $value = self;
                f.write_str($text)
            }
        }
    };
}
