//! JSON Lines, JSON arrays, and indented objects one after another.
//!
//! One thread only finds where rows start and end. Parsing them is left to the jobs.

use std::collections::BTreeMap;
use std::io::{BufRead, Cursor, Read};
use std::ops::Range;
use std::sync::Arc;

use evalpipe_core::excerpt;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::json_row::add_row;
use super::{BATCH_BYTES, BATCH_ROWS, Job, Jobs, jobs};
use crate::bytes::{Bytes, buffered};
use crate::{BatchBuilder, DataError, MAX_ROW_BYTES};

/// A document whose rows lie within it is held in memory.
const MAX_DOCUMENT_BYTES: u64 = 1 << 30;

pub(super) fn open(file: Arc<str>, sample: &[u8], text: Bytes) -> Jobs {
    let first_line =
        sample.trim_ascii_start().split(|&byte| byte == b'\n').next().unwrap_or_default();
    let one_a_line =
        first_line.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(first_line).is_ok();
    read(
        Splitter { file, text: Box::new(buffered(text)), line: 1, array: Array::NotSeen },
        one_a_line,
    )
}

/// The list of rows at a dotted path within one document.
pub(super) fn open_within(file: Arc<str>, text: Bytes, path: &str) -> Result<Jobs, DataError> {
    let fault = |message: String| DataError::in_file(&file, message);
    let mut document = Vec::new();
    text.take(MAX_DOCUMENT_BYTES + 1)
        .read_to_end(&mut document)
        .map_err(|error| DataError::unreadable(&file, error))?;
    if document.len() as u64 > MAX_DOCUMENT_BYTES {
        return Err(fault(
            "is over the limit of 1 GiB for a file with `rows`. Save it as JSON Lines".to_owned(),
        ));
    }
    let invalid = |error: serde_json::Error| {
        DataError::at(&file, error.line() as u64, format!("invalid JSON: {error}"))
    };
    let mut values: Vec<&RawValue> = vec![serde_json::from_slice(&document).map_err(invalid)?];
    for step in path.trim_start_matches("$.").split('.') {
        let within = values.iter().map(|value| {
            children(value, step).map_err(|keys| {
                fault(format!(
                    "has no `{step}` for `rows = \"{path}\"`. The keys there are `{}`",
                    excerpt(&keys, 200)
                ))
            })
        });
        values = within.collect::<Result<Vec<_>, _>>()?.concat();
    }
    // The lists become one, on the lines that they had.
    let (mut rows, mut passed) = (b"[".to_vec(), 0);
    for value in values {
        let list = value.get().strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let list = list.ok_or_else(|| {
            fault(format!("`{path}` is not a list of rows; found `{}`", excerpt(value.get(), 40)))
        })?;
        if list.trim().is_empty() {
            continue;
        }
        let start = list.as_ptr().addr() - document.as_ptr().addr();
        rows.extend((passed > 0).then_some(b','));
        rows.extend(document[passed..start].iter().filter(|byte| **byte == b'\n'));
        rows.extend(list.bytes());
        passed = start + list.len();
    }
    rows.push(b']');
    Ok(read(
        Splitter { file, text: Box::new(Cursor::new(rows)), line: 1, array: Array::NotSeen },
        false,
    ))
}

/// What one step of a path leads to: a field, an item, or with `*` every item. The error lists the keys.
fn children<'d>(value: &'d RawValue, step: &str) -> Result<Vec<&'d RawValue>, String> {
    if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(value.get()) {
        return match step.parse::<usize>().ok().and_then(|position| items.get(position)) {
            Some(item) => Ok(vec![item]),
            None if step == "*" => Ok(items),
            None => Err("*".to_owned()),
        };
    }
    let fields =
        serde_json::from_str::<BTreeMap<String, &RawValue>>(value.get()).unwrap_or_default();
    let keys = || Vec::from_iter(fields.keys().map(String::as_str)).join("`, `");
    fields.get(step).map(|field| vec![*field]).ok_or_else(keys)
}

fn read(mut splitter: Splitter, one_a_line: bool) -> Jobs {
    jobs(move || {
        let mut chunk =
            Chunk { text: Vec::with_capacity(BATCH_BYTES + (BATCH_BYTES >> 3)), rows: Vec::new() };
        while chunk.text.len() < BATCH_BYTES && chunk.rows.len() < BATCH_ROWS {
            let found =
                if one_a_line { splitter.line(&mut chunk)? } else { splitter.value(&mut chunk)? };
            if !found {
                break;
            }
        }
        Ok((!chunk.rows.is_empty()).then(|| chunk.into_job(splitter.file.clone())))
    })
}

struct Chunk {
    text: Vec<u8>,
    /// Each row's place in `text`, and its first line.
    rows: Vec<(Range<usize>, u64)>,
}

impl Chunk {
    fn into_job(self, file: Arc<str>) -> Job {
        Box::new(move || {
            let mut builder = BatchBuilder::default();
            for (place, line) in self.rows {
                let text = simdutf8::basic::from_utf8(&self.text[place]);
                // Files joined with `cat` keep their byte-order marks.
                let text = text
                    .map_err(|_| DataError::not_utf8(&file, line))?
                    .trim_start_matches('\u{feff}')
                    .trim();
                if !text.is_empty() {
                    add_row(&mut builder, text, line)
                        .map_err(|message| DataError::at(&file, line, message))?;
                }
            }
            Ok(builder.finish(file, false))
        })
    }
}

#[derive(PartialEq)]
enum Array {
    NotSeen,
    Open,
    Closed,
}

struct Splitter {
    file: Arc<str>,
    text: Box<dyn BufRead>,
    line: u64,
    array: Array,
}

impl Splitter {
    fn line(&mut self, chunk: &mut Chunk) -> Result<bool, DataError> {
        let start = chunk.text.len();
        let read =
            self.text.by_ref().take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', &mut chunk.text);
        let length = read.map_err(|error| DataError::unreadable(&self.file, error))?;
        if length > MAX_ROW_BYTES {
            return Err(DataError::row_too_large(&self.file, self.line));
        }
        if length > 0 {
            chunk.rows.push((start..start + length, self.line));
            self.line += 1;
        }
        Ok(length > 0)
    }

    /// Takes the next object, by matching its braces. A broken one is passed on for the parser to explain.
    fn value(&mut self, chunk: &mut Chunk) -> Result<bool, DataError> {
        if !self.skip_to_object()? {
            return Ok(false);
        }
        let (start, first_line) = (chunk.text.len(), self.line);
        let (mut depth, mut in_string, mut escaped, mut ended) = (0u32, false, false, false);
        while !ended {
            let buffer =
                self.text.fill_buf().map_err(|error| DataError::unreadable(&self.file, error))?;
            let end = buffer.iter().position(|&byte| {
                match byte {
                    b'\n' => self.line += 1,
                    _ if escaped => escaped = false,
                    b'\\' => escaped = in_string,
                    b'"' => in_string = !in_string,
                    b'{' if !in_string => depth += 1,
                    b'}' if !in_string => depth -= 1,
                    _ => {}
                }
                depth == 0 || (in_string && byte == b'\n')
            });
            ended = end.is_some() || buffer.is_empty();
            let taken = end.map_or(buffer.len(), |end| end + 1);
            chunk.text.extend_from_slice(&buffer[..taken]);
            self.text.consume(taken);
            if chunk.text.len() - start > MAX_ROW_BYTES {
                return Err(DataError::row_too_large(&self.file, first_line));
            }
        }
        chunk.rows.push((start..chunk.text.len(), first_line));
        // After a broken object nothing can be split with confidence, so its error comes first.
        Ok(depth == 0)
    }

    fn skip_to_object(&mut self) -> Result<bool, DataError> {
        loop {
            let buffer =
                self.text.fill_buf().map_err(|error| DataError::unreadable(&self.file, error))?;
            match buffer.first() {
                None if self.array == Array::Open => {
                    let message = "the list of rows is never closed with `]`. The file may have been cut short";
                    return Err(DataError::at(&self.file, self.line, message));
                }
                None => return Ok(false),
                Some(b'{') => return Ok(true),
                Some(b'\n') => self.line += 1,
                Some(b' ' | b'\t' | b'\r' | b',') => {}
                Some(b'[') if self.array != Array::Open => self.array = Array::Open,
                Some(b']') if self.array == Array::Open => self.array = Array::Closed,
                Some(_) => {
                    let line = buffer.split(|&byte| byte == b'\n').next().unwrap_or_default();
                    let found = excerpt(&String::from_utf8_lossy(line), 40);
                    let message =
                        format!("each row must be a JSON object in braces; found `{found}`");
                    return Err(DataError::at(&self.file, self.line, message));
                }
            }
            self.text.consume(1);
        }
    }
}
