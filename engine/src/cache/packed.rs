//! An object's JSON, compressed. In a large cluster, the cached pods are most of podsyncer's
//! memory.

use lz4_flex::block;

/// What most objects say, as an API server writes it. One object is too short to repeat itself, so
/// this is what LZ4 refers to. Any text would be correct here, and nothing that is compressed with
/// it leaves the process.
const DICTIONARY: &[u8] = include_bytes!("dictionary.txt");

/// An object's parts, as JSON. One that is absent is empty.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Text {
    pub metadata: String,
    pub spec: String,
    pub status: String,
    /// The other top-level fields, as one object.
    pub rest: String,
}

/// A [`Text`], compressed. Equal texts give equal bytes.
#[derive(PartialEq)]
pub(super) struct Packed {
    bytes: Box<[u8]>,
    length: usize,
}

/// JSON can hold this only as an escape.
const SEPARATOR: &str = "\0";

impl Packed {
    pub fn new(
        Text {
            metadata,
            spec,
            status,
            rest,
        }: &Text,
    ) -> Self {
        let joined = [metadata, spec, status, rest]
            .map(String::as_str)
            .join(SEPARATOR);
        Self {
            bytes: block::compress_with_dict(joined.as_bytes(), DICTIONARY)[..].into(),
            length: joined.len(),
        }
    }

    /// The length of the text.
    pub fn length(&self) -> usize {
        self.length
    }

    /// The length once compressed.
    pub fn packed_length(&self) -> usize {
        self.bytes.len()
    }

    pub fn unpack(&self) -> Text {
        let bytes = block::decompress_with_dict(&self.bytes, self.length, DICTIONARY)
            .expect("`new` compressed these");
        let joined = String::from_utf8(bytes).expect("`new` was given text");
        let mut parts = joined.split(SEPARATOR).map(str::to_owned);
        let [metadata, spec, status, rest] =
            std::array::from_fn(|_| parts.next().unwrap_or_default());
        Text {
            metadata,
            spec,
            status,
            rest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_of_any_length_comes_back_as_it_was() {
        let mut rng = fastrand::Rng::with_seed(1);
        for length in [0, 1, 5, 13, 1000, 65_000, 66_000, 300_000] {
            let noise: String = std::iter::repeat_with(|| rng.char(' '..))
                .take(length)
                .collect();
            let known = String::from_utf8_lossy(DICTIONARY)
                .chars()
                .cycle()
                .take(length)
                .collect();
            let text = Text {
                metadata: noise,
                spec: known,
                status: String::new(),
                rest: r#"{"a":"\u0000"}"#.into(),
            };
            assert_eq!(Packed::new(&text).unpack(), text);
        }
        assert_eq!(Packed::new(&Text::default()).unpack(), Text::default());
    }
}
