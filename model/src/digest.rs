//! Hashes: one that is part of the stored format, and one that never leaves the process.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};

use sha2::{Digest, Sha256};

/// The first `bytes` bytes of the SHA-256 of `parts`, in hex. Each part is preceded by its length,
/// so different lists never share an encoding. Stored on the host: the result must never change.
pub fn stable(parts: &[&str], bytes: usize) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    hasher.finalize()[..bytes]
        .iter()
        .fold(String::new(), |mut hex, byte| {
            let _ = write!(hex, "{byte:02x}");
            hex
        })
}

/// A quick hash for recognising a value seen earlier in this process.
pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
