//! CSV, TSV and their relatives.
//!
//! The `csv` crate never fails: it lets an unclosed quote swallow the rows after it, and drops
//! the quotes of a cell such as `"No" she said`. Either would change scores silently.

use std::io::{BufRead, Cursor};
use std::sync::Arc;

use super::table::{Layout, Record, SAMPLE_RECORDS};
use super::{Jobs, table};
use crate::batch::too_many_columns;
use crate::bytes::{Bytes, buffered};
use crate::{DataError, MAX_ROW_BYTES, ReadOptions};

const SEPARATORS: [u8; 4] = [b',', b'\t', b';', b'|'];

/// A spreadsheet's full width, to which an export may pad its rows with empty cells.
const MOST_CELLS: usize = 16_384;

pub(super) fn open(
    file: Arc<str>,
    sample: &[u8],
    text: Bytes,
    usual_separator: u8,
    options: ReadOptions,
) -> Result<Jobs, DataError> {
    let first_records = |separator| {
        let reader = Reader::new(file.clone(), Box::new(Cursor::new(sample.to_vec())), separator);
        reader
            .map_while(Result::ok)
            .filter(Record::has_content)
            .take(SAMPLE_RECORDS)
            .collect::<Vec<_>>()
    };
    let declared = match sample.strip_prefix(b"\"").unwrap_or(sample) {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', separator, b'\r' | b'\n' | b'"', ..] => {
            Some(*separator)
                .filter(|separator| separator.is_ascii() && !b"\r\n\"".contains(separator))
        }
        _ => None,
    };
    let separator = declared.unwrap_or_else(|| {
        let readings = SEPARATORS.map(|separator| (separator, first_records(separator)));
        match &options.layout.header {
            Some(names) => {
                let fitting = |records: &[Record]| {
                    records.iter().filter(|record| record.len() == names.len()).count()
                };
                let best = readings.iter().max_by_key(|(separator, records)| {
                    (fitting(records), *separator == usual_separator)
                });
                best.map_or(usual_separator, |(separator, _)| *separator)
            }
            None => likeliest(&readings, usual_separator, options.expected),
        }
    });

    let records = first_records(separator);
    let records = &records[usize::from(declared.is_some()).min(records.len())..];
    let header = records.get(Layout::find(records, options.expected).header);
    let spaced = header.is_some_and(|header| {
        header.len() > 1 && header.cells().skip(1).all(|c| c.starts_with(' '))
    });
    let reader =
        Reader { spaced, ..Reader::new(file.clone(), Box::new(buffered(text)), separator) };
    table::open(file, reader.skip(declared.is_some().into()), Some(separator.into()), options)
}

/// The separator under which the first records look most like a table of ours.
fn likeliest(readings: &[(u8, Vec<Record>)], usual: u8, expected: &[String]) -> u8 {
    let tables = Vec::from_iter(readings.iter().filter_map(|(separator, records)| {
        let Layout { header, fit } = Layout::find(records, expected);
        let is_regular = fit.is_regular(records.len() - header);
        Some((*separator, records.get(header)?.line, fit, is_regular))
    }));
    // A cell may hold a table of its own, which shows under another separator.
    let is_in_cell = |line: u64| {
        tables.iter().any(|&(_, above, _, is_regular)| is_regular && above < line)
            || readings
                .iter()
                .flat_map(|(_, records)| records)
                .any(|record| record.continues_on(line))
    };
    let candidates = tables.iter().filter(|(_, line, ..)| !is_in_cell(*line));
    let best = candidates.max_by_key(|(separator, _, fit, _)| (*fit, *separator == usual));
    best.map_or(usual, |(separator, ..)| *separator)
}

struct Reader {
    file: Arc<str>,
    text: Box<dyn BufRead>,
    separator: u8,
    /// Each separator is followed by a space that is no part of the cell.
    spaced: bool,
    line: u64,
}

impl Reader {
    fn new(file: Arc<str>, text: Box<dyn BufRead>, separator: u8) -> Self {
        Reader { file, text, separator, spaced: false, line: 0 }
    }

    /// Appends one line with its ending, which may be LF, CRLF or CR. False at the end of the file.
    fn read_line(&mut self, out: &mut String, row_line: u64) -> Result<bool, DataError> {
        let mut line = Vec::new();
        loop {
            let buffer =
                self.text.fill_buf().map_err(|error| DataError::unreadable(&self.file, error))?;
            let taken = match line.last() {
                Some(b'\n') => 0,
                Some(b'\r') => usize::from(buffer.first() == Some(&b'\n')),
                _ => memchr::memchr2(b'\n', b'\r', buffer).map_or(buffer.len(), |end| end + 1),
            };
            if taken == 0 {
                break;
            }
            line.extend_from_slice(&buffer[..taken]);
            self.text.consume(taken);
            if out.len() + line.len() > MAX_ROW_BYTES {
                return Err(DataError::row_too_large(&self.file, row_line));
            }
        }
        self.line += 1;
        *out += simdutf8::basic::from_utf8(&line)
            .map_err(|_| DataError::not_utf8(&self.file, self.line))?;
        Ok(!line.is_empty())
    }

    fn record(&mut self) -> Result<Option<Record>, DataError> {
        let (mut raw, mut record) = (String::new(), Record::new(self.line + 1));
        if !self.read_line(&mut raw, record.line)? {
            return Ok(None);
        }
        let mut start = 0;
        loop {
            if self.spaced && start > 0 && raw[start..].starts_with(' ') {
                start += 1;
            }
            let end = match self.quoted(&mut raw, start, &mut record)? {
                Some(end) => end,
                None => {
                    let length =
                        memchr::memchr3(self.separator, b'\n', b'\r', &raw.as_bytes()[start..]);
                    let end = length.map_or(raw.len(), |length| start + length);
                    record.push(&raw[start..end]);
                    end
                }
            };
            if raw.as_bytes().get(end) != Some(&self.separator) {
                if self.line > record.line
                    && self.separator == b'\t'
                    && has_rows(&raw, record.len())
                {
                    let message = format!(
                        "a quote opens a cell here and closes on line {}, yet each of these lines looks like a row. \
                         Put each cell that has a quote in quotes, and double the quotes inside it",
                        self.line
                    );
                    return Err(DataError::at(&self.file, record.line, message));
                }
                return Ok(Some(record));
            }
            if record.len() > MOST_CELLS {
                return Err(DataError::at(&self.file, record.line, too_many_columns()));
            }
            start = end + 1;
        }
    }

    /// Adds the cell at `start` if it is quoted, and returns where it ends. Reads further lines as needed.
    fn quoted(
        &mut self,
        raw: &mut String,
        start: usize,
        record: &mut Record,
    ) -> Result<Option<usize>, DataError> {
        if !raw[start..].starts_with('"') {
            return Ok(None);
        }
        let (opened_on, mut searched) = (self.line, start + 1);
        let unclosed = |file: &str| {
            let remedy = "Put the whole cell in quotes, and double each quote inside it";
            DataError::at(
                file,
                opened_on,
                format!("a quote opens a cell here and is not closed. {remedy}"),
            )
        };
        let close = loop {
            match raw[searched..].find('"').map(|offset| searched + offset) {
                Some(quote) if raw[quote + 1..].starts_with('"') => searched = quote + 2,
                Some(quote) => break quote,
                None => {
                    searched = raw.len();
                    if !self.read_line(raw, record.line)? {
                        return Err(unclosed(&self.file));
                    }
                }
            }
        };
        let end = raw.len() - raw[close + 1..].trim_start_matches(' ').len();
        match raw.as_bytes().get(end) {
            Some(&byte) if byte != self.separator && byte != b'\n' && byte != b'\r' => {
                // Within one line, the quotes were part of the text.
                if self.line == opened_on { Ok(None) } else { Err(unclosed(&self.file)) }
            }
            _ => {
                // A line break in a cell is the same text whichever system saved the file.
                record.push(&raw[start + 1..close].replace("\"\"", "\"").replace("\r\n", "\n"));
                Ok(Some(end))
            }
        }
    }
}

/// Whether each line of a record has all its cells. Many programs write TSV without quoting.
fn has_rows(raw: &str, cells: usize) -> bool {
    cells > 1 && raw.lines().all(|line| line.split('\t').count() == cells)
}

impl Iterator for Reader {
    type Item = Result<Record, DataError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.record().transpose()
    }
}
