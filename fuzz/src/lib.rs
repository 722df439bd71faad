//! What the targets share: the property tests' entry points, and a way to put a fuzzer's input into
//! a valid document.

#[path = "../../translate/src/tests/entry_points.rs"]
pub mod entry_points;

use serde_json::Value;
pub use translate::*;

/// Replaces one part of a valid document, and returns that part's JSON pointer. The input's first
/// two bytes choose the part. The rest takes its place: as JSON if it is JSON, or else as a string.
pub fn replace_part(document: &mut Value, input: &[u8]) -> Option<String> {
    let (choice, rest) = input.split_first_chunk()?;
    let mut pointers = entry_points::pointers(document);
    let pointer = pointers.swap_remove(usize::from(u16::from_le_bytes(*choice)) % pointers.len());
    let part =
        serde_json::from_slice(rest).unwrap_or_else(|_| String::from_utf8_lossy(rest).into());
    *document.pointer_mut(&pointer)? = part;
    Some(pointer)
}

/// The valid objects, with `text` at each of these JSON pointers.
pub fn world_with(pointers: &[&str], text: &str) -> Value {
    let mut world = entry_points::world();
    for pointer in pointers {
        *world
            .pointer_mut(pointer)
            .expect("the pointer is into world.json") = text.into();
    }
    world
}
