//! Hashes that are stored or sent, and so must be the same in every version and on every machine.

use serde::Serialize;

/// A BLAKE3 hash. Each way to make one is fixed, because stored runs and servers refer to the results.
#[derive(Clone, Copy)]
pub struct StableHash(blake3::Hash);

impl StableHash {
    pub fn of_bytes(bytes: &[u8]) -> StableHash {
        StableHash(blake3::hash(bytes))
    }

    /// The same as [`StableHash::of_bytes`] on all that it gives.
    pub fn of_reader(reader: impl std::io::Read) -> std::io::Result<StableHash> {
        Ok(StableHash(blake3::Hasher::new().update_reader(reader)?.finalize()))
    }

    /// Each text is followed by a byte that no UTF-8 has, so their boundaries count.
    pub fn of_texts<'a>(texts: impl IntoIterator<Item = &'a str>) -> StableHash {
        let mut hasher = blake3::Hasher::new();
        for text in texts {
            hasher.update(text.as_bytes()).update(&[0xff]);
        }
        StableHash(hasher.finalize())
    }

    pub fn of_json(value: &impl Serialize) -> StableHash {
        StableHash::of_bytes(&serde_json::to_vec(value).unwrap_or_default())
    }

    /// Its first eight bytes.
    pub fn number(self) -> u64 {
        u64::from_be_bytes(*self.0.as_bytes().first_chunk().expect("a hash has 32 bytes"))
    }

    /// Its first hexadecimal digits, of 64.
    pub fn hex(self, digits: usize) -> String {
        self.0.to_hex()[..digits].to_owned()
    }
}

/// Sixteen digits that change when the content does.
pub fn digest(content: &[u8]) -> String {
    StableHash::of_bytes(content).hex(16)
}
