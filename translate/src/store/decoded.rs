//! Estimates the memory that a custom resource takes in the API server, which keeps each one as
//! nested Go maps. That can be fifty times its stored size. The figures were fitted to the heap of
//! Kubernetes 1.34.

/// A map that has any entry has room for eight.
const MAP: u64 = 336;
const EMPTY_MAP: u64 = 48;
const LIST: u64 = 40;
const KEY: u64 = 32;
const ITEM: u64 = 24;
/// What `{"":` and `}` take for each of their bytes. No JSON takes more.
const DENSEST: u64 = 75;
/// Encrypted values can't be looked into.
const TYPICAL: u64 = 8;

const DEFINITIONS: &str = "/registry/apiextensions.k8s.io/";
/// A definition has a cache and handlers of its own, and its schema is held in several forms.
const DEFINITION: u64 = 512 << 10;
const SCHEMA_COPIES: u64 = 8;

/// Whether a directory of etcd, such as `/registry/pods`, is that of an API group that is not built
/// in.
pub fn holds_json(directory: &str) -> bool {
    directory.contains('.')
}

/// The memory for one value in such a directory.
pub fn decoded_size(key: &str, value: &[u8]) -> u64 {
    let size = if value.starts_with(b"k8s:enc:") {
        value.len() as u64 * TYPICAL
    } else {
        of_json(value)
    };
    if key.starts_with(DEFINITIONS) {
        DEFINITION + size * SCHEMA_COPIES
    } else {
        size
    }
}

/// What this many bytes in this many objects take at worst, leaving aside schemas that have no
/// descriptions.
pub(super) fn at_most(bytes: u64, objects: u64) -> u64 {
    bytes * DENSEST + objects * DEFINITION
}

fn of_json(json: &[u8]) -> u64 {
    let mut size = json.len() as u64;
    let mut bytes = json.iter().peekable();
    let mut is_in_string = false;
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => drop(bytes.next()),
            _ if is_in_string => {}
            b'{' if bytes.peek() == Some(&&b'}') => size += EMPTY_MAP,
            b'{' => size += MAP,
            b'[' => size += LIST,
            b':' => size += KEY,
            b',' => size += ITEM,
            _ => {}
        }
    }
    size
}
