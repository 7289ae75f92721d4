//! Decompression, and the limit on how far compressed data may grow.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::bytes::{Bytes, buffered};

/// Compressed data may grow to this size, or to `MOST_TIMES` its own if that is more.
const FREE_BYTES: u64 = 1 << 30;
const MOST_TIMES: u64 = 500;

/// Real text seldom expands this much.
const ODD_TIMES: u64 = 100;

/// How much of one file has been expanded.
pub(crate) struct Expansion {
    stored: u64,
    expanded: u64,
}

impl Expansion {
    pub fn of(stored: u64) -> Self {
        Expansion { stored, expanded: 0 }
    }

    pub fn add(&mut self, bytes: u64) -> io::Result<()> {
        self.expanded = self.expanded.saturating_add(bytes);
        if self.expanded <= self.stored.saturating_mul(MOST_TIMES).max(FREE_BYTES) {
            return Ok(());
        }
        Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!(
                "it expands to over {} GiB and over {MOST_TIMES} times its size, which is past the \
                 limit. If that is right, save it as uncompressed JSON Lines or CSV",
                FREE_BYTES >> 30
            ),
        ))
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Compression::Gzip),
            // pzstd opens with a frame that decoders skip.
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50, 0x2a, 0x4d, 0x18] => Some(Compression::Zstd),
            _ => None,
        }
    }

    /// `path` is the file that holds the `stored` bytes, if they can be read a second time.
    pub fn expand(
        self,
        stored: Bytes,
        size: Option<u64>,
        path: Option<PathBuf>,
    ) -> io::Result<Bytes> {
        let taken = Arc::<AtomicU64>::default();
        let stored = Counted(stored, taken.clone());
        let decoder: Bytes = match self {
            Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(stored)),
            Compression::Zstd => Box::new(zstd::Decoder::new(stored)?),
        };
        let expansion = Expansion::of(size.unwrap_or(0));
        Ok(Box::new(Bounded { compression: self, decoder, expansion, taken, path }))
    }
}

/// A gzip file's content, within the limit.
pub fn gunzip(file: File) -> io::Result<impl Read> {
    let size = file.metadata()?.len();
    Compression::Gzip.expand(Box::new(file), Some(size), None)
}

/// A decompressed stream that ends in an error at the limit.
struct Bounded {
    compression: Compression,
    decoder: Bytes,
    expansion: Expansion,
    /// A pipe has no size, so what has been taken from it stands for one.
    taken: Arc<AtomicU64>,
    path: Option<PathBuf>,
}

impl Read for Bounded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.decoder.read(buffer).map_err(|error| {
            let remedy = "The compressed data is damaged or cut short; copy or export it again";
            io::Error::new(error.kind(), format!("{error}. {remedy}"))
        })?;
        let taken = self.taken.load(Relaxed);
        self.expansion.stored = self.expansion.stored.max(taken);
        self.expansion.add(count as u64)?;
        // Expanding is far quicker than parsing, so a file that may pass the limit is tried first.
        if let Some(path) = self.path.take_if(|_| self.expansion.expanded > taken * ODD_TIMES) {
            let (stored, size) = (Box::new(File::open(path)?), Some(self.expansion.stored));
            let ahead = self.compression.expand(stored, size, None)?;
            io::copy(&mut buffered(ahead), &mut io::sink())?;
        }
        Ok(count)
    }
}

struct Counted(Bytes, Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_of_unknown_size_has_a_limit_too() {
        let stored = zstd::encode_all(&vec![b' '; 1 << 22][..], 1).unwrap().repeat(300);
        let mut text = Compression::Zstd.expand(Box::new(io::Cursor::new(stored)), None, None);
        let error = io::copy(text.as_mut().unwrap(), &mut io::sink()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::FileTooLarge);
    }
}
