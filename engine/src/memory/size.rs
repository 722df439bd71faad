//! Estimates the memory that an object takes. Its length says little: parsed, `{"a":1}` takes about
//! 700 bytes.

/// A map's first node, which has room for eleven entries.
const MAP_BYTES: usize = 640;
/// A key and a value.
const ENTRY_BYTES: usize = 96;
/// No JSON grows by a greater factor when it is parsed.
pub(super) const MOST_GROWTH: usize = MAP_BYTES / 2;

/// The record, its name, and what the queue and the controllers remember of an ordinary object.
const OVERHEAD: usize = 768;
/// Text past this counts even if it compresses, since it is unpacked to be read.
const ORDINARY_LENGTH: usize = 32 << 10;
/// An object with more structure than a pod has may fill indexes, as with references to Secrets.
const ORDINARY_PARSED: usize = 64 << 10;

/// The memory of one version of an object, in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    /// For as long as it is cached.
    pub cost: u32,
    /// For each parsed copy.
    pub parsed: u32,
}

impl Size {
    /// `parsed_copies` is how many its controllers hold of every cached object at once.
    pub fn new(json: &[&str], packed_length: usize, parsed_copies: usize) -> Self {
        let length: usize = json.iter().map(|part| part.len()).sum();
        let parsed: usize = json.iter().map(|part| parsed_size(part.as_bytes())).sum();
        let cost = OVERHEAD
            + packed_length.max(length.saturating_sub(ORDINARY_LENGTH))
            + parsed.saturating_sub(ORDINARY_PARSED) / 8
            + parsed * parsed_copies;
        let [cost, parsed] = [cost, parsed].map(|bytes| bytes.try_into().unwrap_or(u32::MAX));
        Self { cost, parsed }
    }
}

/// About how many bytes this JSON takes as a `serde_json::Value`.
pub(crate) fn parsed_size(json: &[u8]) -> usize {
    let mut size = json.len();
    let mut is_in_string = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match (byte, is_in_string) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', true) => drop(bytes.next()),
            (b'{', false) => size += MAP_BYTES,
            (b'[' | b',', false) => size += ENTRY_BYTES,
            _ => {}
        }
    }
    size
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn structure_counts_and_json_inside_a_string_does_not() {
        let list = json!(vec![json!({"name": "a"}); 1000]).to_string();
        assert!(parsed_size(list.as_bytes()) > 50 * list.len());
        let quoted = json!(list).to_string();
        assert_eq!(parsed_size(quoted.as_bytes()), quoted.len());
    }
}
