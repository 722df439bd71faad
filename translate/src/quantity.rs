//! Kubernetes quantities, as far as comparing and adding them needs.

use serde_json::Value;

/// The value of a quantity such as `1Gi`, `500M` or `1e9`; zero if it is none.
pub fn value(quantity: &Value) -> f64 {
    let Some(text) = quantity.as_str() else {
        return quantity.as_f64().unwrap_or_default();
    };
    let number = text.trim_end_matches(char::is_alphabetic);
    let power = |prefix: &str| {
        (1..)
            .zip(["K", "M", "G", "T", "P", "E"])
            .find(|(_, it)| *it == prefix)
            .map_or(0, |(n, _)| n)
    };
    let scale = match &text[number.len()..] {
        "n" => 1e-9,
        "u" => 1e-6,
        "m" => 0.001,
        "k" => 1000.0,
        suffix => suffix.strip_suffix('i').map_or_else(
            || 1000_f64.powi(power(suffix)),
            |it| 1024_f64.powi(power(it)),
        ),
    };
    number.parse::<f64>().unwrap_or_default() * scale
}

/// Whether a text is a quantity above zero.
pub(crate) fn is_positive(text: &str) -> bool {
    let suffix = &text[text.trim_end_matches(char::is_alphabetic).len()..];
    " m k M G T P E Ki Mi Gi Ti Pi Ei"
        .split(' ')
        .any(|known| known == suffix)
        && value(&text.into()) > 0.0
}

/// A quantity in whole units of this size, such as `1e-9` for nanocores.
#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "the cast saturates"
)]
pub fn count(quantity: &Value, unit: f64) -> u64 {
    (value(quantity) / unit).round() as u64
}

#[test]
fn sizes_are_ordered_across_units() {
    let sizes = [
        "",
        "900n",
        "1u",
        "1500m",
        "999",
        "1k",
        "1Ki",
        "1e6",
        "1Mi",
        "1G",
        "1Gi",
        "1181116006400m",
        "1.5Gi",
        "1E",
        "1Ei",
    ];
    assert!(
        sizes
            .map(|size| value(&size.into()))
            .is_sorted_by(|a, b| a < b)
    );
}
