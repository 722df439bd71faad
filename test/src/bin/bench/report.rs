//! Prints figures, each beside the floor from the same run.

use std::time::Duration;

pub fn heading(title: &str) {
    println!("\n{title}");
}

pub fn figure(name: &str, value: f64, unit: &str) {
    println!("  {name:<44} {value:>9.2} {unit}");
}

pub fn ratio(name: &str, value: Duration, floor: Duration) {
    let (scale, unit) = if floor < Duration::from_millis(500) {
        (1000.0, "ms")
    } else {
        (1.0, "s ")
    };
    let value = value.as_secs_f64() * scale;
    let floor = floor.as_secs_f64() * scale;
    println!(
        "  {name:<44} {value:>9.2} {unit}  floor {floor:>7.2} {unit}  {:>5.2}x",
        value / floor
    );
}

/// The sample that `percent` of them do not exceed.
pub fn percentile(samples: impl IntoIterator<Item = Duration>, percent: usize) -> Duration {
    let mut samples: Vec<Duration> = samples.into_iter().collect();
    samples.sort();
    samples
        .get((samples.len() * percent).div_ceil(100).saturating_sub(1))
        .copied()
        .unwrap_or_default()
}

/// A count, for arithmetic.
pub fn number(count: usize) -> f64 {
    u32::try_from(count).unwrap_or(u32::MAX).into()
}
