//! The chart is compiled in, so a change to it must rebuild this crate.

fn main() {
    println!("cargo::rerun-if-changed=../chart");
}
