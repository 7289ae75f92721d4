//! The stream that every reader takes.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

pub(crate) type Bytes = Box<dyn Read + Send>;

/// Up to `count` bytes from the start, and a reader that still has them.
pub(crate) fn peek(mut bytes: Bytes, count: u64) -> io::Result<(Vec<u8>, Bytes)> {
    let mut start = Vec::new();
    bytes.by_ref().take(count).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(bytes))))
}

/// UTF-8 bytes, from UTF-16 if a byte-order mark says so. Whoever parses them validates them.
pub(crate) fn decode(bytes: Bytes) -> Bytes {
    Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes))
}

pub(crate) fn buffered(bytes: Bytes) -> impl BufRead + Send {
    BufReader::with_capacity(1 << 16, bytes)
}
