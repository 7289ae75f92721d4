//! How far one log has been read, and reading on from there.
//!
//! A mark holds digests of the bytes before it, so it is known again in a renamed, copied or
//! compressed file, and is never applied to other content.

use std::fs::File;
use std::io;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use evalpipe_core::digest;
use evalpipe_ingest::MAX_ROW_BYTES;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::found::Stamp;
use crate::line::Line;

/// How many bytes each digest covers.
const SPAN: u64 = 2048;
const CHUNK_BYTES: u64 = 1 << 20;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub path: PathBuf,
    /// The file system's name for the file, which a rename keeps.
    pub id: u64,
    pub offset: u64,
    /// The line ends before the offset.
    lines: u64,
    head_length: u64,
    head: String,
    /// Of the bytes just before the offset.
    tail: String,
    /// Within a line that is too long, and has been counted.
    is_skipping: bool,
    /// The file's size and time when it last had no further line.
    pub drained: Option<Stamp>,
    pub is_lost: bool,
}

pub(crate) fn read_at(mut file: &File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length.min(2 * CHUNK_BYTES) as usize);
    file.seek(SeekFrom::Start(offset))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Whether one file starts with the other's start, as a copy in the making does.
pub(crate) fn start_alike(copy: &File, original: &File) -> bool {
    let start = |file| read_at(file, 0, SPAN).unwrap_or_default();
    start(original).starts_with(&start(copy))
}

impl Mark {
    /// Whether the file holds what has been read, up to the offset.
    pub fn fits(&self, file: &File) -> bool {
        let length = self.offset.min(SPAN);
        let tail = || read_at(file, self.offset - length, length);
        length == 0 || (tail().is_ok_and(|tail| digest(&tail) == self.tail) && self.began(file))
    }

    pub fn began(&self, file: &File) -> bool {
        read_at(file, 0, self.head_length).is_ok_and(|head| digest(&head) == self.head)
    }

    /// Moves to the end of a copy that was made before the last lines were written and read.
    pub fn shorten(&mut self, file: &File, length: u64) -> io::Result<()> {
        self.tail = digest(&read_at(file, length.saturating_sub(SPAN), length.min(SPAN))?);
        self.offset = length;
        Ok(())
    }

    /// Takes up to `most` further lines. The mark stays if there are none, or if it no longer fits.
    pub fn advance(&mut self, file: &File, most: usize) -> io::Result<Vec<Line>> {
        // One read holds the old tail and the new lines, so a truncation cannot come between them.
        let known = self.offset.min(SPAN) as usize;
        let (start, mut length) = (self.offset - known as u64, CHUNK_BYTES);
        let bytes = loop {
            let bytes = read_at(file, start, known as u64 + length)?;
            if bytes.len() < known || (known > 0 && digest(&bytes[..known]) != self.tail) {
                return Ok(Vec::new());
            }
            let new = &bytes[known..];
            let is_enough = (new.len() as u64) < length || new.len() > MAX_ROW_BYTES;
            if is_enough || self.is_skipping || new[0] == 0 || line_end(new).is_some() {
                break bytes;
            }
            length = (length * 4).min(MAX_ROW_BYTES as u64 + 1);
        };

        let (name, mut lines, mut at) = (self.path.to_string_lossy().into(), Vec::new(), known);
        while lines.len() < most {
            // A writer that keeps its place in a truncated file leaves zeros before it.
            at += bytes[at..].iter().take_while(|&&byte| byte == 0).count();
            let (rest, number) = (&bytes[at..], self.lines + 1);
            let end = line_end(rest);
            let text = rest[..end.unwrap_or(rest.len())].trim_ascii();
            let is_too_long = end.is_none() && rest.len() > MAX_ROW_BYTES;
            if end.is_none() && !self.is_skipping && !is_too_long && !is_whole_object(text) {
                break;
            }
            if !self.is_skipping && !text.is_empty() {
                let text = match str::from_utf8(text) {
                    _ if is_too_long => Err(format!("it is over {} MiB", MAX_ROW_BYTES >> 20)),
                    Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
                    Err(_) => Err("it is not UTF-8".to_owned()),
                };
                lines.push(Line {
                    source: std::sync::Arc::clone(&name),
                    number: Some(number),
                    text,
                });
            }
            self.is_skipping = end.is_none() && (self.is_skipping || is_too_long);
            at += end.map_or(rest.len(), |end| end + 1);
            if end.is_none() {
                break;
            }
            self.lines = number;
        }
        if start == 0 {
            self.head_length = (at as u64).min(SPAN);
            self.head = digest(&bytes[..self.head_length as usize]);
        }
        self.tail = digest(&bytes[at.saturating_sub(SPAN as usize)..at]);
        self.offset = start + at as u64;
        Ok(lines)
    }
}

/// The last byte of the first LF, CRLF or CR.
fn line_end(text: &[u8]) -> Option<usize> {
    let at = memchr::memchr2(b'\n', b'\r', text)?;
    match text[at..] {
        [b'\r'] => None,
        [b'\r', b'\n', ..] => Some(at + 1),
        _ => Some(at),
    }
}

/// A closed object can only be followed by its line's end, so it need not wait for that.
fn is_whole_object(text: &[u8]) -> bool {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    text.ends_with(b"}") && serde_json::from_slice::<IgnoredAny>(text).is_ok()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn lines_may_end_in_any_way() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(b"{}\r{}\r\n\n{}\n{}\r").unwrap();
        let lines = Mark::default().advance(&file, 10).unwrap();
        let found = Vec::from_iter(lines.into_iter().map(|line| (line.number, line.text)));
        assert_eq!(found, [1, 2, 4, 5].map(|number| (Some(number), Ok("{}".to_owned()))));
    }
}
